"""The recipes of docs/migration.md for code that is built on stock TensorFlow ops."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.support import running


def pooled_by_rounding_down(features, box, bins):
    """One box, and the gradient of the sum of its bins."""
    corners = (box.reshape(2, 2) * np.float32(features.shape[:2])).astype(int).T
    rows, columns = (
        list(itertools.pairwise([*(near + np.arange(count) * ((far - near) // count)), far]))
        for (near, far), count in zip(corners, bins, strict=True)
    )
    pooled, gradient = np.zeros((*bins, features.shape[2])), np.zeros_like(features)
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        cells = slice(*row), slice(*column)
        pooled[i, j] = features[cells].max((0, 1))
        gradient[cells] += features[cells] == pooled[i, j]
    return pooled, gradient


@pytest.mark.parametrize("mode", running.MODES)
def test_a_hand_written_keras_layer(recipes, mode):
    random = np.random.default_rng(0)
    features = np.float32(random.normal(size=(2, 40, 53, 3)))
    near = random.uniform(0, 0.5, (2, 20, 2))
    boxes = np.float32(np.concatenate([near, near + random.uniform(0.15, 0.5, near.shape)], 2))
    boxes[0, 0] = 0, 0, 1, 1
    pool = running.with_gradient(lambda x, boxes: recipes.keras_roi_pooling(x, boxes, 3, 7))
    upstream = np.ones((2, 20, 3, 7, 3), np.float32)
    pooled, gradient = running.run("/CPU:0", mode, pool, upstream, features, boxes)
    for image in range(2):
        expected = [pooled_by_rounding_down(features[image], box, (3, 7)) for box in boxes[image]]
        np.testing.assert_array_equal(pooled[image], [values for values, _ in expected])
        np.testing.assert_array_equal(gradient[image], sum(part for _, part in expected))


def test_a_pasted_mask_fills_its_box(recipes):
    masks = np.float32([[[0, 2], [4, 6]], [[1, 1], [1, 1]], [[1, 1], [1, 1]]])
    boxes = np.float32([[0.25, 0.125, 0.75, 0.375], [0, 0, 1, 1], [0.6, 0.6, 0.6, 0.6]])
    expected = np.zeros((3, 5, 9), np.float32)
    expected[0, 1:4, 1:4] = [[0, 1, 2], [2, 3, 4], [4, 5, 6]]
    expected[1] = 1
    paste = tf.function(recipes.paste_masks)
    np.testing.assert_allclose(paste(masks, boxes, tf.constant([5, 9])), expected, atol=1e-5)


def tensorpack_roi_align(features, boxes, resolution):
    """Crops at twice the resolution from the map with its border repeated, then averages."""
    image = np.pad(features.transpose(0, 2, 3, 1), [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    near, far = boxes[:, [1, 0]] + 1, boxes[:, [3, 2]] + 1
    half_step, last_cell = (far - near) / (4 * resolution), np.array(image.shape[1:3]) - 1
    ends = np.hstack([(near + half_step - 0.5) / last_cell, (far - half_step - 0.5) / last_cell])
    crops = tf.image.crop_and_resize(image, ends, [0] * len(boxes), [2 * resolution] * 2)
    return tf.nn.avg_pool2d(crops, 2, 2, "VALID").numpy().transpose(0, 3, 1, 2)


@pytest.fixture
def boxes():
    """In an image of 640 x 640, and clipped to it."""
    random = np.random.default_rng(0)
    centers, sides = random.uniform(0, 640, (40, 2)), np.geomspace(1, 900, 40)[:, None] * [1, 1.2]
    return np.float32(np.hstack([centers - sides / 2, centers + sides / 2]).clip(0, 640))


def make_map(stride):
    return np.random.default_rng(stride).normal(size=(1, 3, *[640 // stride] * 2)).astype("f")


def test_tensorpack(recipes, boxes):
    arguments = make_map(16), boxes / 16, 7
    actual = recipes.tensorpack_roi_align(*arguments)
    np.testing.assert_allclose(actual, tensorpack_roi_align(*arguments), 1e-4, 1e-4)


def test_tensorpack_s_pyramid(recipes, boxes):
    sizes = np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))
    strides = 2 ** np.floor(4 + np.log2(sizes / 224 + 1e-6)).clip(2, 5)
    maps = {stride: make_map(stride) for stride in (4, 8, 16, 32)}
    actual = recipes.tensorpack_multilevel_roi_align(list(maps.values()), boxes, 7).numpy()
    for stride, features in maps.items():
        chosen = strides == stride
        assert chosen.any()
        expected = tensorpack_roi_align(features, boxes[chosen] / stride, 7)
        np.testing.assert_allclose(actual[chosen], expected, 1e-4, 2e-4)
