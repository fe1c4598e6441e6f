"""The layer of `nms`, and the files that hold it."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import check_saved_and_exported
from tests.nms import scenes
from tests.nms.scenes import Scene

# Written by release 0.3.0 from `make_model`. Users hold such files: never rewrite these.
STORED = Path(__file__).parent / "stored" / "0.3.0"

RNG = np.random.default_rng(0)
ARRAYS = scenes.make_arrays(RNG, "shared_boxes", 2, 20, 3, soft=True)
ARRAYS |= {"classes": np.int32(RNG.integers(-1, 3, (2, 20))), "box_mask": RNG.random((2, 20)) < 0.8}
HARD = {"max_output_size": 9, "iou_threshold": 0.2, "max_per_class": 4, "box_format": "xywh"}
SOFT = {"max_output_size": 30, "score_threshold": 0.3, "soft_sigma": 0.4}


def make_model():
    boxes, scores = keras.Input((None, 4), name="boxes"), keras.Input((None, 3), name="scores")
    classes = keras.Input((None,), dtype="int32", name="classes")
    mask = keras.Input((None,), dtype="bool", name="box_mask")
    hard = roi.layers.NMS(**HARD)(boxes, scores[:, :, 0], classes, box_mask=mask)
    soft = roi.layers.NMS(**SOFT)(boxes, scores)
    return keras.Model([boxes, scores, classes, mask], [*hard, *soft])


def check_model(run):
    outputs = run(list(ARRAYS.values()))
    Scene(ARRAYS | {"scores": ARRAYS["scores"][:, :, 0]}, HARD).check(outputs[:5])
    Scene({name: ARRAYS[name] for name in ("boxes", "scores")}, SOFT).check(outputs[5:])


def test_a_keras_file_and_an_export(tmp_path, device):
    check_saved_and_exported(make_model, check_model, tmp_path, device)


def test_the_stored_files_run():
    check_model(keras.saving.load_model(STORED / "nms.keras"))
    if roi.build_info()["implementation"] == "native":
        check_model(tf.saved_model.load(STORED / "nms").serve)


def test_detections_as_a_model_s_output(tmp_path):
    inputs = [keras.Input((None, 4)), keras.Input((None, 3))]
    keras.Model(inputs, roi.layers.NMS(**SOFT)(*inputs)).save(tmp_path / "model.keras")
    arrays = {name: ARRAYS[name] for name in ("boxes", "scores")}
    model = keras.saving.load_model(tmp_path / "model.keras")
    Scene(arrays, SOFT).check(model.predict(list(arrays.values()), verbose=0))


def test_shapes_and_errors():
    layer = roi.layers.NMS(5)
    assert layer.name.startswith("nms")
    shapes = layer.compute_output_shape((2, None, 4), (2, None, 80))
    assert shapes == ((2, 5), (2, 5), (2, 5), (2, 5, 4), (2,))
    with pytest.raises(ValueError, match="nms: iou_threshold must be from 0 to 1"):
        roi.layers.NMS(5, iou_threshold=2)
    with pytest.raises(ValueError, match="nms: boxes must have 4 columns, got 5"):
        layer(keras.Input((None, 5)), keras.Input((None,)))


def test_mixed_precision_narrows_nothing_and_the_call_overrides_a_threshold():
    layer = roi.layers.NMS(2, iou_threshold=0.1, dtype="mixed_bfloat16")
    boxes, scores = np.float32([[0, 0, 1333, 2], [0, 0, 1333, 1]]), np.float32([0.999, 0.9991])
    found = layer(boxes, scores, iou_threshold=tf.constant(0.5))
    np.testing.assert_array_equal(found.boxes, boxes[::-1], strict=True)
    np.testing.assert_array_equal(found.scores, scores[::-1], strict=True)
    assert layer(boxes, scores).count == 1
