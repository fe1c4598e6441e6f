"""Makes a function behave as TensorFlow's own ops do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorflow_roi_pooling.python import private

Function = TypeVar("Function", bound=Callable[..., Any])


def public(module: str = "tensorflow_roi_pooling") -> Callable[[Function], Function]:
    """Lets tf_keras call a function on its symbolic tensors, and save it by its public name."""

    def decorate(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # Shown the signature, TensorFlow would check each call against it, with worse messages.
        op = private.like_stock_op(call, f"{module}.{function.__name__}")
        vars(call)["__signature__"] = inspect.signature(function)
        # AutoGraph would slowly rewrite the whole library.
        wrapper = tf.autograph.experimental.do_not_convert(op)
        vars(wrapper).pop("__signature__", None)
        return cast(Function, functools.update_wrapper(wrapper, function))

    return decorate
