"""The layers for rotated boxes, volumes and masks, and the files that hold them."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import check_saved_and_exported
from tests.nms.scenes import Scene
from tests.support import paste_cases, rotated_oracle

# Written by release 0.3.0 from `make_model`. Users hold such files: never rewrite these.
STORED = Path(__file__).parent / "stored" / "0.3.0"

RNG = np.random.default_rng(0)
BOXES, SCORES = np.float32(RNG.uniform(1, 9, (2, 12, 6))), np.float32(RNG.random((2, 12)))
MASKS, IS_REAL = np.float32(RNG.random((2, 12, 3, 4))), RNG.random((2, 12)) < 0.8
INPUTS = [BOXES, SCORES, MASKS, IS_REAL]
ROTATED = {"max_output_size": 9, "iou_threshold": 0.2, "clockwise": True}
VOLUMES = {"max_output_size": 12, "iou_threshold": 0.02, "box_format": "zyxzyx"}


def make_model():
    boxes, scores = keras.Input((None, 6), name="boxes"), keras.Input((None,), name="scores")
    masks = keras.Input((None, 3, 4), name="masks")
    is_real = keras.Input((None,), dtype="bool", name="box_mask")
    rotated, upright = boxes[:, :, :5], boxes[:, :, :4]
    outputs = [
        *roi.layers.NMSRotated(**ROTATED)(rotated, scores),
        *roi.layers.NMS(**VOLUMES)(boxes, scores),
        roi.layers.RotatedIoU(clockwise=True)(rotated, rotated),
        roi.layers.PasteMasks((9, 11), threshold=0.4)(masks, upright, is_real),
        roi.layers.PasteMasks((9, 11), threshold=None, box_format="yxyx")(masks, upright),
    ]
    return keras.Model([boxes, scores, masks, is_real], outputs)


def check_model(run):
    outputs, rotated = run(INPUTS), BOXES[..., :5]
    Scene({"boxes": rotated, "scores": SCORES}, ROTATED).check(outputs[:5])
    Scene({"boxes": BOXES, "scores": SCORES}, VOLUMES).check(outputs[5:10])
    iou, flags, values = outputs[10:]
    expected = rotated_oracle.iou(rotated[:, :, None], rotated[:, None], clockwise=True)
    np.testing.assert_allclose(iou, expected, 0, 1e-5)
    expected = paste_cases.paste(MASKS, BOXES[..., :4], (9, 11)) >= 0.4
    np.testing.assert_array_equal(flags, expected & IS_REAL[..., None, None])
    expected = paste_cases.paste(MASKS, BOXES[..., [1, 0, 3, 2]], (9, 11))
    np.testing.assert_allclose(values, expected, 0, 1e-5)


def test_a_keras_file_and_an_export(tmp_path, device):
    check_saved_and_exported(make_model, check_model, tmp_path, device)


def test_the_stored_files_run():
    check_model(keras.saving.load_model(STORED / "other_shapes.keras"))
    if roi.build_info()["implementation"] == "native":
        check_model(tf.saved_model.load(STORED / "other_shapes").serve)


def test_shapes_and_errors():
    layers = roi.layers
    assert layers.NMSRotated(3).compute_output_shape((2, None, 5), (2, None)).boxes == (2, 3, 5)
    assert layers.RotatedIoU().compute_output_shape((7, 5), (2, None, 5)) == (2, 7, None)
    for size, expected in [((4, 5), (2, None, 4, 5)), (None, (2, None, None, None))]:
        shapes = (2, None, 28, 28), (2, None, 4)
        assert layers.PasteMasks(size).compute_output_shape(*shapes) == expected
    with pytest.raises(ValueError, match="nms_rotated: iou_threshold must be from 0 to 1"):
        layers.NMSRotated(5, iou_threshold=2)
    with pytest.raises(TypeError, match="rotated_iou: clockwise must be True or False"):
        layers.RotatedIoU(clockwise=1)
    with pytest.raises(ValueError, match="paste_masks: image_size must be"):
        layers.PasteMasks((4.5, 4))
    with pytest.raises((TypeError, ValueError), match="paste_masks: image_size must be"):
        layers.PasteMasks()(MASKS, BOXES[..., :4])


def test_mixed_precision_narrows_nothing_and_the_call_gives_the_size():
    layer = roi.layers.PasteMasks(dtype="mixed_bfloat16")
    masks, boxes = tf.ones([1, 9, 9], tf.bfloat16), tf.constant([[1331.0, 0, 1333, 1]])
    found = layer(masks, boxes, image_size=tf.constant([1, 1340]))
    assert np.flatnonzero(found).tolist() == [1331, 1332]
