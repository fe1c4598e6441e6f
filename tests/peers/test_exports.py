"""Three libraries' Mask R-CNNs, built under `roi.enable()`, go to TFLite and to ONNX."""

import re

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tensorflow_roi_pooling as roi
from benchmarks.detectors import matterport, model_garden, object_detection
from tests.export import models
from tests.keras.processes import finish, start_python

SIDE = 128
SAVED_SHAPES = {
    model_garden: {"images": [None, SIDE, SIDE, 3]},
    object_detection: {"images": [1, None, None, 3]},
    matterport: {
        "images": [None, None, None, 3],
        "image_meta": [None, 17],
        "anchors": [None, None, 4],
    },
}
"""As far unknown as each library allows."""


def _build(library):
    """Conditions the model, so that two runtimes' rounding gives the same results."""
    detector = library.mask_rcnn(SIDE, 1, small=True)
    inputs = {name: tensor.numpy() for name, tensor in detector.inputs.items()}
    if library is matterport:
        # TensorFlow's crop gives zeros or not, by one ulp, for a box that was clipped to 1.
        inputs["anchors"] = np.clip(inputs["anchors"], 0, 1) * 0.75
    if library is not object_detection:
        # Anchors several times as large as the image magnify the rounding of their offsets.
        offsets = [x for x in detector.model.weights if re.search(r"boxes/|bbox_", x.name)]
        assert len(offsets) == 4
        for weight in offsets:
            weight.assign(weight * 0.1)
    return tf.function(detector.detect), inputs


@pytest.fixture(scope="module", params=SAVED_SHAPES, ids=lambda x: x.__name__.rpartition(".")[2])
def saved(request, tmp_path_factory):
    """The folder of the model and its inputs, and its results for those."""
    folder = tmp_path_factory.mktemp("detector")
    with roi.enable():
        detect, inputs = _build(request.param)
        traced = detect.get_concrete_function(
            **models.specs_of(inputs, **SAVED_SHAPES[request.param])
        )
        module = tf.Module()
        module.weights = list(traced.variables)
        tf.saved_model.save(module, folder / "model", signatures=traced)
    np.savez(folder / "inputs.npz", **inputs)
    return folder, inputs, traced(**inputs)


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_a_mask_rcnn_passes_the_check(saved, to):
    folder, inputs, expected = saved
    target = folder / f"model.{to}"
    command = ["-m", "tensorflow_roi_pooling", "export", "model", target, "--check", "inputs.npz"]
    command += [f"--shape={name}={array.shape}" for name, array in inputs.items()]
    # The Object Detection API needs protobuf's Python version, in which an export takes minutes.
    finish(start_python(command, folder, PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION="upb"))

    found = models.load(target)(**inputs)
    assert found["count"] == expected["count"].numpy() >= 5
    np.testing.assert_array_equal(found["classes"], expected["classes"])
    assert np.ptp(found["masks"][0, 0]) > 0.1
    if to == "tflite":
        ops = {op["op_name"] for op in Interpreter(str(target))._get_ops_details()}
        assert "CONV_2D" in ops and not [op for op in ops if op.startswith("Flex")]
