"""Runs a library's own code before and after `roi.enable()`."""

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi


def before_and_after(function, *arguments, xla=False):
    """The results of two traces, of which only the first may hold stock ops."""

    def run(is_enabled):
        tf.random.set_seed(0)
        staged = tf.function(lambda *x: function(*x), jit_compile=xla and is_enabled)
        results = staged(*tf.nest.map_structure(tf.constant, arguments))
        assert bool(roi.stock_ops(staged)) != is_enabled, roi.stock_ops(staged)
        return results

    before = run(False)
    with roi.enable():
        return before, run(True)


def assert_same(before, after, tolerance=0.0):
    """The structure, dtypes and shapes, and values within `tolerance` of each tensor's largest."""
    tf.nest.assert_same_structure(before, after)
    pairs = zip(*map(tf.nest.flatten, (before, after)), strict=True)
    for position, (expected, actual) in enumerate(pair for pair in pairs if pair[0] is not None):
        expected, actual = (tf.convert_to_tensor(x).numpy() for x in (expected, actual))
        assert np.isfinite(expected).all()
        limit = tolerance * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(actual, expected, 0, limit, err_msg=str(position), strict=True)


def assert_same_detections(before, after):
    assert min(before["count"]) >= 10
    assert len(np.unique(before["classes"])) > 2
    assert_same(before, after, 1e-3)


def with_gradients(losses, variables):
    """`losses` returns a dict. This returns it, and the gradients of its sum."""
    with tf.GradientTape() as tape:
        parts = losses()
        total = tf.add_n([tf.reduce_mean(part) for part in parts.values()])
    gradients = tape.gradient(total, variables())
    return parts, [tf.convert_to_tensor(x) for x in gradients if x is not None]


def assert_same_training(before, after):
    """Gradients are compared by their norms: a ReLU near 0 may fall either way."""
    assert all(0 < np.mean(loss) < np.inf for loss in before[0].values()), before[0]
    assert_same(before[0], after[0], 1e-4)
    assert len(before[1]) == len(after[1]) > 20
    least = 1e-5 * max(np.linalg.norm(x) for x in before[1])
    for expected, actual in zip(before[1], after[1], strict=True):
        assert np.linalg.norm(actual - expected) <= 5e-3 * np.linalg.norm(expected) + least
