"""`CropAndResize`, and the files that hold it or any of the crops' ops."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.library import LIBRARY
from tests.keras.cases import working_on
from tests.support import crop_oracle

# Written by release 0.2.0, from `make_model` and the two `save_` functions. Never rewrite these.
STORED = Path(__file__).parent / "stored" / "0.2.0"
IMAGE = np.random.default_rng(0).integers(256, size=(2, 9, 12, 3), dtype=np.uint8)
BOXES = np.float32([[0.1, 0.2, 0.8, 0.7], [-0.2, 0.9, 0.6, 0.15]])
INDICES = np.int32([0, 1])
INPUTS = [IMAGE, BOXES, INDICES]


def make_model():
    inputs = [keras.Input((None, None, 3), dtype="uint8"), keras.Input((4,))]
    inputs.append(keras.Input((), dtype="int32"))
    return keras.Model(inputs, roi.layers.CropAndResize((3, 5), "nearest", -1.5)(*inputs))


def check_model(model):
    with tf.device("/CPU:0"):
        expected = tf.image.crop_and_resize(*INPUTS, (3, 5), "nearest", -1.5)
    np.testing.assert_array_equal(model(INPUTS), expected)


def save_functions(path):
    """Every row and attribute of the crops, and a size known only at run time."""

    def serve(image, boxes, size):
        maps, grouped = [tf.cast(image, tf.float32)] * 2, boxes[:, None]
        garden, detection = roi.compat.model_garden, roi.compat.object_detection
        return [
            roi.crop_and_resize(image, boxes, INDICES, size, "nearest", -1.5),
            garden.multilevel_crop_and_resize({"2": maps[0]}, grouped * 32, 3, 0.25)[:, 0],
            detection.multilevel_roi_align(maps, grouped, [[1], [0]], 3, 2, 3, True, 4.0)[:, 0],
        ]

    specs = [tf.TensorSpec([2, None, None, 3], tf.uint8), tf.TensorSpec([2, 4])]
    module = tf.Module()
    module.serve = tf.function(serve, [*specs, tf.TensorSpec([2], tf.int32)])
    tf.saved_model.save(module, str(path))


def save_matterport(path):
    """Each map holds its level."""

    def serve(boxes, image_meta):
        maps = [tf.fill([1, 2, 2, 1], float(level)) for level in (2, 3, 4, 5)]
        return roi.compat.matterport.pyramid_roi_align([boxes, image_meta, *maps], (1, 1))

    module = tf.Module()
    module.serve = tf.function(serve, [tf.TensorSpec([1, None, 4]), tf.TensorSpec([1, None])])
    tf.saved_model.save(module, str(path))


def check_matterport(serve):
    boxes = np.float32([0.1, 0.2, 0.4, 0.9])[None, :, None] * np.float32([0, 0, 1, 1])
    for side, levels in [(560, [2, 3, 4, 5]), (1120, [3, 4, 5, 5])]:
        crops = serve(boxes, np.float32([[0, 0, 0, 0, side, side]]))
        np.testing.assert_allclose(np.ravel(crops), levels, 1e-6)


def test_keras_file_and_export(tmp_path, device):
    with working_on(device):
        make_model().save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        assert model.output.shape == (None, 3, 5, 3)
        check_model(lambda inputs: model.predict(inputs, verbose=0))
        model.export(str(tmp_path / "exported"), verbose=False)
        check_model(tf.saved_model.load(tmp_path / "exported").serve)


def test_the_stored_keras_file_loads():
    check_model(keras.saving.load_model(STORED / "crops.keras"))


def test_the_stored_saved_model_runs(device):
    if roi.build_info()["implementation"] != "native":
        pytest.skip("the stored SavedModel holds native ops")
    with working_on(device):
        outputs = tf.saved_model.load(STORED / "crops").serve(IMAGE, BOXES, [3, 3])
    fading = {"sampling_ratio": 2, "sampling_ratio_x": 3, "align_corners": True}
    calls = [
        (crop_oracle.CROP, 1, {"nearest": True, "extrapolation_value": -1.5}),
        (crop_oracle.MODEL_GARDEN, 32, {"strides": [4], "sample_offset": 0.25}),
        (crop_oracle.OBJECT_DETECTION, 1, {**fading, "extrapolation_value": 4.0}),
    ]
    for output, (method, scale, options) in zip(outputs, calls, strict=True):
        rows = np.column_stack([INDICES, BOXES * scale])
        expected = crop_oracle.evaluate(method, [IMAGE], rows, None, 3, **options).output
        np.testing.assert_allclose(output, expected, 1e-4, 1e-3)


@pytest.mark.parametrize("exported", [False, True])
def test_the_stored_matterport_model_chooses_its_levels(exported, tmp_path, device):
    path = STORED / "matterport"
    if exported:
        roi.export_model(path, path := tmp_path / "stock")
    elif roi.build_info()["implementation"] != "native":
        pytest.skip("the stored SavedModel holds native ops")
    with (tf.device if exported else working_on)(device):
        check_matterport(tf.saved_model.load(path).serve)


def test_a_node_of_matterport_s_from_release_0_2_has_its_gradient(device):
    """That release stored it as a crop_and_resize with an image_meta."""
    if roi.build_info()["implementation"] != "native":
        pytest.skip("it runs a native op")
    inputs = {"boxes": [[[0, 0, 0.4, 0.4]]], "image_meta": [tf.fill([1, 6], 560.0)]}
    inputs |= {"box_indices": [], "box_mask": [], "levels": []}
    attributes = {"method": "crop_and_resize", "output_height": 2, "output_width": 2}

    @tf.function
    def gradient(maps):
        return tf.gradients(LIBRARY.ops.tf_roi_extract(maps, **inputs, **attributes), maps)

    with working_on(device):
        grads = gradient([tf.ones([1, 2, 2, 1]) for _ in range(4)])
    np.testing.assert_allclose(np.sum(grads, (1, 2, 3, 4)), [0, 0, 4, 0], 1e-6)


def test_mixed_precision_narrows_the_output_but_not_the_boxes():
    layer = roi.layers.CropAndResize(4, dtype="mixed_float16")
    expected = roi.crop_and_resize(*INPUTS, 4, dtype=tf.float16)
    np.testing.assert_array_equal(layer(*INPUTS).numpy(), expected.numpy(), strict=True)
    assert layer.compute_output_shape((2, 9, 12, 3), (7, 4)) == (7, 4, 4, 3)


def test_wrong_keywords_are_refused_at_once():
    with pytest.raises(ValueError, match="crop_and_resize: method must be one of"):
        roi.layers.CropAndResize(4, "cubic")
