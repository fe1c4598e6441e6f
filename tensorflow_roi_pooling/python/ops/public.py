"""Makes a function behave as TensorFlow's own ops do."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.methods import METHODS
from tensorflow_roi_pooling.python.ops import precision

Function = TypeVar("Function", bound=Callable[..., Any])

_MESSAGE = re.compile(r"(\S+): (\w+)(.*)", re.DOTALL)  # The method, the argument, and the rest.


def public(stand_in: str | None = None, **own_names: str) -> Callable[[Function], Function]:
    """Lets tf_keras call and store a function, keeps AutoGraph out, and words errors as its own.

    Args:
        stand_in: The function's module in `compat`, if it has one.
        **own_names: What the function calls each argument that `extract` knows by another name.
    """

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        name = f"{stand_in}.{function.__name__}" if stand_in else function.__name__

        # TensorFlow's `add_dispatch_support` does this too, but costs an eager call up to 10 µs.
        def op(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except (TypeError, ValueError) as error:
                if (layer_output := private.call_as_layer(op, args, kwargs)) is not None:
                    return layer_output
                if (match := _MESSAGE.fullmatch(str(error))) and match[1] in METHODS:
                    error.args = (f"{name}: {own_names.get(match[2], match[2])}{match[3]}",)
                raise

        def as_loaded(*args: Any, **kwargs: Any) -> Any:
            """A file from before release 0.3 may feed it 16-bit geometry. No later one can."""
            return op(**precision.widened(signature.bind(*args, **kwargs).arguments))

        for wrapper in (op, as_loaded):
            stand_for(function, wrapper)
        package = "tensorflow_roi_pooling.compat" if stand_in else "tensorflow_roi_pooling"
        private.register_for_tf_keras(f"{package}.{name}", op, as_loaded)
        return cast(Function, op)

    return decorate


def stand_for(function: Callable[..., Any], wrapper: Callable[..., Any]) -> None:
    """Gives `wrapper` the name and the signature of `function`, and keeps AutoGraph out of it."""
    functools.update_wrapper(wrapper, function, updated=())
    # tf.function would swap an argument for what it wraps, which has no mark.
    del vars(wrapper)["__wrapped__"]
    # AutoGraph would slowly rewrite the whole library. It goes by a mark on its own wrapper, so
    # ours takes the mark, and an eager call is spared that wrapper's several microseconds.
    marks = vars(tf.autograph.experimental.do_not_convert(lambda: None))
    vars(wrapper).update({name: marks[name] for name in marks.keys() - {"__wrapped__"}})
    # tf_keras does not look through a wrapper for the arguments.
    vars(wrapper)["__signature__"] = inspect.signature(function)
