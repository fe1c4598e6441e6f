"""Per-box tensors with a spare padding box, and a size that XLA knows when it compiles.

After `tf.boolean_mask`, XLA knows only a bound on the number of boxes, and on a GPU it fails to
compile some ops on such tensors. So boxes move into that many slots at once, and only the result
is cut back. The spare box takes the writes of the loop's idle lanes, and XLA cannot index an empty
tensor.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of


class Slots(NamedTuple):
    """The caller's `num_boxes` boxes fill the first of `size` slots."""

    num_boxes: Size
    size: Size
    is_full: bool

    def numbers(self) -> tf.Tensor:
        """0, 1, 2 and so on, for each slot."""
        if self.is_full and not isinstance(self.size, int):
            # TFLite plans no memory after a `tf.range` of unknown length.
            return tf.cumsum(tf.ones([self.size], tf.int32)) - 1
        return tf.range(self.size)

    def fill(self, tensor: tf.Tensor, axis: int = 0) -> tf.Tensor:
        """Extends an axis from `num_boxes` to `size`, with zeros."""
        if self.is_full:
            return tensor
        padded = tf.pad(tensor, [[0, int(other == axis)] for other in range(tensor.shape.rank)])
        if isinstance(self.size, int):
            return padded
        return tf.gather(padded, tf.minimum(self.numbers(), self.num_boxes), axis=axis)

    def trim(self, tensor: tf.Tensor, axis: int = 0) -> tf.Tensor:
        """The rows of the caller's boxes."""
        if isinstance(self.num_boxes, int) and not self.num_boxes:
            return tf.gather(tensor, tf.range(0), axis=axis)  # LiteRT takes `[:0]` for everything.
        return tensor if self.is_full else tensor[(*[slice(None)] * axis, slice(self.num_boxes))]


SlotMaker = Callable[[tf.Tensor], Slots]


def slots_for(boxes: tf.Tensor, spare: bool = False, xla: bool = True) -> Slots:
    """The slots for a matrix of boxes. With `spare`, one is sure to be left over."""
    count = sizes_of(boxes, 2)[0]
    if isinstance(count, int):
        return Slots(count, max(count + spare, 1), is_full=count > 0 and not spare)
    if not (spare or xla):
        return Slots(count, count, is_full=True)
    # XLA's OnesLike has the shape of the bound. Anywhere else this is the count again.
    bound = tf.shape(tf.raw_ops.OnesLike(x=tf.stop_gradient(boxes)), tf.int32)[0]
    return Slots(count, bound + 1, is_full=False)


def slots_along(tensor: tf.Tensor, axis: int) -> Slots:
    """At least one slot, and as many as XLA's bound where the size depends on data."""
    if (count := tensor.shape.as_list()[axis]) is not None:
        return Slots(count, max(count, 1), is_full=count > 0)
    count = tf.shape(tensor, tf.int32)[axis]
    bound = tf.shape(tf.raw_ops.OnesLike(x=tf.stop_gradient(tensor)), tf.int32)[axis]
    return Slots(count, tf.maximum(bound, 1), is_full=False)


def in_slots(tensor: tf.Tensor, axes: int) -> tf.Tensor:
    """Extends each of the first `axes` axes to its slots, with zeros."""
    for axis, slots in enumerate([slots_along(tensor, axis) for axis in range(axes)]):
        tensor = slots.fill(tensor, axis)
    return tensor
