"""The libraries' stand-ins on cases worked by hand. `tests/peers` compares them live."""

import sys
import types

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.python.switch.libraries import (
    keras_hub,
    matterport,
    model_garden,
    object_detection,
)
from tests.support import running

pytestmark = pytest.mark.parametrize(
    "mode", ["eager", pytest.param("xla", marks=running.needs_xla)]
)

# The first two have an IoU of exactly 0.5.
BOXES = np.float32([[[0, 0, 4, 4], [0, 0, 4, 2], [6, 6, 8, 8]]])
SCORES = np.float32([[[0.25, 0.75], [0.5, 0.0], [0.75, 0.0]]])
NONE = [0, 0, 0, 0]


def assert_equal(results, *expected):
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(actual[0], wanted)


def test_model_garden_s_second_generator(device, mode):
    def generate(*inputs):
        return model_garden.generate_detections_v2(*inputs, max_num_detections=4, original=None)

    results = running.run(device, mode, generate, BOXES[:, :, None], SCORES)
    boxes = [*BOXES[0, [2, 0, 1]], NONE]
    assert_equal(results, boxes, [0.75, 0.75, 0.5, 0], [0, 1, 0, 0], 3)


@pytest.mark.parametrize(
    ("sigma", "rows", "last_score"), [(None, [2, 0, 1, 2, 2], -1), (0.0, [2, 0, 1, 0, 3], 0.25)]
)
def test_model_garden_s_first_generator(device, mode, sigma, rows, last_score):
    def generate(boxes, scores):
        options = {"max_num_detections": 5, "soft_nms_sigma": sigma, "original": None}
        *results, more = model_garden.generate_detections_v1(
            boxes, scores, {"x": -boxes}, **options
        )
        return *results, more["x"]

    results = running.run(device, mode, generate, BOXES[:, :, None], SCORES)
    boxes, scores = np.float32([*BOXES[0], NONE])[rows], [0.75, 0.75, 0.5, last_score, -1]
    assert_equal(results, boxes, scores, [0, 1, 0, 0, 0], 3 + (sigma is not None), -boxes)


def test_model_garden_s_mask_targets(device, mode):
    """The target is the mask's right half, and as much again."""
    masks, boxes = np.float32([[[[1, 2], [3, 4]]]]), np.float32([[[0, 0, 2, 2]]])
    results = running.run(
        device,
        mode,
        lambda *x: model_garden.crop_mask_in_target_box(*x, 2),
        *(masks, boxes, boxes + np.float32([0, 1, 0, 1])),
    )
    np.testing.assert_allclose(results[0, 0], [[2, 0], [4, 0]], atol=1e-6)


def test_the_object_detection_api_drops_what_its_window_hides(device, mode):
    def suppress(boxes, scores):
        window = tf.constant([0.0, 0, 2, 4])
        outputs = object_detection.batch_multiclass_non_max_suppression(
            *(boxes, scores, 0.1, 0.4, 2, 3, window, True),
            additional_fields={"all": scores},
            original=None,
        )
        return *outputs[:3], outputs[4]["all"], outputs[5]

    results = running.run(device, mode, suppress, BOXES[:, :, None], SCORES)
    boxes, fields = [[0, 0, 1, 1], [0, 0, 1, 0.5], NONE], [*SCORES[0, :2], [0, 0]]
    assert_equal(results, boxes, [0.75, 0.5, 0], [1, 0, 0], fields, 2)


def test_the_object_detection_api_s_tiled_loop(device, mode):
    places, count, boxes, scores, order = running.run(
        device,
        mode,
        lambda *x: object_detection.partitioned_non_max_suppression_padded(*x, 3),
        *(BOXES[0], SCORES[0, :, 0]),
    )
    assert (places.tolist(), count, order.tolist()) == ([0, 1, 2], 2, [2, 1, 0])
    np.testing.assert_array_equal(boxes, [*BOXES[0, ::-1], *[[-1] * 4] * 509])
    np.testing.assert_array_equal(scores, [0.75, 0.5, 0.25] + [0] * 509)


def test_matterport_keeps_a_score_equal_to_its_least_confidence(device, mode, monkeypatch):
    library = types.SimpleNamespace(
        parse_image_meta_graph=lambda meta: {"window": meta, "image_shape": meta},
        norm_boxes_graph=lambda boxes, _: boxes,
        apply_box_deltas_graph=tf.add,
    )
    monkeypatch.setitem(sys.modules, matterport.MODULE, library)
    config = types.SimpleNamespace(
        BATCH_SIZE=1,
        BBOX_STD_DEV=np.full(4, 0.5),
        DETECTION_MAX_INSTANCES=2,
        DETECTION_MIN_CONFIDENCE=0.75,
        DETECTION_NMS_THRESHOLD=0.3,
    )
    deltas = np.broadcast_to(np.float32([[0], [2]]), (1, 3, 2, 4))
    inputs = [BOXES, SCORES, deltas, np.float32([[0, 0, 9, 4]])]
    layer = types.SimpleNamespace(config=config)
    rows = running.run(device, mode, lambda x: matterport.detect(layer, x), inputs)
    assert_equal([rows], [[1, 1, 5, 4, 1, 0.75], [0] * 6])


def test_keras_hub_puts_the_later_of_equal_scores_first(device, mode, monkeypatch):
    monkeypatch.setattr(keras_hub, "_runs_on_tensorflow", lambda: True)
    results = running.run(
        device,
        mode,
        lambda *x: keras_hub.non_max_suppression(*x, 3, original=None),
        *(BOXES, SCORES.max(2)),
    )
    assert_equal(results, [2, 0, 0], 2)
