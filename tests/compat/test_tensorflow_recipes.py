"""The recipes of docs/migration.md for code that is built on `tf.image.crop_and_resize`."""

import numpy as np
import pytest
import tensorflow as tf


@pytest.mark.parametrize("keyword", ["box_ind", "box_indices"])
def test_tensorflow_1_s_keywords(recipes, keyword):
    image = np.arange(40, dtype=np.float32).reshape(2, 4, 5, 1)
    arguments = {"boxes": [[0.1, 0.2, 1.3, 0.9]], keyword: [1], "crop_size": (3, 2)}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        crops = recipes.crop_and_resize_v1, tf.compat.v1.image.crop_and_resize
        actual, expected = session.run([crop(image, **arguments) for crop in crops])
    np.testing.assert_allclose(actual, expected, 1e-6)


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
