"""int8 for TFLite: the layers are quantised, and box coordinates are not."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export import cli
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
        (EXTRACTORS["pooling"], {"image": [1, None, None, 3]}, "input_signature that fixes"),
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
