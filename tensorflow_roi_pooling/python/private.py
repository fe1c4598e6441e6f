"""Every name that the package takes from outside the public API of TensorFlow and Keras.

A later release may move any of them. That costs the feature named beside it, and never the import.
"""

import contextlib
import functools
import inspect
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

NAMES = {
    # Without these four a maximum finds its winners again for its gradient, and the portable path
    # refuses forward mode in a graph.
    "could_possibly_record": "tensorflow.python.eager.record:could_possibly_record",
    "should_record_backprop": "tensorflow.python.eager.record:should_record_backprop",
    "stop_recording": "tensorflow.python.eager.record:stop_recording",
    "record_operation": "tensorflow.python.eager.record:record_operation",
    # Without these two tf.vectorized_map and Jacobians fall back to TensorFlow's loop.
    "RegisterPFor": "tensorflow.python.ops.parallel_for.pfor:RegisterPFor",
    "wrap": "tensorflow.python.ops.parallel_for.pfor:wrap",
    # Without it XLA compiles the gradient only for maps whose sizes were known at trace time.
    "set_attr": "tensorflow:Operation._set_attr",
    # Three let tf_keras build a functional model from the ops, and the fourth save it.
    "add_dispatch_list": "tensorflow.python.util.dispatch:add_fallback_dispatch_list",
    "dispatch": "tensorflow.python.util.dispatch:dispatch",
    "not_supported": "tensorflow.python.util.dispatch:OpDispatcher.NOT_SUPPORTED",
    "tf_export": "tensorflow.python.util.tf_export:tf_export",
    # export_model imports the rest from this module.
    "Calibrator": "tensorflow.lite.python.optimize.calibrator:Calibrator",
    "mlir_quantize": "tensorflow.lite.python.convert:mlir_quantize",
    "TFLiteModel": "tensorflow.lite.python.schema_py_generated:ModelT",
    "TFLiteOperator": "tensorflow.lite.python.schema_py_generated:BuiltinOperator",
    "FunctionDef": "tensorflow.core.framework.function_pb2:FunctionDef",
    "SavedModelLoader": "tensorflow.python.saved_model.loader_impl:SavedModelLoader",
    "find_op_def": "tensorflow.python.framework.op_def_registry:get",
    "parse_saved_model": "tensorflow.python.saved_model.loader_impl:parse_saved_model",
    "write_fingerprint": "tensorflow.python.saved_model.fingerprinting_utils:write_fingerprint",
}


def _find(name: str) -> Any:
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError):
        return None


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if (found := _find(name)) is None:
        raise ImportError(
            f"export_model needs {NAMES[name]}, which TensorFlow {tf.__version__} does not have. "
            "Export with an earlier TensorFlow, or upgrade tensorflow-roi-pooling."
        )
    return found


_could_record, _should_record = _find("could_possibly_record"), _find("should_record_backprop")
_stop_recording, _record = _find("stop_recording"), _find("record_operation")
_HAS_TAPES = None not in (_could_record, _should_record, _stop_recording, _record)


def is_watched(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether a gradient tape is known to watch any of the tensors."""
    return bool(_HAS_TAPES and _could_record() and _should_record(tensors))


def unrecorded() -> contextlib.AbstractContextManager[None]:
    """Hides ops from tapes, which `record` can then show a single op in their place."""
    return _stop_recording() if _HAS_TAPES else contextlib.nullcontext()


def record(
    name: str, output: tf.Tensor, inputs: Sequence[tf.Tensor], gradient: Callable[..., Any]
) -> None:
    if _HAS_TAPES:
        _record(name, [output], list(inputs), gradient)


def register_vectorizer(op_type: str, convert: Callable[[Any], Sequence[tf.Tensor]]) -> None:
    """`convert` takes pfor's description of a call, and gives outputs with a leading axis."""
    register, wrap = _find("RegisterPFor"), _find("wrap")
    if register and wrap:
        register(op_type)(lambda call: [wrap(output, True) for output in convert(call)])


def set_attribute(op: tf.Operation, name: str, value: Any) -> None:
    if set_attr := _find("set_attr"):
        set_attr(op, name, value)


def like_stock_op(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Has tf_keras turn a call that raises on its symbolic tensors into a layer called `name`."""
    add_list, dispatch, not_supported = map(
        _find, ("add_dispatch_list", "dispatch", "not_supported")
    )
    can_dispatch = None not in (add_list, dispatch, not_supported)

    # TensorFlow's `add_dispatch_support` does this too, but costs an eager call up to 10 µs.
    @functools.wraps(function)
    def op(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError):
            if can_dispatch and (layer_output := dispatch(op, args, kwargs)) is not not_supported:
                return layer_output
            raise

    # tf_keras does not look through `functools.wraps` for the arguments.
    vars(op)["__signature__"] = inspect.signature(function)
    if can_dispatch:
        add_list(op)
    if tf_export := _find("tf_export"):
        tf_export(name)(op)
    return op


def allow_lists_as_arguments(layer: Any) -> None:
    """Without this a Keras 3 layer takes nested lists of numbers only by keyword."""
    layer._allow_non_tensor_positional_args = True


def unwanted_gradients(op: tf.Operation) -> Sequence[int]:
    """The inputs whose gradients an eager tape will not use. Without this they are computed."""
    return getattr(op, "skip_input_indices", None) or ()
