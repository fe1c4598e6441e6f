"""16-bit boxes, scales and image sizes are an error, unless a file or an original has them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.compat import matterport, model_garden, object_detection
from tests.keras import narrow_models
from tests.keras.narrow_models import BOXES, FEATURES, INPUTS, MIXED
from tests.ops import scenes
from tests.support import oracle

each_16_bit_dtype = pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])


def refused(name, dtype=tf.bfloat16):
    remedies = r"Keras casts.*autocast=False.*dtype='float32'.*tf\.cast"
    return pytest.raises(TypeError, match=f"{name} must have 32 bits.*got {dtype.name}.*{remedies}")


def expected(scale):
    rows = np.column_stack([[0, 0], BOXES[0]])
    return oracle.forward("roi_align", FEATURES, rows, 2, spatial_scale=scale)[None]


def test_boxes_in_a_lambda_are_refused_until_they_stay_in_float32():
    def align(inputs):
        return roi.roi_align(*inputs, 2, spatial_scale=0.25)

    with refused("roi_align: boxes"):
        keras.layers.Lambda(align, **MIXED)(INPUTS)
    output = keras.layers.Lambda(align, autocast=False, **MIXED)(INPUTS)
    np.testing.assert_allclose(output, expected(0.25), 1e-5)


def test_a_scale_in_a_lambda_is_refused_until_it_stays_in_float32():
    def align(scale):
        return roi.roi_align(FEATURES, BOXES, 2, spatial_scale=scale)

    with refused("roi_align: spatial_scale"):
        keras.layers.Lambda(align, **MIXED)(tf.constant(0.2437))
    output = keras.layers.Lambda(align, autocast=False, **MIXED)(tf.constant(0.2437))
    np.testing.assert_allclose(output, expected(0.2437), 1e-5)


@each_16_bit_dtype
@scenes.every_op
def test_every_form_of_boxes(variant, dtype):
    scene, boxes = scenes.grouped(variant, [2, 2])
    narrow = tf.cast(boxes.reshape(2, 2, -1), dtype)
    forms = [narrow, narrow.numpy(), tf.Variable(narrow), list(narrow), {"boxes": narrow}]
    for form in [*forms, tf.RaggedTensor.from_tensor(narrow)]:
        with refused("boxes", dtype):
            scene.call(scene.maps, form)


@each_16_bit_dtype
def test_the_other_functions_and_arguments(dtype):
    pair, narrow = tf.cast([4, 8], dtype), tf.cast(BOXES[0], dtype)
    for scale in (pair, pair.numpy(), pair.numpy()[0], (pair[0], 1.0), tf.Variable(pair)):
        with refused("spatial_scale", dtype):
            roi.roi_pooling(FEATURES, BOXES, 2, spatial_scale=scale)
    for size in (pair, pair.numpy(), (pair[0], 8)):
        with refused("image_size", dtype):
            roi.assign_levels(BOXES, strides=[4], box_format="rel_xyxy", image_size=size)
    for strides in (pair, {"a": pair[0]}):
        with refused("strides", dtype):
            roi.assign_levels(BOXES, strides=strides)
    with refused("boxes", dtype):
        roi.assign_levels(narrow, strides=[4])
    with refused("boxes", dtype):
        roi.crop_and_resize(FEATURES, narrow, [0, 0], 2)
    with refused("boxes", dtype):
        roi.layers.CropAndResize(2)(FEATURES, narrow, [0, 0])


@each_16_bit_dtype
def test_the_stand_ins_take_what_their_originals_take(dtype):
    narrow = tf.cast(BOXES / 1344, dtype)
    for extract in (
        lambda boxes: model_garden.multilevel_crop_and_resize({"2": FEATURES}, boxes * 512),
        lambda boxes: object_detection.matmul_crop_and_resize(FEATURES, boxes, (2, 2)),
    ):
        np.testing.assert_array_equal(extract(narrow), extract(tf.cast(narrow, tf.float32)))
    meta = tf.fill([1, 6], tf.constant(512, dtype))
    for extract in (  # These two originals call tf.image.crop_and_resize.
        lambda boxes: object_detection.native_crop_and_resize(FEATURES, boxes, (2, 2)),
        lambda boxes: matterport.pyramid_roi_align([boxes, meta, *[FEATURES] * 4], (2, 2)),
    ):
        np.testing.assert_array_equal(extract(narrow.numpy()), extract(tf.cast(narrow, tf.float32)))
        with refused("boxes", dtype):
            extract(narrow)


@pytest.mark.filterwarnings("ignore:.*unbuilt state")
def test_such_models_can_no_longer_be_built():
    with refused("boxes"):
        narrow_models.functional()
    with refused("boxes"):
        narrow_models.Subclassed(**MIXED)(INPUTS)


@pytest.mark.parametrize("name", ["functional", "subclassed"])
def test_a_stored_file_gives_its_old_results_also_once_saved_again(name, tmp_path):
    def saved_again(path):
        keras.saving.load_model(path).save(tmp_path / "again.keras")
        return keras.saving.load_model(tmp_path / "again.keras")

    for load in (keras.saving.load_model, saved_again):
        with pytest.warns(RuntimeWarning, match="16-bit.*autocast=False"):
            narrow_models.check_stored(name, load)


def test_a_layer_in_a_new_file_stays_strict(tmp_path):
    inputs = [keras.Input((None, None, 1)), keras.Input((None, 4))]
    keras.Model(inputs, roi.layers.RoIAlign(2)(*inputs)).save(tmp_path / "model.keras")
    with refused("boxes"):
        layer = keras.saving.load_model(tmp_path / "model.keras").layers[-1]
        layer(FEATURES, tf.cast(BOXES, tf.bfloat16))
