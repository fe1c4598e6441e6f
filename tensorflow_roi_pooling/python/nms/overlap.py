"""The overlap of two boxes in stock ops, which round as the kernels do."""

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.methods import BOX_FORMATS
from tensorflow_roi_pooling.python.portable.arithmetic import divide, is_finite, rounded

_TINIEST = float(np.finfo(np.float32).tiny)


def measure(boxes: tf.Tensor, box_format: str) -> tf.Tensor:
    """[..., 5]: the least corner, the greatest and the area. Zeros for what overlaps nothing."""
    first, second = BOX_FORMATS[box_format].layout.corners(
        *tf.split(boxes, 2, boxes.shape.rank - 1)
    )
    low, high = tf.minimum(first, second), tf.maximum(first, second)
    width, height = tf.split(high - low, 2, boxes.shape.rank - 1)
    area = width * height
    # Not every runtime's minimum and maximum keep a NaN.
    has_corners = tf.reduce_all(is_finite(first) & is_finite(second), -1, keepdims=True)
    has_area = has_corners & is_finite(area) & (area >= _TINIEST)
    return tf.where(has_area, tf.concat([low, high, area], -1), 0.0)


def iou(first: tf.Tensor, second: tf.Tensor, union_epsilon: float) -> tf.Tensor:
    """The intersection over union of measured boxes, whose leading axes broadcast."""
    a, b = tf.unstack(first, 5, -1), tf.unstack(second, 5, -1)
    width, height = (
        tf.maximum(tf.minimum(a[axis + 2], b[axis + 2]) - tf.maximum(a[axis], b[axis]), 0.0)
        for axis in (0, 1)
    )
    shared = rounded(width * height)
    union = rounded(a[4] + b[4]) - shared
    if union_epsilon:
        union = rounded(union) + union_epsilon
    quotient = divide(shared, union)
    return tf.where((shared >= _TINIEST) & (quotient >= _TINIEST), quotient, 0.0)


def soft_weight(overlap: tf.Tensor, sigma: tf.Tensor) -> tf.Tensor:
    """What a kept box multiplies another's score by. It is 1 unless `sigma` is positive."""
    scale = divide(tf.constant(-0.5), sigma)
    weight = tf.exp(rounded(scale * overlap) * overlap)
    return tf.where((overlap > 0.0) & (sigma > 0.0), weight, 1.0)
