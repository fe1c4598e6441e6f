"""An export never harms its input or an earlier output, and says why it cannot go on."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import cli
from tests.export import models

SPECS = models.specs_of(models.CASE_A)
EVERY_FORMAT = pytest.mark.parametrize("to", models.FORMATS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A model with no RoI op, which exports in no time."""
    module, folder = tf.Module(), tmp_path_factory.mktemp("saved")
    module.gain = tf.Variable(2.0)
    models.save(folder, lambda x: {"y": x * module.gain}, {"x": tf.TensorSpec([2])}, module)
    return folder


@pytest.fixture
def model(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def _contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def _assert_refused(model, target, words, **options):
    before = _contents(model.parent)
    with pytest.raises(roi.ExportError, match=words):
        roi.export_model(model, target, **options)
    assert _contents(model.parent) == before


def _edit_roi_node(folder, edit):
    proto = loader_impl.parse_saved_model(str(folder))
    for function in proto.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if node.op == "TfRoiExtract":
                edit(node)
    (folder / "saved_model.pb").write_bytes(proto.SerializeToString())


@EVERY_FORMAT
def test_an_output_is_replaced_only_when_asked(to, model):
    before = _contents(model)
    target = models.exported(model, to)
    marker = target / "keras_metadata.pb" if target.is_dir() else target
    marker.write_text("old")
    _assert_refused(model, target, "exists. Pass --overwrite", to=to)
    models.exported(model, to, overwrite=True)
    assert not marker.exists() or marker.read_bytes() != b"old"
    assert _contents(model) == before
    assert sorted(model.parent.iterdir()) == [model, target]


@EVERY_FORMAT
def test_the_input_cannot_be_the_output(to, model, tmp_path):
    (tmp_path / "link").symlink_to(model)
    shutil.move(model / "variables", tmp_path / "elsewhere")
    (model / "variables").symlink_to(tmp_path / "elsewhere")
    inside = [model / "new", model / "saved_model.pb", tmp_path / "elsewhere" / "variables.index"]
    for target in [model, tmp_path, tmp_path / "link", *inside]:
        _assert_refused(model, target, "overlaps the input", to=to, overwrite=True)


@EVERY_FORMAT
def test_overwriting_spares_a_folder_of_other_things(to, model, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "thesis.txt").write_text("mine")
    _assert_refused(model, tmp_path / "notes", "will not be replaced", to=to, overwrite=True)


@pytest.mark.parametrize(
    ("added", "named"),
    [
        ("checkpoints/ckpt-1.index", "checkpoints"),
        ("variables/notes.txt", "variables/notes.txt"),
        ("assets/labels.txt", "assets/labels.txt"),
        ("assets.extra/warmup", "assets.extra/warmup"),
    ],
)
def test_overwriting_spares_what_was_put_beside_a_model(added, named, model):
    (model / "assets.extra").mkdir()
    (model / "assets.extra" / "warmup").write_text("copied from the input")
    models.exported(model, "savedmodel")
    target = models.exported(model, "savedmodel", overwrite=True)
    (target / added).parent.mkdir(exist_ok=True)
    (target / added).write_text("mine")
    _assert_refused(model, target, f"holds {named} beside its model", overwrite=True)


def test_overwriting_replaces_a_models_own_assets(model, tmp_path):
    (tmp_path / "labels[1].txt").write_text("zero")
    module = tf.Module()
    module.labels = tf.saved_model.Asset(tmp_path / "labels[1].txt")
    tf.saved_model.save(module, str(target := tmp_path / "out"))
    assert list((target / "assets").iterdir())
    roi.export_model(model, target, overwrite=True)
    assert not list((target / "assets").iterdir())


@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_keras_s_own_export_to_onnx_gives_the_remedy(implementation, tmp_path):
    pytest.importorskip("tf2onnx")
    features, boxes = keras.Input((8, 8, 1)), keras.Input((3, 4))
    layer = roi.layers.RoIAlign(2, sampling_ratio=1, implementation=implementation)
    inputs, target = [models.RAMP, np.ones((1, 3, 4), np.float32)], tmp_path / "model.onnx"
    plain, pooling = (
        keras.Model([features, boxes], output)
        for output in ([features + 1, boxes + 1], layer(features, boxes))
    )
    plain(inputs), pooling(inputs)
    plain.export(str(target), format="onnx", verbose=False)
    before = target.read_bytes()
    with pytest.raises(ValueError, match=r"cannot convert the RoI op .*export_model"):
        pooling.export(str(target), format="onnx", verbose=False)
    assert target.read_bytes() == before


@pytest.mark.parametrize("failing", ["write_bytes", "replace"])
def test_a_failure_leaves_the_earlier_output(failing, model, monkeypatch):
    target = models.exported(model, "savedmodel")

    def fail(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, failing, fail)
    _assert_refused(model, target, "No space left", overwrite=True)


def test_inputs_that_are_not_whole_saved_models(model, tmp_path):
    target = tmp_path / "new" / "out"
    _assert_refused(tmp_path / "absent", target, "not a SavedModel")
    (model / "variables" / "variables.index").unlink()
    _assert_refused(model, target, "variables.index is missing")
    for content in (b"", b"not a graph"):
        (model / "saved_model.pb").write_bytes(content)
        _assert_refused(model, target, "damaged")


@pytest.mark.parametrize(
    "damage",
    [
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
        lambda path: path.write_bytes(bytes(path.stat().st_size)),
    ],
    ids=["missing", "halved", "zeroed"],
)
def test_damaged_variables_leave_the_earlier_output(damage, model):
    target = models.exported(model, "savedmodel")
    damage(model / "variables" / "variables.data-00000-of-00001")
    _assert_refused(model, target, "damaged: its variables cannot be read", overwrite=True)


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_the_outputs_name_gives_the_format(to, model, tmp_path):
    assert cli.main([str(model), str(target := tmp_path / f"out.{to}")]) == 0
    assert models.load(target)(x=models.RAMP[0, 0, 1:3, 0])["y"].tolist() == [2, 4]


def test_a_loop_of_links_in_the_outputs_path(model, tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    for target in (tmp_path / "loop", tmp_path / "loop" / "out"):
        _assert_refused(model, target, "loop", overwrite=True)


def test_sigterm_leaves_nothing(model, tmp_path):
    (tmp_path / "temporary").mkdir()
    script = f"""
import os, signal, tempfile
import tensorflow as tf
import tensorflow_roi_pooling as roi

tempfile.tempdir = {str(tmp_path / "temporary")!r}
tf.lite.TFLiteConverter.from_saved_model = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
roi.export_model({str(model)!r}, {str(tmp_path / "out.tflite")!r})
"""
    before = _contents(tmp_path)
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGTERM
    assert _contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"to": "coreml"}, "savedmodel, tflite, onnx, native, got 'coreml'"),
        ({"to": "tflite", "signature": "predict"}, "'predict'. Choose among serving_default"),
        ({"signature": "serving_default"}, "does not apply"),
        ({"to": "onnx", "keep_ops": ["Other"]}, "does not apply"),
        ({"roi_nodes": False}, "does not apply"),
    ],
)
def test_bad_options(options, words, model, tmp_path):
    _assert_refused(model, tmp_path / "out", words, **options)


def test_onnx_without_its_extra(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    _assert_refused(model, tmp_path / "out", "pip install onnx tf2onnx", to="onnx")


@pytest.mark.parametrize(
    ("to", "function", "words"),
    [
        ("savedmodel", lambda x, _: tf.py_function(abs, [x], x.dtype), "EagerPyFunc.*Python"),
        (
            "tflite",
            lambda x, _: tf.linalg.cholesky(x[..., 0]),
            "op Cholesky: TFLite has no builtin",
        ),
        ("onnx", lambda x, _: tf.linalg.cholesky(x[..., 0]), "op Cholesky: ONNX has no such op"),
        (
            "tflite",
            lambda x, boxes: roi.roi_align(tf.cast(x, tf.float64), boxes, 2),
            "op TfRoiExtract .*no float64",
        ),
    ],
)
def test_an_op_that_cannot_be_exported_is_named(to, function, words, tmp_path):
    if to == "onnx":
        pytest.importorskip("tf2onnx")
    models.save(tmp_path / "model", lambda features, boxes: {"y": function(features, boxes)}, SPECS)
    _assert_refused(tmp_path / "model", tmp_path / "out", words, to=to)


def test_another_librarys_op_is_refused_unless_kept(tmp_path):
    model, target = tmp_path / "model", tmp_path / "out"
    models.save(model, models.case_a, SPECS)
    _edit_roi_node(model, lambda node: setattr(node, "op", "VendoredRoiPool"))
    _assert_refused(model, target, "op VendoredRoiPool .*--keep-op")
    assert cli.main([str(model), str(target), "--keep-op", "VendoredRoiPool"]) == 0
    assert b"VendoredRoiPool" in (target / "saved_model.pb").read_bytes()


def test_an_attribute_from_a_later_release_is_refused(tmp_path):
    models.save(tmp_path / "model", models.case_a, SPECS)
    _edit_roi_node(tmp_path / "model", lambda node: setattr(node.attr["dilation"], "i", 2))
    _assert_refused(tmp_path / "model", tmp_path / "out", "TfRoiExtract.*dilation needs a later")


def test_the_command_line(model, tmp_path, capsys):
    target = tmp_path / "models" / "1" / "model.tflite"
    arguments = [str(model), str(target), "--to", "tflite"]
    assert cli.main(arguments) == 0
    assert target.read_bytes()[4:8] == b"TFL3"
    assert cli.main(arguments) == 1
    assert f"error: {target} exists" in capsys.readouterr().err
    assert cli.main([*arguments, "--overwrite", "--signature", "serving_default"]) == 0
