"""Every CUDA kernel is forced onto every call that it can run."""

import dataclasses
import functools
import itertools

import numpy as np
import pytest

from benchmarks import core, kernels
from tests.cuda import calls, hard_calls
from tests.support import conformance, oracle
from tests.support.tolerances import assert_close

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("limits", calls.LIMITS)
@pytest.mark.parametrize("shape", hard_calls.SHAPES)
@pytest.mark.parametrize("variant", hard_calls.VARIANTS)
def test_each_kernel_agrees_with_the_oracle(variant, shape, limits):
    call, upstream, expected = hard_calls.make(variant, shape)
    for trains in {False, call.is_maximum}:
        forward = functools.partial(call.forward, trains)
        for kernel, (output, winners) in calls.on_each_kernel("forward", limits, forward).items():
            print(kernel)
            assert_close(output, expected.output)
            if core.methods.METHODS[call.op].always_maximum:
                np.testing.assert_array_equal(output.astype(np.float64), expected.output)
            if core.methods.METHODS[call.op].always_maximum and trains:
                np.testing.assert_array_equal(winners, expected.argmax.astype(winners.dtype))

    winners = call.forward(trains=True)[1]
    twice = calls.on_each_kernel(
        "backward", limits, lambda: [call.backward(upstream, winners) for _ in range(2)]
    )
    for kernel, runs in twice.items():
        print(kernel)
        for first, second, wanted in zip(*runs, expected.grad_maps, strict=True):
            assert_close(first, wanted)
            assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("shape", ["tiny", "odd_channels", "many_bins", "unaligned", "large_bins"])
@pytest.mark.parametrize("variant", ["align", "one_sample", "align_max"])
@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_bytes_give_the_values_of_float32(dtype, variant, shape):
    hard_calls.check_bytes(hard_calls.make(variant, shape)[0], dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_pooling_bins_of_every_width(dtype):
    """Boxes of 1 to 48 cells a side, some partly off the map, in 3 x 3 bins."""
    random = np.random.default_rng(0)
    features = np.trunc(4 * random.standard_normal((1, 50, 50, 8))).astype(dtype)
    near = random.integers(-6, 12, (48, 2))
    sides = np.column_stack([np.arange(48), random.permutation(48)])
    boxes = np.float32(np.column_stack([np.zeros(48), near, near + sides]))
    expected = oracle.evaluate("roi_pooling", features, boxes, None, output_size=3)
    call = calls.Call("roi_pooling", {"output_size": 3}, [features], boxes)
    with kernels.steered(forced="pool_forward"):
        np.testing.assert_array_equal(call.forward()[0], expected.output)
        output, winners = call.forward(trains=True)
    np.testing.assert_array_equal(output, expected.output)
    np.testing.assert_array_equal(winners, expected.argmax)


@pytest.mark.parametrize("short_winners", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_pooling_s_large_tiles_in_every_type(dtype, short_winners):
    """Whole numbers, whose sums are exact. Equal boxes make one tile busy enough to be cut."""
    random = np.random.default_rng(0)
    features = random.integers(-9, 9, (1, 60, 59, 136)).astype(calls.DTYPES[dtype])
    boxes = np.float32([[0, 3, 2, 57, 59], [0, 20, 9, 70, 30], [0, 9, 17, 14, 22]])
    source = np.repeat([0, 1, 2], [1, 1, 200])
    upstream = random.integers(-1, 2, (len(source), 3, 3, 136))
    summed = np.add.reduceat(upstream, [0, 1, 2]).astype(np.float64)
    expected = oracle.evaluate("roi_pooling", features, boxes, summed, output_size=3)
    call = calls.Call(
        "roi_pooling", {"output_size": 3}, [features], boxes[source], 0, short_winners
    )
    (gradient,) = call.backward(upstream.astype(features.dtype), call.forward(trains=True)[1])
    np.testing.assert_array_equal(gradient.astype(np.float64), expected.grad_maps[0])


def test_precise_pooling_ignores_a_raw_op_s_sampling_ratio():
    call, upstream, expected = hard_calls.make("precise", "many_bins")
    call = dataclasses.replace(call, kwargs={**call.kwargs, "sampling_ratio": 1})
    for output, _ in calls.on_each_kernel("forward", "own", call.forward).values():
        assert_close(output, expected.output)
    backward = functools.partial(call.backward, upstream, None)
    for (gradient,) in calls.on_each_kernel("backward", "own", backward).values():
        assert_close(gradient, expected.grad_maps[0])


@pytest.mark.parametrize("name", conformance.names())
def test_each_kernel_gives_the_recorded_results(name):
    case = conformance.load(name)
    call = calls.Call(case.op, case.kwargs, case.maps, case.boxes)
    for trains in {False, call.is_maximum}:
        forward = functools.partial(call.forward, trains)
        for output, _ in calls.on_each_kernel("forward", "own", forward).values():
            case.check_output(output)
    if case.grad_maps:
        backward = functools.partial(call.backward, case.grad_output, call.forward(trains=True)[1])
        for gradients in calls.on_each_kernel("backward", "own", backward).values():
            case.check_gradients(gradients)


@pytest.mark.parametrize("limits", calls.LIMITS)
def test_those_calls_reach_every_kernel(limits):
    ran = set()

    def run(function, *arguments):
        function(*arguments)
        return kernels.last_launch().kernel

    for variant, shape in itertools.product(hard_calls.VARIANTS, ["tiny", "half"]):
        call, upstream, _ = hard_calls.make(variant, shape)
        winners = call.forward(trains=True)[1]
        for suffix, *work in [
            ("forward", call.forward, True),
            ("backward", call.backward, upstream, winners),
        ]:
            results = calls.on_each_kernel(suffix, limits, functools.partial(run, *work))
            assert list(results) == list(results.values())
            ran.update(results)
    call, upstream, _ = hard_calls.make("align", "usual")
    ran.add(run(call.box_backward, upstream))
    assert ran == set(kernels.names())


def test_a_skipped_kernel_leaves_the_call_to_the_next():
    call, _, expected = hard_calls.make("align", "usual")
    call.forward()
    assert kernels.last_launch().kernel == "mean_forward"
    with kernels.steered(skipped="mean_forward"):
        assert_close(call.forward()[0], expected.output)
    assert kernels.last_launch().kernel == "direct_forward"


@pytest.mark.parametrize("shape", hard_calls.SHAPES)
def test_scratch_is_smaller_than_the_tensors(shape):
    call, upstream, _ = hard_calls.make("align", shape)
    tensors = sum(each.nbytes for each in (*call.maps, call.boxes, upstream))
    assert core.load().workspace_bytes(call.problem(core.Pass.BACKWARD)) < tensors


# The most blocks on a multiprocessor, and the shared memory that CUDA adds to each.
@pytest.mark.parametrize(("gpu", "most_blocks", "reserved"), [("T4", 16, 0), ("L4", 24, 1024)])
@pytest.mark.parametrize("shape", ["usual", "half", "many_bins", "large_bins"])
@pytest.mark.parametrize("variant", ["pooling", "align", "multilevel", "align_3d"])
def test_a_small_gpu_keeps_twelve_warps(variant, shape, gpu, most_blocks, reserved):
    call, upstream, _ = hard_calls.make(variant, shape)
    with kernels.steered(limits=calls.LIMITS[gpu]):
        call.backward(upstream, call.forward(trains=True)[1])
    launch = kernels.last_launch()
    by_memory = calls.LIMITS[gpu][2] // (-(-launch.shared_bytes // 256) * 256 + reserved)
    blocks = min(most_blocks, by_memory, 65536 // launch.registers)
    assert blocks * launch.threads >= 12 * 32


@pytest.mark.parametrize("shape", hard_calls.SHAPES)
@pytest.mark.parametrize("variant", ["align", "multilevel", "precise", "align_3d", "adaptive_3d"])
def test_the_gradient_to_the_boxes_is_the_cpu_s(variant, shape):
    call, upstream, _ = hard_calls.make(variant, shape)
    upstream, *maps = (np.where(np.isfinite(a), a, np.ones_like(a)) for a in (upstream, *call.maps))
    call, expected = dataclasses.replace(call, maps=maps), np.empty_like(call.boxes)
    core.load().run(
        call.problem(core.Pass.BOX_BACKWARD),
        core.Boxes(call.boxes.ctypes.data),
        core.Device(),
        maps=tuple(each.ctypes.data for each in maps),
        grad_output=upstream.ctypes.data,
        grad_boxes=expected.ctypes.data,
    )
    assert_close(call.box_backward(upstream), expected)
