"""`RoIAlign3D`, `CropAndResize3D` and `PreciseRoIPooling`, and the files that hold them."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import working_on
from tests.support import crop_oracle, oracle

# Written by release 0.2.0, from `make_model`. Never rewrite these.
STORED = Path(__file__).parent / "stored" / "0.2.0"
VOLUMES = np.random.default_rng(0).standard_normal((2, 4, 6, 7, 3)).astype(np.float32)
BOXES = np.float32([[0.1, 0.2, 0.3, 0.8, 0.7, 0.9], [-0.2, 0.1, 0.4, 0.6, 0.95, 0.8]])
INPUTS = [VOLUMES, BOXES, np.int32([1, 0])]
ALIGN = {"spatial_scale": (4, 6, 7), "sampling_ratio": 2, "aligned": False}


def make_model():
    volumes, boxes = keras.Input((None, None, None, 3)), keras.Input((6,))
    images = keras.Input((), dtype="int32")
    align = roi.layers.RoIAlign3D((2, 3, 4), box_format="zyxzyx", box_gradients=True, **ALIGN)
    precise = roi.layers.PreciseRoIPooling((3, 2), spatial_scale=(6, 7), box_gradients=False)
    outputs = [
        align(volumes, boxes, images),
        roi.layers.CropAndResize3D((4, 3, 2), "nearest", -1.5)(volumes, boxes, images),
        precise(volumes[:, 0], boxes[:, 1:5], images),
    ]
    return keras.Model([volumes, boxes, images], outputs)


def check_model(run):
    rows = np.column_stack([INPUTS[2], BOXES])
    crop = {"nearest": True, "extrapolation_value": -1.5}
    expected = [
        oracle.forward("roi_align_3d", VOLUMES, rows[:, [0, 3, 2, 1, 6, 5, 4]], (2, 3, 4), **ALIGN),
        crop_oracle.evaluate(crop_oracle.CROP_3D, [VOLUMES], rows, None, (4, 3, 2), **crop).output,
        oracle.forward(
            "precise_roi_pooling",
            VOLUMES[:, 0],
            rows[:, [0, 2, 3, 4, 5]],
            (3, 2),
            spatial_scale=(6, 7),
        ),
    ]
    for actual, wanted in zip(run(INPUTS), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5)


def test_keras_file_and_export(tmp_path, device):
    with working_on(device):
        make_model().save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        shapes = [output.shape[1:] for output in model.outputs]
        assert shapes == [(2, 3, 4, 3), (4, 3, 2, 3), (3, 2, 3)]
        check_model(lambda inputs: model.predict(inputs, verbose=0))
        model.export(str(tmp_path / "exported"), verbose=False)
        check_model(tf.saved_model.load(tmp_path / "exported").serve)


def test_the_stored_keras_file_loads():
    check_model(keras.saving.load_model(STORED / "volumes.keras"))


def test_the_stored_saved_model_runs(device):
    if roi.build_info()["implementation"] != "native":
        pytest.skip("the stored SavedModel holds native ops")
    with working_on(device):
        check_model(tf.saved_model.load(STORED / "volumes").serve)


def test_the_layers_follow_keras_s_layout_and_precision():
    options = {"data_format": "channels_first", "dtype": "mixed_float16"}
    for layer in (roi.layers.RoIAlign3D(2, **options), roi.layers.CropAndResize3D(2, **options)):
        output = layer(np.moveaxis(VOLUMES, -1, 1), *INPUTS[1:])
        assert (output.shape, output.dtype) == ((2, 3, 2, 2, 2), tf.float16)
        assert layer.compute_output_shape((2, 3, 4, 6, 7), (9, 6), (9,)) == (9, 3, 2, 2, 2)
