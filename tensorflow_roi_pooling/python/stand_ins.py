"""What the stand-ins in `compat` share: their inputs, and TensorFlow 1 ops' flat argmax indices.

Their callers often run `tf.compat.v1.disable_v2_behavior()`, so tensors are compared with `same` or
`tf.equal`. Index arithmetic is int64: TensorFlow does int32 on the host.
"""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks, all_of, listed, same
from tensorflow_roi_pooling.python.ops import precision, tensors
from tensorflow_roi_pooling.python.portable.shapes import sizes_of


def as_tensor(
    op: str, name: str, value: Any, layout: Sequence[Any], *, integer: bool = False
) -> tf.Tensor:
    """Converts an input and checks its shape. A name or None in `layout` stands for any size."""
    tensor = tensors.to_tensor(op, name, value, None)
    if integer and not tensor.dtype.is_integer:
        raise TypeError(f"{op}: {name} must be int32 or int64, got {tensor.dtype.name}")
    return tensors.with_layout(op, name, tensor, layout)


def grouped_boxes(op: str, boxes: Any, takes_16_bits: bool) -> tf.Tensor:
    """Boxes as TensorFlow's detectors hold them: equally many for each image.

    An original that calls `tf.image.crop_and_resize` takes 16-bit arrays, but no such tensors.
    """
    if precision.is_16_bit(boxes) and (takes_16_bits or not tf.is_tensor(boxes)):
        boxes = tf.cast(boxes, tf.float32)
    return as_tensor(op, "boxes", boxes, ("batch", "boxes_per_image", 4))


def number_if_known(value: Any) -> Any:
    """A constant as a Python number. A sigma that is known to be 0 needs no soft suppression."""
    known = tf.get_static_value(value) if tf.is_tensor(value) else None
    return value if known is None or known.ndim else known.item()


def shape_of(tensor: tf.Tensor) -> list[Any]:
    return sizes_of(tensor, tensor.shape.rank, tf.int64)


def elements_of(vector: tf.Tensor) -> list[Any]:
    """The elements of an integer vector of known length, as constants if they are known."""
    known = tf.get_static_value(vector)
    return list(tf.unstack(tf.cast(vector, tf.int64)) if known is None else known.tolist())


def require(op: str, tensor: tf.Tensor, holds: Sequence[Any], rule: str, got: Any) -> tf.Tensor:
    """Returns `tensor` once all the conditions hold. The message ends with the sizes in `got`."""
    checks = Checks(op, at_run_time=True)
    checks.require(all_of(*holds), f"{rule}, got ", *listed(got))
    return checks.after(tensor)


def add_at_argmax(
    op: str, grad: Any, argmax: tf.Tensor, starts: Any, limit: Any, shape: list[Any], name: str
) -> tf.Tensor:
    """Adds each `grad` at the flat position `starts + argmax` of a zero tensor of `shape`.

    An argmax outside [0, limit), or a position outside the tensor, writes nothing.
    """
    grad = as_tensor(op, "grad", grad, argmax.shape.as_list())
    agrees = list(map(same, shape_of(grad), shape_of(argmax)))
    grad = require(op, grad, agrees, "grad must have the shape of argmax", shape_of(grad))
    size = tf.convert_to_tensor(math.prod(shape), tf.int64)
    argmax = tf.cast(argmax, tf.int64)
    positions = starts + argmax
    writes = (argmax >= 0) & (argmax < limit) & (positions >= 0) & (positions < size)
    positions = tf.where(writes, positions, tf.constant(-1, tf.int64))
    return tf.reshape(tf.math.unsorted_segment_sum(grad, positions, size), shape, name)
