"""The CUDA kernels of suppression give the bits of the CPU's, which are held to the oracle."""

import numpy as np
import pytest

from benchmarks import kernels
from benchmarks.nms import workloads
from benchmarks.nms.core import Suppression
from tests.cuda import calls
from tests.support import nms_cases

pytestmark = pytest.mark.gpu
every_shape = pytest.mark.parametrize("shape", ["upright", "volume", "rotated"])


def check(boxes, scores, kept, options, limits="own"):
    calls.start()
    cpu, gpu = (Suppression(boxes, scores, kept, on_gpu, **options) for on_gpu in (False, True))
    cpu.run()
    for _ in range(2):
        with kernels.steered(limits=calls.LIMITS[limits]):
            gpu.run()
        for actual, expected in zip(gpu.results(), cpu.results(), strict=True):
            np.testing.assert_array_equal(actual.view(np.uint8), expected.view(np.uint8))
    return cpu.results()


@every_shape
@pytest.mark.parametrize("seed", range(60))
def test_tiny_suppressions(seed, shape):
    check(*nms_cases.draw(seed, 3000, shape), limits=list(calls.LIMITS)[seed % len(calls.LIMITS)])


@every_shape
@pytest.mark.parametrize("first", range(100, 700, 30))
def test_suppressions_of_many_rounds(first, shape):
    for seed in range(first, first + 30):
        print(seed)
        check(*nms_cases.draw(seed, 100_000, shape))


@pytest.mark.parametrize("name", workloads.MAIN | workloads.ARRANGED)
def test_each_workload(name):
    workload = workloads.ALL[name]
    boxes, scores = workloads.make_inputs(workload)
    check(boxes[:, :, None], scores, workload.keeps, workload.options)


def test_a_round_after_a_sifting():
    """The survivors are just too many for one round, and many threads have none."""
    boxes = np.tile(np.float32([0, 0, 1, 1]), (1, 40_000, 1, 1))
    apart = np.arange(1100)
    boxes[0, 30 * apart] += 2 + 2 * apart[:, None, None]
    scores = np.ones((1, 40_000, 1), np.float32)
    scores[0, 30 * apart] = 0.5
    *_, count = check(boxes, scores, 2000, {})
    assert count == 1101


@pytest.mark.parametrize("options", [{}, {"max_per_class": 40}], ids=str)
@pytest.mark.parametrize("least", [0.1, -1])
def test_tiny_suppressions_that_are_soft_for_several_rounds(least, options):
    """A negative score rises as it decays, and so may overtake a round's best."""
    random = np.random.default_rng(0)
    boxes = np.float32(workloads.anywhere(random, 150))[None, :, None]
    scores = np.float32(random.uniform(least, least + 1.2, (1, 150, 2)))
    *_, count = check(boxes, scores, 120, {"soft_sigma": 0.1, **options})
    assert count == (80 if options else 120)


def test_the_count_may_be_limited_at_run_time():
    boxes, scores = workloads.make_inputs(workloads.MAIN["level_proposals"])
    *_, count = check(boxes[:, :, None], scores, 100, {"max_count": 37})
    assert count.tolist() == [37] * 4
