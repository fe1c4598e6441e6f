"""Makes a function behave as TensorFlow's own ops do."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorflow_roi_pooling.python import private

Function = TypeVar("Function", bound=Callable[..., Any])


def public(module: str = "tensorflow_roi_pooling") -> Callable[[Function], Function]:
    """Lets tf_keras call a function on its symbolic tensors, and save it by its public name."""

    def decorate(function: Function) -> Function:
        op = private.like_stock_op(function, f"{module}.{function.__name__}")
        # AutoGraph would slowly rewrite the whole library. It goes by a mark on this wrapper, so
        # the op takes the mark, and an eager call is spared the wrapper's several microseconds.
        vars(op).update(vars(tf.autograph.experimental.do_not_convert(function)))
        return cast(Function, op)

    return decorate
