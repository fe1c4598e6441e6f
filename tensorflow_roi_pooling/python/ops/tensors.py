"""Turns one argument into a tensor, or into a plain Python value."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe
from tensorflow_roi_pooling.python.ops import precision

FLOAT_DTYPES = (tf.float32, tf.float16, tf.bfloat16, tf.float64)
PLAIN_TYPES = frozenset((bool, int, float, str, type(None), tf.DType))
_MOST_PARTS = 64  # More than any argument has, so that an endless one is refused as too long.


def is_real(dtype: tf.DType) -> bool:
    return bool(dtype.is_floating or dtype.is_integer)


def holds_tensor(value: Any) -> bool:
    """Whether `value` is a tensor, or a list or tuple with one in it."""
    if isinstance(value, (list, tuple)):
        return any(map(holds_tensor, value))
    return type(value) not in PLAIN_TYPES and bool(tf.is_tensor(value))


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


def ranked(method: str, name: str, tensor: tf.Tensor) -> tf.Tensor:
    if tensor.shape.rank is None:
        raise ValueError(
            f"{method}: {name} must have a rank that is known at trace time, as it says what the "
            "axes mean. Give it one with tf.ensure_shape"
        )
    return tensor


def to_scalar(
    method: str, name: str, value: Any, is_allowed: Callable[[tf.DType], bool], words: str
) -> tf.Tensor:
    tensor = to_tensor(method, name, value, None)
    if not is_allowed(tensor.dtype):
        raise TypeError(f"{method}: {name} must be {words}, got {tensor.dtype.name}")
    return with_layout(method, name, tensor, ())


def as_integers(value: Any) -> Any:
    """TensorFlow's crop takes an array of any whole numbers, such as `np.zeros(count)`."""
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
    if is_numbers and value.dtype not in (np.int32, np.int64):
        with np.errstate(invalid="ignore"):
            integers = value.astype(np.int64)
        if np.array_equal(integers, value):
            return integers
    return value


def with_layout(method: str, name: str, tensor: tf.Tensor, layout: Sequence[Any]) -> tf.Tensor:
    """Checks a tensor's shape. A name or None in `layout` stands for any size."""
    shape = tf.TensorShape([size if isinstance(size, int) else None for size in layout])
    if not tensor.shape.is_compatible_with(shape):
        raise ValueError(
            f"{method}: {name} must have shape {describe(layout)}, got {describe(tensor.shape)}"
        )
    return tensor if tensor.shape.is_subtype_of(shape) else tf.ensure_shape(tensor, shape)


def named(scope: str, outputs: Sequence[tf.Tensor]) -> Sequence[tf.Tensor]:
    """In a graph, gives outputs the name of their scope, by which programs fetch a stock op's."""
    if tf.executing_eagerly():
        return outputs
    return [tf.identity(*outputs, scope)] if len(outputs) == 1 else tf.identity_n(outputs, scope)


def to_plain(method: str, name: str, value: Any) -> Any:
    """Turns arrays, lists, shapes and known tensors into Python's numbers, strings and tuples."""
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, (list, tuple)):
        return tuple([x if type(x) in PLAIN_TYPES else to_plain(method, name, x) for x in value])
    precision.refuse_16_bits(method, name, value)
    if tf.is_tensor(value):
        if (known := value_if_known(method, name, value)) is None:
            raise TypeError(f"{method}: {name} must be known at trace time, got {value!r}")
        value = known
    elif isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, Iterable) and not isinstance(value, (str, Mapping, Set)):
        return to_plain(method, name, list(itertools.islice(value, _MOST_PARTS)))
    value = tf.compat.dimension_value(value)  # An item of a shape, in TensorFlow 1.
    if not isinstance(value, Hashable):
        raise TypeError(f"{method}: {name} cannot be a {type(value).__name__}, got {value!r}")
    return value


def value_if_known(method: str, name: str, value: Any) -> Any:
    """A number or a list of them, for a tensor whose value is known at trace time, or else None."""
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
