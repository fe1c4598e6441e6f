"""Per-box tensors with a spare padding box, and a size that XLA knows when it compiles.

After `tf.boolean_mask`, XLA knows only a bound on the number of boxes, and on a GPU it fails to
compile some ops on such tensors. So boxes move into that many slots at once, and only the result
is cut back. The spare box takes the writes of idle lanes, and XLA cannot index an empty tensor.
"""

from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of


class Slots(NamedTuple):
    """The caller's `num_boxes` boxes fill the first of `size` slots. At least one is left over."""

    num_boxes: Size
    size: Size

    def fill(self, tensor: tf.Tensor, axis: int = 0) -> tf.Tensor:
        """Extends an axis from `num_boxes` to `size`, with zeros."""
        padded = tf.pad(tensor, [[0, int(other == axis)] for other in range(tensor.shape.rank)])
        if isinstance(self.size, int):
            return padded
        return tf.gather(padded, tf.minimum(tf.range(self.size), self.num_boxes), axis=axis)

    def trim(self, tensor: tf.Tensor) -> tf.Tensor:
        """The rows of the caller's boxes."""
        return tensor[: self.num_boxes]


def slots_for(boxes: tf.Tensor) -> Slots:
    """The slots for a matrix of boxes."""
    count = sizes_of(boxes, 2)[0]
    if isinstance(count, int):
        return Slots(count, count + 1)
    # XLA's OnesLike has the shape of the bound. Anywhere else this is the count again.
    return Slots(count, tf.shape(tf.raw_ops.OnesLike(x=tf.stop_gradient(boxes)), tf.int32)[0] + 1)
