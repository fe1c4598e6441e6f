"""The recipes for Detectron2's and mmcv's rotated boxes, against their conventions.

Neither library is run. In an image, Detectron2's 45 degrees raise a box's right end, and mmcv's
positive radians lower it.
"""

import numpy as np
import pytest

from tests.support import nms_oracle, rotated_oracle

RNG = np.random.default_rng(0)
RADIANS = np.float32(RNG.uniform([0, 0, 5, 2, -4], [30, 30, 25, 12, 4], (80, 5)))
DEGREES = RADIANS * np.float32([1, 1, 1, 1, 180 / np.pi])
SCORES, LABELS = np.float32(RNG.random(80)), RNG.integers(3, size=80)


def kept(clockwise, classes=None):
    def iou_of(one, others):
        return rotated_oracle.iou(one, others, clockwise)

    arrays = RADIANS[None, :, None], SCORES[None, :, None]
    found = nms_oracle.evaluate(*arrays, 80, 0.3, classes=classes, iou_of=iou_of)
    assert 5 < found.count[0] < 75
    return found.indices[0, : found.count[0]]


def test_which_way_each_library_turns(recipes):
    """The second box lies up and to the right of the first, and the third down and to the right."""
    boxes = np.float32([[0, 0, 10, 1, 45], [1, -1, 10, 1, 45], [1, 1, 10, 1, 45]])
    assert recipes.detectron2_nms_rotated(boxes, [3.0, 2, 1], 0.5).numpy().tolist() == [0, 2]
    boxes[:, 4] = np.pi / 4
    assert recipes.mmcv_nms_rotated(boxes, np.float32([3, 2, 1]), 0.5)[1].numpy().tolist() == [0, 1]


def test_detectron2(recipes):
    np.testing.assert_array_equal(recipes.detectron2_nms_rotated(DEGREES, SCORES, 0.3), kept(False))
    found = recipes.detectron2_batched_nms_rotated(DEGREES, SCORES, LABELS, 0.3)
    np.testing.assert_array_equal(found, kept(False, LABELS[None]))
    found = recipes.detectron2_pairwise_iou_rotated(DEGREES, DEGREES[:9])
    np.testing.assert_allclose(found, rotated_oracle.iou(RADIANS[:, None], RADIANS[:9]), 0, 1e-5)
    assert recipes.detectron2_nms_rotated(DEGREES[:0], SCORES[:0], 0.3).shape == [0]


@pytest.mark.parametrize("clockwise", [True, False])
def test_mmcv(recipes, clockwise):
    detections, indices = recipes.mmcv_nms_rotated(RADIANS, SCORES, 0.3, clockwise=clockwise)
    np.testing.assert_array_equal(indices, kept(clockwise))
    np.testing.assert_array_equal(detections, np.column_stack([RADIANS, SCORES])[indices])
