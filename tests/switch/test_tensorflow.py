"""`enable` reaches TensorFlow's crop and suppressions by every name, and keeps their results."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compat.v1.image import crop_and_resize as imported_earlier

import tensorflow_roi_pooling as roi
from tensorflow_op_kit import FallbackWarning
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.nms import native
from tests.compat import modes
from tests.support import running
from tests.switch import scenes

BOXES, SCORES = scenes.candidates(0, count=600)
ONE = BOXES[0, :, 0], SCORES[0, :, 0]
IMAGE = np.random.default_rng(0).random((2, 9, 11, 3), np.float32)
CROP = IMAGE, BOXES[0, :5, 0] / 90, np.int32([0, 1, 1, 0, 1])

CALLS = {
    "crop": (lambda image, *x: image.crop_and_resize(*x, (3, 4), "nearest", 2.0), CROP),
    "plain": (lambda image, *x: image.non_max_suppression(*x, 500, 0.4, 0.01), ONE),
    "soft": (lambda image, *x: image.non_max_suppression_with_scores(*x, 500, 1.0, 0.1, 0.5), ONE),
    "padded": (lambda image, *x: image.non_max_suppression_padded(*x, 70, 0.4, 0.2), ONE),
    "padded batch": (
        lambda image, *x: image.non_max_suppression_padded(*x, 300, 0.4, 0.2, True),
        (BOXES[:, :, 0], SCORES[:, :, 0]),
    ),
    "combined": (
        lambda image, *x: image.combined_non_max_suppression(*x, 500, 40, clip_boxes=False),
        (BOXES, SCORES),
    ),
}


def trace(function, arrays):
    specs = [tf.TensorSpec(array.shape, array.dtype) for array in arrays]
    return tf.function(lambda *x: function(*x)).get_concrete_function(*specs)


def op_types(traced):
    return {op.type for op in traced.graph.get_operations()}


@pytest.mark.parametrize("mode", modes.ALL)
@pytest.mark.parametrize("name", CALLS)
def test_the_results_stay(device, mode, name):
    call, arrays = CALLS[name]
    if mode is modes.xla and not running.HAS_XLA:
        pytest.skip("the binding has no XLA kernels")
    expected = modes.eager(lambda *x: call(tf.image, *x), arrays, "/CPU:0")
    with roi.enable():
        actual = mode(lambda *x: call(tf.image, *x), arrays, device)
    tf.nest.assert_same_structure(actual, expected)
    for ours, theirs in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, 1e-5)


@pytest.mark.parametrize("name", CALLS)
def test_every_alias_is_reached(name):
    call, arrays = CALLS[name]
    assert len(roi.stock_ops(trace(lambda *x: call(tf.image, *x), arrays))) == 1
    with roi.enable():
        from tensorflow.image import resize  # noqa: F401  This renews the aliases.

        for image in (tf.image, tf.compat.v1.image, tf.compat.v2.image):
            traced = trace(lambda *x, image=image: call(image, *x), arrays)
            assert roi.stock_ops(traced) == {}
            assert op_types(traced) & {"TfRoiExtract", native.OP}
    assert len(roi.stock_ops(trace(lambda *x: call(tf.image, *x), arrays))) == 1


@pytest.mark.parametrize("keyword", ["box_ind", "box_indices"])
def test_a_name_imported_earlier_with_tensorflow_1_s_keywords(keyword):
    def crop(image, boxes, indices):
        return imported_earlier(image, boxes, crop_size=(3, 2), **{keyword: indices})

    expected = crop(*CROP)
    with roi.enable():
        traced = trace(crop, CROP)
    assert "TfRoiExtract" in op_types(traced)
    np.testing.assert_allclose(traced(*CROP), expected, atol=1e-6)


def test_the_crop_s_gradients_stay(device):
    crop = running.with_gradient(lambda x: tf.image.crop_and_resize(*x, CROP[2], (3, 4)))
    upstream = np.random.default_rng(1).random((5, 3, 4, 3), np.float32)
    expected = running.run("/CPU:0", "eager", crop, upstream, CROP[:2])
    with roi.enable():
        actual = running.run(device, "graph", crop, upstream, CROP[:2])
    for ours, theirs in zip(*map(tf.nest.flatten, (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5)


@pytest.mark.parametrize(("most_kept", "calls"), [(100, 0), (500, 1)])
def test_a_small_eager_suppression_keeps_the_stock_op(monkeypatch, most_kept, calls):
    seen, suppress = [], native.suppress
    monkeypatch.setattr(native, "suppress", lambda call: seen.append(call) or suppress(call))
    expected = tf.image.non_max_suppression(*ONE, most_kept)
    with roi.enable():
        np.testing.assert_array_equal(tf.image.non_max_suppression(*ONE, most_kept), expected)
    assert len(seen) == calls


def test_a_call_that_the_kernels_refuse_gets_the_stock_op_and_one_warning():
    with roi.enable(), pytest.warns(FallbackWarning, match="crop_and_resize.*16384") as warned:
        for _ in range(2):
            assert tf.image.crop_and_resize(*CROP, (1, 20000)).shape == (5, 1, 20000, 3)
    assert len(warned) == 1


def test_a_wrong_call_gets_tensorflow_s_error():
    with roi.enable(), pytest.raises(tf.errors.InvalidArgumentError, match="boxes must have 4 col"):
        tf.image.crop_and_resize(IMAGE, np.zeros((5, 3), np.float32), CROP[2], (2, 2))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"ops": None, "failure": "no compiler"}, "no compiler"),
        ({"serves_accelerators": lambda: False}, "accelerator"),
        ({"xla": False}, "XLA"),
    ],
)
def test_without_kernels_the_stock_ops_stay_with_one_warning(monkeypatch, change, reason):
    for name, value in change.items():
        monkeypatch.setattr(LIBRARY, name, value)
    with pytest.warns(FallbackWarning, match=reason) as warned:
        for name in ("crop", "plain"):
            call, arrays = CALLS[name]
            function = tf.function(lambda *x, call=call: call(tf.image, *x), jit_compile=True)
            with roi.enable():
                assert roi.stock_ops(function.get_concrete_function(*arrays))
    assert len(warned) == 1


def test_an_input_pipeline():
    dataset = tf.data.Dataset.from_tensors(CROP)
    (expected,) = dataset.map(lambda *x: tf.image.crop_and_resize(*x, (2, 2)))
    with roi.enable():
        (actual,) = dataset.map(lambda *x: tf.image.crop_and_resize(*x, (2, 2)))
    np.testing.assert_allclose(actual, expected, atol=1e-6)
