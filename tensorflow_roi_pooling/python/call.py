"""The one type that carries a call from the public functions to either implementation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.spec import RoiSpec

PER_BOX_FIELDS = ("box_indices", "box_mask", "levels")
"""The fields of `RoiCall` that have the boxes' shape, less its last axis."""


class RoiCall(NamedTuple):
    """A spec and the tensors that it applies to. Each raw op reads some of the fields."""

    spec: RoiSpec
    maps: Sequence[tf.Tensor]
    """Channels last, and of one dtype."""
    boxes: tf.Tensor
    """float32 [K, 5], [K, 4] or [batch, R, 4], with a column more if rotated, two in a volume."""
    box_indices: tf.Tensor | None = None
    box_mask: tf.Tensor | None = None
    levels: tf.Tensor | None = None
    image_meta: tf.Tensor | None = None
    """For `Levels.BY_SIZE_IN_IMAGE`: float32 [batch, 6 or more], with the size at [0, 4:6]."""
    output_size: tf.Tensor | None = None
    """The int32 bins along each axis, if the spec leaves them to run time."""
    validate_boxes: bool = False
    winner_dtype: tf.DType = tf.int32
    """Of the winners that a maximum is asked for."""
    map_shapes: Sequence[Any] = ()
    """All that the kernels' gradient to the maps needs of `maps`."""
    grad: tf.Tensor = None
    """The gradient to the output, which only a backward pass has."""
    winners: tf.Tensor | None = None
    """The cell or sample that each output of a maximum took."""

    @property
    def run_time_size(self) -> tf.Tensor | None:
        """`output_size`, which the ops of a backward pass read off `grad`."""
        if self.spec.bins or self.output_size is not None:
            return self.output_size
        return tf.shape(self.grad, tf.int32)[-1 - self.spec.kind.axes : -1]
