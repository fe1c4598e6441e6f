"""The `onnx` extra, in the versions that fit beside the oldest TensorFlow."""

import numpy as np
import onnxruntime

import tensorflow_roi_pooling as roi
from tests.export import models


def test_the_extra_exports(tmp_path):
    models.save(tmp_path / "model", models.case_a, models.specs_of(models.CASE_A))
    roi.export_model(tmp_path / "model", tmp_path / "model.onnx")
    (crops,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, models.CASE_A)
    np.testing.assert_allclose(crops, models.CASE_A_RESULT, rtol=1e-6)
