"""Calls with millions of outputs, for which a device may choose other kernels than for few."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.ops import scenes
from tests.ops.scenes import every_variant
from tests.ops.unaligned import unaligned
from tests.support import running

SHAPES = {
    "usual": {"size": (20, 30), "channels": 64},
    "unaligned": {"size": (20, 30), "channels": 64},
    "odd_channels": {"size": (20, 30), "channels": 67},
    "three_channels": {"size": (20, 30), "channels": 3},
    "many_images": {"size": (5, 6), "channels": 8, "batch": 1100},
    "many_cells": {"size": (260, 261), "channels": 16, "batch": 1},
}


def hard_scene(variant, dtype, shape):
    """Padding, bad, inverted and huge boxes, on maps with NaN, infinities and many equal cells."""
    options = {"num_boxes": 24, "output_size": (7, 6), **SHAPES[shape]}
    if variant.startswith("ps_"):
        options["channels"] = options["channels"] % 3 + 1
    scene = scenes.make(variant, dtype, sides=(1, 3 * options["size"][0]), **options)
    random = np.random.default_rng(4)
    maps = [np.trunc(2 * features.astype(np.float32)) for features in scene.maps]
    for features in maps:
        for value in (np.nan, np.inf, -np.inf):
            features.flat[random.integers(features.size, size=features.size // 3000)] = value
        features[..., :3, :3, 0] = -np.inf
    boxes = scene.boxes.copy()
    boxes[:, 0] = random.integers(len(maps[0]), size=len(boxes))
    boxes[0, 0], boxes[1, 2], boxes[2, 3] = -1, np.nan, np.inf
    axes = len(scene.output_size)
    boxes[3, 1 : 1 + 2 * axes] = np.roll(boxes[3, 1 : 1 + 2 * axes], axes)
    boxes[4, : 1 + 2 * axes] = len(maps[0]) - 1, *np.repeat([0, 4], axes)
    boxes = np.concatenate([boxes, scenes.huge_boxes(scene)[:4]])
    return scene.replace(maps=[features.astype(scene.dtype) for features in maps], boxes=boxes)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *(("usual", dtype) for dtype in scenes.DTYPES),
        *((shape, "float16") for shape in ("unaligned", "odd_channels", "many_cells")),
        *((shape, "float32") for shape in ("three_channels", "many_images")),
    ],
)
@every_variant
def test_hard_cases_give_what_they_do_in_a_small_call(variant, shape, dtype, device):
    scene = hard_scene(variant, dtype, shape)
    both = running.with_gradient(scene.call)
    upstream = scene.random_output()
    output, grads = running.run(device, "eager", both, upstream, scene.maps, scene.boxes)

    # Copies of the boxes in no order. One copy of each gets its upstream gradient.
    count = len(scene.boxes) * max(25, 600_000 // upstream.size + 1)
    order = np.random.default_rng(5).permutation(count)
    source = order % len(scene.boxes)
    many_upstream = upstream[source]
    many_upstream[order != source] = 0
    arguments = (many_upstream, scene.maps, scene.boxes[source])
    if shape == "unaligned":
        with tf.device(device):
            arguments = tf.nest.map_structure(unaligned, arguments)

    many_outputs, many_grads = running.run(device, "eager", both, *arguments, launches=2)
    scenes.assert_all_close(many_grads, grads)
    scenes.assert_close(many_outputs, output[source])
    scenes.assert_close(running.run(device, "eager", scene.call, *arguments[1:]), output[source])
    if variant == "pooling":
        call = functools.partial(scene.call, return_argmax=True)
        _, argmax = running.run(device, "eager", call, scene.maps, scene.boxes)
        _, many_argmax = running.run(device, "eager", call, *arguments[1:])
        np.testing.assert_array_equal(many_argmax, argmax[source])


def run_on_gpu_and_cpu(scene):
    """The output and the gradients from each, for one random upstream gradient."""
    both = running.with_gradient(scene.call)
    arguments = (scene.random_output(), scene.maps, scene.boxes)
    on_gpu = running.run("/GPU:0", "eager", both, *arguments, launches=2)
    return on_gpu, running.run("/CPU:0", "eager", both, *arguments)


DETECTOR_SIZES = {
    "box_head": {"size": (50, 84), "channels": 256, "output_size": (7, 7), "num_boxes": 1200},
    "mask_head": {"size": (100, 168), "channels": 64, "output_size": (14, 14), "num_boxes": 300},
    "odd_channels": {"size": (38, 63), "channels": 67, "output_size": (7, 7), "num_boxes": 1200},
    "image_crops": {"size": (200, 301), "channels": 3, "output_size": (33, 40), "num_boxes": 60},
    "crowd": {"size": (9, 10), "channels": 128, "output_size": (7, 7), "num_boxes": 3000},
    "few_proposals": {"size": (50, 84), "channels": 128, "output_size": (7, 7), "num_boxes": 200},
    "sparse_tiles": {"size": (150, 161), "channels": 136, "output_size": (7, 7), "num_boxes": 1400},
    "many_channels": {"size": (9, 10), "channels": 2056, "output_size": (2, 2), "num_boxes": 700},
}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("size", DETECTOR_SIZES)
@scenes.every_method
def test_gpu_equals_cpu_at_sizes_beyond_the_oracle(variant, size, dtype):
    options = dict(DETECTOR_SIZES[size])
    if variant.startswith("ps_"):
        options.update(channels=options["channels"] % 11 + 1, size=(38, 63))
    scene = scenes.make(variant, dtype, batch=3, sides=(2, 2 * options["size"][0]), **options)
    (output, grads), (expected_output, expected_grads) = run_on_gpu_and_cpu(scene)
    scenes.assert_close(output, expected_output)
    if scene.kwargs.get("mode") != "max":
        scenes.assert_all_close(grads, expected_grads)
        return
    # Among millions of bins, a few have two samples so close that rounding picks the winner.
    for actual, expected in zip(grads, expected_grads, strict=True):
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
        assert np.linalg.norm(actual - expected) <= 0.02 * np.linalg.norm(expected)


NARROW_SIZES = {
    "training": {"size": (38, 63), "batch": 8, "output_size": (7, 7), "num_boxes": 2100},
    "one_column": {"size": (300, 1), "batch": 3, "output_size": (32, 2), "num_boxes": 90},
    "one_row": {"size": (1, 1001), "batch": 1, "output_size": (3, 32), "num_boxes": 90},
    "one_cell": {"size": (1, 1), "batch": 2, "output_size": (16, 16), "num_boxes": 90},
    "tall_map": {"size": (1000, 17), "batch": 1, "output_size": (7, 7), "num_boxes": 90},
    "many_boxes": {"size": (20, 30), "batch": 1, "output_size": (7, 7), "num_boxes": 600},
}


@pytest.mark.gpu
@scenes.every_dtype
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("size", NARROW_SIZES)
def test_gpu_equals_cpu_for_pooling_with_few_channels(size, channels, dtype):
    options = NARROW_SIZES[size]
    sides = (1, 2 * max(options["size"]))
    scene = scenes.make("pooling", dtype, channels=channels, sides=sides, **options)
    scenes.assert_all_close(*run_on_gpu_and_cpu(scene))
