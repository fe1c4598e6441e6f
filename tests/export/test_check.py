"""An export is run beside the original before it takes its place."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import cli, replacements
from tensorflow_roi_pooling.python.export.formats import tflite
from tensorflow_roi_pooling.python.export.formats.tflite import TFLite
from tensorflow_time_two import time_two
from tests.export import models

INPUTS = {"x": np.float32([[1, 2], [3, 4]]), "count": np.int32([5, 6])}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("check") / "model"
    specs = models.specs_of(INPUTS, x=[None, 2], count=[None])
    models.save(folder, lambda x, count: {"twice": time_two(x), "count": count + 1}, specs)
    return folder


@pytest.mark.parametrize("to", models.FORMATS)
def test_a_difference_is_named_and_the_earlier_export_stays(
    to, model, tmp_path, monkeypatch, capsys
):
    np.savez(tmp_path / "inputs.npz", **INPUTS)
    target = tmp_path / f"out.{to}"
    arguments = [str(model), str(target), "--overwrite", "--check", str(tmp_path / "inputs.npz")]
    assert cli.main(arguments) == 0
    steps = re.findall(r"Step \d+, at \d+ s: (\w+)", capsys.readouterr().err)
    converting = [] if to == "savedmodel" else ["Converting"]
    assert steps == ["Reading", "Running", "Replacing", *converting, "Loading", "Comparing"]

    monkeypatch.setattr(replacements.Portable, "__call__", lambda _, node, x: [x[0] * 2.125])
    assert cli.main([*arguments, "--quiet"]) == 1
    printed = capsys.readouterr().err
    assert re.search(r"output twice .* At \[1, 1\] it is 8.5, and not 8.0.* off by 0.5", printed)
    assert "Step" not in printed
    np.testing.assert_array_equal(models.load(target)(**INPUTS)["twice"], 2 * INPUTS["x"])
    assert cli.main([*arguments, "--tolerance", "0.07"]) == 0


@pytest.mark.parametrize(
    "check",
    [
        {"x": [[1, 2]], "count": [5.0], "unused": 0},
        {name: np.stack([value] * 3) for name, value in INPUTS.items()},
        lambda: iter([[INPUTS["count"], INPUTS["x"]]]),
        [("serving_default", INPUTS)],
        tf.data.Dataset.from_tensors(INPUTS),
    ],
    ids=["lists", "stack", "function", "named", "dataset"],
)
def test_forms_of_inputs(check, model, tmp_path, monkeypatch):
    monkeypatch.setattr(replacements.Portable, "__call__", lambda _, node, x: [x[0] * 3])
    with pytest.raises(roi.ExportError, match=r"twice .* it is (6|12).0, and not (4|8).0"):
        roi.export_model(model, tmp_path / "out", check=check)


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ("absent.npz", "not a readable .npz file"),
        (__file__, "not a readable .npz file"),
        ([], "holds no samples"),
        (7, "must be a .npz file, a dict or an iterable"),
        ({"x": INPUTS["x"]}, "has x, but serving_default takes count, x"),
        ({**INPUTS, "x": np.zeros((2, 3))}, r"x must have shape \(None, 2\), got \(2, 3\)"),
        ({**INPUTS, "x": [[1, 2], [3]]}, "input x"),
        ({**INPUTS, "count": [0.5]}, "count must hold int32"),
    ],
)
def test_bad_inputs(check, words, model, tmp_path):
    with pytest.raises(roi.ExportError, match=words):
        roi.export_model(model, tmp_path / "out", check=check)
    assert not list(tmp_path.iterdir())


def test_a_file_that_its_runtime_rejects_is_refused(model, tmp_path, monkeypatch):
    monkeypatch.setattr(TFLite, "write", lambda *call: call[2].write_bytes(b"not a flatbuffer"))
    with pytest.raises(roi.ExportError, match="does not load in its own runtime"):
        roi.export_model(model, tmp_path / "out.tflite")
    assert not list(tmp_path.iterdir())


def test_an_absent_runtime_is_reported_and_stops_a_check(model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(TFLite, "runtime", "absent_runtime")
    with pytest.raises(roi.ExportError, match="cannot be checked: absent_runtime is not installed"):
        roi.export_model(model, tmp_path / "out.tflite", check=INPUTS)
    roi.export_model(model, tmp_path / "out.tflite")
    assert "not compared with the original: absent_runtime is not" in capsys.readouterr().err


@pytest.mark.parametrize("to", models.FORMATS)
@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (lambda x: x[:1], r"shape is \(1, 2\), and not \(2, 2\). The inputs were count \[2\], x"),
        (lambda x: tf.tile(x[:1], [tf.maximum(tf.shape(x)[0], 2), 1]), r"and not \(1, 2\)"),
        (lambda x: tf.sqrt(-x), "NaN in 2 of 2 elements where the original is not"),
        (lambda x: tf.reshape(x, [1, 2]), r"runs on the inputs count \[2\], x \[2, 2\], but the"),
    ],
    ids=["shape at more", "shape at one", "nan", "failure"],
)
def test_without_a_check_inputs_are_made_up(to, wrong, words, model, tmp_path, monkeypatch):
    monkeypatch.setattr(replacements.Portable, "__call__", lambda _, node, x: [wrong(x[0])])
    with pytest.raises(roi.ExportError, match=words):
        roi.export_model(model, tmp_path / "out", to=to)
    assert not list(tmp_path.iterdir())


def test_without_litert_tensorflow_runs_the_file(model, tmp_path, monkeypatch):
    monkeypatch.setattr(tflite, "_LITERT", "absent_runtime")
    monkeypatch.setattr(replacements.Portable, "__call__", lambda _, node, x: [x[0][:1]])
    with pytest.raises(roi.ExportError, match="its shape is"):
        roi.export_model(model, tmp_path / "out.tflite")


def test_a_generator_may_refill_one_array(model, tmp_path):
    def inputs():
        x = np.zeros((1, 2), np.float32)
        for value in (1, 2):
            x[:] = value
            yield {"x": x, "count": [0]}

    roi.export_model(model, tmp_path / "out", check=inputs)
    assert (tmp_path / "out").exists()


def test_calibration_samples_are_compared_too(tmp_path, monkeypatch):
    models.save(tmp_path / "model", lambda x: {"y": time_two(x)}, {"x": tf.TensorSpec([None])})
    monkeypatch.setattr(replacements.Portable, "__call__", lambda _, node, x: [x[0][:4]])
    with pytest.raises(roi.ExportError, match=r"shape is \(4,\), and not \(5,\)"):
        models.exported(tmp_path / "model", "tflite", representative_dataset={"x": np.ones(5)})


@pytest.mark.parametrize(
    ("function", "spec", "cause"),
    [
        (lambda x: tf.reshape(x, [7, 11]), tf.TensorSpec([None]), "requested shape has 77"),
        (lambda x: tf.io.read_file(x), tf.TensorSpec([], tf.string), "cannot be made up"),
    ],
)
def test_an_original_that_cannot_run_is_reported(function, spec, cause, tmp_path, capsys):
    models.save(tmp_path / "model", lambda x: {"y": function(x)}, {"x": spec})
    assert models.exported(tmp_path / "model", "savedmodel", verbose=False).exists()
    expected = f"not compared .* serving_default cannot run on made-up inputs .*{cause}.*--check"
    assert re.search(expected, capsys.readouterr().err)


def test_made_up_inputs_suit_the_usual_signatures(tmp_path, capsys):
    def serve(features, rows, boxes, images, size):
        return {
            "rows": roi.roi_align(features, rows, 2, sampling_ratio=1, validate_boxes=True),
            "crops": roi.crop_and_resize(features, boxes, images, size),
        }

    specs = {
        "features": tf.TensorSpec([None] * 4),
        "rows": tf.TensorSpec([None, 5]),
        "boxes": tf.TensorSpec([None, 4]),
        "images": tf.TensorSpec([None], tf.int32),
        "size": tf.TensorSpec([2], tf.int32),
    }
    models.save(tmp_path / "model", serve, specs)
    models.exported(tmp_path / "model", "native")
    assert "with the original on 4 samples" in capsys.readouterr().err
