"""Values and first gradients against the oracle, on good and bad input."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python import portable
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.portable import extraction, sweep
from tensorflow_roi_pooling.python.spec import RoiSpec
from tests.portable import cases
from tests.support import oracle

EVERY_VARIANT = pytest.mark.parametrize("variant", cases.VARIANTS)
RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)


@EVERY_VARIANT
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(tf.float16, 1e-3), (tf.bfloat16, 8e-3), (tf.float32, 1e-5), (tf.float64, 1e-12)],
    ids=lambda value: getattr(value, "name", ""),
)
def test_dtypes_with_bad_boxes(variant, dtype, tolerance, device):
    if "rotated" in variant:  # A cosine's last place depends on the device.
        tolerance = max(tolerance, 1e-5)
    problem = cases.with_bad_boxes(cases.make(variant, dtype=dtype.as_numpy_dtype))
    with tf.device(device):
        cases.check(problem, tolerance=tolerance)


@EVERY_VARIANT
@pytest.mark.parametrize("empty", [np.s_[:0], np.s_[:, :0], np.s_[:, :, :0], np.s_[..., :0]])
def test_empty_maps(variant, empty):
    problem = cases.make(variant, num_boxes=0 if empty == np.s_[:0] else 3)
    cases.check(problem._replace(maps=[features[empty] for features in problem.maps]))


@pytest.mark.parametrize("variant", ["pooling", "align", "align_max", "align_fixed", "max_fixed"])
def test_nan_and_infinite_features_reach_only_their_bins(variant, device):
    problem = cases.make(variant)
    (features,) = problem.maps
    features[:, 3:5, 4, 0], features[:, 5, 6, 1], features[:, 0, 0, 2] = np.nan, np.inf, np.nan
    features[..., 3] = -np.inf
    with tf.device(device):
        cases.check(problem)


def test_argmax_is_the_first_of_equals_or_the_first_nan(device):
    problem = cases.with_bad_boxes(cases.make("pooling"))
    features = np.round(problem.maps[0])
    features[:, 3:6, 4:7, 0] = np.nan
    with tf.device(device):
        _, argmax = problem.call([features], problem.boxes, return_argmax=True)
    assert argmax.dtype == tf.int32
    expected = oracle.argmax(features, problem.boxes, cases.OUTPUT_SIZE, **problem.kwargs)
    np.testing.assert_array_equal(argmax, expected)


@pytest.mark.parametrize("lanes", [3, 16])
@pytest.mark.parametrize("method", ["roi_pooling", "roi_align"])
def test_bins_may_span_blocks(method, lanes, monkeypatch):
    monkeypatch.setattr(sweep, "choose_lanes", lambda *_: lanes)
    monkeypatch.setattr(extraction, "plan_group", lambda *_: None)
    features = np.round(np.random.default_rng(0).standard_normal((1, 6, 7, 2), np.float32))
    boxes = np.float32([[0, 0, 0, 6, 5], [-1, 0, 0, 6, 5], [0, 1, 1, 2, 3]])
    spec = RoiSpec(method, 1, 2)
    call = cases.output_and_gradients(
        lambda maps, boxes: portable.extract(RoiCall(spec, maps, tf.constant(boxes)))
    )
    upstream = np.ones((3, 1, 2, 2), np.float32)
    output, (grad,) = call([tf.constant(features)], boxes, upstream)
    np.testing.assert_allclose(output, oracle.forward(method, features, boxes, (1, 2)), atol=1e-6)
    expected = oracle.backward(method, features, boxes, upstream, (1, 2))
    np.testing.assert_allclose(grad, expected, atol=1e-6)


@pytest.mark.parametrize("variant", ["pooling", "align", "align_max", "rotated", "ps_pooling"])
def test_boxes_much_larger_than_the_map(variant):
    problem = cases.make(variant, num_boxes=2)
    if variant == "rotated":
        problem.boxes[:, 3:5] = 700, 500
    else:
        problem.boxes[:, 1:] = [-400, -300, 420, 250], [3, -600, 500, 20]
    problem.maps[0][..., :6] = -np.abs(problem.maps[0][..., :6])  # So that outside zeros win.
    cases.check(problem)


@pytest.mark.parametrize("size", [1e9, 1e30, 3e38])
def test_huge_boxes(size, device):
    boxes = np.float32([[0, 0, size, size], [-size, -size, size, size], [2, 2, 6, 6]])
    turned = np.float32([[4, 4, size, size, 0.7], [size, -size, size, 3, 1e30]])
    with tf.device(device):
        average = roi.roi_align(RAMP, boxes, 2, implementation="portable")
        rotated = roi.roi_align_rotated(RAMP, turned, 7, implementation="portable")
        pooled = roi.roi_pooling(RAMP, boxes[:1], 7, implementation="portable")
    np.testing.assert_allclose(average[:2], 0, atol=1e-9)
    np.testing.assert_allclose(average[2, ..., 0], [[22.5, 24.5], [38.5, 40.5]])
    np.testing.assert_allclose(rotated, 0, atol=1e-9)
    assert pooled.numpy().ravel().tolist() == [63] + [0] * 48


def test_a_huge_maximum_finds_the_samples_in_the_map():
    # The second box's samples are 64 apart in float32, and one lies at (0, 0).
    boxes = np.float32([[0, 0, 1e9, 1e9], [-1e9, -1e9, 1e9, 1e9]])
    output = roi.roi_align(RAMP + 1, boxes, 1, mode="max", implementation="portable")
    assert output.numpy().ravel().tolist() == [64, 1]


@pytest.mark.parametrize(
    ("box_format", "box"),
    [
        ("yxyx", [1, 2, 5, 10]),
        ("xywh", [2, 1, 8, 4]),
        ("center_xywh", [6, 3, 8, 4]),
        ("rel_xyxy", [1 / 16, 1 / 16, 5 / 16, 5 / 16]),
        ("rel_yxyx", [1 / 16, 1 / 16, 5 / 16, 5 / 16]),
        ("center_yxhw", [3, 6, 4, 8]),
        ("rel_xywh", [1 / 16, 1 / 16, 4 / 16, 4 / 16]),
        ("rel_center_xywh", [3 / 16, 3 / 16, 4 / 16, 4 / 16]),
    ],
)
def test_box_formats(box_format, box):
    features = np.random.default_rng(0).standard_normal((1, 8, 16, 2), np.float32)
    output = roi.roi_align(
        features, [box], 2, spatial_scale=0.5, box_format=box_format, implementation="portable"
    )
    expected = oracle.forward("roi_align", features, [[0, 2, 1, 10, 5]], 2, spatial_scale=0.5)
    np.testing.assert_allclose(output, expected, atol=1e-6)


def test_forms_of_boxes():
    problem = cases.make("align", num_boxes=6)
    problem.boxes[:, 0] = [0, 0, 0, 1, 1, 1]
    expected, corners = problem.expected(), problem.boxes[:, 1:]
    dense = problem.call(problem.maps, corners.reshape(2, 3, 4))
    np.testing.assert_allclose(dense, expected.reshape(2, 3, *expected.shape[1:]), atol=1e-6)
    indices = np.int64([0, 0, 0, 1, 1, 2**32])
    expected[-1] = np.nan
    indexed = problem.call(problem.maps, corners, box_indices=indices)
    np.testing.assert_allclose(indexed, expected, atol=1e-6)


@pytest.mark.parametrize("variant", sorted(set(cases.VARIANTS) - {"align_max", "max_fixed"}))
def test_extreme_boxes_give_the_native_results(variant):
    if roi.build_info()["implementation"] != "native":
        pytest.skip("the native kernels are not loaded")
    problem = cases.make(variant)
    plain = [0, 1, -1, 2.5, -0.5, 3, 7, 11, 13.5, 14]
    extreme = np.outer([1, -1], [1e-40, 1e3, 1e7, 3e9, 1e30, 3e38]).ravel()
    boxes = np.random.default_rng(1).choice([*plain * 4, *extreme], (200, problem.boxes.shape[1]))
    boxes[:, 0] = 1
    overflowing = {"box_format": "xywh"} if "pyramid" in variant else {"spatial_scale": 2.0}
    overflowing = {} if variant == "pyramid_rotated" else overflowing
    native, stock = (
        problem.call(problem.maps, boxes, implementation, **overflowing)
        for implementation in ("native", "portable")
    )
    np.testing.assert_allclose(stock, native, atol=1e-4)
