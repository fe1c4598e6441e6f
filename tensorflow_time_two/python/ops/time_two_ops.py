"""The Python function, its stock-TensorFlow fallback and its gradient."""

import tensorflow as tf
from tensorflow.compat.v1 import resource_loader

from tensorflow_op_kit import checked_tensor, load_library

LIBRARY = load_library(resource_loader.get_path_to_datafile("../.."))

DTYPES = (tf.int32, tf.int64, tf.float16, tf.bfloat16, tf.float32, tf.float64)


def time_two(x: tf.types.experimental.TensorLike, name: str | None = None) -> tf.Tensor:
    """Doubles every element. Integers wrap around.

    Args:
        x: A tensor of any shape: int32, int64, float16, bfloat16, float32 or float64.
        name: A name for the operation.

    Returns:
        A tensor with the shape and dtype of `x`.
    """
    x = checked_tensor(x, DTYPES, op="time_two", argument="x")
    if LIBRARY.use_native():
        return LIBRARY.ops.KitTimeTwo(x=x, name=name)
    return tf.add(x, x, name=name)


@tf.RegisterGradient("KitTimeTwo")
def _time_two_gradient(op: tf.Operation, upstream: tf.Tensor) -> tf.Tensor:
    del op  # An op that is not linear would read op.inputs or op.outputs.
    return time_two(upstream)
