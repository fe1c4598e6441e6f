"""Box gradients, higher orders, and TensorFlow's other ways to differentiate."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.portable import cases

RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)


def _gradient(function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return tape.gradient(y, x)


def _align(features, box, **kwargs):
    return roi.roi_align(features, box, 2, sampling_ratio=2, implementation="portable", **kwargs)


@pytest.mark.parametrize("variant", ["pooling", "align_max", "pyramid", "ps_align"])
def test_third_order(variant):
    problem = cases.make(variant, dtype=np.float64)
    maps = [tf.constant(features) for features in problem.maps]

    def total(function):
        return lambda x: tf.add_n([tf.reduce_sum(part) for part in _gradient(function, x)])

    def cubed(x):
        return tf.reduce_sum(problem.call(x, problem.boxes) ** 3) / 6

    # For y = Ax and u = A·1, differentiating sum(y³)/6 along 1 twice leaves sum(u²y).
    third = _gradient(total(total(cubed)), maps)
    direction = [tf.ones_like(features) for features in maps]
    with tf.autodiff.ForwardAccumulator(maps, direction) as accumulator:
        output = problem.call(maps, problem.boxes)
    along_ones = accumulator.jvp(output).numpy()
    shifted = problem._replace(maps=[features + 1e-7 for features in problem.maps])
    np.testing.assert_allclose(along_ones, (shifted.expected() - output) / 1e-7, atol=1e-6)
    for actual, expected in zip(third, problem.expected_gradients(along_ones**2), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-10)


def test_boxes_get_a_gradient_only_when_asked(device):
    with tf.device(device):
        box = tf.constant([[2.0, 2, 6, 6]])
        assert _gradient(lambda x: _align(RAMP, x), box) is None
        grad = _gradient(lambda x: _align(RAMP, x, box_gradients=True), box)
    np.testing.assert_allclose(grad, [[2, 16, 2, 16]], rtol=1e-6)


@pytest.mark.parametrize("variant", ["align", "align_fixed", "pyramid"])
def test_box_gradients_match_finite_differences(variant):
    problem = cases.with_bad_boxes(cases.make(variant, dtype=np.float64))
    weights = np.random.default_rng(2).standard_normal(problem.expected().shape)
    grad = _gradient(
        lambda x: problem.call(problem.maps, x, box_gradients=True) * weights,
        tf.constant(problem.boxes),
    )
    expected = np.zeros(problem.boxes.shape)
    for column in range(1, 5):
        step = np.eye(5, dtype=np.float32)[column] / 512
        up, down = (problem._replace(boxes=problem.boxes + by).expected() for by in (step, -step))
        expected[:, column] = np.nan_to_num(((up - down) * weights).sum((1, 2, 3)) * 256)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(grad, expected, atol=5e-3)


def test_second_derivatives_of_boxes():
    # On the map x·y, the four bins add up to (x1 + x2 - 1)·(y1 + y2 - 1).
    features = tf.constant(np.outer(np.arange(8), np.arange(8)).reshape(1, 8, 8, 1), tf.float32)
    box = tf.constant([[1.3, 2.1, 5.2, 6.4]])

    def slope_of_x1(features, box):
        return _gradient(lambda x: _align(features, x, box_gradients=True), box)[0, 0]

    to_features, to_box = _gradient(lambda both: slope_of_x1(*both), [features, box])
    np.testing.assert_allclose(to_box, [[0, 1, 0, 1]], atol=1e-5)
    np.testing.assert_allclose(tf.reduce_sum(to_features * features), 7.5, rtol=1e-5)

    def along_features(box):
        return _gradient(lambda x: _align(x, box, box_gradients=True), features) * features

    np.testing.assert_allclose(_gradient(along_features, box), [[7.5, 5.5, 7.5, 5.5]], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["align", "pooling"])
def test_jacobian_and_vectorized_map(variant):
    problem = cases.make(variant, num_boxes=2)
    problem = problem._replace(maps=[problem.maps[0][..., :1]])
    features = tf.constant(problem.maps[0])
    with tf.GradientTape() as tape:
        tape.watch(features)
        output = problem.call([features], problem.boxes)
    jacobian = tape.jacobian(output, features)
    np.testing.assert_allclose(tf.tensordot(jacobian, features, 4), problem.expected(), atol=1e-5)

    stacked = tf.stack([features, 2 * features])
    both = cases.output_and_gradients(problem.call)
    ones = tf.ones_like(output)
    mapped, (grads,) = tf.vectorized_map(lambda x: both([x], problem.boxes, ones), stacked)
    np.testing.assert_allclose(mapped, [problem.expected(), 2 * problem.expected()], atol=1e-5)
    np.testing.assert_allclose(grads, problem.expected_gradients(ones.numpy()) * 2, atol=1e-5)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_tape_around_vectorized_map_raises_and_never_gives_zeros(wrap):
    def mapped(stacked):
        return tf.vectorized_map(lambda x: _align(x, [[2.0, 2, 6, 6]]), stacked)

    with pytest.raises(Exception, match="differentiate inside the mapped function"):
        wrap(lambda x: _gradient(mapped, x))(tf.stack([RAMP, RAMP]))
