"""`shapes` fixes the sizes of a model's inputs, and a failed conversion names what may cure it."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.saved_model import loader_impl

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import cli, graphs, shape_inference
from tests.export import models

GENERAL = models.specs_of(models.CASE_A, features=[None, None, None, 1], boxes=[None, 5])
FIXED = {"features": (1, 8, 8, 1), "boxes": (1, 5)}


@tf.function(input_signature=[tf.TensorSpec([None, None, 1]), tf.TensorSpec([2], tf.int32)])
def _resized(image, size):
    return tf.image.resize(image, size)


def _through_everything(features, boxes):
    """The map's size reaches the pooling through calls, a branch, a list and a loop."""
    half = tf.shape(features)[1:3] // 2
    maps = tf.map_fn(lambda image: _resized(image, half), features)
    maps = tf.cond(boxes[0, 1] > 0.0, lambda: maps + 1.0, lambda: -maps)
    _, maps, rows = tf.while_loop(
        lambda step, *_: step < 2,
        lambda step, maps, rows: (step + 1, maps * 2.0, tf.concat([rows, boxes], 0)),
        (0, maps, boxes),
        (tf.TensorShape([]), maps.shape, boxes.shape),
    )
    pooled = roi.roi_pooling(maps, boxes, 2, spatial_scale=0.5, implementation="native")
    return {"pooled": pooled, "maps": maps, "rows": rows, "other": _resized(features[0], half * 3)}


@pytest.fixture(scope="module")
def general(tmp_path_factory):
    folder = tmp_path_factory.mktemp("general") / "model"
    return folder, models.save(folder, _through_everything, GENERAL)


def _meta(folder):
    return loader_impl.parse_saved_model(str(folder)).meta_graphs[0]


def _output_shapes(folder):
    outputs = _meta(folder).signature_def["serving_default"].outputs
    return {name: tf.TensorShape(info.tensor_shape).as_list() for name, info in outputs.items()}


@pytest.mark.parametrize("to", [*models.FORMATS, "native"])
def test_a_model_with_fixed_shapes_keeps_its_values(to, general):
    folder, original = general
    path = models.exported(folder, to, shapes=FIXED, check=models.CASE_A)
    run = tf.saved_model.load(path).signatures["serving_default"] if to == "native" else None
    models.assert_same((run or models.load(path))(**models.CASE_A), original(**models.CASE_A))


@pytest.mark.parametrize("has_kernels", [True, False])
def test_shapes_reach_every_output(has_kernels, general, tmp_path, monkeypatch):
    if not has_kernels:
        find = shape_inference.find_op_def
        monkeypatch.setattr(shape_inference, "find_op_def", lambda x: "TfRoi" not in x and find(x))
    roi.export_model(general[0], tmp_path / "out", shapes=FIXED)
    assert _output_shapes(tmp_path / "out") == {
        "pooled": [1, 2, 2, 1],
        "maps": [1, 4, 4, 1],
        "rows": [None, 5],  # It grows in the loop.
        "other": [12, 12, 1],
    }


def test_pooling_on_a_fixed_map_needs_no_loop(tmp_path):
    def serve(features, boxes):
        return {"pooled": tf.function(roi.roi_pooling)(features[:, ::2], boxes, 2)}

    def has_loop(**options):
        meta = _meta(models.exported(tmp_path / "model", "savedmodel", overwrite=True, **options))
        output = meta.signature_def["serving_default"].outputs["pooled"].name
        return any(x.op in graphs.LOOPS for x in graphs.needed_nodes(meta.graph_def, [output]))

    models.save(tmp_path / "model", serve, GENERAL)
    assert has_loop()
    assert not has_loop(shapes={"features": (None, 8, 8, -1)})


def test_only_the_signature_is_narrowed(tmp_path):
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    specs = {"x": tf.TensorSpec([None])}
    models.save(
        tmp_path / "model",
        lambda x: {"y": module.gain * tf.cast(tf.size(x), x.dtype)},
        specs,
        module,
    )
    model = tf.saved_model.load(
        models.exported(tmp_path / "model", "savedmodel", shapes={"x": [3]})
    )
    model.gain.assign(3.0)
    assert model.signatures["serving_default"](x=tf.zeros(3))["y"] == 9
    assert model.serve(x=tf.zeros(5))["y"] == 15
    assert model.signatures["serving_default"].structured_input_signature[1]["x"].shape == [3]


def test_branches_that_the_shape_rules_out(tmp_path):
    def serve(x):
        return {
            "by_value": tf.cond(x[0] > 9.0, lambda: x[4], lambda: x[0]),
            "by_size": tf.cond(tf.size(x) > 4, lambda: x[:4], lambda: tf.tile(x, [3])),
        }

    models.save(tmp_path / "model", serve, {"x": tf.TensorSpec([None])})
    path = models.exported(tmp_path / "model", "savedmodel", shapes={"x": [2]})
    assert _output_shapes(path) == {"by_value": [], "by_size": [6]}
    expected = {"by_value": np.float32(7), "by_size": np.float32([7, 8] * 3)}
    models.assert_same(models.load(path)(x=np.float32([7, 8])), expected)


@pytest.mark.parametrize(
    ("shapes", "words"),
    [
        ({"images": (1, 8, 8, 1)}, "'images', but the model's inputs are boxes, features"),
        ({"features": (8, 8, 1)}, r"features has shape \[\?,\?,\?,1\].*needs 4 sizes, got 3"),
        ({"features": (1, 8, 8, 3)}, "axis 3 fixed at 1"),
        ({"features": (1, 8.5, 8, 1)}, "shape of features must be a list of sizes"),
        ({"features": (1, -2, 8, 1)}, "shape of features must be a list of sizes"),
        ({"features": 8}, "shape of features must be a list of sizes"),
        ([1, 8, 8, 1], "must be a dict"),
        ({"boxes": (0, 5)}, "cannot run on the given shapes: the op StridedSlice .*out of bounds"),
    ],
)
def test_bad_shapes(shapes, words, general, tmp_path):
    with pytest.raises(roi.ExportError, match=words):
        roi.export_model(general[0], tmp_path / "out", shapes=shapes)
    assert not list(tmp_path.iterdir())


def test_the_command_line(tmp_path, capsys):
    models.save(tmp_path / "model", lambda features, boxes: {"a": features, "b": boxes}, GENERAL)
    paths = [str(tmp_path / "model"), str(tmp_path / "out")]
    assert cli.main([*paths, "--shape", "features=?,8,6,1", "--shape", "boxes=[3, -1]"]) == 0
    assert _output_shapes(tmp_path / "out") == {"a": [None, 8, 6, 1], "b": [3, 5]}
    for bad in (
        ["1,8,8,1"],
        ["features=1x8"],
        ["boxes=1,,5"],
        ["boxes=1,5", "--shape", "boxes=2,5"],
    ):
        with pytest.raises(SystemExit):
            cli.main([*paths, "--shape", *bad])
        assert "--shape" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_a_failure_on_unknown_sizes_names_the_option_that_cures_it(to, tmp_path):
    def serve(x, y):
        return {"gradient": tf.gradients(x * y, x)[0]}

    specs = {"x": tf.TensorSpec([None, 2]), "y": tf.TensorSpec([None, None])}
    models.save(tmp_path / "model", serve, specs)
    with pytest.raises(roi.ExportError, match=r"--shape x=\?,2 --shape y=\?,\?$"):
        models.exported(tmp_path / "model", to)
    run = models.load(models.exported(tmp_path / "model", to, shapes={"x": (1, 2), "y": (3, 2)}))
    ones = np.ones((3, 2), np.float32)
    assert run(x=ones[:1], y=ones)["gradient"].tolist() == [[3, 3]]


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_a_failure_in_a_loop_names_the_switch(to, tmp_path):
    def serve(x):
        return {"y": tf.map_fn(tf.linalg.cholesky, x)}

    models.save(tmp_path / "model", serve, {"x": tf.TensorSpec([2, 1, 1])})
    with pytest.raises(roi.ExportError, match=r"loop.*roi.enable\(\) before building") as caught:
        models.exported(tmp_path / "model", to)
    assert "--shape" not in str(caught.value)
