"""Everything around the ops survives: nesting, variables, assets and signatures."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import samples, saved_model, verification
from tests.export import models

SPECS = models.specs_of(models.CASE_A, boxes=[None, 5])

# Run with -I, so that neither the working directory nor PYTHONPATH offers the library.
WITHOUT_THE_LIBRARY = """
import json, sys
sys.modules["tensorflow_roi_pooling"] = sys.modules["tensorflow_op_kit"] = None
import tensorflow as tf

original, exported, inputs = sys.argv[1:]
inputs = {name: tf.constant(value) for name, value in json.loads(inputs).items()}
try:
    tf.saved_model.load(original)
except Exception as error:
    assert "Op type not registered 'TfRoiExtract" in str(error), error
else:
    sys.exit("the custom op is registered here")

model = tf.saved_model.load(exported)
results = {
    "nested": model.signatures["serving_default"](**inputs)["crops"],
    "case_a": model.signatures["case_a"](**inputs)["crops"],
    "label": model.signatures["label"](name=tf.constant("two"))["label"],
}
model.gain.assign(1.0)
results["reweighted"] = model.serve(**inputs)["crops"]
results = {name: value.numpy() for name, value in results.items()}

# TensorFlow Serving runs the graph in a session, and not the functions.
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], exported).signature_def["case_a"]
    feeds = {signature.inputs[name].name: value.numpy() for name, value in inputs.items()}
    results["session"] = session.run(signature.outputs["crops"].name, feeds)
print(json.dumps({name: value.tolist() for name, value in results.items()}))
"""


STORED = Path(__file__).parents[1] / "keras" / "stored"


@pytest.mark.slow
@pytest.mark.parametrize("to", models.FORMATS)
@pytest.mark.parametrize(
    "name", sorted(str(x.parent.relative_to(STORED)) for x in STORED.glob("*/*/saved_model.pb"))
)
def test_a_stored_model_exports(name, to, tmp_path):
    if to == "onnx":
        pytest.importorskip("tf2onnx")
    model = saved_model.Model(STORED / name)
    model.choose_signatures(None, only_one=True)
    runnable = [x.sample for x in verification.try_original(model, samples.make_up(model))]
    assert runnable
    options = {} if to == "savedmodel" else {"signature": min(model.signatures)}
    roi.export_model(STORED / name, tmp_path / "out", to=to, check=runnable, **options)


class Nested(tf.Module):
    """Case A times 3 * gain: twice in a loop, and once in a branch, each behind an XLA call."""

    def __init__(self):
        self.gain = tf.Variable(2.0)
        self.inner = tf.function(models.case_a, jit_compile=True, autograph=False)
        self.serve = tf.function(self._serve, autograph=False)
        self.case_a = tf.function(models.case_a, autograph=False)
        self.signatures_to_save = {
            "serving_default": self.serve.get_concrete_function(**SPECS),
            "case_a": self.case_a.get_concrete_function(**SPECS),
        }

    def _serve(self, features, boxes):
        def crops():
            return self.inner(features * self.gain, boxes)["crops"]

        zeros = tf.zeros([tf.shape(boxes)[0], 2, 2, 1])
        first = tf.cond(tf.reduce_sum(features) > 0, crops, lambda: zeros)
        _, total = tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, x + crops()), (0, first))
        return {"crops": total}


def test_a_saved_model_runs_without_this_library(tmp_path):
    (tmp_path / "labels.txt").write_text("zero\none\ntwo\n")
    model = Nested()
    index = tf.lookup.TextFileIndex
    model.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(tmp_path / "labels.txt"), tf.string, index.WHOLE_LINE, tf.int64, index.LINE_NUMBER
        ),
        -1,
    )
    model.label = tf.function(lambda name: {"label": model.table.lookup(name)}, autograph=False)
    label = model.label.get_concrete_function(tf.TensorSpec([], tf.string, "name"))
    original = tmp_path / "model"
    tf.saved_model.save(model, str(original), {**model.signatures_to_save, "label": label})
    (tmp_path / "labels.txt").unlink()
    (original / "assets.extra").mkdir()
    (original / "assets.extra" / "warmup").write_text("kept")

    path = models.exported(original, "savedmodel")
    assert (path / "assets.extra" / "warmup").read_text() == "kept"
    fingerprints = [tf.saved_model.experimental.read_fingerprint(str(x)) for x in (original, path)]
    assert fingerprints[0].saved_model_checksum != fingerprints[1].saved_model_checksum

    inputs = json.dumps({name: value.tolist() for name, value in models.CASE_A.items()})
    command = [sys.executable, "-I", "-c", WITHOUT_THE_LIBRARY, original, path, inputs]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert "custom gradients" not in process.stderr
    case_a = models.CASE_A_RESULT
    assert json.loads(process.stdout) == {
        "nested": (6 * case_a).tolist(),
        "reweighted": (3 * case_a).tolist(),
        "case_a": case_a.tolist(),
        "session": case_a.tolist(),
        "label": 2,
    }


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_converters_reach_into_functions_loops_and_branches(to, tmp_path):
    model = Nested()
    tf.saved_model.save(model, str(tmp_path / "model"), model.signatures_to_save)
    path = models.exported(tmp_path / "model", to)
    np.testing.assert_allclose(
        models.load(path)(**models.CASE_A)["crops"], 6 * models.CASE_A_RESULT
    )
    if to == "onnx":
        path = models.exported(tmp_path / "model", to, signature="case_a", overwrite=True)
    result = models.load(path, "case_a")(**models.CASE_A)
    np.testing.assert_allclose(result["crops"], models.CASE_A_RESULT)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["onnx", "tflite"])
def test_a_function_with_a_portable_op_may_be_called_twice(to, tmp_path):
    @tf.function(autograph=False)
    def pool(features, boxes):
        return roi.ps_roi_pooling(features, boxes, 1)

    def serve(features, boxes):
        return {"crops": pool(features, boxes), "negated": pool(-features, boxes)}

    native = models.save(tmp_path / "model", serve, SPECS)
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**models.CASE_A), native(**models.CASE_A))


def test_an_op_that_onnx_cannot_have_stops_only_its_own_signature(tmp_path):
    def factor(features, boxes):
        return {"factor": tf.linalg.cholesky(features[..., 0])}

    functions = {"train": factor, "predict": models.case_a}
    signatures = {
        name: tf.function(function, autograph=False).get_concrete_function(**SPECS)
        for name, function in functions.items()
    }
    tf.saved_model.save(tf.Module(), str(tmp_path / "model"), signatures)
    for signature, words in [(None, "Choose among predict, train"), ("train", "Cholesky")]:
        with pytest.raises(roi.ExportError, match=words):
            models.exported(tmp_path / "model", "onnx", signature=signature)
    run = models.load(models.exported(tmp_path / "model", "onnx", signature="predict"))
    np.testing.assert_array_equal(run(**models.CASE_A)["crops"], models.CASE_A_RESULT)


def test_tflite_holds_only_builtin_ops(tmp_path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    models.save(tmp_path / "model", models.case_a, SPECS)
    path = models.exported(tmp_path / "model", "tflite")
    codes = schema.ModelT.InitFromPackedBuf(path.read_bytes()).operatorCodes
    assert codes and not any(code.customCode for code in codes)
    np.testing.assert_array_equal(models.load(path)(**models.CASE_A)["crops"], models.CASE_A_RESULT)


@pytest.mark.parametrize("to", ["tflite", pytest.param("onnx", marks=pytest.mark.slow)])
def test_a_model_that_was_saved_with_the_portable_path(to, tmp_path):
    def serve(features, boxes):
        return {"crops": roi.roi_align(features, boxes, 2, implementation="portable")}

    models.save(tmp_path / "model", serve, models.specs_of(models.CASE_A, features=[None] * 4))
    run = models.load(models.exported(tmp_path / "model", to))
    np.testing.assert_allclose(run(**models.CASE_A)["crops"], models.CASE_A_RESULT)


def test_a_saved_model_suits_xla_unless_told_otherwise(tmp_path):
    def adaptive(features, boxes):
        return {"crops": roi.roi_align(features, boxes, 2)}

    models.save(tmp_path / "model", adaptive, SPECS)
    for xla in (True, False):
        path = models.exported(tmp_path / "model", "savedmodel", xla=xla, overwrite=True)
        assert (b"ScatterNdNonAliasingAdd" in (path / "saved_model.pb").read_bytes()) != xla
        run = tf.function(models.load(path), jit_compile=xla, autograph=False)
        np.testing.assert_array_equal(run(**models.CASE_A)["crops"], models.CASE_A_RESULT)

    model = Nested()
    tf.saved_model.save(model, str(tmp_path / "compiled"), model.signatures_to_save)
    with pytest.raises(roi.ExportError, match="jit_compile=True"):
        models.exported(tmp_path / "compiled", "savedmodel", xla=False)


def test_a_graph_without_functions(tmp_path):
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        inputs = {name: tf.compat.v1.placeholder(tf.float32, name=name) for name in SPECS}
        outputs = models.case_a(**inputs)
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "model"), inputs, outputs)
    path = models.exported(tmp_path / "model", "savedmodel")
    np.testing.assert_allclose(models.load(path)(**models.CASE_A)["crops"], models.CASE_A_RESULT)


def test_validate_boxes_still_raises_and_differentiating_is_refused(tmp_path):
    def serve(features, boxes):
        return {"crops": roi.roi_pooling(features, boxes, 2, validate_boxes=True)}

    models.save(tmp_path / "model", serve, SPECS)
    run = models.load(models.exported(tmp_path / "model", "savedmodel"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be finite"):
        run(features=models.RAMP, boxes=np.float32([[0, 2, np.nan, 6, 6]]))
    features = tf.constant(models.RAMP)
    with pytest.raises(LookupError, match=r"cannot.be.differentiated"), tf.GradientTape() as tape:
        tape.watch(features)
        tape.gradient(run(features=features, boxes=models.CASE_A["boxes"]), features)
