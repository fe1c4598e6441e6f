"""The overlap rule of rotated boxes in stock ops, by the method of cc/core/nms/rotated.h.

It is all float32, which every runtime has, so its last places differ from the kernels'.
"""

from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.limits import FLOAT32_TINIEST
from tensorflow_roi_pooling.python.portable.arithmetic import is_finite, rounded

_LONGEST_SIDE = 2.0**60

_Vector = tuple[tf.Tensor, tf.Tensor]


class Rotated(NamedTuple):
    clockwise: bool

    def measure(self, boxes: tf.Tensor) -> tf.Tensor:
        """The centre, the half sides, the width's direction and the area. Or zeros."""
        x, y, width, height, angle = tf.split(boxes, 5, boxes.shape.rank - 1)
        sides = tf.abs(tf.concat([width, height], -1))
        is_good = tf.reduce_all(is_finite(boxes), -1, keepdims=True) & tf.reduce_all(
            (sides >= 1 / _LONGEST_SIDE) & (sides <= _LONGEST_SIDE), -1, keepdims=True
        )
        angle = angle if self.clockwise else -angle
        numbers = [x, y, 0.5 * sides, tf.cos(angle), tf.sin(angle), tf.abs(width * height)]
        return tf.where(is_good, tf.concat(numbers, -1), 0.0)

    def shared(self, a: list[tf.Tensor], b: list[tf.Tensor]) -> tf.Tensor:
        """Takes the numbers of two measured boxes."""
        in_order = a[0] <= b[0]
        for first, second in zip(a[1:], b[1:], strict=True):
            in_order = (first < second) | (tf.equal(first, second) & in_order)
        frame, box = (
            [tf.where(in_order, *pair) for pair in zip(*boxes, strict=True)]
            for boxes in ((a, b), (b, a))
        )
        half, own, direction = (frame[2], frame[3]), (box[2], box[3]), (frame[4], frame[5])
        x, y = _seen(direction, (box[0] - frame[0], box[1] - frame[1]))
        cos, sin = _seen(direction, (box[4], box[5]))
        along = cos, sin = tf.where(tf.abs(sin) < FLOAT32_TINIEST, 1.0, cos), sin
        meet = _reaches((x, y), half, own, along) & _reaches(_seen(along, (x, y)), own, half, along)

        wide, high = (own[0] * cos, own[0] * sin), (-own[1] * sin, own[1] * cos)
        p, q = (wide[0] + high[0], wide[1] + high[1]), (high[0] - wide[0], high[1] - wide[1])
        corners = [(x + v[0], y + v[1]) for v in (p, q)] + [(x - v[0], y - v[1]) for v in (p, q)]
        edges = [_swept(corners[n - 1], corners[n], half) for n in range(4)]
        area = (edges[0] + edges[1]) + (edges[2] + edges[3])
        return tf.where(meet, tf.minimum(area, frame[-1]), 0.0)


def _seen(direction: _Vector, vector: _Vector) -> _Vector:
    """The vector's parts along a direction and across it."""
    (cos, sin), (x, y) = direction, vector
    return x * cos + y * sin, rounded(y * cos) - rounded(x * sin)


def _reaches(at: _Vector, half: _Vector, other: _Vector, along: _Vector) -> tf.Tensor:
    """Whether no side of an upright box separates it from the `other`, which lies `at`."""
    cos, sin = tf.abs(along[0]), tf.abs(along[1])
    reach = (other[0] * cos + other[1] * sin, other[0] * sin + other[1] * cos)
    return (tf.abs(at[0]) < half[0] + reach[0]) & (tf.abs(at[1]) < half[1] + reach[1])


def _swept(start: _Vector, end: _Vector, half: _Vector) -> tf.Tensor:
    """The integral of x dy along an edge, with both held within `half`."""
    run, rise = end[0] - start[0], end[1] - start[1]
    first_y, last_y = _within(start[1], half[1]), _within(end[1], half[1])
    first = start[0] + _within(_over(first_y - start[1], rise), 1.0) * run
    last = end[0] + _within(_over(last_y - end[1], rise), 1.0) * run
    first_x, last_x = _within(first, half[0]), _within(last, half[0])
    held = rounded(last - last_x) - rounded(first_x - first)
    lean = _over(last_x - first_x, last - first) * held
    return (last_y - first_y) * (0.5 * (first_x + last_x + lean))


def _within(value: tf.Tensor, limit: tf.Tensor | float) -> tf.Tensor:
    return tf.maximum(tf.minimum(value, limit), -limit)


def _over(numerator: tf.Tensor, denominator: tf.Tensor) -> tf.Tensor:
    return numerator / tf.where(tf.abs(denominator) >= FLOAT32_TINIEST, denominator, 1.0)
