"""Finds the crops and suppressions in a graph that do not run on this package's kernels."""

import collections
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, NodeDef

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.export import graphs, stock, suppression

_OPS = (*stock.CROP_OPS, *suppression.STOCK_OPS)
# The libraries' crops are many stock ops under one of these scopes, around a gather or a product.
_CROP_SCOPE = re.compile(
    r"(^|/)(multilevel_crop_and_resize|crop_mask_in_target_box|MultiLevelRoIAlign)(_\d+)?(?=/)"
)


def stock_ops(model: Any) -> dict[str, str]:
    """The stock crops and suppressions that are still in a model.

    Args:
        model: A `tf.function` that has been traced or has an input signature, a concrete function,
            a `tf.Graph` or `GraphDef`, or a SavedModel, loaded or as the path of its folder.

    Returns:
        What each one is, by its node's name. That starts with "function:" inside a function.
        A library's crop of many ops is listed once, by its scope.
    """
    found: dict[str, str] = {}
    for graph in _graphs_of(model):
        functions = {function.signature.name: function for function in graph.library.function}
        for prefix, body in {"": graph, **{f"{x}:": functions[x] for x in functions}}.items():
            for node in graphs.nodes_of(body):
                if node.op in _OPS:
                    found[prefix + node.name] = node.op
                elif node.op in graphs.WHILES and _is_tiled_loop(node, functions):
                    found[prefix + node.name] = "a tiled suppression loop"
                elif scope := _CROP_SCOPE.search(node.name):
                    found[prefix + node.name[: scope.end()]] = "a crop made of stock ops"
    return found


def _is_tiled_loop(node: NodeDef, functions: Mapping[str, Any]) -> bool:
    """Each library's has one inner loop for the earlier tiles and one for its own, after an IoU."""
    ops = collections.Counter(x.op for x in functions[node.attr["body"].func.name].node_def)
    return sum(ops[loop] for loop in graphs.WHILES) == 2 and all(
        ops[x] for x in ("Split", "Tile", "Any")
    )


def _graphs_of(model: Any) -> Iterable[GraphDef]:
    if isinstance(model, str | os.PathLike):
        return [meta.graph_def for meta in private.parse_saved_model(os.fspath(model)).meta_graphs]
    if isinstance(model, GraphDef):
        return [model]
    if isinstance(model, tf.Graph):
        return [model.as_graph_def()]
    if isinstance(model, tf.types.experimental.ConcreteFunction):
        traces = [model]
    elif isinstance(model, tf.types.experimental.PolymorphicFunction):
        traces = private.traces_of(model)
    else:
        traces = list(getattr(model, "signatures", {}).values())
    if not traces:
        raise ValueError(
            f"stock_ops: {type(model).__name__} holds no graph. Pass a SavedModel that has "
            "signatures, or a trace such as tf.function(model).get_concrete_function(inputs)"
        )
    return [trace.graph.as_graph_def() for trace in traces]
