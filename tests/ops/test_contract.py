"""Every op against the oracle, forward and backward, in every dtype, mode and layout."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_dtype, every_mode, every_op, every_variant
from tests.support import running


@every_mode
@every_dtype
@scenes.every_method
def test_values_and_gradients(variant, dtype, mode, device):
    scene = scenes.make(variant, dtype, channels=19)
    forward = running.staged(scene.call, mode)
    both = running.staged(running.with_gradient(scene.call), mode)
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            arguments = (scene.maps, scene.boxes)
            scene.check_output(running.run(device, "eager", forward, *arguments))
            scene.check(*running.run(device, "eager", both, scene.upstream, *arguments, launches=2))


@every_mode
@scenes.every_method
def test_tape_outside_the_function(variant, mode, device):
    scene = scenes.make(variant)
    function = running.with_gradient(running.staged(scene.call, mode))
    arguments = (scene.upstream, scene.maps, scene.boxes)
    scene.check(*running.run(device, "eager", function, *arguments, launches=2))


@every_mode
@every_op
def test_channels_first(variant, mode, device):
    scene = scenes.make(variant)
    call = functools.partial(scene.call, data_format="channels_first")
    upstream, *maps = (np.moveaxis(array, -1, 1) for array in (scene.upstream, *scene.maps))
    results = running.run(device, mode, running.with_gradient(call), upstream, maps, scene.boxes)
    scene.check(*tf.nest.map_structure(lambda array: np.moveaxis(array, 1, -1), results))


@pytest.mark.parametrize(("data_format", "axis"), [("NHWC", -1), ("NCHW", 1)])
def test_short_names_of_layouts(data_format, axis):
    scene = scenes.make("align")
    output = scene.call(
        [np.moveaxis(scene.maps[0], -1, axis)], scene.boxes, data_format=data_format
    )
    scene.check_output(np.moveaxis(output, axis, -1))


@pytest.mark.parametrize("option", [{"clockwise": True}, {"aligned": False}, {"sampling_ratio": 3}])
def test_options_of_rotated_boxes(option, device):
    scene = scenes.make("rotated")
    scene = scene.replace(kwargs={**scene.kwargs, **option})
    scene.check(*scene.run(device))


def test_sampling_ratio_of_minus_one_is_adaptive(device):
    scene = scenes.make("align")
    scene.check(*scene.run(device, sampling_ratio=-1))


@every_variant
def test_empty_and_inverted_boxes(variant, device):
    scene = scenes.make(variant)
    boxes = scene.boxes.copy()
    if "rotated" in variant:
        boxes[:, 3:5] *= np.tile([[0, 0], [-1, 1], [1, -1], [-1, -1]], (3, 1))
    else:
        orders = [[1, 2, 1, 2], [3, 2, 1, 4], [1, 4, 3, 2], [3, 4, 1, 2]]
        if variant == "align_3d":
            orders = [
                [1, 2, 3, 4, 5, 3],
                [4, 2, 3, 1, 5, 6],
                [1, 2, 6, 4, 5, 3],
                [4, 5, 6, 1, 2, 3],
            ]
        boxes[:, 1:] = np.take_along_axis(boxes, np.tile(orders, (3, 1)), axis=1)
    fixed = {} if "pooling" in scene.op else {"sampling_ratio": 3}
    for kwargs in (scene.kwargs, {**scene.kwargs, **fixed}):
        changed = scene.replace(boxes=boxes, kwargs=kwargs)
        changed.check(*changed.run(device))


@every_mode
@every_dtype
@pytest.mark.parametrize("variant", ["pooling", "multilevel_pooling"])
def test_argmax(variant, dtype, mode, device):
    scene = scenes.make(variant, dtype, channels=19, sides=(1, 60))

    def call(upstream, maps, boxes):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output, argmax = scene.call(maps, boxes, return_argmax=True)
        return argmax, output, tape.gradient(output, maps, upstream)

    argmax, *results = running.run(device, mode, call, scene.upstream, scene.maps, scene.boxes)
    scene.check(*results)
    assert argmax.dtype == np.int32
    assert (argmax == -1).any()
    np.testing.assert_array_equal(argmax, scene.expected.argmax)


def test_argmax_follows_the_layout():
    scene = scenes.make("pooling")
    maps = [np.moveaxis(scene.maps[0], -1, 1)]
    _, argmax = scene.call(maps, scene.boxes, return_argmax=True, data_format="NCHW")
    np.testing.assert_array_equal(np.moveaxis(argmax, 1, -1), scene.expected.argmax)


@every_dtype
@pytest.mark.parametrize("channels", [3, 64])
def test_the_first_of_equal_cells_wins(channels, dtype, device):
    scene = scenes.make("pooling", dtype, channels=channels, sides=(8, 40))
    # Only -1, -0, 0 and 1, so that nearly every bin has a tie.
    scene = scene.replace(maps=[np.clip(np.trunc(scene.maps[0]), -1, 1).astype(scene.dtype)])
    scene.check(*scene.run(device))


@every_dtype
@pytest.mark.parametrize("channels", [3, 64])
def test_minus_infinity_can_win(channels, dtype, device):
    scene = scenes.make("pooling", dtype, channels=channels)
    scene = scene.replace(maps=[np.full_like(scene.maps[0], -np.inf)])
    output, grads = scene.run(device)
    assert np.isneginf(output.astype(np.float32)).any()
    scene.check(output, grads)


@pytest.mark.parametrize("variant", ["pooling", "align"])
def test_subnormal_float16_survives(variant, device):
    scene = scenes.make(variant, "float16", channels=19)
    scene = scene.replace(maps=[scene.maps[0] * np.float16(1e-5)])
    output, _ = scene.run(device)
    np.testing.assert_allclose(output, scene.expected.output, rtol=0, atol=2**-24)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@every_variant
def test_narrow_dtypes_sum_in_float32(variant, dtype, device):
    """A 16-bit sum of ones would stop growing at 2048, or at 256."""
    scene = scenes.make(variant, dtype, batch=1, channels=8, output_size=(1, 1), num_boxes=1)
    box = {6: [0, 6, 6, 2, 2, 0], 5: [0, 4, 4, 6, 6], 7: [0, 4, 4, 4, 6, 6, 6]}[
        scene.boxes.shape[1]
    ]
    one, many = np.float32([box]), np.float32([box] * 4096)
    both = running.with_gradient(scene.call)
    ones = np.ones((len(many), *scene.output_shape[1:]), scene.dtype)
    _, single = running.run(device, "eager", both, ones[:1], scene.maps, one)
    _, summed = running.run(device, "eager", both, ones, scene.maps, many)
    assert single[0].astype(np.float32).any()
    scenes.assert_close(summed[0], single[0].astype(np.float64) * len(many))


def test_boxes_on_the_thresholds_of_a_pyramid(device):
    maps = [
        np.full((1, 1024 // stride, 1024 // stride, 1), stride, "f4") for stride in (4, 8, 16, 32)
    ]
    sides = [0.01, 111.9, 112, 223.9, 224, 447.9, 448, 1000]
    boxes = np.float32([[0, 0, 0, side, side] for side in sides])
    scene = scenes.Scene("multilevel_roi_align", {"strides": [4, 8, 16, 32]}, (1, 1), maps, boxes)
    output = running.run(device, "eager", scene.call, maps, boxes)
    np.testing.assert_allclose(output.ravel(), [4, 4, 8, 8, 16, 16, 32, 32], rtol=1e-5)


@pytest.mark.parametrize("num_maps", [1, 8])
def test_smallest_and_largest_pyramid(num_maps, device):
    scene = scenes.make("multilevel", num_boxes=40, sides=(0.3, 100))
    maps = [scenes.make("align", size=(12 - m, 15 - m), seed=m).maps[0] for m in range(num_maps)]
    kwargs = {"strides": [2**m for m in range(num_maps)], "canonical_size": 8}
    scene = scene.replace(maps=maps, kwargs=kwargs)
    scene.check(*scene.run(device))


def test_pyramid_as_a_dict():
    scene = scenes.make("multilevel")
    pyramid = dict(zip(["fine", "between", "coarse"], scene.maps, strict=True))
    output = roi.multilevel_roi_align(pyramid, scene.boxes, (3, 2), **scene.kwargs)
    scene.check_output(output.numpy())
