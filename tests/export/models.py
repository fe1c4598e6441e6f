"""Saves small models, and runs their exports."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import meta_graph
from tensorflow.python.saved_model import loader_impl

import tensorflow_roi_pooling as roi

FORMATS = ["savedmodel", "tflite", "onnx"]
RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)
CASE_A = {"features": RAMP, "boxes": np.float32([[0, 2, 2, 6, 6]])}
CASE_A_RESULT = np.reshape([22.5, 24.5, 38.5, 40.5], (1, 2, 2, 1))


def case_a(features, boxes):
    return {"crops": roi.roi_align(features, boxes, 2, sampling_ratio=2, implementation="native")}


def specs_of(inputs, **shapes):
    """A spec for each input, with its own shape unless `shapes` gives another."""
    return {
        name: tf.TensorSpec(shapes.get(name, value.shape), value.dtype, name)
        for name, value in inputs.items()
    }


def save(folder, function, specs, module=None):
    """Saves `function`, which returns a dict, as the default signature. Returns it, traced."""
    module = module or tf.Module()
    module.serve = tf.function(function, autograph=False)
    traced = module.serve.get_concrete_function(**specs)
    tf.saved_model.save(module, str(folder), signatures=traced)
    return traced


def exported(folder, to, **options):
    """Exports the SavedModel in `folder`, and returns the path of the result."""
    if to == "onnx":
        pytest.importorskip("tf2onnx")
    target = folder.with_name(f"{folder.name}.{to}")
    roi.export_model(folder, target, to=to, **options)
    return target


def ops_of(folder):
    """The ops that a SavedModel uses or lists."""
    (meta,) = loader_impl.parse_saved_model(str(folder)).meta_graphs
    listed = {op.name for op in meta.meta_info_def.stripped_op_list.op}
    return listed.union(meta_graph.ops_used_by_graph_def(meta.graph_def))


def load(path, signature="serving_default"):
    """Returns a function from named arrays to named arrays, on the format's own runtime."""
    if path.suffix == ".tflite":
        litert = pytest.importorskip("ai_edge_litert.interpreter")
        return litert.Interpreter(str(path)).get_signature_runner(signature)
    if path.suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(str(path))
        names = [output.name for output in session.get_outputs()]
        return lambda **inputs: dict(zip(names, session.run(None, inputs), strict=True))
    # This process has the custom ops, so loading alone would not show that they are gone.
    assert not [op for op in ops_of(path) if not hasattr(tf.raw_ops, op)]
    model = tf.saved_model.load(str(path))
    return lambda **inputs: model.signatures[signature](**inputs)


def assert_same(actual, expected, tolerance=1e-5):
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(
            np.asarray(actual[name]),
            np.asarray(value),
            tolerance,
            tolerance,
            err_msg=name,
            strict=True,
        )
