"""Sizes that may be unknown at trace time."""

from typing import TypeAlias

import tensorflow as tf

Size: TypeAlias = int | tf.Tensor


def sizes_of(tensor: tf.Tensor, rank: int) -> list[Size]:
    """The tensor's dimensions: Python integers where they are known, else int32 scalars."""
    known = tensor.shape.with_rank(rank).as_list()
    if None not in known:
        return list(known)
    shape = tf.shape(tensor, tf.int32)
    return [shape[axis] if size is None else size for axis, size in enumerate(known)]


def with_shape(tensor: tf.Tensor, shape: tf.TensorShape | list[int | None]) -> tf.Tensor:
    """Records a shape that is certain. `tf.ensure_shape` would break forward-mode autodiff."""
    tensor.set_shape(shape)
    return tensor
