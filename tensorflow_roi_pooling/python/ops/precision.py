"""Refuses 16-bit boxes, scales and image sizes, whose rounding moves a box by several cells."""

import warnings
from typing import Any

import tensorflow as tf

GEOMETRY = ("boxes", "first", "second", "spatial_scale", "strides", "image_size")
"""The arguments that place samples."""

_CAUSE = (
    "which are rounded already: bfloat16 turns 1333 into 1336. Under mixed precision Keras "
    "casts every float input of a layer, a Lambda or a subclassed model. Keep them in float32: "
    "give autocast=False to those that pass them on, and dtype='float32' to those that compute "
    "them. Or accept the rounding, with tf.cast(..., tf.float32)"
)


def is_16_bit(value: Any) -> bool:
    """Whether `value` is a tensor, array or scalar of float16 or bfloat16."""
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "name", dtype) in ("float16", "bfloat16")


def refuse_16_bits(method: str, name: str, value: Any) -> None:
    if name in GEOMETRY and is_16_bit(value):
        got = tf.as_dtype(value.dtype).name
        raise TypeError(f"{method}: {name} must have 32 bits or more, got {got} values, {_CAUSE}")


def widened(arguments: dict[str, Any]) -> dict[str, Any]:
    """Casts 16-bit geometry to float32, for a model that was stored while it was allowed."""

    def widen(value: Any) -> Any:
        if not is_16_bit(value):
            return value
        message = f"A stored model gives an RoI op 16-bit boxes, scales or sizes, {_CAUSE}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return tf.cast(value, tf.float32)

    present = arguments.keys() & GEOMETRY
    return arguments | {name: tf.nest.map_structure(widen, arguments[name]) for name in present}
