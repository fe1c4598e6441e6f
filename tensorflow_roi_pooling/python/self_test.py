"""The calls that `python -m tensorflow_roi_pooling doctor` tries on each device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_op_kit.doctor import Example, SelfTest
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.ops import runtime

# Cell (y, x) holds 10y + x. The box's last cell is (6, 6), and its centre lies at (3.5, 3.5).
_RAMP = (10 * np.arange(8)[:, None] + np.arange(8)).reshape(1, 8, 8, 1)
_BOX = [[0.0, 2, 2, 6, 6]]
_ROTATED_BOX = [[0.0, 4, 4, 4, 4, 0.5]]
_LAST, _CENTRE = 66, 38.5


def _example(op: Callable[..., Any], boxes: list[list[float]], y: float, **options: Any) -> Example:
    def pool(features: tf.Tensor) -> tf.Tensor:
        return op([features] if "strides" in options else features, boxes, 1, **options)

    return Example(op.__name__, pool, x=_RAMP, y=y, slope=1)


def _suppress(scores: tf.Tensor) -> tf.Tensor:
    return roi.nms([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]], scores, 3).scores


def _weigh_overlap(weight: tf.Tensor) -> tf.Tensor:
    """The IoU has no gradient of its own."""
    iou = roi.rotated_iou([[1, 1, 2**0.5, 2**0.5, np.pi / 4]], [[1.0, 1, 2, 2, 0]])
    return weight * tf.cast(iou[0], weight.dtype)


def _paste(mask: tf.Tensor) -> tf.Tensor:
    images = roi.paste_masks(mask[None, None], [[1.0, 0, 3, 1]], (1, 4), threshold=None)
    return tf.cast(images[0, 0], mask.dtype)


SELF_TEST = SelfTest(
    LIBRARY,
    [
        _example(roi.roi_pooling, _BOX, _LAST),
        _example(roi.roi_align, _BOX, _CENTRE),
        _example(roi.multilevel_roi_align, _BOX, _CENTRE, strides=[1]),
        _example(roi.roi_align_rotated, _ROTATED_BOX, _CENTRE),
        _example(roi.ps_roi_pooling, _BOX, _CENTRE),
        _example(roi.ps_roi_align, _BOX, _CENTRE),
        Example("nms", _suppress, x=[0.8, 0.9, 0.7], y=[0.9, 0.7, 0], slope=2),
        Example("rotated_iou", _weigh_overlap, x=[1], y=[0.5], slope=0.5),
        Example("paste_masks", _paste, x=[0.5, 1], y=[0, 0.5, 1, 0], slope=2),
    ],
    facts={"CPU path": roi.build_info()["cpu_isa"] or "none"},
    launch_count=runtime.cuda_launch_count,
)
