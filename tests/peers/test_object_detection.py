"""The Object Detection API before and after `roi.enable()`."""

import unittest

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks.detectors import detector, object_detection
from benchmarks.detectors.libraries import load
from tests.peers import comparing
from tests.switch import scenes


def outcomes(name):
    """The number of a module's tests that ran, and the names of those that failed."""
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(load(f"object_detection.{name}")).run(result)
    failed = {str(test): trace for test, trace in result.errors + result.failures}
    return result.testsRun - len(result.skipped), failed


@pytest.mark.parametrize(
    "name",
    [
        "utils.spatial_transform_ops_test",
        "core.batch_multiclass_nms_test",
        "core.multiclass_nms_test",
        "core.class_agnostic_nms_test",
    ],
)
def test_its_own_tests(name):
    with roi.enable():
        ran, failed = outcomes(name)
    assert ran > 0
    assert not failed, "\n".join(failed.values())


WINDOWS = np.float32([[20, 10, 70, 80], [0, 30, 100, 60]])
MODES = {
    "plain": {},
    "windows": {"clip_window": WINDOWS, "change_coordinate_frame": True},
    "one window, few boxes": {"clip_window": WINDOWS[0], "num_valid_boxes": np.int32([40, 0])},
    "soft": {"soft_nms_sigma": 0.4, "clip_window": WINDOWS},
    "hard, on the CPU": {"use_hard_nms": True, "use_cpu_nms": True, "score_thresh": -1.0},
    "static": {"use_static_shapes": True, "clip_window": WINDOWS},
    "partitioned": {"use_static_shapes": True, "use_partitioned_nms": True},
    "agnostic": {"use_class_agnostic_nms": True},
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("scene", [{"columns": 4, "levels": 16}, {"levels": 2}, {"classes": 1}])
def test_batch_multiclass_non_max_suppression(mode, scene):
    """With ties, negative scores, masks and further fields, and boxes outside the windows."""
    module = load("object_detection.core.post_processing")
    boxes, scores = scenes.candidates(3, **scene)
    scores[:, ::5] -= 0.5
    masks = np.random.default_rng(0).random((*boxes.shape[:3], 2, 3), np.float32)
    options = {"score_thresh": 0.05, "max_size_per_class": 12, "max_total_size": 30} | MODES[mode]

    def suppress(boxes, scores, masks):
        given = {k: tf.constant(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
        fields = {"keypoints": tf.reshape(boxes[:, :, 0], [2, -1, 2, 2]), "all": scores}
        return module.batch_multiclass_non_max_suppression(
            boxes, scores, iou_thresh=0.5, masks=masks, additional_fields=fields, **given
        )

    comparing.assert_same(*comparing.before_and_after(suppress, boxes, scores, masks), 1e-6)


def test_pasting_and_r_fcn_s_crops():
    ops, random = load("object_detection.utils.ops"), np.random.default_rng(0)
    boxes = detector.random_objects(random)
    masks, maps = random.random((7, 5, 5), np.float32), random.random((1, 9, 9, 8), np.float32)

    def crop(masks, maps, boxes):
        pasted = ops.reframe_box_masks_to_image_masks(masks, boxes, 30, 40)
        return pasted, ops.batch_position_sensitive_crop_regions(
            maps, boxes[None], [4, 4], [2, 2], global_pool=True
        )

    comparing.assert_same(*comparing.before_and_after(crop, masks, maps, boxes), 1e-5)


@pytest.mark.parametrize(
    "settings", [{}, {"use_matmul_crop_and_resize": True, "use_static_shapes_for_eval": True}]
)
def test_a_whole_detector(settings):
    with roi.enable():
        built = object_detection.mask_rcnn(128, 2, small=True, **settings)
    results = comparing.before_and_after(built.detect, built.inputs["images"], xla=not settings)
    comparing.assert_same_detections(*results)


def test_its_losses_and_gradients():
    # Proposals that match an object, of which a random model has few, feed the mask's loss.
    boxes = tf.constant([[y, x, y + 0.3, x + 0.3] for y in (0, 0.3, 0.6) for x in (0, 0.3, 0.6)])
    with roi.enable():
        model = object_detection.build(128, small=True, is_training=True)
    images = 128 + 48 * detector.random_images(2, 128)
    classes, masks = tf.one_hot(tf.range(9) % 4, 4), tf.random.uniform([9, 128, 128])

    def losses():
        model.provide_groundtruth([boxes] * 2, [classes] * 2, [tf.round(masks)] * 2)
        prepared, shapes = model.preprocess(images)
        return model.loss(model.predict(prepared, shapes), shapes)

    built = detector.Detector(model, lambda images: losses(), {"images": images})
    detector.condition(built, detector.ClassLayer(lambda _: False, 5, 0.05), {})
    comparing.assert_same_training(
        *comparing.before_and_after(
            lambda: comparing.with_gradients(losses, lambda: model.trainable_variables)
        )
    )
