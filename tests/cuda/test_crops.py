"""Every CUDA kernel that can run a crop, and the gradient to the boxes."""

import functools

import numpy as np
import pytest

from tests.cuda import calls, hard_calls
from tests.support import crop_oracle
from tests.support.crop_oracle import CROP, CROP_3D, MODEL_GARDEN, OBJECT_DETECTION
from tests.support.tolerances import assert_close

pytestmark = pytest.mark.gpu

_SEVERAL = {"sampling_ratio": 2, "sampling_ratio_x": 3, "align_corners": True}
VARIANTS = {
    "bilinear": (CROP, {}),
    "nearest": (CROP, {"nearest": True, "extrapolation_value": -1.5}),
    "fading": (OBJECT_DETECTION, {"extrapolation_value": 2.0}),
    "fading_mean": (OBJECT_DETECTION, {**_SEVERAL, "extrapolation_value": 2.0}),
    "extended": (MODEL_GARDEN, {"strides": [8, 16, 32], "sample_offset": 0.25}),
    "trilinear": (CROP_3D, {}),
    "nearest_3d": (CROP_3D, {"nearest": True, "extrapolation_value": -1.5}),
}


def _boxes(random, batch, axes):
    """Normalised: partly outside, inverted or clipped, then whole, zero, outside and bad."""
    near = random.uniform(-0.15, 0.9, (20, axes))
    far = near + np.exp(random.uniform(-3, 0.5, (20, 1))) * random.choice(
        [1, 1.3, -0.2], near.shape
    )
    corners = np.hstack([near, far])
    corners[::3] = corners[::3].clip(0, 1)
    special = [[0, 0, 1, 1], [0, 0, 0, 0], [1.5, 0.1, 2, 0.9], [0.1, -0.21, 0.8, -0.1]]
    special = np.array(special)[:, [0, 1, 2, 3] if axes == 2 else [1, 0, 0, 3, 2, 2]]
    corners = np.vstack([corners, special, special[:3]])
    boxes = np.column_stack([random.integers(batch, size=len(corners)), corners])
    boxes[-3, 0], boxes[-2, 0], boxes[-1, 2] = -1, batch, np.nan
    return boxes


@functools.cache
def make(variant, shape):
    """The call, its upstream gradient, the oracle's results, and each box's row in them."""
    op, kwargs = VARIANTS[variant]
    dtype, _, _, copies, shift, _ = hard_calls.SHAPES[shape]
    (batch, *sides, channels), size = hard_calls.SHAPES[shape].sizes(op)
    random, dtype = np.random.default_rng(0), calls.DTYPES[dtype]
    shapes = [(batch, *(-(-side // step) for side in sides), channels) for step in (1, 2, 4)]
    maps = [random.standard_normal(each).astype(dtype) for each in shapes]
    boxes, levels = _boxes(random, batch, len(sides)), None
    if op == MODEL_GARDEN:
        boxes[:, 1:] *= 8 * np.tile(sides, 2)
    elif op == CROP_3D:
        del maps[1:]
    else:
        maps.reverse()
        levels = random.integers(3, size=len(boxes))
    boxes = boxes.astype(np.float32)
    source = random.permutation(len(boxes) * copies) % len(boxes)
    keywords = {**kwargs, "output_size": size, "box_format": "zyxzyx" if op == CROP_3D else "yxyx"}
    call = calls.Call(op, keywords, maps, boxes[source], shift)
    call.levels = None if levels is None else levels[source]
    upstream = random.standard_normal(call.output_shape).astype(dtype)
    summed = np.zeros((len(boxes), *upstream.shape[1:]))
    np.add.at(summed, source, upstream.astype(np.float64))
    expected = crop_oracle.evaluate(op, maps, boxes, summed, size, levels, **kwargs)
    return call, upstream, expected, source


def assert_near(actual, expected, op):
    """The oracle rounds positions as the kernels do only for `crop_and_resize`."""
    if op in (CROP, CROP_3D):
        return assert_close(actual, expected)
    rtol = {"float16": 2**-10, "bfloat16": 2**-7}.get(actual.dtype.name, 0)
    atol = 3e-5 * np.nanmax(np.abs(expected), initial=1)
    return np.testing.assert_allclose(actual.astype(np.float64), expected, rtol, atol)


@pytest.mark.parametrize("limits", ["own", "T4"])
@pytest.mark.parametrize("shape", hard_calls.SHAPES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_kernel_agrees_with_the_oracle(variant, shape, limits):
    call, upstream, expected, source = make(variant, shape)
    for kernel, (output, _) in calls.on_each_kernel("forward", limits, call.forward).items():
        print(kernel)
        assert_near(output, expected.output[source], call.op)
    twice = calls.on_each_kernel(
        "backward", limits, lambda: [call.backward(upstream, None) for _ in range(2)]
    )
    for kernel, runs in twice.items():
        print(kernel)
        for first, second, wanted in zip(*runs, expected.grad_maps, strict=True):
            assert_near(first, wanted, call.op)
            assert first.tobytes() == second.tobytes()


@pytest.mark.parametrize("variant", ["bilinear", "fading", "extended"])
def test_the_kernels_of_the_mean_serve_one_sample(variant):
    call, upstream, *_ = make(variant, "half")
    ran = calls.on_each_kernel("forward", "own", call.forward)
    ran |= calls.on_each_kernel("backward", "own", lambda: call.backward(upstream, None))
    assert {"one_sample_forward", "mean_forward", "few_channel_backward"} <= set(ran)


def test_the_kernels_of_the_mean_serve_volumes():
    call, upstream, *_ = make("trilinear", "half")
    ran = calls.on_each_kernel("forward", "own", call.forward)
    ran |= calls.on_each_kernel("backward", "own", lambda: call.backward(upstream, None))
    assert {"mean_forward", "few_channel_backward", "product_backward"} <= set(ran)


@pytest.mark.parametrize("shape", hard_calls.SHAPES)
@pytest.mark.parametrize("variant", VARIANTS)
def test_the_gradient_to_the_boxes(variant, shape):
    call, upstream, expected, source = make(variant, shape)
    gradient = call.box_backward(upstream)
    assert gradient.tobytes() == call.box_backward(upstream).tobytes()
    summed = np.zeros(expected.grad_boxes.shape)
    np.add.at(summed, source, gradient)
    wanted = expected.grad_boxes[expected.is_smooth]
    assert len(wanted) > 10
    atol = 1e-4 * np.abs(wanted).max()
    np.testing.assert_allclose(summed[expected.is_smooth], wanted, 1e-4, atol)


@pytest.mark.parametrize("shape", ["tiny", "odd_channels", "many_bins", "unaligned"])
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", ["uint8", "bool"])
def test_bytes_give_the_values_of_float32(dtype, variant, shape):
    hard_calls.check_bytes(make(variant, shape)[0], dtype)


def test_a_gradient_with_too_many_bins_to_count_is_refused():
    maps, boxes = [np.ones((1, 2, 2, 1), np.float32)], np.zeros((8, 5), np.float32)
    call = calls.Call(CROP, {"output_size": 16384}, maps, boxes)
    with pytest.raises(RuntimeError, match="8 crops of 16384 x 16384 are too large"):
        call.backward(maps[0], None)
