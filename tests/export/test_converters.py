"""What the converters would get wrong, or fail on, if they were given the model as it is."""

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
    with pytest.raises(roi.ExportError, match=r"op BroadcastGradientArgs.*input_signature"):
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
def test_nested_tensorflow_1_loops_are_refused_with_the_remedy(tmp_path):
    tf.compat.v1.disable_control_flow_v2()
    try:
        _simple_save(tmp_path / "model", "portable")
    finally:
        tf.compat.v1.enable_control_flow_v2()
    with pytest.raises(roi.ExportError, match="enable_control_flow_v2"):
        models.exported(tmp_path / "model", "onnx")
