"""Turns one argument into a tensor, or into the Python value of a tensor."""

from typing import Any

import tensorflow as tf


def is_real(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_integer)


def holds_tensor(value: Any) -> bool:
    """Whether `value` is a tensor, or a list or tuple with one in it."""
    if isinstance(value, (list, tuple)):
        return any(map(holds_tensor, value))
    return not isinstance(value, (float, int)) and bool(tf.is_tensor(value))


def to_tensor(method: str, name: str, value: Any, list_dtype: tf.DType | None) -> tf.Tensor:
    """Converts `value`. Python numbers, which have no dtype of their own, try `list_dtype`."""
    if isinstance(value, tf.Tensor):
        return value
    expected = f"{method}: {name} must be a tensor, an array or a rectangular nested list"
    try:
        tensor = tf.convert_to_tensor(
            value, dtype_hint=None if hasattr(value, "dtype") else list_dtype
        )
    except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
        raise TypeError(f"{expected}, got {type(value).__name__}: {str(error)[:200]}") from None
    if not isinstance(tensor, tf.Tensor):  # It is tf_keras's, which takes the call over on this.
        raise TypeError(f"{expected}, got {type(value).__name__}")
    return tensor


def known_value(method: str, name: str, value: Any) -> Any:
    """A number or a list of them, for a tensor whose value is known at trace time."""
    known = value_if_known(method, name, value)
    if known is None:
        raise TypeError(f"{method}: {name} must be known at trace time, got {value!r}")
    return known


def value_if_known(method: str, name: str, value: Any) -> Any:
    """As `known_value`, but None where that raises for want of a value."""
    tensor = to_tensor(method, name, value, None)
    known = tf.get_static_value(tensor)
    if known is not None:
        return known.tolist()
    if tensor.dtype.is_integer and tensor.shape.rank in (0, 1):
        # Shape inference also sees through a slice of tf.shape(x) where x is only partly known.
        try:
            shape = tf.fill(tensor if tensor.shape.rank else tf.stack([tensor]), 0).shape
        except ValueError:
            raise ValueError(f"{method}: {name} must not be negative, got {value!r}") from None
        if shape.is_fully_defined():
            return shape.as_list() if tensor.shape.rank else shape.as_list()[0]
    return None
