"""The maxima of rectangles with no loop, for `roi_pooling` on a map of known size.

Doubling gives the maximum of every window whose sides are powers of two. Any bin is the union of
four such windows. The windows take dozens of times the map's memory, so they are made for a group
of channels at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python.portable.arithmetic import is_nan, maximum
from tensorflow_roi_pooling.python.portable.steps import stored, waiting_for
from tensorflow_roi_pooling.python.portable.terms import FIRST_RANK, Terms

_MOST_GROUPS = 128
_LINE = 16
_GROUP_ELEMENTS = 2**21
_AFFORDABLE_ELEMENTS = 2**24

# The order of the doublings. Taller windows first leaves the fewest that run over an edge, and
# wider ones first keeps the earliest of equal cells.
_TALLER_FIRST, _WIDER_FIRST = (0, 1), (1, 0)

Tensors = Sequence[tf.Tensor]
Axes = tuple[int, int]


def _level(length: int) -> int:
    """Two windows of 2^level cells cover this length."""
    return max((length - 1).bit_length() - 1, 0)


def plan_group(shape: tf.TensorShape, bins: int) -> int | None:
    """How many channels to take at a time, or None if the map's size is unknown or too large.

    `bins` is the number in the output, or 0 if that is unknown.
    """
    if shape.rank != 4 or not all(shape[1:]):
        return None
    batch, height, width, channels = (size or 1 for size in shape.as_list())
    rows = sum(height + 1 - 2**level for level in range(_level(height) + 1))
    windows = batch * rows * width * (_level(width) + 1) * channels
    output = bins * channels
    affordable = max(batch * height * width * channels + output, _AFFORDABLE_ELEMENTS)
    widest = channels * affordable // windows
    if widest * _MOST_GROUPS < channels:
        return None
    # Whole cache lines, which TensorFlow slices without a copy, and few enough to stay cached.
    cached = max(channels * _GROUP_ELEMENTS // max(windows, output), channels // _MOST_GROUPS)
    cached = min(max(cached // _LINE, 1) * _LINE, widest)
    # XLA needs no help with the cache, and is slow to compile many groups.
    return max(math.ceil(min(widest, channels) / 4), cached) if tracing_for_xla() else cached


class Windows(NamedTuple):
    """Results are [slots, height, width, channels]."""

    terms: Terms
    map_size: Sequence[int]
    group: int

    def maxima(self, rows: tf.Tensor, empty: tf.Tensor) -> tf.Tensor:
        """`empty` is NaN for a bad box.

        Only `tf.maximum` is fast, and XLA and TFLite let it lose a NaN. So NaN competes as
        infinity. A channel that has a real infinity is halved, and the largest finite number
        stands for that.
        """
        nan, infinity, largest, one, two = (
            tf.constant(x, rows.dtype) for x in (math.nan, math.inf, rows.dtype.max, 1.0, 2.0)
        )
        scale = tf.where(tf.reduce_any(rows > largest, 0, keepdims=True), two, one)
        rows = tf.where(is_nan(rows), infinity, tf.minimum(rows / scale, largest))
        rows = tf.concat([rows, tf.fill(scale.shape, infinity)], 0)
        last, is_bad = tf.shape(rows, tf.int64)[0] - 1, tf.reshape(is_nan(empty), [-1, 1, 1])
        corners = [tf.where(is_bad, last, at) for at in self._corners(rows, _TALLER_FIRST)]

        def of_group(values: tf.Tensor, channels: slice) -> tf.Tensor:
            (windows,) = self._double([values], _TALLER_FIRST, lambda a, b: [tf.maximum(*a, *b)])
            best = functools.reduce(tf.maximum, (tf.gather(windows, at) for at in corners))
            return stored(tf.where(best > largest, nan, best) * scale[:, channels])

        return tf.stop_gradient(tf.concat(self._by_group(of_group, rows), 3))

    def winners(self, rows: tf.Tensor) -> list[tf.Tensor]:
        """The rank of each bin's first NaN, or else of its first maximum, by group of channels."""
        corners = self._corners(rows, _WIDER_FIRST)
        row = tf.range(tf.shape(rows, tf.int32)[0])[:, None]
        ranks = tf.where(row > 0, FIRST_RANK - tf.maximum(row - 1, 0) % math.prod(self.map_size), 0)

        def earlier_on_ties(a: Tensors, b: Tensors) -> Tensors:
            keeps = (a[0] >= b[0]) | is_nan(a[0])
            return [tf.where(keeps, first, second) for first, second in zip(a, b, strict=True)]

        def of_group(values: tf.Tensor, _: slice) -> tf.Tensor:
            fields = [values, ranks + tf.zeros_like(values, tf.int32)]
            windows, window_ranks = self._double(fields, _WIDER_FIRST, earlier_on_ties)
            found = [tf.gather(windows, at) for at in corners]
            return first_winner(
                found,
                [tf.gather(window_ranks, at) for at in corners],
                functools.reduce(maximum, found),
            )

        groups = self._by_group(of_group, rows)
        # Given them apart, XLA would start on all their gradients at once.
        return [tf.concat(groups, 3)] if tracing_for_xla() else groups

    def _by_group(
        self, compute: Callable[[tf.Tensor, slice], tf.Tensor], rows: tf.Tensor
    ) -> list[tf.Tensor]:
        results: list[tf.Tensor] = []
        for first in range(0, rows.shape[1], self.group):
            channels = slice(first, first + self.group)
            with tf.control_dependencies(results[-1:]):
                values = rows[:, channels]
                if results and tracing_for_xla():
                    values = waiting_for(results[-1], values)
                results.append(compute(values, channels))
        return results

    def _double(
        self, fields: Tensors, axes: Axes, combine: Callable[[Tensors, Tensors], Tensors]
    ) -> Tensors:
        """Appends the windows along one axis to the table's rows, then the other's to all those.

        Rows stay flat. A window that runs over the edge of its map is never read.
        """
        for axis in axes:
            levels = [fields]
            for level in range(_level(self.map_size[axis])):
                shift, last = self._step(axis) << level, levels[-1]
                levels.append(combine([x[:-shift] for x in last], [x[shift:] for x in last]))
            fields = [tf.concat(parts, 0) for parts in zip(*levels, strict=True)]
        return fields

    def _step(self, axis: int) -> int:
        """The rows from a cell to the next one along an axis."""
        return 1 if axis else self.map_size[1]

    def _corners(self, rows: tf.Tensor, axes: Axes) -> list[tf.Tensor]:
        """Where `_double` puts the four windows of each bin, or 0 for an empty bin."""
        output_size = self.terms.output_size
        boxes = {name: x[:, :, None] for name, x in self.terms.boxes.items()}
        bins = self.terms.describe(boxes, tf.range(max(output_size))[None, None])
        has_cells = bins["count"] > 0.0
        first = tf.cast(bins["first"], tf.int64)
        length = tf.cast(tf.where(has_cells, bins["end"] - bins["first"], 1.0), tf.int64)
        levels = [_level(n) for n in range(max(self.map_size) + 1)]
        level = tf.gather(levels, length)
        second = first + length - tf.gather(tf.constant([1 << n for n in levels], tf.int64), length)

        total, starts = tf.shape(rows, tf.int64)[0], {}
        for axis in axes:
            count = _level(self.map_size[axis]) + 1
            sizes = [total - self._step(axis) * (2**n - 1) for n in range(count)]
            sizes = tf.maximum(tf.stack(sizes), 0)
            starts[axis] = tf.cumsum(sizes) - sizes
            total = tf.reduce_sum(sizes)
        start = tf.stack([tf.gather(starts[axis], level[axis]) for axis in (0, 1)])
        parts = [
            tf.where(has_cells, start + bins["first_row"] + cell * bins["row_step"], -total)
            for cell in (first, second)
        ]
        ys = [part[0][:, : output_size[0], None] for part in parts]
        xs = [part[1][:, None, : output_size[1]] for part in parts]
        return [tf.maximum(y + x, 0) for y in ys for x in xs]


def first_winner(values: Tensors, ranks: Tensors, best: tf.Tensor) -> tf.Tensor:
    """The highest rank among the values that are NaN or reach `best`, or 0."""
    won = [
        tf.cast((value >= best) | is_nan(value), tf.int32) * rank
        for value, rank in zip(values, ranks, strict=False)
    ]
    return functools.reduce(tf.maximum, won)
