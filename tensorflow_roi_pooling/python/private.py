"""Every name that the package takes from outside the public API of TensorFlow and Keras.

A later release may move any of them. That costs one feature, with a warning, and never the import.
"""

import contextlib
import functools
import pkgutil
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

NAMES = {
    "could_possibly_record": "tensorflow.python.eager.record:could_possibly_record",
    "should_record_backprop": "tensorflow.python.eager.record:should_record_backprop",
    "stop_recording": "tensorflow.python.eager.record:stop_recording",
    "record_operation": "tensorflow.python.eager.record:record_operation",
    "RegisterPFor": "tensorflow.python.ops.parallel_for.pfor:RegisterPFor",
    "wrap": "tensorflow.python.ops.parallel_for.pfor:wrap",
    "set_attr": "tensorflow:Operation._set_attr",
    "EagerTensor": "tensorflow.python.framework.ops:EagerTensor",
    "num_elements": "tensorflow.python.framework.ops:EagerTensor._num_elements",
    "anonymous_name": "tensorflow.python.eager.context:anonymous_name",
    "add_dispatch_list": "tensorflow.python.util.dispatch:add_fallback_dispatch_list",
    "dispatch": "tensorflow.python.util.dispatch:dispatch",
    "not_supported": "tensorflow.python.util.dispatch:OpDispatcher.NOT_SUPPORTED",
    "tf_export": "tensorflow.python.util.tf_export:tf_export",
    "LoopGradientGraph": "tensorflow.python.ops.while_v2:_WhileBodyGradFuncGraph",
    "keras_state": "keras.src.backend.common.global_state:get_global_attribute",
    "list_traces": "tensorflow.python.eager.def_function:Function._list_all_concrete_functions",
    # export_model imports the rest from this module.
    "Calibrator": "tensorflow.lite.python.optimize.calibrator:Calibrator",
    "mlir_quantize": "tensorflow.lite.python.convert:mlir_quantize",
    "pack_tflite": "tensorflow.lite.tools.flatbuffer_utils:convert_object_to_bytearray",
    "TFLiteModel": "tensorflow.lite.python.schema_py_generated:ModelT",
    "TFLiteOperator": "tensorflow.lite.python.schema_py_generated:BuiltinOperator",
    "FunctionDef": "tensorflow.core.framework.function_pb2:FunctionDef",
    "SavedModelProto": "tensorflow.core.protobuf.saved_model_pb2:SavedModel",
    "SavedModelLoader": "tensorflow.python.saved_model.loader_impl:SavedModelLoader",
    "find_op_def": "tensorflow.python.framework.op_def_registry:get",
    "parse_saved_model": "tensorflow.python.saved_model.loader_impl:parse_saved_model",
    "write_fingerprint": "tensorflow.python.saved_model.fingerprinting_utils:write_fingerprint",
}

# The modules in which `enable` replaces functions. It reports any that is missing.
IMAGE_KERNELS_MODULE = "tensorflow.python.ops.gen_image_ops"
IMAGE_FUNCTIONS_MODULE = "tensorflow.python.ops.image_ops_impl"


def _warn(missing: str, cost: str) -> None:
    warnings.warn(
        f"tensorflow_roi_pooling cannot find {missing} beside TensorFlow {tf.__version__}, so "
        f"{cost}. Upgrade tensorflow-roi-pooling.",
        RuntimeWarning,
        stacklevel=3,
    )


@functools.cache
def _find(cost: str, *names: str) -> list[Any]:
    """All the objects, or else none, with a warning of what that costs."""
    try:
        return [pkgutil.resolve_name(NAMES[name]) for name in names]
    except (ImportError, AttributeError):
        _warn(" or ".join(NAMES[name] for name in names), cost)
        return []


def __getattr__(name: str) -> Any:
    if name not in NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return pkgutil.resolve_name(NAMES[name])
    except (ImportError, AttributeError):
        raise ImportError(
            f"export_model needs {NAMES[name]}, which TensorFlow {tf.__version__} does not have. "
            "Export with an earlier TensorFlow, or upgrade tensorflow-roi-pooling."
        ) from None


_could_record, _should_record, unrecorded, _record = _find(
    "a maximum finds its winners twice, and the portable path has no forward mode in graphs",
    *("could_possibly_record", "should_record_backprop", "stop_recording", "record_operation"),
) or (lambda: False, lambda _: False, contextlib.nullcontext, lambda *_: None)
"""`unrecorded()` hides ops from tapes, which `record` can then show a single op in their place."""

_TF_KERAS = _find(
    "tf_keras cannot build or load a functional model from the functions",
    *("add_dispatch_list", "dispatch", "not_supported", "tf_export"),
)
_EAGER = _find("eager calls take longer", "EagerTensor", "num_elements")


def is_eager_with_elements(value: Any) -> bool:
    """A new tensor's `shape` would take a microsecond to make."""
    return bool(_EAGER and type(value) is _EAGER[0] and _EAGER[1](value))


def is_watched(tensors: Sequence[tf.Tensor]) -> bool:
    """Whether a gradient tape is known to watch any of the tensors."""
    return bool(_could_record() and _should_record(tensors))


def record(
    name: str, output: tf.Tensor, inputs: Sequence[tf.Tensor], gradient: Callable[..., Any]
) -> None:
    _record(name, [output], list(inputs), gradient)


def unwanted_gradients(op: tf.Operation) -> Sequence[int]:
    """The inputs whose gradients an eager tape will not use. A graph prunes them later."""
    if not isinstance(op, tf.Operation) and not hasattr(op, "skip_input_indices"):
        _warn("skip_input_indices", "eager tapes compute gradients that nothing uses")
    return getattr(op, "skip_input_indices", None) or ()


def in_loop_gradient() -> bool:
    """Whether the gradient of a loop's body is being traced, or a function or branch within it."""
    found = _find("a maximum's gradient through a loop is slow on GPUs", "LoopGradientGraph")
    graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
    while graph is not None and not isinstance(graph, tuple(found)):
        graph = getattr(graph, "outer_graph", None)
    return graph is not None


def register_vectorizer(op_type: str, convert: Callable[[Any], Sequence[tf.Tensor]]) -> None:
    """`convert` takes pfor's description of a call, and gives outputs with a leading axis."""
    if found := _find("tf.vectorized_map and Jacobians run a loop", "RegisterPFor", "wrap"):
        register, wrap = found
        register(op_type)(lambda loop: [wrap(output, True) for output in convert(loop)])


def mark_as_xla_constant(output: tf.Tensor, input_name: str) -> None:
    """Tells XLA that it needs the value of an input of `output`'s op when it compiles.

    A stock op says so in REGISTER_XLA_OP, which a library cannot use, so each node says it instead.
    """
    if tf.is_symbolic_tensor(output):
        for set_attr in _find("XLA compiles only sizes known at trace time", "set_attr"):
            names = tf.compat.v1.AttrValue(list={"s": [input_name.encode()]})
            set_attr(output.op, "_XlaCompileTimeConstantInputs", names)


def anonymous_variable(like: tf.Tensor) -> tf.Tensor | None:
    """The handle of a variable that goes when the handle does."""
    if found := _find("eager calls of the portable path copy more", "anonymous_name"):
        return tf.raw_ops.VarHandleOp(dtype=like.dtype, shape=like.shape, shared_name=found[0]())
    return None


def register_for_tf_keras(name: str, function: Any, as_loaded: Any) -> None:
    """Lets `call_as_layer` take `function`. Files store it as `name`, and then call `as_loaded`."""
    if _TF_KERAS:
        add_dispatch_list, _, _, tf_export = _TF_KERAS
        tf_export(name)(add_dispatch_list(function))
        tf_export(name)(as_loaded)


def call_as_layer(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The outputs of a layer that calls `function`, or None if no argument is tf_keras's."""
    if not _TF_KERAS:
        return None
    _, dispatch, not_supported, _ = _TF_KERAS
    outputs = dispatch(function, args, kwargs)
    return None if outputs is not_supported else outputs


def keras_is_loading() -> bool:
    """Whether the caller runs inside Keras 3's `load_model`."""
    found = _find("files that feed the layers 16-bit boxes do not load", "keras_state")
    return any(get("shared_objects/id_to_obj_map") is not None for get in found)


def traces_of(function: Any) -> list[Any]:
    """The concrete functions that a `tf.function` has traced."""
    found = _find("stock_ops needs a concrete function", "list_traces")
    return [trace for list_traces in found for trace in list_traces(function)]


def allow_lists_as_arguments(layer: Any) -> None:
    if not hasattr(layer, "_allow_non_tensor_positional_args"):
        _warn("Layer._allow_non_tensor_positional_args", "layers take lists only by keyword")
    layer._allow_non_tensor_positional_args = True
