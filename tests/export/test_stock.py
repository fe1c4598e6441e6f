"""Models on TensorFlow's own CropAndResize convert, and move to the kernels, with no source."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.export.formats import native
from tests.export import models

_RANDOM = np.random.default_rng(0)
INPUTS = {
    "image": _RANDOM.uniform(0, 9, (2, 7, 9, 3)).astype(np.float32),
    "boxes": np.float32([[0.1, 0.2, 0.8, 0.7], [0.9, 0.6, 0.2, 0.1], [-0.3, 0.4, 0.6, 1.3]]),
    "indices": np.int32([1, 0, 1]),
}
SPECS = models.specs_of(INPUTS, boxes=[None, 4], indices=[None])


def crops(image, boxes, indices):
    crop = tf.image.crop_and_resize
    return {
        "bilinear": crop(image, boxes, indices, [3, 4], extrapolation_value=-2.5),
        "nearest": crop(tf.cast(image, tf.uint8), boxes, indices, [2, 1], "nearest"),
    }


def crops_and_gradients(image, boxes, indices):
    cropped = tf.image.crop_and_resize(image, boxes, indices, [3, 4])
    to_image, to_boxes = tf.gradients(cropped**2, [image, boxes])
    return {"crops": cropped, "to_image": to_image, "to_boxes": to_boxes}


@pytest.mark.parametrize("to", models.FORMATS)
def test_a_stock_model_converts(to, tmp_path):
    stock = models.save(tmp_path / "model", crops, SPECS)
    path = models.exported(tmp_path / "model", to)
    run = models.load(path)
    if to == "savedmodel":
        run = tf.function(run, jit_compile=True, autograph=False)
    models.assert_same(run(**INPUTS), stock(**INPUTS))


def test_without_xla_a_stock_node_stays(tmp_path):
    models.save(tmp_path / "model", crops, SPECS)
    assert "CropAndResize" in models.ops_of(
        models.exported(tmp_path / "model", "savedmodel", xla=False)
    )


def test_native_nodes_and_their_gradients_compile(device, tmp_path):
    stock = models.save(tmp_path / "model", crops_and_gradients, SPECS)
    path = models.exported(tmp_path / "model", "native", check=INPUTS)
    ops = models.ops_of(path)
    assert {"TfRoiExtract", "TfRoiFeatureGrad", "TfRoiBoxGrad"} <= ops
    assert not [op for op in ops if op.startswith("CropAndResize")]
    with tf.device("/CPU:0"):
        expected = stock(**INPUTS)
    with tf.device(device):
        model = tf.saved_model.load(str(path))
        for jit_compile in (False, True):
            run = tf.function(model.serve, jit_compile=jit_compile, autograph=False)
            models.assert_same(run(**INPUTS), expected, 1e-4)


def test_a_native_export_can_be_trained_and_exported_again(tmp_path):
    models.save(tmp_path / "model", crops, SPECS)
    path = models.exported(tmp_path / "model", "native")

    def gradients(serve):
        inputs = {name: tf.constant(value) for name, value in INPUTS.items()}
        sources = {name: inputs[name] for name in ("image", "boxes")}
        with tf.GradientTape() as tape:
            tape.watch(sources)
            loss = serve(**inputs)["bilinear"] ** 2
        return tape.gradient(loss, sources)

    model = tf.saved_model.load(str(path))
    compiled = tf.function(lambda: gradients(model.serve), jit_compile=True, autograph=False)
    models.assert_same(compiled(), gradients(crops), 1e-4)
    run = models.load(models.exported(path, "savedmodel"))
    models.assert_same(run(**INPUTS), crops(**INPUTS))


@pytest.mark.parametrize("to", ["native", pytest.param("savedmodel", marks=pytest.mark.slow)])
def test_a_crop_size_that_is_an_input(to, tmp_path):
    def serve(image, boxes, indices, size):
        cropped = tf.image.crop_and_resize(tf.cast(image, tf.float16), boxes, indices, size)
        return {"crops": cropped}

    inputs = {**INPUTS, "size": np.int32([2, 5])}
    stock = models.save(tmp_path / "model", serve, models.specs_of(inputs))
    model = tf.saved_model.load(str(models.exported(tmp_path / "model", to)))
    models.assert_same(model.serve(**inputs), stock(**inputs))


def test_native_is_refused_without_the_kernels(tmp_path, monkeypatch):
    monkeypatch.setattr(native, "LIBRARY", type("Absent", (), {"failure": "they are absent"}))
    with pytest.raises(roi.ExportError, match="needs the compiled kernels, but they are absent"):
        roi.export_model(tmp_path / "model", tmp_path / "out", to="native")


@pytest.mark.parametrize("to", ["tflite", "onnx"])
def test_a_detectors_other_ops_convert_while_the_switch_is_on(to, tmp_path):
    def serve(image, boxes, indices):
        picks = tf.cast(image[..., 0], tf.int32) % 3
        kept = tf.image.non_max_suppression(boxes, boxes[:, 0], 3)
        return {
            "picked": tf.gather(image, picks, axis=-1, batch_dims=3),
            "doubled": tf.image.resize(image, [14, 18], "nearest"),
            "resized": tf.image.resize(image, [10, 6], "nearest"),
            "kept": tf.gather(indices, kept) + 0 * kept,
        }

    stock = models.save(tmp_path / "model", serve, SPECS)
    with roi.enable():
        path = models.exported(tmp_path / "model", to, check=INPUTS)
    models.assert_same(models.load(path)(**INPUTS), stock(**INPUTS))
    assert b"tf_half_pixel_for_nn" not in path.read_bytes()
