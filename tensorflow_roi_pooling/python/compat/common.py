"""Input checks and flat argmax indices, which the legacy ops share.

Their callers often run `tf.compat.v1.disable_v2_behavior()`, so shapes are read with `as_list` and
tensors compared with `tf.equal`. Index arithmetic is int64: TensorFlow does int32 on the host.
"""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe

MAX_INT32 = 2**31 - 1


def as_tensor(
    op: str, argument: str, value: Any, layout: Sequence[int | str | None], *, integer: bool = False
) -> tf.Tensor:
    """Converts an input and checks its shape. A name or None in `layout` stands for any size."""
    tensor = tf.convert_to_tensor(value, name=argument)
    if integer and not tensor.dtype.is_integer:
        raise TypeError(f"{op}: {argument} must be int32 or int64, got {tensor.dtype.name}")
    shape = [size if isinstance(size, int) else None for size in layout]
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(
            f"{op}: {argument} must have shape {describe(layout)}, got {describe(tensor.shape)}"
        )
    return tensor if tensor.shape.is_fully_defined() else tf.ensure_shape(tensor, shape)


def shape_of(tensor: tf.Tensor) -> list[Any]:
    """The int64 sizes of a tensor of known rank, as constants where they are known."""
    return [
        tf.shape(tensor, tf.int64)[axis] if size is None else size
        for axis, size in enumerate(tensor.shape.as_list())
    ]


def elements_of(vector: tf.Tensor) -> list[Any]:
    """The elements of an integer vector of known length, as constants if they are known."""
    known = tf.get_static_value(vector)
    return list(tf.unstack(tf.cast(vector, tf.int64)) if known is None else known.tolist())


def equal(a: Any, b: Any) -> Any:
    """Compares two sizes, giving a bool if both are constants."""
    if tf.is_tensor(a) or tf.is_tensor(b):
        return tf.equal(tf.cast(a, tf.int64), tf.cast(b, tf.int64))
    return a == b


def require(
    tensor: tf.Tensor, conditions: Sequence[Any], message: str, got: Sequence[Any]
) -> tf.Tensor:
    """Returns `tensor` once the conditions hold: bools at once, and tensors at run time."""
    pending = [condition for condition in conditions if tf.is_tensor(condition)]
    if not all(condition for condition in conditions if not tf.is_tensor(condition)):
        known = [None if tf.is_tensor(size) else size for size in got]
        raise ValueError(f"{message}, got {describe(known)}")
    if not pending:
        return tensor
    sizes = tf.stack([tf.cast(size, tf.int64) for size in got])
    check = tf.Assert(tf.reduce_all(pending), [f"{message}, got", sizes], summarize=len(got))
    with tf.control_dependencies([check]):
        return tf.identity(tensor)


def add_at_argmax(
    op: str, grad: Any, argmax: tf.Tensor, starts: Any, limit: Any, shape: list[Any]
) -> tf.Tensor:
    """Adds each `grad` at the flat position `starts + argmax` of a zero tensor of `shape`.

    An argmax outside [0, limit), or a position outside the tensor, writes nothing.
    """
    grad = as_tensor(op, "grad", grad, argmax.shape.as_list())
    same = list(map(equal, shape_of(grad), shape_of(argmax)))
    grad = require(grad, same, f"{op}: grad must have the shape of argmax", shape_of(grad))
    size = tf.convert_to_tensor(math.prod(shape), tf.int64)
    argmax = tf.cast(argmax, tf.int64)
    positions = starts + argmax
    writes = (argmax >= 0) & (argmax < limit) & (positions >= 0) & (positions < size)
    positions = tf.where(writes, positions, tf.constant(-1, tf.int64))
    return tf.reshape(tf.math.unsorted_segment_sum(grad, positions, size), shape)
