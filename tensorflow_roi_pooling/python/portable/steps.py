"""What the passes need from a way of visiting terms, be it the loop or the static graph."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.terms import Taps

Combine = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
State = tuple[tf.Tensor, ...]


def after(earlier: tf.Tensor, tensor: tf.Tensor) -> tf.Tensor:
    """Returns `tensor` once `earlier` is done. XLA would ignore a control dependency."""
    if tf.executing_eagerly():
        return tensor
    earlier = tf.stop_gradient(tf.convert_to_tensor(earlier))
    first = tf.reshape(earlier, [-1])[:1]
    zero = tf.minimum(tf.reduce_sum(tf.cast(first > 0, tf.int32)), 0)
    return tensor - tf.cast(zero, tensor.dtype)


class Step(NamedTuple):
    """Terms that are worked on together, one to a lane."""

    taps: Taps
    ranks: Callable[[], list[tf.Tensor]]
    """Gives each tap's rank among the candidates of a maximum, in the shape of its weight."""
    pick: Callable[[tf.Tensor], tf.Tensor]
    """Takes each lane's bin from a tensor [slots, height, width, channels]."""
