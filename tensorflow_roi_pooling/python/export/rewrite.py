"""Replaces custom ops in a saved graph with calls of functions made of stock ops.

A node keeps its name, its inputs and the order of its outputs. So signatures, the checkpoint and
the object graph stay valid as they are.
"""

import copy
from collections.abc import Callable, Collection

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, MetaGraphDef, NodeDef

from tensorflow_roi_pooling.python.export import graphs, replacements, stock
from tensorflow_roi_pooling.python.export.calls import Tensors
from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.portable.autodiff import GUARD
from tensorflow_roi_pooling.python.private import FunctionDef, find_op_def

Compute = Callable[[NodeDef, Tensors], Tensors]

_PYTHON_OPS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")
_SUM_TYPES = (tf.float32.as_datatype_enum, tf.float64.as_datatype_enum)


def check(meta: MetaGraphDef, keep_ops: Collection[str]) -> set[str]:
    """Refuses an op that is neither stock nor replaceable. Returns the kept ops that we lack."""
    graph = meta.graph_def
    allowed = {function.signature.name for function in graph.library.function}
    allowed.update(replacements.OWN_OPS, keep_ops)
    for node in graphs.all_nodes(graph):
        if node.op in allowed:
            continue
        if node.op in _PYTHON_OPS:
            raise refusal(node, "it calls Python, which a saved model does not hold")
        is_xla = node.op.startswith("Xla") and find_op_def(node.op)
        if not (hasattr(tf.raw_ops, node.op) or is_xla):
            raise refusal(
                node,
                f"it belongs neither to TensorFlow {tf.__version__} nor to this library. If your "
                "server has it, export a SavedModel with --keep-op, or keep_ops",
            )
    used = {node.op for node in graphs.all_nodes(graph)}
    return {op for op in used.intersection(keep_ops) if not find_op_def(op)}


def refusal(node: NodeDef, reason: str) -> ExportError:
    return ExportError(f"cannot export the op {node.op} (node {node.name!r}): {reason}")


def for_tensorflow(meta: MetaGraphDef, *, native: bool, xla: bool) -> None:
    """Changes `meta` for a SavedModel: on the kernels, or in stock ops that XLA may need."""
    if native:
        replace_ops(meta, stock.CROP_OPS, replacements.natively)
    else:
        ops = replacements.ALL_OPS if xla else replacements.OWN_OPS
        replace_ops(meta, ops, replacements.Portable(xla, assertions=True))
        if not xla:
            _scatter_in_place(meta)
        for node in graphs.all_nodes(meta.graph_def):
            if node.op == "PreventGradient" and GUARD in node.name:
                node.op = "Snapshot"  # It has no gradient either, and TensorFlow.js knows it.
                node.attr.pop("message", None)
    _list_ops(meta)


def replace_ops(
    meta: MetaGraphDef, ops: Collection[str], compute: Compute, spare: str = ""
) -> None:
    """Has each node of `ops` give `compute(node, inputs)`, unless it is named after `spare`."""
    graph = meta.graph_def
    tracer = _Tracer(graph, compute)
    for body in map(graphs.Body, [graph, *graph.library.function]):
        nodes = [node for node in body.nodes.values() if node.op in ops]
        nodes = [node for node in nodes if not (spare and spare in node.name)]
        # Shapes are looked up by the old names of tensors, so trace before changing anything.
        functions = [tracer.trace(node, body) for node in nodes]
        renamed: dict[str, str] = {}
        for node, function in zip(nodes, functions, strict=True):
            renamed |= _turn_into_call(node, function)
        if renamed:
            body.rename_tensors(renamed)
    _list_ops(meta)


def _scatter_in_place(meta: MetaGraphDef) -> None:
    """Swaps in an equal op that XLA lacks, because on a CPU TensorScatterAdd copies its input."""
    for node in graphs.all_nodes(meta.graph_def):
        if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
            raise refusal(node, "it has jit_compile=True, so the model cannot do without XLA")
        if node.op == "TensorScatterAdd" and node.attr["T"].type in _SUM_TYPES:
            node.op = "ScatterNdNonAliasingAdd"


class _Tracer:
    """Adds a function to the graph's library for each distinct call."""

    def __init__(self, graph: GraphDef, compute: Compute) -> None:
        self._library, self._compute = graph.library, compute
        self._traced: dict[object, tf.types.experimental.ConcreteFunction] = {}

    def trace(self, node: NodeDef, body: graphs.Body) -> tf.types.experimental.ConcreteFunction:
        try:
            shapes = map(body.shape_of, graphs.data_inputs(node))
            inputs = zip(shapes, replacements.input_dtypes(node), strict=True)
            specs = tuple(tf.TensorSpec(shape, dtype) for shape, dtype in inputs)
            attributes = NodeDef(op=node.op, attr=node.attr).SerializeToString(deterministic=True)
            if (attributes, specs) not in self._traced:
                self._traced[attributes, specs] = self._add_function(node, specs)
        except (KeyError, TypeError, ValueError) as error:
            raise refusal(node, str(error)) from error
        return self._traced[attributes, specs]

    def _add_function(
        self, node: NodeDef, specs: tuple[tf.TensorSpec, ...]
    ) -> tf.types.experimental.ConcreteFunction:
        taken = {function.signature.name for function in self._library.function}

        def portable_op(*inputs: tf.Tensor) -> Tensors:
            return self._compute(node, inputs)

        while True:
            function = tf.function(portable_op, autograph=False).get_concrete_function(*specs)
            shaped = function.graph.as_graph_def(add_shapes=True)
            definitions = [_with_shapes(function.function_def, shaped), *shaped.library.function]
            # Names end in a counter, which the process that saved the model also started from 0.
            if taken.isdisjoint(definition.signature.name for definition in definitions):
                break
        for definition in definitions:
            added = self._library.function.add()
            added.CopyFrom(definition)
            for inner in added.node_def:
                inner.attr.pop("_gradient_op_type", None)  # It names Python code.
                inner.ClearField("experimental_debug_info")
        return function


def _with_shapes(function: FunctionDef, shaped: GraphDef) -> FunctionDef:
    """A copy that records its tensors' shapes, so that its nodes can be replaced in their turn."""
    function, nodes = copy.deepcopy(function), {node.name: node for node in shaped.node}
    for node in function.node_def:
        if node.name in nodes and graphs.SHAPES in nodes[node.name].attr:
            node.attr[graphs.SHAPES].CopyFrom(nodes[node.name].attr[graphs.SHAPES])
    return function


def _turn_into_call(
    node: NodeDef, function: tf.types.experimental.ConcreteFunction
) -> dict[str, str]:
    """Returns the new names, within a function, of the node's outputs."""
    signature = function.function_def.signature
    names = replacements.output_names(node)
    renamed = {}
    for position in range(len(signature.output_arg)):
        group = min(position, len(names) - 1)
        renamed[f"{node.name}:{names[group]}:{position - group}"] = f"{node.name}:output:{position}"
    for name in [name for name in node.attr if not name.startswith("_")]:
        del node.attr[name]
    node.op = "StatefulPartitionedCall" if signature.is_stateful else "PartitionedCall"
    node.attr["f"].func.name = signature.name
    node.attr["Tin"].list.type[:] = [arg.type for arg in signature.input_arg]
    node.attr["Tout"].list.type[:] = [arg.type for arg in signature.output_arg]
    return renamed


def _list_ops(meta: MetaGraphDef) -> None:
    """Brings the graph's list of op definitions up to date."""
    listed = meta.meta_info_def.stripped_op_list.op
    known = {definition.name: definition for definition in listed}
    used = sorted({node.op for node in graphs.all_nodes(meta.graph_def)})
    definitions = [known.get(name) or find_op_def(name) for name in used]
    updated = type(meta.meta_info_def.stripped_op_list)(op=filter(None, definitions))
    meta.meta_info_def.stripped_op_list.CopyFrom(updated)
