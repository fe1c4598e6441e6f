"""The files that hold the pyramids for pooling and rotated boxes, or uint8 and bool maps."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import ALIGN, OUTPUT_SIZE, PYRAMID, make_inputs, working_on
from tests.keras.test_crop_layer import check_matterport
from tests.support import crop_oracle, oracle

# Written by release 0.3.0, from `make_model` and `save_matterport`. Never rewrite these.
STORED = Path(__file__).parent / "stored" / "0.3.0"
FEATURES, GROUPS = make_inputs()
BOXES, IMAGES = GROUPS.reshape(6, 5), np.int32([0, 0, 0, 1, 1, 1])
LEVELS = np.int32([1, 0, 1, 0, 0, 1])
BYTES, MASKS = np.uint8(np.clip(128 + 50 * FEATURES, 0, 255)), FEATURES > 0
INPUTS = [FEATURES, BYTES, MASKS, BOXES, IMAGES, LEVELS]
ROTATED = {**PYRAMID, **ALIGN, "clockwise": True}


def make_model():
    inputs = [keras.Input([None, None, 12], dtype=x.dtype.name) for x in INPUTS[:3]]
    inputs += [keras.Input(x.shape[1:], dtype=x.dtype.name) for x in INPUTS[3:]]
    features, bytes_, masks, boxes, images, levels = inputs
    maps, upright = [features, features[:, ::2, ::2]], boxes[:, :4]
    pool = roi.layers.MultilevelRoIPooling(OUTPUT_SIZE, return_argmax=True, **PYRAMID)
    rotated = roi.layers.MultilevelRoIAlignRotated(OUTPUT_SIZE, **ROTATED)
    outputs = [
        *pool(maps, upright, images),
        rotated(maps, boxes, images),
        rotated(maps, boxes, images, levels=levels),
        roi.layers.RoIAlign(OUTPUT_SIZE, spatial_scale=0.5, mode="max")(bytes_, upright, images),
        roi.layers.RoIAlign(OUTPUT_SIZE, spatial_scale=0.5)(masks, upright, images),
        roi.layers.CropAndResize(OUTPUT_SIZE)(masks, upright / 16, images),
    ]
    return keras.Model(inputs, outputs)


def check_model(run):
    maps, rows = [FEATURES, FEATURES[:, ::2, ::2]], np.column_stack([IMAGES, BOXES])
    upright, relative = rows[:, :5], rows[:, :5] / [1, 16, 16, 16, 16]
    pooled = oracle.evaluate("multilevel_roi_pooling", maps, upright, None, OUTPUT_SIZE, **PYRAMID)
    rotated = ("multilevel_roi_align_rotated", maps, rows, OUTPUT_SIZE)
    expected = [
        pooled.output,
        pooled.argmax,
        oracle.forward(*rotated, **ROTATED),
        oracle.forward(*rotated, **ROTATED, levels=LEVELS),
        oracle.forward("roi_align", BYTES, upright, OUTPUT_SIZE, spatial_scale=0.5, mode="max"),
        oracle.forward("roi_align", MASKS, upright, OUTPUT_SIZE, spatial_scale=0.5),
        crop_oracle.evaluate(crop_oracle.CROP, [MASKS], relative, None, OUTPUT_SIZE).output,
    ]
    for actual, wanted in zip(run(INPUTS), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5)


def test_keras_file_and_export(tmp_path, device):
    with working_on(device):
        make_model().save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        check_model(model)
        model.export(str(tmp_path / "exported"), verbose=False)
        check_model(tf.saved_model.load(tmp_path / "exported").serve)


def test_the_stored_keras_file_loads():
    check_model(keras.saving.load_model(STORED / "pyramids_and_masks.keras"))


def test_the_stored_saved_models_run(device):
    if roi.build_info()["implementation"] != "native":
        pytest.skip("the stored SavedModels hold native ops")
    with working_on(device):
        check_model(tf.saved_model.load(STORED / "pyramids_and_masks").serve)
        check_matterport(tf.saved_model.load(STORED / "matterport").serve)


def test_the_stored_saved_model_exports(tmp_path):
    roi.export_model(STORED / "pyramids_and_masks", tmp_path / "stock")
    check_model(tf.saved_model.load(tmp_path / "stock").serve)
