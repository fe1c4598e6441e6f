"""int8 for TFLite: the layers are quantised, and box coordinates are not."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import cli, int8
from tests.export import models

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

_RANDOM = np.random.default_rng(0)
_NEAR = _RANDOM.uniform(0, 600, (12, 1, 5, 2))
SAMPLES = {
    "image": _RANDOM.normal(size=(12, 1, 60, 60, 3)).astype(np.float32),
    "boxes": np.float32(np.concatenate([_NEAR, _NEAR + _RANDOM.uniform(40, 300, _NEAR.shape)], 3)),
}
FIRST = {name: value[0] for name, value in SAMPLES.items()}
EXTRACTORS = {
    "align": lambda x, boxes: roi.roi_align(x, boxes, 3, spatial_scale=1 / 16, sampling_ratio=1),
    "pooling": lambda x, boxes: roi.roi_pooling(x, boxes, 3, spatial_scale=1 / 16),
    "stock": lambda x, boxes: tf.image.crop_and_resize(x, boxes[0] / 960, [0] * 5, [3, 3]),
}


def _save(folder, extract, **shapes):
    """On a map of noise, a sample that moves by one step of an 8-bit coordinate changes a lot."""
    kernel, weights = (_RANDOM.normal(size=x).astype(np.float32) for x in [(1, 1, 3, 16), (144, 8)])

    def serve(image, boxes):
        boxes = boxes * 0.99 + 1.5
        crops = extract(tf.nn.relu(tf.nn.conv2d(image, kernel, 1, "SAME")), boxes)
        return {"logits": tf.reshape(crops, [-1, 144]) @ weights, "moved": boxes}

    return models.save(folder, serve, models.specs_of(FIRST, **shapes))


def _assert_quantised(path, original):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    (graph,) = model.subgraphs
    layers = schema.BuiltinOperator.CONV_2D, schema.BuiltinOperator.FULLY_CONNECTED
    dtypes = [
        graph.tensors[tensor].type
        for op in graph.operators
        if model.operatorCodes[op.opcodeIndex].builtinCode in layers
        for tensor in (*op.inputs[:2], *op.outputs)
    ]
    assert dtypes == [schema.TensorType.INT8] * 6
    found, expected = models.load(path)(**FIRST), original(**FIRST)
    np.testing.assert_allclose(found["moved"], expected["moved"], rtol=1e-6)
    error = np.linalg.norm(found["logits"] - expected["logits"])
    assert error < 0.03 * np.linalg.norm(expected["logits"])


@pytest.mark.parametrize("name", EXTRACTORS)
def test_a_model_stays_near_the_float_one(name, tmp_path):
    original = _save(tmp_path / "model", EXTRACTORS[name])

    def dataset():
        for image, boxes in zip(*SAMPLES.values(), strict=True):
            yield [image, boxes]

    path = models.exported(tmp_path / "model", "tflite", representative_dataset=dataset)
    _assert_quantised(path, original)


def _identity(features):
    return tf.nn.conv2d(features, np.eye(features.shape[-1], dtype="f")[None, None], 1, "SAME")


def _quantised(folder, function, inputs, **shapes):
    """Returns the original, and the export that `inputs` have calibrated."""
    original = models.save(folder / "model", function, models.specs_of(inputs, **shapes))
    path = models.exported(folder / "model", "tflite", representative_dataset=inputs)
    assert "CONV_2D" in _int8_ops(path)
    return original, models.load(path)


def _int8_ops(path):
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    return [
        names[model.operatorCodes[op.opcodeIndex].builtinCode]
        for op in model.subgraphs[0].operators
        if model.subgraphs[0].tensors[op.outputs[0]].type == schema.TensorType.INT8
    ]


_ROWS = {
    "features": models.RAMP,
    "boxes": np.float32([[0, 2, 2, 6, 6], [0, 5, 5, 8, 8], [0, 0, 3, 2, 5]]),
}


def _align_rows(features, boxes):
    return {"crops": roi.roi_align(_identity(features), boxes, 2, sampling_ratio=1)}


def test_boxes_with_a_column_of_indices(tmp_path):
    _, run = _quantised(tmp_path, _align_rows, _ROWS, boxes=[None, 5])
    first_bins = run(**_ROWS)["crops"][:, 0, 0, 0]
    np.testing.assert_allclose(first_bins, [22.5, 47.25, 24], rtol=0, atol=63 / 255)


@pytest.mark.parametrize(
    "move",
    [
        lambda boxes: boxes,
        lambda boxes: tf.concat(tf.split(boxes * 0.99 + 1.5, 2, 2)[::-1], 2)[..., ::-1],
        lambda boxes: (
            (boxes @ np.eye(4, dtype="f")[[1, 0, 3, 2]] + 1) @ np.eye(4, dtype="f")[[1, 0, 3, 2]]
        ),
    ],
    ids=["as given", "fused and split", "through dense products"],
)
def test_boxes_on_a_large_map_keep_their_places(move, tmp_path):
    def serve(features, boxes):
        return {"crops": roi.roi_align(_identity(features), move(boxes), 7, sampling_ratio=2)}

    boxes = [[[20, 199, 60, 201], [300.3, 7.7, 335, 40]], [[0, 0, 336, 200], [17.2, 31.9, 25, 44]]]
    inputs = {"features": _RANDOM.random((2, 200, 336, 2), "f"), "boxes": np.float32(boxes)}
    original, run = _quantised(tmp_path, serve, inputs, boxes=[2, None, 4])
    np.testing.assert_allclose(run(**inputs)["crops"], original(**inputs)["crops"], 0, 2 / 255)


def test_the_layer_that_gives_the_boxes_stays_in_float(tmp_path):
    def serve(features):
        features = _identity(features)
        corners = tf.reduce_mean(features, [1, 2]) @ np.float32([[0.1, 0.1, 0.2, 0.2]])
        crops = roi.roi_align(features, corners, 2, sampling_ratio=1)
        return {"logits": tf.reshape(crops, [1, 4]) @ np.ones((4, 3), "f")}

    _quantised(tmp_path, serve, {"features": models.RAMP})
    assert _int8_ops(tmp_path / "model.tflite").count("FULLY_CONNECTED") == 1


def test_a_quantised_coordinate_is_found_in_the_finished_model(tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "_mark_floats", lambda graph: ())
    with pytest.raises(roi.ExportError, match="says where samples lie, but it has been quantised"):
        _quantised(tmp_path, _align_rows, _ROWS)


@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_a_bad_box_gives_what_padding_gives(implementation, tmp_path):
    def serve(features, boxes):
        features, options = _identity(features), {"implementation": implementation}
        aligned = roi.roi_align(features, boxes, 2, sampling_ratio=1, **options)
        pooled = roi.roi_pooling(features, boxes, 2, **options)
        logits = tf.reshape(aligned, [-1, 4]) @ np.ones((4, 2), "f") + [100.0, 50.0]
        return {"aligned": aligned, "pooled": pooled, "logits": logits}

    _, run = _quantised(tmp_path, serve, _ROWS)
    boxes = np.float32([[-1, 2, 2, 6, 6], [7, 2, 2, 6, 6], [0, 2, np.nan, 6, 6]])
    found = run(features=models.RAMP, boxes=boxes)
    assert not found["aligned"].any() and not found["pooled"].any()
    np.testing.assert_allclose(found["logits"], [[100, 50]] * 3, rtol=0, atol=2)


def test_quantising_may_change_how_many_results_are_selected(tmp_path):
    def serve(features):
        return {"cells": tf.where(_identity(features) > 0.05)}

    inputs = {"features": np.float32([0, 0.1, 0.1, 255]).reshape(1, 2, 2, 1)}
    original, run = _quantised(tmp_path, serve, inputs)
    assert [len(each(**inputs)["cells"]) for each in (original, run)] == [3, 1]


def test_the_command_line_with_unknown_sizes(tmp_path):
    original = _save(tmp_path / "model", EXTRACTORS["align"], boxes=[1, None, 4])
    np.savez(samples := tmp_path / "samples.npz", **SAMPLES)
    arguments = [tmp_path / "model", tmp_path / "out.tflite", "--int8", samples, "--check", samples]
    assert cli.main([*map(str, arguments)]) == 0
    _assert_quantised(tmp_path / "out.tflite", original)


@pytest.mark.parametrize(
    ("extract", "shapes", "remedy"),
    [
        (lambda x, boxes: roi.roi_align(x, boxes, 3), {}, "Give roi_align a sampling_ratio"),
        (
            EXTRACTORS["pooling"],
            {"image": [1, None, None, 3]},
            "input_signature that fixes.*\n.*--shape image=",
        ),
        (
            lambda x, boxes: roi.roi_align(x, boxes, 3, implementation="portable"),
            {},
            "positive sampling_ratio",
        ),
    ],
)
def test_a_loop_is_refused_with_its_remedy(extract, shapes, remedy, tmp_path):
    _save(tmp_path / "model", extract, **shapes)
    with pytest.raises(roi.ExportError, match=f"has a loop.*{remedy}"):
        models.exported(tmp_path / "model", "tflite", representative_dataset=SAMPLES)
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_samples_that_give_no_range_are_refused(bad, tmp_path):
    kernel = np.ones((1, 1, 3, 4), np.float32)
    image = np.full_like(FIRST["image"], bad)
    specs = models.specs_of({"image": image})
    models.save(
        tmp_path / "model", lambda image: {"y": tf.nn.conv2d(image, kernel, 1, "SAME")}, specs
    )
    with pytest.raises(roi.ExportError, match=r"representative_dataset .* no finite range"):
        models.exported(tmp_path / "model", "tflite", representative_dataset={"image": image})
