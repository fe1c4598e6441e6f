"""Float32 arithmetic that rounds as written, whichever compiler gets the graph.

Bin edges and sample counts jump when a result moves by one unit in the last place. Grappler, XLA
and TFLite all turn a division by a constant into a multiplication, XLA fuses multiplies with adds
and divides approximately on GPUs, and Grappler reorders sums. Float64 is no way out, because TPUs
and TFLite lack it.
"""

import math

import numpy as np
import tensorflow as tf

_LARGEST = float(np.finfo(np.float32).max)


def is_finite(x: tf.Tensor) -> tf.Tensor:
    """`tf.math.is_finite` for float32, in ops that TFLite and ONNX have."""
    return tf.abs(x) <= _LARGEST


def is_nan(x: tf.Tensor) -> tf.Tensor:
    """`tf.math.is_nan`, in ops that TFLite has."""
    return tf.not_equal(x, x)


def maximum(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`tf.maximum` that keeps a NaN under XLA and TFLite too."""
    return tf.where((a > b) | is_nan(a), a, b)


def rounded(x: tf.Tensor) -> tf.Tensor:
    """Returns `x`, in a way that no compiler merges with the operations before and after."""
    return tf.minimum(x, tf.abs(x))


def clip(x: tf.Tensor, highest: tf.Tensor) -> tf.Tensor:
    """Limits `x` to the range from 0 to `highest`."""
    return tf.minimum(tf.maximum(x, 0.0), highest)


def round_half_away(x: tf.Tensor) -> tf.Tensor:
    """Rounds to the nearest integer, and halves away from zero."""
    size = tf.abs(x)
    whole = tf.floor(size)
    nearest = tf.where(size - whole >= 0.5, whole + 1.0, whole)
    return tf.where(x < 0.0, -nearest, nearest)


def _split(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Splits `x` into two parts of 12 bits, whose products are exact."""
    scaled = rounded(x * 4097.0)
    high = scaled - (scaled - x)
    return high, x - high


def divide(dividend: tf.Tensor, divisor: tf.Tensor | float) -> tf.Tensor:
    """The correctly rounded quotient: the device's own, corrected by its exact remainder."""
    if isinstance(divisor, float) and math.log2(divisor).is_integer():
        return rounded(dividend / divisor)
    quotient = rounded(dividend / divisor)
    remainder = dividend
    divisor_parts = _split(divisor)
    for quotient_part in _split(quotient):
        for divisor_part in divisor_parts:
            remainder = rounded(remainder - quotient_part * divisor_part)
    corrected = quotient + rounded(remainder / divisor)
    # Splitting overflows beyond 8e34, where the last place no longer matters.
    return tf.where(is_finite(corrected), corrected, quotient)
