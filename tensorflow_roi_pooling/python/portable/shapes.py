"""Sizes that may be unknown at trace time."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

Size: TypeAlias = int | tf.Tensor


def sizes_of(tensor: tf.Tensor, rank: int, dtype: tf.DType = tf.int32) -> list[Size]:
    """The tensor's dimensions: Python integers where they are known, else scalars of `dtype`."""
    known = tensor.shape.with_rank(rank).as_list()
    if None not in known:
        return list(known)
    shape = tf.shape(tensor, dtype)
    return [shape[axis] if size is None else size for axis, size in enumerate(known)]


def product(factors: Iterable[Any]) -> Any:
    """`math.prod`, which would add a node for its first factor of 1."""
    return functools.reduce(operator.mul, factors)


def unravel(number: tf.Tensor, sizes: Sequence[Any]) -> list[tf.Tensor]:
    """The index along each axis of an element's place in row-major order."""
    if len(sizes) == 1:
        return [number]
    return [*unravel(number // sizes[-1], sizes[:-1]), number % sizes[-1]]


def with_shape(tensor: tf.Tensor, shape: tf.TensorShape | list[int | None]) -> tf.Tensor:
    """Records a shape that is certain. `tf.ensure_shape` would break forward-mode autodiff."""
    tensor.set_shape(shape)
    return tensor
