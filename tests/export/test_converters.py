"""What the converters would get wrong, or fail on, if they were given the model as it is."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.export import models


def test_an_onnx_output_may_have_the_name_of_an_input(tmp_path):
    def serve(boxes):
        return {"boxes": boxes * 2, "boxes_output": boxes * 3, "same": boxes}

    inputs = {"boxes": np.float32([1, 2])}
    models.save(tmp_path / "model", serve, models.specs_of(inputs))
    found = models.load(models.exported(tmp_path / "model", "onnx", check=inputs))(**inputs)
    assert {name: value.tolist() for name, value in found.items()} == {
        "boxes_output_output": [2, 4],
        "boxes_output": [3, 6],
        "same": [1, 2],
    }


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda x, boxes: roi.roi_align(x, boxes, 1, sampling_ratio=2), 31.5),
        (lambda x, boxes: roi.roi_pooling(x, boxes, 1), 54),
        (lambda x, boxes: roi.crop_and_resize(x, boxes[:, 1:] / 7, _images(boxes), 1), 36),
    ],
    ids=["align", "pooling", "crop"],
)
def test_tflite_with_one_bin_and_any_number_of_boxes(call, expected, tmp_path):
    specs = models.specs_of(models.CASE_A, boxes=[None, 5])
    models.save(tmp_path / "model", lambda features, boxes: {"y": call(features, boxes)}, specs)
    run = models.load(models.exported(tmp_path / "model", "tflite"))
    for count in (1, 3):
        found = run(features=models.RAMP, boxes=models.CASE_A["boxes"].repeat(count, 0))
        models.assert_same(found, {"y": np.full((count, 1, 1, 1), expected, np.float32)})


def test_onnx_inputs_keep_their_capitals(tmp_path):
    inputs = {"a": np.float32([5]), "B": np.float32([3])}
    models.save(tmp_path / "model", lambda a, B: {"Y": a - B}, models.specs_of(inputs))
    assert models.load(models.exported(tmp_path / "model", "onnx"))(**inputs)["Y"].tolist() == [2]


def _images(boxes):
    return tf.cast(boxes[:, 0], tf.int32)


def test_a_product_that_the_tflite_converter_breaks_is_refused(tmp_path):
    models.save(tmp_path / "model", lambda x: {"y": x * 0 + 1}, {"x": tf.TensorSpec([None, 5])})
    try:
        run = models.load(models.exported(tmp_path / "model", "tflite"))
    except roi.ExportError as error:
        assert "original" in str(error)
    else:  # With a converter that has been mended.
        assert run(x=np.ones((2, 5), np.float32))["y"].tolist() == [[1] * 5] * 2


def test_tflite_with_no_boxes_and_unknown_channels(tmp_path):
    inputs = {"features": models.RAMP, "boxes": np.zeros((0, 5), np.float32)}
    models.save(tmp_path / "model", models.case_a, models.specs_of(inputs, features=[None] * 4))
    run = models.load(models.exported(tmp_path / "model", "tflite"))
    assert run(**inputs)["crops"].shape == (0, 2, 2, 1)


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_ragged_boxes(to, tmp_path):
    def serve(features, boxes, splits):
        ragged = tf.RaggedTensor.from_row_splits(boxes, splits, validate=False)
        return {"y": roi.roi_align(features, ragged, 1, sampling_ratio=1).flat_values}

    inputs = {
        "features": np.concatenate([models.RAMP + 100 * image for image in range(3)]),
        "boxes": np.float32([[2, 2, 6, 6]] * 3),
        "splits": np.int64([0, 1, 1, 3]),
    }
    models.save(tmp_path / "model", serve, models.specs_of(inputs, boxes=[None, 4]))
    found = models.load(models.exported(tmp_path / "model", to))(**inputs)
    assert found["y"].ravel().tolist() == [31.5, 231.5, 231.5]


def test_the_loop_in_onnx_with_one_bin_and_no_channels(tmp_path):
    inputs = {"features": models.RAMP[..., :0], "boxes": np.float32([[0, 0, 0, 8, 8]])}
    models.save(
        tmp_path / "model",
        lambda features, boxes: {"y": roi.ps_roi_pooling(features, boxes, 1)},
        models.specs_of(inputs, features=[None, 8, None, 0]),
    )
    run = models.load(models.exported(tmp_path / "model", "onnx"))
    assert run(**inputs)["y"].shape == (1, 1, 1, 0)


def test_onnx_with_no_boxes(tmp_path):
    def serve(features, grouped, rows, size):
        crops = roi.roi_align(features, grouped, 2, sampling_ratio=2)
        return {
            "crops": crops,
            "flat": tf.reshape(crops, [tf.shape(crops)[0], tf.shape(crops)[1], -1]),
            "sized": roi.crop_and_resize(features, rows[:, 1:], _images(rows), size),
        }

    inputs = {
        "features": models.RAMP,
        "grouped": np.zeros((1, 0, 4), np.float32),
        "rows": np.zeros((0, 5), np.float32),
        "size": np.int32([3, 2]),
    }
    specs = models.specs_of(inputs, grouped=[None, None, 4], rows=[None, 5])
    models.save(tmp_path / "model", serve, specs)
    found = models.load(models.exported(tmp_path / "model", "onnx"))(**inputs)
    shapes = {"crops": (1, 0, 2, 2, 1), "flat": (1, 0, 4), "sized": (0, 3, 2, 1)}
    assert {name: value.shape for name, value in found.items()} == shapes


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_a_suppression_gives_only_the_boxes_that_it_keeps(to, tmp_path):
    def serve(boxes, scores):
        kept = tf.image.non_max_suppression(boxes, scores, 5)
        limits = {"max_output_size": 5, "iou_threshold": 0.5, "score_threshold": 0.0}
        raw = functools.partial(
            tf.raw_ops.NonMaxSuppressionV4, boxes=boxes, scores=scores, **limits
        )
        return {
            "kept_boxes": tf.gather(boxes, kept),
            "kept_scores": tf.image.non_max_suppression_with_scores(boxes, scores, 5)[1],
            "trimmed": raw()[0],
            "padded": raw(pad_to_max_output_size=True)[0],
        }

    inputs = {
        "boxes": np.float32([[0, 0, 4, 4], [0, 0, 4, 4.1], [5, 5, 8, 8], [5, 5, 8, 8.1]] * 2),
        "scores": np.linspace(0.9, 0.2, 8, dtype=np.float32),
    }
    models.save(tmp_path / "model", serve, models.specs_of(inputs, boxes=[None, 4], scores=[None]))
    expected = {f"kept_{name}": value[[0, 2]] for name, value in inputs.items()}
    expected |= {"trimmed": np.int32([0, 2]), "padded": np.int32([0, 2, 0, 0, 0])}
    models.assert_same(models.load(models.exported(tmp_path / "model", to))(**inputs), expected)


_LEVELS = {"P3": models.RAMP[:, ::2, ::2] + 100, "P2": models.RAMP}


def _pool_dict(maps, boxes):
    options = {"strides": [1, 2], "sampling_ratio": 2, "canonical_level": 0, "canonical_size": 4}
    return {"crops": roi.multilevel_roi_align(maps, boxes, 2, **options)}


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_a_dict_of_unknown_sizes_goes_by_its_keys(to, tmp_path):
    inputs = {**_LEVELS, "boxes": models.CASE_A["boxes"]}
    specs = models.specs_of(inputs, P2=[1, None, None, 1], P3=[1, None, None, 1])
    models.save(
        tmp_path / "model", lambda P2, P3, boxes: _pool_dict({"P3": P3, "P2": P2}, boxes), specs
    )
    found = models.load(models.exported(tmp_path / "model", to))(**inputs)
    np.testing.assert_allclose(found["crops"], models.CASE_A_RESULT)


def test_a_model_that_puts_its_maps_in_the_wrong_order_is_refused(tmp_path):
    def serve(features, boxes):
        return _pool_dict({"coarse": features[:, ::2, ::2], "fine": features}, boxes)

    models.save(
        tmp_path / "model", serve, models.specs_of(models.CASE_A, features=[1, None, None, 1])
    )
    with pytest.raises(roi.ExportError, match=r"finest map to the coarsest.* as dicts"):
        models.exported(tmp_path / "model", "tflite")


def test_onnx_sums_at_repeated_indices(tmp_path):
    def serve(indices, updates):
        ones = tf.ones([3, 2, 2])
        return {
            "scattered": tf.scatter_nd(indices, updates, [3, 2, 2]),
            "added": tf.tensor_scatter_nd_add(ones, indices, updates),
            "subtracted": tf.tensor_scatter_nd_sub(ones, indices, updates),
        }

    inputs = {
        "indices": np.int32([[2, 1], [0, 0], [2, 1], [2, 1]]),
        "updates": np.arange(8, dtype=np.float32).reshape(4, 2),
    }
    original = models.save(tmp_path / "model", serve, models.specs_of(inputs))
    run = models.load(models.exported(tmp_path / "model", "onnx"))
    models.assert_same(run(**inputs), original(**inputs))


@pytest.mark.parametrize("name", ["max", "min"])
def test_onnx_does_not_overwrite_for_a_scattered_extreme(name, tmp_path):
    scatter = getattr(tf, f"tensor_scatter_nd_{name}")
    inputs = {"updates": np.float32([-5, 5, 1])}
    original = models.save(
        tmp_path / "model",
        lambda updates: {"y": scatter(tf.zeros(2), [[1], [1], [1]], updates)},
        models.specs_of(inputs),
    )
    run = models.load(models.exported(tmp_path / "model", "onnx"))
    models.assert_same(run(**inputs), original(**inputs))


def _slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


_BOXES = np.float32([[0, 2.2, 1.3, 6.1, 6.4]] * 2 + [[0, 1.1, 2.2, 5.7, 4.9]])
_OVERLAPPING = {"features": models.RAMP / 8, "boxes": _BOXES}


def _save_gradient(folder, wanted, num_boxes, **options):
    def serve(**inputs):
        crops = roi.roi_align(inputs["features"], inputs["boxes"], 2, **options)
        return {"gradient": tf.convert_to_tensor(tf.gradients(crops, inputs[wanted], crops)[0])}

    return models.save(folder, serve, models.specs_of(_OVERLAPPING, boxes=[num_boxes, 5]))


@pytest.mark.parametrize(
    ("to", "implementation", "sampling_ratio"),
    [("onnx", "portable", 1), _slow("onnx", "native", 0), _slow("tflite", "native", 1)],
)
def test_the_gradient_to_the_features(to, implementation, sampling_ratio, tmp_path):
    options = {"implementation": implementation, "sampling_ratio": sampling_ratio}
    original = _save_gradient(tmp_path / "model", "features", None, **options)
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**_OVERLAPPING), original(**_OVERLAPPING))


@pytest.mark.slow
@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_the_gradient_to_the_boxes_needs_their_count(to, tmp_path):
    options = {"box_gradients": True, "sampling_ratio": 1}
    _save_gradient(tmp_path / "unknown", "boxes", None, **options)
    with pytest.raises(roi.ExportError, match=r"op BroadcastGradientArgs.*\n.*--shape boxes="):
        models.exported(tmp_path / "unknown", to)
    original = _save_gradient(tmp_path / "known", "boxes", 3, **options)
    run = models.load(models.exported(tmp_path / "known", to))
    models.assert_same(run(**_OVERLAPPING), original(**_OVERLAPPING), 1e-4)


def _simple_save(folder, implementation, with_table=False):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        inputs = {
            name: tf.compat.v1.placeholder(tf.float32, value.shape)
            for name, value in models.CASE_A.items()
        }
        gain = tf.compat.v1.Variable(2.0, use_resource=implementation == "native")
        session.run(gain.initializer)
        features, boxes = inputs["features"] * gain, inputs["boxes"]
        crops = roi.roi_align(features, boxes, 2, implementation=implementation)
        entries = tf.lookup.KeyValueTensorInitializer(np.int64([2, 6]), ["two", "six"])
        names = tf.lookup.StaticHashTable(entries, "other").lookup(tf.cast(boxes, tf.int64))
        outputs = {"crops": crops, "again": crops} | ({"names": names} if with_table else {})
        tables = tf.compat.v1.tables_initializer() if with_table else None
        tf.compat.v1.saved_model.simple_save(session, str(folder), inputs, outputs, tables)


@pytest.mark.parametrize(
    ("to", "implementation"),
    [("onnx", "portable"), ("onnx", "native"), _slow("tflite", "portable")],
)
def test_a_tensorflow_1_model(to, implementation, tmp_path):
    _simple_save(tmp_path / "model", implementation, with_table=implementation == "native")
    run = models.load(models.exported(tmp_path / "model", to, check=models.CASE_A))
    np.testing.assert_allclose(run(**models.CASE_A)["crops"], 2 * models.CASE_A_RESULT)


@pytest.mark.slow
def test_nested_tensorflow_1_loops(tmp_path):
    tf.compat.v1.disable_control_flow_v2()
    try:
        _simple_save(tmp_path / "model", "portable")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    run = models.load(models.exported(tmp_path / "model", "onnx", check=models.CASE_A))
    np.testing.assert_allclose(run(**models.CASE_A)["crops"], 2 * models.CASE_A_RESULT)
