"""The overlap of two boxes in stock ops. For upright boxes they round as the kernels do."""

from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.limits import FLOAT32_TINIEST
from tensorflow_roi_pooling.python.methods import BOX_FORMATS, BoxFormat
from tensorflow_roi_pooling.python.nms.call import NmsCall
from tensorflow_roi_pooling.python.nms.rotated import Rotated
from tensorflow_roi_pooling.python.portable.arithmetic import divide, is_finite, rounded


class Upright(NamedTuple):
    """The rule of boxes along the axes, in the plane or in a volume."""

    box_format: BoxFormat

    def measure(self, boxes: tf.Tensor) -> tf.Tensor:
        """The least corner, the greatest and the size. Zeros for what overlaps nothing."""
        last = boxes.shape.rank - 1
        first, second = self.box_format.layout.corners(*tf.split(boxes, 2, last))
        low, high = tf.minimum(first, second), tf.maximum(first, second)
        size = _product(tf.split(high - low, self.box_format.axes, last))
        # Not every runtime's minimum and maximum keep a NaN.
        has_corners = tf.reduce_all(is_finite(first) & is_finite(second), -1, keepdims=True)
        has_size = has_corners & is_finite(size) & (size >= FLOAT32_TINIEST)
        return tf.where(has_size, tf.concat([low, high, size], -1), 0.0)

    def shared(self, a: list[tf.Tensor], b: list[tf.Tensor]) -> tf.Tensor:
        """Takes the numbers of two measured boxes."""
        axes = self.box_format.axes
        sides = (tf.minimum(a[axes + n], b[axes + n]) - tf.maximum(a[n], b[n]) for n in range(axes))
        return _product([tf.maximum(side, 0.0) for side in sides])


Rule = Upright | Rotated


def rule_of(call: NmsCall) -> Rule:
    return Rotated(call.clockwise) if call.rotated else Upright(BOX_FORMATS[call.box_format])


def iou(rule: Rule, first: tf.Tensor, second: tf.Tensor, union_epsilon: float = 0.0) -> tf.Tensor:
    """The intersection over union of measured boxes, whose leading axes broadcast."""
    a, b = _numbers(first), _numbers(second)
    shared = rule.shared(a, b)
    union = rounded(a[-1] + b[-1]) - shared
    if union_epsilon:
        union = rounded(union) + union_epsilon
    quotient = divide(shared, union)
    return tf.where((shared >= FLOAT32_TINIEST) & (quotient >= FLOAT32_TINIEST), quotient, 0.0)


def soft_weight(overlap: tf.Tensor, sigma: tf.Tensor) -> tf.Tensor:
    """What a kept box multiplies another's score by. It is 1 unless `sigma` is positive."""
    scale = divide(tf.constant(-0.5), sigma)
    weight = tf.exp(rounded(scale * overlap) * overlap)
    return tf.where((overlap > 0.0) & (sigma > 0.0), weight, 1.0)


def _numbers(boxes: tf.Tensor) -> list[tf.Tensor]:
    """TFLite cannot unstack an empty tensor."""
    last = boxes.shape.rank - 1
    return [tf.squeeze(part, last) for part in tf.split(boxes, boxes.shape[last], last)]


def _product(sides: list[tf.Tensor]) -> tf.Tensor:
    size = rounded(sides[0] * sides[1])
    for side in sides[2:]:
        size = rounded(tf.where(size >= FLOAT32_TINIEST, size, 0.0) * side)
    return size
