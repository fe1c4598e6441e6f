"""What the passes need from a way of visiting terms, be it the loop or the static graph."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python.portable.terms import Taps

Combine = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
State = tuple[tf.Tensor, ...]


def waiting_for(earlier: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """Returns `tensor` once `earlier` is done. XLA would ignore a control dependency."""
    if tf.executing_eagerly():
        return tensor
    earlier = tf.stop_gradient(tf.convert_to_tensor(earlier))
    first = tf.reshape(earlier, [-1])[:1]
    zero = tf.minimum(tf.reduce_sum(tf.cast(first > 0, tf.int32)), 0)
    return tensor - tf.cast(zero, tensor.dtype)


def stored(tensor: tf.Tensor) -> tf.Tensor:
    """Returns `tensor`, which XLA must then compute once.

    On a CPU it would keep all the tensor's sources, and redo the work for each reader. It never
    redoes a division, and cannot tell that this one is by 1.
    """
    if not (tracing_for_xla() and tensor.dtype.is_floating):
        return tensor
    return tensor / tf.maximum(tf.minimum(tensor, 1.0), 1.0)


class Step(NamedTuple):
    """Terms that are worked on together, one to a lane."""

    taps: Taps
    ranks: Callable[[], list[tf.Tensor]]
    """Gives each tap's rank among the candidates of a maximum, in the shape of its weight."""
    pick: Callable[[tf.Tensor], tf.Tensor]
    """Takes each lane's bin from a tensor [slots, height, width, channels]."""
