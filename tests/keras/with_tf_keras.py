"""Builds, trains, saves and loads tf_keras models that call the functions directly."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tensorflow_roi_pooling as roi
from tests.keras import narrow_models
from tests.keras.cases import CASES, OUTPUT_SIZE, check_family_outputs, make_inputs

FEATURES, BOXES = make_inputs()


def reloaded(model):
    """The model, and what comes back from each of its formats."""
    yield model
    for path in ("model.keras", "model.h5", "saved_model"):
        model.save(path)
        yield tf_keras.models.load_model(path)


def every_op():
    features, boxes = tf_keras.Input((None, None, 12)), tf_keras.Input((None, 5))
    outputs = {
        case.op: getattr(roi, case.op)(*case.inputs(features, boxes), OUTPUT_SIZE, **case.options)
        for case in CASES
    }
    assert outputs["roi_align"].shape.as_list() == [None, None, *OUTPUT_SIZE, 12]
    for model in reloaded(tf_keras.Model([features, boxes], outputs)):
        check_family_outputs(model([FEATURES, BOXES]), FEATURES, BOXES)


def detector():
    def pool(features, boxes, labels):
        pyramid = {"3": features[:, ::2, ::2], "2": features}
        rule = {"strides": {"3": 4, "2": 2}, "canonical_size": 32}
        levels = roi.assign_levels({"boxes": boxes, "labels": labels}, **rule)
        crops = roi.multilevel_roi_align(pyramid, boxes, 2, levels=levels, **rule)
        scale = 4 / tf.cast(tf.shape(features)[1:3], tf.float32)
        return crops + roi.roi_pooling(
            features=features, boxes=boxes, output_size=2, spatial_scale=scale, box_mask=labels >= 0
        )

    inputs = [tf_keras.Input(shape) for shape in [(None, None, 12), (None, 4), (None,)]]
    arrays = [FEATURES, BOXES[..., :4], np.float32([[1, -1, 0], [3, 3, -1]])]
    for model in reloaded(tf_keras.Model(inputs, pool(*inputs))):
        np.testing.assert_array_equal(model(arrays), pool(*arrays))

    model = tf_keras.Model(inputs, pool(tf_keras.layers.Conv2D(2, 1)(inputs[0]), *inputs[1:]))
    model.compile("sgd", "mse")
    losses = model.fit(arrays, np.zeros((2, 3, 2, 2, 2)), epochs=3, verbose=0).history["loss"]
    assert losses[2] < losses[1] < losses[0]


def ragged_boxes_and_errors():
    features, boxes = tf_keras.Input((9, 11, 12)), tf_keras.Input((None, 4), ragged=True)
    model = tf_keras.Model([features, boxes], roi.roi_align(features, boxes, 2))
    ragged = tf.RaggedTensor.from_row_lengths(BOXES[0, :, :4], [1, 2])
    assert model([FEATURES, ragged]).to_list() == roi.roi_align(FEATURES, ragged, 2).to_list()
    with pytest.raises(ValueError, match=r"roi_align: boxes must have shape .* got \[\?, 7, 3\]"):
        roi.roi_align(features, tf_keras.Input((7, 3)), 2)


def crops():
    def extract(image, boxes, meta):
        indices = tf.range(tf.shape(image)[0])
        return [
            roi.crop_and_resize(image, boxes[:, 0], indices, tf.shape(image)[1:3] // 2),
            roi.compat.model_garden.multilevel_crop_and_resize({"2": image}, boxes * 30, 2),
            roi.compat.object_detection.matmul_crop_and_resize(image, boxes, (2, 3)),
            roi.compat.object_detection.native_crop_and_resize(image, boxes, (2, 3)),
            roi.compat.matterport.pyramid_roi_align([boxes, meta, *[image] * 4], (2, 3)),
        ]

    inputs = [tf_keras.Input(shape) for shape in [(None, None, 12), (None, 4), (14,)]]
    arrays = [FEATURES, BOXES[..., :4] / BOXES.max(), np.full((2, 14), 512, np.float32)]
    for model in reloaded(tf_keras.Model(inputs, extract(*inputs))):
        for actual, expected in zip(model(arrays), extract(*arrays), strict=True):
            np.testing.assert_array_equal(actual, expected)


def suppressions():
    def suppress(boxes, scores):
        found = roi.nms(boxes, scores, 4, iou_threshold=0.1, max_per_class=2)
        combined = roi.compat.tf_image.combined_non_max_suppression(boxes[:, :, None], scores, 2, 4)
        rotated = tf.concat([boxes, scores[:, :, :1]], 2)
        others = [
            roi.nms_rotated(rotated, scores, 4).boxes,
            roi.rotated_iou(rotated, rotated, clockwise=True),
            roi.paste_masks(tf.expand_dims(scores, 3), boxes, (5, 6), threshold=None),
        ]
        return [found.indices, found.boxes, found.count, combined.nmsed_scores, *others]

    inputs = [tf_keras.Input((None, 4)), tf_keras.Input((None, 12))]
    arrays = [BOXES[..., :4], FEATURES[:, 0, :3]]
    for model in reloaded(tf_keras.Model(inputs, suppress(*inputs))):
        for actual, expected in zip(model(arrays), suppress(*arrays), strict=True):
            np.testing.assert_array_equal(actual, expected)


def narrow_geometry():
    with pytest.raises(TypeError, match="roi_align: boxes must have 32 bits"):
        narrow_models.with_tf_keras()
    with pytest.warns(RuntimeWarning, match="16-bit"):
        narrow_models.check_stored("tf_keras", lambda path: tf_keras.models.load_model(str(path)))


def main():
    narrow_geometry()
    every_op()
    suppressions()
    detector()
    ragged_boxes_and_errors()
    crops()
