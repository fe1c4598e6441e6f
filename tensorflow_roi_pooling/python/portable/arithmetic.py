"""Float32 arithmetic that rounds as written, whichever compiler gets the graph.

Bin edges and sample counts jump when a result moves by one unit in the last place. Grappler, XLA
and TFLite all turn a division by a constant into a multiplication, XLA fuses multiplies with adds
and divides approximately on GPUs, roots are approximate there, and Grappler reorders sums. Float64
is no way out, because TPUs and TFLite lack it.
"""

import math

import tensorflow as tf

from tensorflow_roi_pooling.python.limits import FLOAT32_LARGEST


def is_finite(x: tf.Tensor) -> tf.Tensor:
    """`tf.math.is_finite` for float32, in ops that TFLite and ONNX have."""
    return tf.abs(x) <= FLOAT32_LARGEST


def is_nan(x: tf.Tensor) -> tf.Tensor:
    """`tf.math.is_nan`, in ops that TFLite has."""
    return tf.not_equal(x, x)


def maximum(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """`tf.maximum` that keeps a NaN under XLA and TFLite too."""
    return tf.where((a > b) | is_nan(a), a, b)


def rounded(x: tf.Tensor) -> tf.Tensor:
    """Returns `x`, in a way that no compiler merges with the operations before and after."""
    return tf.minimum(x, tf.abs(x))


def times(count: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """`count * x` for whole numbers from 0 up, which may be a constant of nothing but zeros.

    TFLite's converter would make that product a constant too, in which an unknown size is 0.
    """
    return tf.where(count > 0.0, tf.maximum(count, 1.0) * x, 0.0)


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


def _remainder(x: tf.Tensor, a: tf.Tensor, b: tf.Tensor | float) -> tf.Tensor:
    """`x - a * b` exactly, for a product that is close to `x`."""
    b_parts = _split(b)
    for a_part in _split(a):
        for b_part in b_parts:
            x = rounded(x - a_part * b_part)
    return x


def divide(dividend: tf.Tensor, divisor: tf.Tensor | float) -> tf.Tensor:
    """The correctly rounded quotient: the device's own, corrected by its exact remainder."""
    if isinstance(divisor, float) and math.log2(divisor).is_integer():
        return rounded(dividend / divisor)
    quotient = rounded(dividend / divisor)
    corrected = quotient + rounded(_remainder(dividend, quotient, divisor) / divisor)
    # Splitting overflows beyond 8e34, where the last place no longer matters.
    return tf.where(is_finite(corrected), corrected, quotient)


def square_root(x: tf.Tensor) -> tf.Tensor:
    """The correctly rounded root, found as `divide` finds a quotient."""
    root = rounded(tf.sqrt(x))
    corrected = root + rounded(_remainder(x, root, root) / (root + root))
    return tf.where(is_finite(corrected), corrected, root)
