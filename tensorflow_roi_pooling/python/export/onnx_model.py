"""Writes an ONNX model through tf2onnx, which is an optional dependency."""

import functools
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef, NodeDef

from tensorflow_roi_pooling.python.export import (
    calls,
    converters,
    freezing,
    graphs,
    onnx_nodes,
    replacements,
    rewrite,
)
from tensorflow_roi_pooling.python.export.calls import Tensors
from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.portable.sweep import DISTINCT_BINS

OPSET = 18


def output_name(name: str, inputs: Collection[str], outputs: Collection[str]) -> str:
    """In ONNX, an output cannot share its name with an input."""
    unique = name
    while unique in inputs or (unique != name and unique in outputs):
        unique += "_output"
    return unique


def write(
    meta: MetaGraphDef,
    signature: str,
    source: Path,
    target: Path,
    roi_nodes: bool,
    say: Callable[[str], None],
) -> None:
    try:
        import onnx
        import tf2onnx  # noqa: F401
    except ImportError as error:
        raise ExportError(
            f"exporting to ONNX needs this package's `onnx` extra ({error}): "
            "pip install onnx tf2onnx"
        ) from error
    rewrite.replace_ops(meta, replacements.ALL_OPS, functools.partial(_compute, roi_nodes))
    rewrite.replace_ops(meta, onnx_nodes.SCATTERS, onnx_nodes.scatter, DISTINCT_BINS)
    failure = "tf2onnx failed"
    if any(node.op == "LoopCond" for node in meta.graph_def.node):
        failure += (
            ", perhaps on a TensorFlow 1 loop (LoopCond). Build the graph after "
            "tf.compat.v1.enable_control_flow_v2(), or on the native RoI ops"
        )
    say("Converting to ONNX")
    with converters.convertible(meta, source) as folder, blaming(failure):
        freeze = freezing.of_objects if meta.HasField("object_graph_def") else freezing.of_session
        converted = _convert(signature, freeze(folder, list(meta.meta_info_def.tags), signature))
    # tf2onnx leaves an op that it does not know in the graph, under its TensorFlow name.
    for node in _all_nodes(converted.graph):
        if not onnx.defs.has(node.op_type, node.domain):
            raise ExportError(
                f"cannot export the op {node.op_type} (node {node.name!r}): ONNX has no such op"
                + converters.remedy([node.op_type])
            )
    try:
        onnx.checker.check_model(converted)
    except (onnx.checker.ValidationError, ValueError) as error:
        raise ExportError(f"tf2onnx gave an invalid model: {error}") from error
    target.write_bytes(converted.SerializeToString())


def _compute(roi_nodes: bool, node: NodeDef, inputs: Tensors) -> Tensors:
    if roi_nodes and node.op == "TfRoiExtract":
        call = calls.read_call(node, inputs)
        if onnx_nodes.has_node(call):
            return [onnx_nodes.extract(call)]
    return replacements.Portable(xla=False, assertions=False)(node, inputs)


def _convert(signature: str, model: freezing.Frozen) -> Any:
    from tf2onnx import optimizer, tfonnx

    frozen, inputs, outputs, tables, names = model
    taken = [[names.get(tensor, tensor) for tensor in side] for side in (inputs, outputs)]
    names |= {tensor: output_name(names[tensor], *taken) for tensor in outputs if tensor in names}
    # tf2onnx consumes a loop's body when it converts the loop, and nested bodies share a scope.
    graphs.unshare_functions(frozen)
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(frozen, name="")
        for op in graph.get_operations():
            if op.type == onnx_nodes.CARRIER_OP:
                op.outputs[0].set_shape([None] * op.inputs[0].shape.rank)
        converted = tfonnx.process_tf_graph(
            graph,
            opset=OPSET,
            input_names=inputs,
            output_names=outputs,
            initialized_tables=tables,
            tensors_to_rename=names,
            custom_rewriter=[_keep_selects],
            custom_op_handlers={onnx_nodes.CARRIER_OP: (onnx_nodes.unpack, [])},
        )
    return optimizer.optimize_graph(converted).make_model(f"signature {signature}")


def _keep_selects(graph: Any, nodes: list[Any]) -> list[Any]:
    """Stops tf2onnx from turning `tf.where` into products, where an unchosen NaN would spread."""
    from onnx import TensorProto

    floats = (TensorProto.FLOAT, TensorProto.DOUBLE)
    for node in nodes:
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) in floats:
            node.set_attr("handles_nan", True)
    return nodes


def _all_nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)
