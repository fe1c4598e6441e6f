"""Stops tf2onnx, and so Keras's export to ONNX, from writing a file that cannot be loaded.

tf2onnx only logs an op that it does not know, and goes on to replace the file.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt

from tensorflow_roi_pooling.python.portable.autodiff import GUARD


def install() -> None:
    """Takes effect once tf2onnx is imported, if it ever is."""
    wrapt.register_post_import_hook(_wrap, "tf2onnx.convert")


def _wrap(module: ModuleType) -> None:
    wrapt.wrap_function_wrapper(module, "process_tf_graph", _refuse_roi_ops)


def _refuse_roi_ops(convert: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """Lets through the ops for which the caller has a handler."""
    graph, handled = args[0].as_graph_def(), kwargs.get("custom_op_handlers") or ()
    for nodes in (graph.node, *(function.node_def for function in graph.library.function)):
        for node in nodes:
            is_portable = node.op == "PreventGradient" and GUARD in node.name
            if (node.op.startswith("TfRoi") or is_portable) and node.op not in handled:
                raise ValueError(
                    f"tf2onnx cannot convert the RoI op at {node.name!r}, so nothing was written. "
                    'Save the model, as with model.export("model"), and then call '
                    'tensorflow_roi_pooling.export_model("model", "model.onnx")'
                )
    return convert(*args, **kwargs)
