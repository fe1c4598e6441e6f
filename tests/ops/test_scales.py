"""A scale for each axis, and scales and sizes that come as tensors."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_mode, every_path
from tests.support import running

RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)


def scaled(variant, scale):
    scene = scenes.make(variant)
    return scene.replace(kwargs={**scene.kwargs, "spatial_scale": scale})


@pytest.mark.parametrize(
    "convert",
    [tuple, list, np.array, tf.constant, tf.Variable, lambda s: (tf.constant(s[0]), s[1])],
)
def test_strides_that_differ_by_axis(convert):
    """pytorch/vision 7738."""
    scale = convert([1 / 2, 1 / 4])
    output = roi.roi_align(RAMP, [[8, 4, 24, 12]], 2, sampling_ratio=2, spatial_scale=scale)
    assert output.numpy().ravel().tolist() == [22.5, 24.5, 38.5, 40.5]


@every_path
@pytest.mark.parametrize("variant", ["pooling", "align_legacy", "ps_pooling", "ps_align"])
def test_a_scale_for_each_axis(variant, path, device):
    scene = scaled(variant, (0.3, 0.55))
    scene.check_call(device, path, scene.call, scene.boxes)


@every_path
@pytest.mark.parametrize(("variant", "scale"), [("pooling", (0.3, 0.55)), ("rotated", 0.3)])
def test_a_tensor_scale(variant, scale, path, device):
    scene = scaled(variant, scale)

    def call(maps, boxes, scale, **kwargs):
        return scene.call(maps, boxes, spatial_scale=scale, **kwargs)

    scene.check_call(device, path, call, scene.boxes, np.array(scale))


@every_mode
@pytest.mark.parametrize("box_format", ["yxyx", "xywh", "center_yxhw", "rel_xywh"])
def test_a_tensor_scale_gives_the_bits_of_numbers(box_format, mode, device):
    scene = scenes.make("align_legacy")

    def run(scale):
        def call(boxes, maps, scale=scale):
            options = {"box_format": box_format, "box_gradients": True}
            return scene.call(maps, boxes, spatial_scale=scale, **options)

        arguments = (scene.upstream, scene.boxes, scene.maps, *[scale] * (type(scale) is not tuple))
        return running.run(device, mode, running.with_gradient(call), *arguments)

    (output, grad), (expected, expected_grad) = run(np.float32([0.3, 0.55])), run((0.3, 0.55))
    np.testing.assert_array_equal(output, expected)
    scenes.assert_close(grad, expected_grad)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf])
def test_a_bad_tensor_scale(value):
    def call(scale):
        return roi.roi_align(RAMP, [[2, 2, 6, 6]], 2, spatial_scale=scale)

    scale, message = np.float32([1, value]), "roi_align: spatial_scale must be finite and positive"
    for mode, kind in [("eager", ValueError), ("graph", tf.errors.InvalidArgumentError)]:
        with pytest.raises(kind, match=message):
            running.run("/CPU:0", mode, call, scale)
    assert np.isnan(running.run("/CPU:0", "xla", call, scale)).all()


def test_a_tensor_scale_of_the_wrong_shape():
    with pytest.raises(TypeError, match=r"must be a number or \(scale_y, scale_x\)"):
        roi.roi_align(RAMP, [[2, 2, 6, 6]], 2, spatial_scale=tf.ones(3))
    with pytest.raises(ValueError, match="must be one number"):
        roi.roi_align_rotated(RAMP, [[2, 2, 6, 6, 0]], 2, spatial_scale=tf.ones(2))


def test_an_output_size_that_is_known_at_trace_time():
    def shape(size):
        return roi.roi_pooling(RAMP, [[2, 2, 6, 6]], size).shape[1:3]

    @tf.function(input_signature=[tf.TensorSpec([None, 3, 2, None])])
    def trace(other):
        sizes = tf.shape(other)
        assert shape(tf.constant(3)) == shape(sizes[1]) == (3, 3)
        assert shape(tf.constant([3, 2], tf.int64)) == shape(sizes[1:3]) == (3, 2)
        assert shape((sizes[1], 2)) == (3, 2)
        with pytest.raises(ValueError, match="output_size must not be negative"):
            shape(sizes[1] - 8)

    trace.get_concrete_function()
    assert shape(tf.constant([3, 2])) == shape((tf.Variable(3), np.int8(2))) == (3, 2)
    with pytest.raises(TypeError, match="output_size must be known at trace time"):
        tf.function(shape)(tf.constant(3))
