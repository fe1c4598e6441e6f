"""Models survive `.keras` files and `model.export()`, also those that an earlier release wrote."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import (
    FIRST_CASES,
    check_detector_model,
    check_family_outputs,
    make_detector_model,
    make_family_model,
    make_inputs,
    working_on,
)
from tests.keras.processes import run_python

# Written by release 0.1.0 from `make_family_model`. Users hold such files: never rewrite these.
STORED = Path(__file__).parent / "stored" / "0.1.0"
# Likewise by release 0.2.0, from `make_detector_model`.
STORED_DETECTOR = STORED.with_name("0.2.0")
FEATURES, BOXES = make_inputs()


def test_keras_file_and_export(tmp_path, device):
    with working_on(device):
        make_family_model().save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        check_family_outputs(model.predict([FEATURES, BOXES], verbose=0), FEATURES, BOXES)
        model.export(str(tmp_path / "exported"), verbose=False)
        exported = tf.saved_model.load(tmp_path / "exported")
        features, boxes = make_inputs(batch=3)
        check_family_outputs(exported.serve([features, boxes]), features, boxes)


def test_a_detector_through_a_keras_file_and_export(tmp_path, device):
    with working_on(device):
        make_detector_model().save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        check_detector_model(lambda inputs: model.predict(inputs, verbose=0))
        model.export(str(tmp_path / "exported"), verbose=False)
        check_detector_model(tf.saved_model.load(tmp_path / "exported").serve)


def test_a_pyramid_dict_keeps_its_order_through_a_keras_file(tmp_path):
    pyramid = {"8": FEATURES, "16": FEATURES[:, ::2, ::2]}  # Sorting would swap them.
    options = {"strides": [8, 16], "canonical_size": 64}
    boxes, indices = BOXES[0, :, :4] * 8, np.int32([1, 0, 1])
    expected = roi.multilevel_roi_align(pyramid, boxes, 2, box_indices=indices, **options)
    inputs = [keras.Input((None, None, 12)) for _ in pyramid]
    inputs += [keras.Input((4,)), keras.Input((), dtype="int32")]
    output = roi.layers.MultilevelRoIAlign(2, **options)(
        dict(zip(pyramid, inputs, strict=False)), inputs[2], box_indices=inputs[3]
    )
    keras.Model(inputs, output).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model([*pyramid.values(), boxes, indices]), expected)


def test_a_stored_keras_file_loads_after_a_plain_import(tmp_path):
    np.savez(tmp_path / "inputs.npz", FEATURES, BOXES)
    run_python(
        f"""
        import tensorflow_roi_pooling
        import keras
        import numpy as np

        model = keras.saving.load_model({str(STORED / "family.keras")!r})
        np.savez("outputs.npz", **model(list(np.load("inputs.npz").values())))
        """,
        tmp_path,
    )
    check_family_outputs(np.load(tmp_path / "outputs.npz"), FEATURES, BOXES, FIRST_CASES)


def test_a_stored_saved_model_runs(device):
    if roi.build_info()["implementation"] != "native":
        pytest.skip("the stored SavedModel holds native ops")
    with working_on(device):
        model = tf.saved_model.load(STORED / "family")
        check_family_outputs(model.serve([FEATURES, BOXES]), FEATURES, BOXES, FIRST_CASES)
        check_detector_model(tf.saved_model.load(STORED_DETECTOR / "detector").serve)


def test_the_stored_detector_s_keras_file_loads():
    check_detector_model(keras.saving.load_model(STORED_DETECTOR / "detector.keras"))


def test_a_stored_saved_model_has_gradients_and_exports(tmp_path):
    """Its nodes lack every input and attribute that was added since."""
    roi.export_model(STORED / "family", tmp_path / "stock")
    outputs = tf.saved_model.load(tmp_path / "stock").serve([FEATURES, BOXES])
    check_family_outputs(outputs, FEATURES, BOXES, FIRST_CASES)
    if roi.build_info()["implementation"] != "native":
        return
    features, gradients = tf.constant(FEATURES), []
    for model in (tf.saved_model.load(STORED / "family").serve, make_family_model(FIRST_CASES)):
        with tf.GradientTape() as tape:
            tape.watch(features)
            outputs = model([features, tf.constant(BOXES)])
        gradients.append(tape.gradient(outputs, features))
    np.testing.assert_allclose(*gradients, 1e-5, 1e-5)
