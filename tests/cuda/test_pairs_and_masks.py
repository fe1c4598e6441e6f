"""The CUDA kernels of `rotated_iou` and `paste_masks` give the bits of the CPU's."""

import functools

import numpy as np
import pytest

from benchmarks import direct
from tests.cuda import calls
from tests.support import paste_cases

pytestmark = pytest.mark.gpu


def check(make_call):
    calls.start()
    cpu, gpu = make_call(False), make_call(True)
    cpu.run()
    gpu.run()
    np.testing.assert_array_equal(gpu.result(), cpu.result())


def check_pairs(images, rows, columns, spread):
    random = np.random.default_rng(0)
    boxes = random.uniform(
        [0, 0, 1, 1, -4], [spread, spread, 20, 20, 4], (images, rows + columns, 5)
    )
    is_odd = random.random(boxes.shape) < 0.01
    boxes[is_odd] = random.choice([np.nan, np.inf, 0, -3, 3e38, 1e-42], is_odd.sum())
    first, second = boxes[:, :rows], boxes[:, -columns:]
    second[:, 0] = first[:, 0]
    check(functools.partial(direct.rotated_iou, first, second, clockwise=images > 1))


@pytest.mark.parametrize("spread", [2, 100], ids=["crowded", "apart"])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (2, 300, 1), (3, 90, 100), (2, 33, 256), (1, 70, 515)], ids=str
)
def test_tiny_pairs(sizes, spread):
    check_pairs(*sizes, spread)


def test_many_pairs():
    check_pairs(2, 30_000, 300, 300)


@pytest.mark.parametrize("threshold", [0.5, 0, None])
@pytest.mark.parametrize("seed", range(16))
def test_tiny_masks(seed, threshold):
    arguments = paste_cases.draw(seed, odd=seed > 7)
    check(functools.partial(direct.paste_masks, *arguments, threshold=threshold))


@pytest.mark.parametrize("threshold", [0.5, -1, None])
@pytest.mark.parametrize("seed", range(6))
def test_large_images(seed, threshold):
    arguments = paste_cases.draw(seed, 1500, odd=seed > 3)
    check(functools.partial(direct.paste_masks, *arguments, threshold=threshold))
