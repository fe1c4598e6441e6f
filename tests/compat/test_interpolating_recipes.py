"""The recipes of docs/migration.md whose originals are restated with SciPy's interpolation."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

RANDOM = np.random.default_rng(0)
FEATURES = RANDOM.standard_normal((2, 3, 12, 15))
ROIS = np.float32([[1, 5, 4, 22, 17], [0, 9.5, 7, 18, 15.5]])
OFFSETS = RANDOM.uniform(-1, 1, (2, 2, 2, 3)).astype(np.float32)


def interpolate(values, *positions):
    return ndimage.map_coordinates(values, np.meshgrid(*positions, indexing="ij"), order=1)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_crop_and_resize_3d(recipes, jit_compile):
    """The box is y, x, z, and the volume height, width, depth."""
    volume = RANDOM.integers(-999, 999, (1, 9, 7, 5, 1), np.int16)
    boxes = np.float32([[0.1, 0.9, 0.25, 0.8, 0.2, 1.25]])
    crop = tf.function(recipes.crop_and_resize_3d, jit_compile=jit_compile)
    actual = crop(volume, boxes, np.int32([0]), [4, 3, 2], extrapolation_value=-1000)
    inside = interpolate(1.0 * volume[0, ..., 0], np.linspace(0.8, 6.4, 4), [5.4, 3.3, 1.2], [1])
    np.testing.assert_allclose(actual[0, :, :, :1, 0], inside, atol=2e-3)
    np.testing.assert_array_equal(actual[0, :, :, 1], -1000)


def deformable(offsets, ratio):
    output = np.zeros((2, 3, 2, 3))
    for k, channel, i, j in np.ndindex(output.shape):
        x1, y1, x2, y2 = ROIS[k, 1:].astype(float) * 0.5 - 0.5
        positions = []
        for start, side, bins, place, axis in [(y1, y2 - y1, 2, i, 1), (x1, x2 - x1, 3, j, 0)]:
            count = ratio or int(np.ceil(side / bins))
            steps = (place + (np.arange(count) + 0.5) / count) / bins
            positions.append(start + side * (steps + 0.1 * offsets[k, axis, i, j]))
        output[k, channel, i, j] = interpolate(
            FEATURES[int(ROIS[k, 0]), channel], *positions
        ).mean()
    return output


@pytest.mark.parametrize("ratio", [0, 2])
def test_deformable_pooling_and_the_gradient_to_its_offsets(recipes, ratio):
    offsets = tf.constant(OFFSETS)
    with tf.GradientTape() as tape:
        tape.watch(offsets)
        output = recipes.mmcv_deform_roi_pool(FEATURES, ROIS, offsets, (2, 3), 0.5, ratio)
    np.testing.assert_allclose(output, deformable(OFFSETS.astype(float), ratio), atol=1e-5)
    gradient = tape.gradient(output, offsets)
    for axis, step in enumerate(1e-6 * np.eye(2)[:, :, None, None]):
        change = deformable(OFFSETS + step, ratio) - deformable(OFFSETS - step, ratio)
        np.testing.assert_allclose(gradient[:, axis], change.sum(axis=1) / 2e-6, atol=1e-4)


def test_precise_pooling(recipes):
    output = recipes.mmcv_prroi_pool(FEATURES, ROIS, (2, 1), 0.5)
    steps = (np.arange(600) + 0.5) / 600
    fine = interpolate(FEATURES[1, 2], 2 + 6.5 * steps, 2.5 + 8.5 * steps)
    np.testing.assert_allclose(output[0, 2, :, 0], fine.reshape(2, -1).mean(axis=1), atol=5e-5)
