"""The recipes and differences of docs/migration.md, against crop_and_resize."""

import numpy as np
import pytest
import tensorflow as tf


def ramp(side):
    """Row y holds y + 1."""
    return tf.broadcast_to(tf.range(1.0, side + 1)[:, None, None], [1, side, side, 1])


@pytest.mark.parametrize("crop_size", [(4, 5), (1, 3)])
def test_crop_and_resize(recipes, crop_size):
    rng = np.random.default_rng(0)
    image = tf.Variable(rng.normal(size=(2, 9, 12, 3)), dtype=tf.float32)
    boxes = tf.Variable(rng.random((8, 4)), dtype=tf.float32)  # Most are flipped on some axis.
    indices = rng.integers(2, size=8, dtype=np.int32)
    results = []
    for function in (recipes.crop_and_resize, tf.image.crop_and_resize):
        with tf.GradientTape() as tape:
            crops = function(image, boxes, indices, crop_size)
            loss = tf.nn.l2_loss(crops)
        results.append([crops, *tape.gradient(loss, [image, boxes])])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)


def test_crop_and_resize_differs_outside(recipes):
    arguments = ramp(5), np.float32([[-0.375, 0, 0.125, 0]]), [0], (3, 1)  # Rows -1.5, -0.5, 0.5.
    np.testing.assert_allclose(np.ravel(tf.image.crop_and_resize(*arguments)), [0, 0, 1.5])
    np.testing.assert_allclose(np.ravel(recipes.crop_and_resize(*arguments)), [0, 1, 1.5])
