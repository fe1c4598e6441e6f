"""The stand-ins for TensorFlow 1 ops. The data is whole numbers, so every comparison is exact."""

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.compat import deepsense, fast_rcnn, faster_rcnn
from tensorflow_roi_pooling.python.ops import runtime
from tests.compat import modes, reference

each_mode = pytest.mark.parametrize("mode", modes.ALL, ids=lambda mode: mode.__name__)
ERRORS = (ValueError, tf.errors.InvalidArgumentError)
SIZE = (2, 3)
LOW, HIGH = -(2**31), 2**31 - 1

# x, y, height, width: whole, with a remainder, across edges, too small, inverted, outside, huge.
XYHW = np.int32(
    [
        [[0, 0, 8, 9], [1, 2, 7, 8], [-3, -2, 6, 9], [7, 5, 8, 12], [2, 2, 1, 6]],
        [[3, 1, 4, 6], [5, 5, -4, -6], [40, 40, 4, 6], [LOW, LOW, HIGH, HIGH], [1, 1, HIGH, HIGH]],
    ]
)
# Image, x1, y1, x2, y2: inside, across the edges, inverted, outside, one cell.
ROIS = np.int32(
    [[1, 1, 1, 9, 7], [0, -3, -1, 15, 21], [1, 7, 6, 3, 1], [0, 50, 50, 60, 60], [0, 3, 3, 3, 3]]
)


def whole_numbers(shape):
    """Few distinct values, for many ties, and mostly not positive."""
    return np.random.default_rng(0).integers(-4, 3, shape).astype(np.float32)


NCHW, NHWC = whole_numbers((2, 3, 9, 11)), whole_numbers((2, 9, 11, 3))


def check(mode, device, function, arrays, expected):
    """Compares the outputs and the registered gradient. Returns that and its upstream gradient."""
    *outputs, winners = expected
    upstream = whole_numbers(winners.shape)
    gradient = reference.gradient(upstream, winners, arrays[0].shape)
    launches = runtime.cuda_launch_count()
    actual = mode(modes.with_gradient(function), [upstream, *arrays], device)
    if winners.size and arrays[0].size:
        assert (runtime.cuda_launch_count() > launches) == ("GPU" in device)
    for got, wanted in zip(actual, [*outputs, gradient], strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return upstream, gradient


def check_fast_rcnn(mode, device, features, rois):
    expected = reference.fast_rcnn(features, rois, SIZE)
    arrays = [features, rois, np.int32(SIZE)]
    upstream, gradient = check(mode, device, fast_rcnn.roi_pooling, arrays, expected)
    arrays = [upstream, expected[1], np.int32(features.shape)]
    by_hand = mode(fast_rcnn.roi_pooling_grad, arrays, device)
    np.testing.assert_array_equal(by_hand, gradient, strict=True)


def check_faster_rcnn(mode, device, features, rois):
    def pool(*tensors):
        return faster_rcnn.roi_pool(*tensors, *SIZE, 0.5, name="pool_5")

    def pool_grad(*tensors):
        return faster_rcnn.roi_pool_grad(*tensors, *SIZE, 0.5)

    arrays = [features, np.float32(rois)]
    expected = reference.faster_rcnn(*arrays, *SIZE, 0.5)
    upstream, gradient = check(mode, device, pool, arrays, expected)
    by_hand = mode(pool_grad, [*arrays, expected[1], upstream], device)
    np.testing.assert_array_equal(by_hand, gradient, strict=True)


def check_deepsense(mode, device, features, rois):
    def pool(*tensors):
        return deepsense.roi_pooling(*tensors, pool_height=SIZE[0], pool_width=SIZE[1])

    output, _, winners = reference.deepsense(features, rois, *SIZE)
    check(mode, device, pool, [features, rois], (output, winners))


@each_mode
def test_fast_rcnn(mode, device):
    features = NCHW.copy()
    features[0, 0, 0, 0], features[0, 1, 2, 3], features[1, 2, 2, 4] = np.nan, np.inf, -np.inf
    check_fast_rcnn(mode, device, features, XYHW)


@each_mode
def test_faster_rcnn(mode, device):
    check_faster_rcnn(mode, device, NHWC, ROIS)


@each_mode
def test_deepsense(mode, device):
    check_deepsense(mode, device, NHWC, ROIS)


def test_the_portable_path_serves_a_session_too(monkeypatch):
    monkeypatch.setattr(runtime, "use_native", lambda *_: False)
    check_fast_rcnn(modes.session, "/CPU:0", NCHW, XYHW)
    check_faster_rcnn(modes.session, "/CPU:0", NHWC, ROIS)


@pytest.mark.parametrize("batch", [0, 2])
def test_no_boxes(batch, device):
    check_fast_rcnn(modes.eager, device, NCHW[:batch], XYHW[:batch, :0])
    check_faster_rcnn(modes.eager, device, NHWC[:batch], ROIS[:0])
    check_deepsense(modes.eager, device, NHWC[:batch], ROIS[:0])


def test_a_map_with_no_cells():
    check_fast_rcnn(modes.eager, "/CPU:0", NCHW[:, :, :0], XYHW)
    check_faster_rcnn(modes.eager, "/CPU:0", NHWC[:, :0], ROIS)


def test_fast_rcnn_by_hand():
    """A tie goes to the earlier column, a bin with nothing positive is 0, and 9 is left over."""
    features = np.float32([[[[0, 5, -1, -2, 9], [5, 0, -3, 0, 9]]]])
    output, argmax = fast_rcnn.roi_pooling(features, [[[0, 0, 2, 5]]], (1, 2))
    assert output.numpy().tolist() == [[[[[5, 0]]]]]
    assert argmax.numpy().tolist() == [[[[[5, -1]]]]]


def test_a_forged_argmax_writes_nothing(device):
    ones, argmax = np.ones((1, 5), np.float32), np.int32([[3, 4, -2, HIGH, LOW]])
    with tf.device(device):
        fast = fast_rcnn.roi_pooling_grad([[[ones]]], [[[argmax]]], [1, 1, 2, 2])
        rois = np.float32([[image, 0, 0, 1, 1] for image in (0, -1, 2, 0.5, np.nan, 1e30)])
        argmax, ones = (np.tile(x[..., None], (len(rois), 1, 1, 1)) for x in (argmax, ones))
        faster = faster_rcnn.roi_pool_grad(tf.zeros([2, 2, 2, 1]), rois, argmax, ones, 1, 5, 1.0)
    assert fast.numpy().ravel().tolist() == [0, 0, 0, 1]
    assert faster.numpy().ravel().tolist() == [0, 0, 0, 1, 0, 0, 0, 0]


def test_known_sizes_stay_known():
    """The dense layer that follows needs them."""
    with tf.Graph().as_default():
        features = tf.compat.v1.placeholder(tf.float32, [None, 8, None, 8])
        rois = tf.compat.v1.placeholder(tf.int32, [None, 5])
        outputs = [
            *fast_rcnn.roi_pooling(features, rois[None, :, 1:], tf.constant(SIZE)),
            *faster_rcnn.roi_pool(features, tf.cast(rois, tf.float32), *SIZE, 0.5),
            deepsense.roi_pooling(features, rois, *SIZE),
        ]
    assert [output.shape.as_list() for output in outputs] == [
        *[[None, 8, None, 2, 3]] * 2,
        *[[None, 2, 3, 8]] * 2,
        [None, 8, 2, 3],
    ]


def test_outputs_have_the_names_of_the_originals():
    with tf.Graph().as_default():
        outputs = [
            *fast_rcnn.roi_pooling(NCHW, XYHW, SIZE),
            *faster_rcnn.roi_pool(NHWC, np.float32(ROIS), *SIZE, 0.5, name="pool_5"),
            deepsense.roi_pooling(NHWC, ROIS, *SIZE, name="pooled"),
            pool_grad(NHWC, ROIS, ARGMAX, GRAD),
        ]
    names = ["RoiPooling:0", "RoiPooling:1", "pool_5:0", "pool_5:1", "pooled:0", "RoiPoolGrad:0"]
    assert [output.name for output in outputs] == names


def pool_grad(*tensors):
    return faster_rcnn.roi_pool_grad(*tensors, 1, 1, 1.0)


ARGMAX = np.zeros((5, 1, 1, 3), np.int32)
GRAD = np.float32(ARGMAX)


@pytest.mark.parametrize("mode", [modes.eager, modes.session], ids=["eager", "session"])
@pytest.mark.parametrize(
    ("function", "arrays", "message"),
    [
        (fast_rcnn.roi_pooling, [NCHW[0], XYHW, SIZE], r"conv_features must have shape \[B, C"),
        (fast_rcnn.roi_pooling, [NCHW, XYHW[:1], SIZE], "rois must have the batch size"),
        (fast_rcnn.roi_pooling, [NCHW, XYHW, (0, 2)], "output_size must be from 1 to 4096"),
        (fast_rcnn.roi_pooling, [NCHW, XYHW, (2, HIGH)], "output_size must be from 1 to 4096"),
        (fast_rcnn.roi_pooling_grad, [[GRAD], [ARGMAX], (1, -1, 2, 2)], "must not be negative"),
        (fast_rcnn.roi_pooling_grad, [[GRAD[:1]], [ARGMAX], (1, 1, 2, 2)], "grad must have"),
        (pool_grad, [NHWC, ROIS[:1], ARGMAX, GRAD], "argmax must have a row per box"),
    ],
)
def test_a_wrong_input_is_named(mode, function, arrays, message):
    with pytest.raises(ERRORS, match=message):
        mode(function, [np.asarray(array) for array in arrays], "/CPU:0")


def test_boxes_that_were_integers_must_be_integers():
    with pytest.raises(TypeError, match="rois must be int32 or int64, got float32"):
        deepsense.roi_pooling(NHWC, np.float32(ROIS), *SIZE)
    with pytest.raises(TypeError, match="rois must be int32 or int64, got float32"):
        fast_rcnn.roi_pooling(NCHW, np.float32(XYHW), SIZE)


def test_features_too_large_for_an_int32_argmax_are_refused():
    with tf.Graph().as_default():
        features = tf.compat.v1.placeholder(tf.float32, [2, 2048, 1024, 1024])
        with pytest.raises(ValueError, match=r"under 2\^31 elements"):
            fast_rcnn.roi_pooling(features, XYHW, SIZE)
        with pytest.raises(ValueError, match=r"under 2\^31 elements"):
            faster_rcnn.roi_pool(features, np.float32(ROIS), *SIZE, 1.0)
