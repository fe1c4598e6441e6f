"""Makes a function behave as TensorFlow's own ops do."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.ops import precision

Function = TypeVar("Function", bound=Callable[..., Any])


def public(module: str = "tensorflow_roi_pooling") -> Callable[[Function], Function]:
    """Lets tf_keras call a function on its symbolic tensors, and save it by its public name."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)

        # TensorFlow's `add_dispatch_support` does this too, but costs an eager call up to 10 µs.
        @functools.wraps(function)
        def op(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except (TypeError, ValueError):
                if (layer_output := private.call_as_layer(op, args, kwargs)) is not None:
                    return layer_output
                raise

        @functools.wraps(function)
        def as_loaded(*args: Any, **kwargs: Any) -> Any:
            """A file from before release 0.3 may feed it 16-bit geometry. No later one can."""
            return op(**precision.widened(signature.bind(*args, **kwargs).arguments))

        # AutoGraph would slowly rewrite the whole library. It goes by a mark on this wrapper, so
        # the op takes the mark, and an eager call is spared the wrapper's several microseconds.
        marks = vars(tf.autograph.experimental.do_not_convert(function))
        for wrapper in (op, as_loaded):
            # tf_keras does not look through `functools.wraps` for the arguments.
            vars(wrapper).update(marks, __signature__=signature)
        private.register_for_tf_keras(f"{module}.{function.__name__}", op, as_loaded)
        return cast(Function, op)

    return decorate
