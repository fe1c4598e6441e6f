"""The Python function, its stock-TensorFlow fallback and its gradient."""

import tensorflow as tf
from tensorflow.compat.v1 import resource_loader

from tensorflow_op_kit import checked_tensor, load_library

LIBRARY = load_library(resource_loader.get_path_to_datafile("../.."))

DTYPES = (tf.int32, tf.int64, tf.float16, tf.bfloat16, tf.float32, tf.float64)


def zero_out(x: tf.types.experimental.TensorLike, name: str | None = None) -> tf.Tensor:
    """Keeps the first element, in row-major order, and zeroes the rest.

    Args:
        x: A tensor of any shape: int32, int64, float16, bfloat16, float32 or float64.
        name: A name for the operation.

    Returns:
        A tensor with the shape and dtype of `x`.
    """
    x = checked_tensor(x, DTYPES, op="zero_out", argument="x")
    if LIBRARY.use_native():
        return LIBRARY.ops.KitZeroOut(x=x, name=name)
    is_first = tf.reshape(tf.equal(tf.range(tf.size(x, tf.int64)), 0), tf.shape(x, tf.int64))
    return tf.ensure_shape(tf.where(is_first, x, tf.zeros([], x.dtype)), x.shape, name=name)


@tf.RegisterGradient("KitZeroOut")
def _zero_out_gradient(op: tf.Operation, upstream: tf.Tensor) -> tf.Tensor:
    del op  # The op is linear, and its own transpose.
    return zero_out(upstream)
