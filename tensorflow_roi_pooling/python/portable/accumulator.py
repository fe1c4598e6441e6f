"""A large tensor that many steps add to."""

import tensorflow as tf

from tensorflow_roi_pooling.python import private


def start(initial: tf.Tensor) -> tf.Tensor:
    """Returns an accumulator, to be carried through `tf.while_loop`.

    Eager execution would copy a tensor at every step, so there the accumulator is a variable: a
    raw one, which distribution strategies and tapes do not see. XLA and GPUs update a tensor in
    place. A plain graph on a CPU copies it, but XLA lacks every op that would not.
    """
    handle = private.anonymous_variable(initial) if tf.executing_eagerly() else None
    if handle is None:
        return initial
    tf.raw_ops.AssignVariableOp(resource=handle, value=initial)
    return handle


def add(
    accumulator: tf.Tensor, indices: tf.Tensor, rows: tf.Tensor, name: str | None = None
) -> tf.Tensor:
    """Adds to rows, and returns the accumulator to use from now on."""
    if not rows.shape[-1]:  # Scattering no channels is an error, but scattering nothing is not.
        sizes = tf.shape(rows, tf.int32)
        count = sizes[0] * tf.minimum(sizes[-1], 1)
        indices, rows = indices[:count], rows[:count]
    if accumulator.dtype != tf.resource:
        return tf.tensor_scatter_nd_add(accumulator, indices, rows, name=name)
    tf.raw_ops.ResourceScatterNdAdd(ref=accumulator, indices=indices, updates=rows)
    return accumulator


def finish(accumulator: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Returns the result, which autodiff must not follow back into the loop."""
    if accumulator.dtype == tf.resource:
        return tf.raw_ops.ReadVariableOp(resource=accumulator, dtype=dtype)
    return tf.stop_gradient(accumulator)
