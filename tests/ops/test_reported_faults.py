"""Faults that users have met in other RoI libraries, each with the right result worked by hand.

Those on bad boxes, size and determinism are also prevented as a kind, for every op, in
test_bad_input.py, test_huge.py and test_determinism.py.
"""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_mode, every_op
from tests.support import running

pytestmark = every_mode

RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)
ONES = np.ones_like(RAMP)
BOX = np.float32([[2, 2, 6, 6]])


def align(output_size=2, sampling_ratio=2, **kwargs):
    return functools.partial(
        roi.roi_align, output_size=output_size, sampling_ratio=sampling_ratio, **kwargs
    )


def test_half_pixel_shift(mode, device):
    aligned = running.run(device, mode, align(), RAMP, BOX)
    assert aligned[0, ..., 0].tolist() == [[22.5, 24.5], [38.5, 40.5]]
    legacy = running.run(device, mode, align(aligned=False), RAMP, BOX)
    assert legacy[0, ..., 0].tolist() == [[27, 29], [43, 45]]


def test_maximum_is_of_samples_and_not_of_weighted_corners(mode, device):
    box = np.float32([[2, 2, 4, 4]])
    assert running.run(device, mode, align(1, 1, mode="max"), ONES, box).item() == 1


@pytest.mark.parametrize(("sampling_ratio", "value", "weight"), [(0, 0, 0), (2, 22.5, 1)])
def test_empty_sample_grid(sampling_ratio, value, weight, mode, device):
    both = running.with_gradient(align(1, sampling_ratio))
    upstream = np.ones((1, 1, 1, 1), np.float32)
    output, grad = running.run(device, mode, both, upstream, RAMP, np.float32([[3, 3, 3, 3]]))
    assert (output.item(), grad.sum()) == (value, weight)


@pytest.mark.parametrize(("scale", "value"), [(0.5, 0), (1, 1)])
def test_a_subnormal_bin_is_empty(scale, value, mode, device):
    box = np.float32([[4, 4, 1, np.finfo(np.float32).tiny, 0]])
    call = functools.partial(roi.roi_align_rotated, output_size=1, spatial_scale=scale)
    assert running.run(device, mode, call, ONES, box).item() == value


def test_bad_coordinates_beside_a_good_box(mode, device):
    boxes = np.float32([[np.nan, 2, 6, 6], [2, 2, np.inf, 6], [-3e38, 0, 3e38, 1], *BOX])
    output = running.run(device, mode, align(), RAMP, boxes)
    assert np.isnan(output[:2]).all()
    assert not output[2].any()
    assert output[3, ..., 0].tolist() == [[22.5, 24.5], [38.5, 40.5]]


def test_huge_box_does_not_stall(mode, device):
    output = running.run(device, mode, align(7, 0), ONES, np.float32([[0, 0, 1e9, 1e9]]))
    np.testing.assert_allclose(output, 0, atol=1e-12)


def test_rotated_nan_angle_and_huge_width(mode, device):
    boxes = np.float32([[4, 4, 2, 2, np.nan], [4, 4, 1e30, 2, 0.3], [4, 4, 2, 2, 0.3]])
    rotated = functools.partial(roi.roi_align_rotated, output_size=7)
    output = running.run(device, mode, rotated, ONES, boxes)
    assert np.isnan(output[0]).all()
    np.testing.assert_allclose(output[1], 0, atol=1e-12)
    np.testing.assert_allclose(output[2], 1, rtol=1e-6)


def test_second_derivative(mode, device):
    def hessian_times_ones(features, boxes):
        with tf.GradientTape() as outer:
            outer.watch(features)
            with tf.GradientTape() as inner:
                inner.watch(features)
                loss = tf.reduce_sum(align()(features, boxes) ** 2) / 2
            grad = inner.gradient(loss, features)
        return outer.gradient(grad, features)

    expected = np.zeros_like(RAMP)
    expected[0, 2:6, 2:6] = 0.25
    scenes.assert_close(running.run(device, mode, hessian_times_ones, RAMP, BOX), expected)


def test_gradient_to_boxes(mode, device):
    both = running.with_gradient(lambda boxes, features: align(box_gradients=True)(features, boxes))
    _, grad = running.run(device, mode, both, np.ones((1, 2, 2, 1), np.float32), BOX, RAMP)
    scenes.assert_close(grad, [[2, 16, 2, 16]])


@every_op
def test_each_box_of_each_image_is_pooled(variant, mode, device):
    scene = scenes.make(variant, num_boxes=4, sides=(8, 20))
    boxes = scene.boxes[:, 1:].reshape(2, 2, -1)
    output = running.run(device, mode, scene.call, scene.maps, boxes)
    assert output.shape == (2, 2, *scene.output_shape[1:])
    for image, box in np.ndindex(2, 2):
        maps = [features[image, None] for features in scene.maps]
        alone = running.run(device, "eager", scene.call, maps, boxes[image, box, None])
        scenes.assert_close(output[image, box], alone[0])


@pytest.mark.parametrize("op", [roi.ps_roi_align, roi.ps_roi_pooling])
def test_position_sensitive_channel_order(op, mode, device):
    features = ONES * np.arange(8, dtype=np.float32)
    call = functools.partial(op, output_size=2)
    i, j, k = np.indices((2, 2, 2))
    scenes.assert_close(running.run(device, mode, call, features, BOX)[0], 4 * k + 2 * i + j)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="4 channels, got 7"):
        running.run(device, mode, call, features[..., :7], BOX)
