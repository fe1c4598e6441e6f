"""The rules of the tiled suppression loop, of which TensorFlow and three libraries each have one.

There an IoU equal to the threshold removes a box, the union has 1e-8 added, and a box with no
positive coordinate is padding.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.limits import MAX_COUNT, Real
from tensorflow_roi_pooling.python.nms import api, inputs
from tensorflow_roi_pooling.python.nms.call import Detections
from tensorflow_roi_pooling.python.ops import arguments, tensors
from tensorflow_roi_pooling.python.portable.shapes import sizes_of

_UNION_EPSILON = 1e-8
_FLOAT_BELOW_1 = 1 - 2.0**-24  # A float32 times this is the next one towards 0.


def padded_rule(op: str, boxes: tf.Tensor, iou_threshold: Any) -> dict[str, Any]:
    """The fields of a call on `[N, K, 1 or C, 4]` boxes, as TensorFlow's loop treats them."""
    return {
        "boxes": boxes,
        "mask": tf.reduce_any(boxes > 0.0, 3),
        "iou_threshold": _just_below(op, iou_threshold),
        "union_epsilon": _UNION_EPSILON,
    }


def library_rule(op: str, boxes: tf.Tensor, iou_threshold: Any) -> dict[str, Any]:
    """The libraries' loops leave inverted corners as they are, so such a box overlaps nothing."""
    near, far = tf.split(boxes, 2, axis=3)
    flattened = tf.concat([near, tf.maximum(near, far)], 3)
    return padded_rule(op, boxes, iou_threshold) | {"boxes": flattened}


def of_sorted_boxes(op: str, boxes: tf.Tensor, rows: Any, iou_threshold: Any) -> Detections:
    """A library's loop on float32 `[N, K, 4]` boxes that come best first."""
    images, count, _ = sizes_of(boxes, 3)
    ranks = tf.cast(count - tf.range(count), tf.float32)
    return api.suppress(
        op,
        api.choose(op),
        inputs.count(op, "max_output_size", rows, MAX_COUNT),
        scores=tf.broadcast_to(ranks[:, None], [images, count, 1]),
        score_threshold=0.0,
        **library_rule(op, tf.expand_dims(boxes, 2), iou_threshold),
    )


def _just_below(op: str, iou_threshold: Any) -> Any:
    """The threshold that an IoU is above if it is at least `iou_threshold`."""
    if tensors.holds_tensor(iou_threshold):
        threshold = inputs.real(op, "iou_threshold", iou_threshold)
        return tf.where(threshold <= 0.0, -1.0, threshold * _FLOAT_BELOW_1)
    plain = tensors.to_plain(op, "iou_threshold", iou_threshold)
    number = arguments.check_real(op, "iou_threshold", plain, Real.FINITE)
    return float(np.float32(number) * np.float32(_FLOAT_BELOW_1)) if number > 0 else -1.0
