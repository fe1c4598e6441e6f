"""Frozen graphs export as SavedModels do."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import cli
from tests.export import models

v1 = tf.compat.v1
INPUTS = {
    "image": models.RAMP,
    "rpn/boxes": np.float32([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.55], [0.4, 0.5, 1, 0.9]]),
}


@contextlib.contextmanager
def _frozen(path):
    """Writes what is built in the block, with TensorFlow 1's control flow."""
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield
    finally:
        v1.enable_control_flow_v2()
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")


def _detect():
    image = v1.placeholder(tf.float32, [None, None, None, 1], "image")
    boxes = v1.placeholder(tf.float32, [None, 4], "rpn/boxes")
    v1.placeholder(tf.int32, [None], "labels")
    with tf.device("/job:worker/GPU:3"):
        features = tf.multiply(image, v1.placeholder_with_default(2.0, [], "gain"), "features")
    kept = tf.image.non_max_suppression(boxes, 1.0 - boxes[:, 3], 3)
    crops = tf.image.crop_and_resize(features, tf.gather(boxes, kept), 0 * kept, [2, 2])
    tf.identity(crops, "head/crops")
    tf.math.top_k(boxes[:, 3], 2, name="best")


def _run(path, outputs, inputs):
    with v1.Session(graph=tf.Graph(), config=v1.ConfigProto(allow_soft_placement=True)) as session:
        graph = v1.GraphDef.FromString(path.read_bytes())
        for node in graph.node:
            node.device = ""
        tf.import_graph_def(graph, name="")
        fetches = {name: name if ":" in name else f"{name}:0" for name in outputs}
        return session.run(fetches, {f"{name}:0": value for name, value in inputs.items()})


@pytest.fixture
def detector(tmp_path):
    with _frozen(path := tmp_path / "frozen.pb"):
        _detect()
    return path


@pytest.mark.parametrize("to", [*models.FORMATS, "native"])
def test_a_frozen_detector(to, detector):
    names = {"inputs": ["image:0", "rpn/boxes"], "outputs": ["head/crops:0", "best:1"]}
    path = models.exported(detector, to, check=INPUTS, **names)
    expected = _run(detector, ["head/crops", "best:1"], INPUTS)
    assert len(expected["head/crops"]) == 2
    if to == "native":
        assert not {"CropAndResize", "NonMaxSuppressionV3"} & models.ops_of(path)
    else:
        models.assert_same(models.load(path)(**INPUTS), expected)


def test_the_check_compares_with_the_frozen_graph(tmp_path):
    with _frozen(path := tmp_path / "frozen.pb"):
        tf.add(v1.placeholder(tf.float32, [9], "x"), tf.random.uniform([9]), "y")
    with pytest.raises(roi.ExportError, match="the output y of serving_default differs"):
        models.exported(path, "savedmodel", outputs="y", check={"x:0": np.zeros(9)})


@pytest.mark.parametrize("to", models.FORMATS)
def test_tensorflow_1_control_flow(to, tmp_path):
    with _frozen(path := tmp_path / "frozen.pb"):
        image = v1.placeholder(tf.float32, None, "image")
        boxes = v1.placeholder(tf.float32, [None, 4], "rpn/boxes")
        maps = tf.cond(boxes[0, 2] > 0.0, lambda: image + 1.0, lambda: -image)
        maps = tf.while_loop(lambda n, _: n < 2, lambda n, x: (n + 1, x * 2.0), (0, maps))[1]

        def crop(box):
            return tf.image.crop_and_resize(maps, box[None], [0], [2, 2])[0]

        tf.identity(tf.map_fn(crop, boxes), "crops")
    options = {"outputs": ["crops"], "shapes": {"image:0": (1, 8, 8, 1)}, "check": INPUTS}
    run = models.load(models.exported(path, to, **options))
    models.assert_same(run(**INPUTS), _run(path, ["crops"], INPUTS))


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_branches_and_loops_within_a_loop(to, tmp_path):
    def each(row):
        def doubled():
            return tf.while_loop(lambda x: x[0] < 20.0, lambda x: [x * 2.0], [row])[0], 1

        values, flag = tf.cond(row[0] > 0.0, doubled, lambda: (row[:1], 0))
        padded = tf.pad(values, [[0, 3 - tf.size(values)]])
        padded.set_shape([3])  # The frozen graph has this only where the rows are stacked.
        return padded, flag

    with _frozen(path := tmp_path / "frozen.pb"):
        rows = v1.placeholder(tf.float32, [None, 2], "rows")
        results = tf.map_fn(each, rows, fn_output_signature=(tf.float32, tf.int32))
        tf.identity(results[0], "values"), tf.identity(results[1], "flags")
    run = models.load(models.exported(path, to, outputs=["values", "flags"]))
    expected = {"values": np.float32([[24, 8, 0], [-1, 0, 0]]), "flags": np.int32([1, 0])}
    models.assert_same(run(rows=np.float32([[3, 1], [-1, 5]])), expected)


@pytest.mark.parametrize("to", models.FORMATS)
def test_a_graph_that_tensorflow_2_froze(to, tmp_path):
    gain = tf.Variable(2.0)

    @tf.function(autograph=False)
    def serve(features, boxes):
        return models.case_a(tf.map_fn(lambda image: image * gain, features), boxes)

    frozen = convert_variables_to_constants_v2(
        serve.get_concrete_function(**models.specs_of(models.CASE_A))
    )
    (path := tmp_path / "frozen.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    run = models.load(models.exported(path, to, outputs=["Identity"], check=models.CASE_A))
    models.assert_same(run(**models.CASE_A), {"Identity": np.float32(2 * models.CASE_A_RESULT)})


def test_an_inner_tensor_as_the_input_from_the_command_line(tmp_path):
    with _frozen(path := tmp_path / "frozen.pbtxt"):
        _detect()
    names = ["--input", "features,rpn/boxes:0", "--output", "head/crops", "--output", "best"]
    assert cli.main([str(path), str(tmp_path / "out"), *names, "--shape", "features=1,8,8,1"]) == 0
    found = models.load(tmp_path / "out")(
        features=models.RAMP, **{"rpn/boxes": INPUTS["rpn/boxes"]}
    )
    np.testing.assert_allclose(found["head/crops"][0, ..., 0], [[0, 3.5], [28, 31.5]])


def test_an_input_cuts_off_another_librarys_op(detector):
    graph = v1.GraphDef.FromString(detector.read_bytes())
    next(node for node in graph.node if node.name == "features").op = "Vendored"
    detector.write_bytes(graph.SerializeToString())
    with pytest.raises(roi.ExportError, match="op Vendored"):
        models.exported(detector, "savedmodel", outputs="head/crops")
    names = {"inputs": ["features", "rpn/boxes"], "outputs": "head/crops", "xla": False}
    run = models.load(models.exported(detector, "savedmodel", **names))
    found = run(features=models.RAMP, **{"rpn/boxes": INPUTS["rpn/boxes"]})
    np.testing.assert_allclose(found["head/crops"][0, ..., 0], [[0, 3.5], [28, 31.5]])


def test_an_old_graph_with_a_table(tmp_path):
    with _frozen(path := tmp_path / "frozen.pb"):
        entries = tf.lookup.KeyValueTensorInitializer(np.int64([2, 6]), np.int64([20, 60]))
        keys = v1.placeholder(tf.int64, [], "x")
        tf.identity(tf.lookup.StaticHashTable(entries, -1).lookup(keys), "y")
        v1.tables_initializer()
    graph = v1.GraphDef.FromString(path.read_bytes())
    graph.versions.producer = 21  # A placeholder with no sizes then had an unknown rank.
    path.write_bytes(graph.SerializeToString())
    run = models.load(models.exported(path, "savedmodel", outputs="y"))
    assert run(x=np.int64([6, 1]))["y"].numpy().tolist() == [60, -1]


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ({}, "Name each with --output.*Likely ones: best, head/crops$"),
        ({"outputs": ["crops"]}, "no output 'crops'. Likely outputs: best, head/crops. Similar"),
        ({"outputs": ["best:2"]}, "no output 'best:2': that TopKV2 gives 2 tensors"),
        ({"outputs": ["best"], "inputs": ["input"]}, "Likely inputs: image, rpn/boxes, labels"),
        ({"outputs": ["head/crops"], "inputs": ["image"]}, "also need the input rpn/boxes\\."),
    ],
)
def test_wrong_names(names, words, detector):
    with pytest.raises(roi.ExportError, match=words):
        models.exported(detector, "tflite", **names)
    assert list(detector.parent.iterdir()) == [detector]


def test_files_that_are_no_frozen_graphs(detector, tmp_path):
    with pytest.raises(roi.ExportError, match="overlaps the input"):
        roi.export_model(detector, detector, to="onnx", outputs="best", overwrite=True)
    with pytest.raises(roi.ExportError, match=r"absent\.pb does not exist"):
        models.exported(tmp_path / "absent.pb", "tflite", outputs="best")
    for content in (b"", b"not a graph", detector.read_bytes()[:-40]):
        detector.write_bytes(content)
        with pytest.raises(roi.ExportError, match="neither a frozen graph nor a SavedModel"):
            models.exported(detector, "tflite", outputs="best")
    with _frozen(detector):
        tf.identity(v1.Variable(1.0, name="weight"), "y")
    with pytest.raises(roi.ExportError, match=r"not frozen.*variable 'weight'"):
        models.exported(detector, "tflite", outputs="y")


def test_the_file_of_a_saved_model_stands_for_its_folder(tmp_path):
    module = tf.Module()
    module.gain = tf.Variable(2.0)
    models.save(
        tmp_path / "model", lambda x: {"y": x * module.gain}, {"x": tf.TensorSpec([])}, module
    )
    file = tmp_path / "model" / "saved_model.pb"
    with pytest.raises(roi.ExportError, match=r"is a SavedModel.*takes no --input or --output"):
        roi.export_model(file, tmp_path / "out", outputs=["y"])
    with pytest.raises(roi.ExportError, match="overlaps the input"):
        roi.export_model(file, tmp_path / "model" / "out")
    roi.export_model(file, tmp_path / "out")
    assert models.load(tmp_path / "out")(x=tf.constant(3.0))["y"] == 6
