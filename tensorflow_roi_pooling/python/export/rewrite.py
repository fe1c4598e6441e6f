"""Replaces custom ops in a saved graph with calls of functions made of stock ops.

A node keeps its name, its inputs and the order of its outputs. So signatures, the checkpoint and
the object graph stay valid as they are.
"""

import copy
from collections.abc import Callable, Collection

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, MetaGraphDef, NodeDef

from tensorflow_roi_pooling.python.export import graphs, replacements
from tensorflow_roi_pooling.python.export.errors import refusal
from tensorflow_roi_pooling.python.export.graphs import Tensors
from tensorflow_roi_pooling.python.private import FunctionDef, find_op_def

Compute = Callable[[NodeDef, Tensors], Tensors]

_PYTHON_OPS = ("EagerPyFunc", "PyFunc", "PyFuncStateless")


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


def replace_ops(
    meta: MetaGraphDef, ops: Collection[str], compute: Compute, spare: str = ""
) -> None:
    """Has each node of `ops` give `compute(node, inputs)`, unless its name holds `spare`."""
    graph, traced = meta.graph_def, dict[object, FunctionDef]()

    def function_for(
        node: NodeDef, body: GraphDef | FunctionDef, scalars: dict[str, object]
    ) -> FunctionDef:
        """Equal calls share one."""
        try:
            names = [name for name in node.input if not name.startswith("^")]
            shapes = [graphs.input_shape(body, name) for name in names]
            known = tuple(map(scalars.get, map(graphs.node_name, names)))
            inputs = zip(shapes, replacements.describe(node)[0], strict=True)
            specs = tuple(tf.TensorSpec(shape, dtype) for shape, dtype in inputs)
            attributes = NodeDef(op=node.op, attr=node.attr).SerializeToString(deterministic=True)

            def with_constants(*given: tf.Tensor) -> Tensors:
                pairs = zip(given, known, strict=True)
                return compute(
                    node, [x if c is None else tf.constant(c, x.dtype) for x, c in pairs]
                )

            if (key := (attributes, specs, known)) not in traced:
                traced[key] = _add_function(graph, with_constants, specs)
        except (KeyError, TypeError, ValueError) as error:
            raise refusal(node, str(error)) from error
        return traced[key]

    for body in (graph, *graph.library.function):
        nodes = [node for node in graphs.nodes_of(body) if node.op in ops]
        nodes = [node for node in nodes if not (spare and spare in node.name)]
        scalars = graphs.scalar_constants(body) if nodes else {}
        # Shapes are looked up by the old names of tensors, so trace before changing anything.
        for node, function in [(node, function_for(node, body, scalars)) for node in nodes]:
            if isinstance(body, FunctionDef):
                _rename_outputs(body, node, len(function.signature.output_arg))
            _turn_into_call(node, function)
            if body is graph:
                _tie_to_old_loop(graph, node)


def _add_function(
    graph: GraphDef, compute: Callable[..., Tensors], specs: tuple[tf.TensorSpec, ...]
) -> FunctionDef:
    """Traces `compute`, and adds it and the functions that it calls to the graph's library."""
    taken = {function.signature.name for function in graph.library.function}
    compute.__name__ = "portable_op"
    while True:
        function = tf.function(compute, autograph=False).get_concrete_function(*specs)
        shaped = function.graph.as_graph_def(add_shapes=True)
        definitions = [copy.deepcopy(function.function_def), *shaped.library.function]
        # Names end in a counter, which the process that saved the model also started from 0.
        if taken.isdisjoint(definition.signature.name for definition in definitions):
            break
    # With their shapes recorded, the new nodes can be replaced in their turn.
    shapes = {node.name: node.attr.get(graphs.SHAPES) for node in shaped.node}
    for node in definitions[0].node_def:
        if shapes.get(node.name):
            node.attr[graphs.SHAPES].CopyFrom(shapes[node.name])
    for node in (node for definition in definitions for node in definition.node_def):
        node.attr.pop("_gradient_op_type", None)  # It names Python code.
        node.ClearField("experimental_debug_info")
    graph.library.function.extend(definitions)
    return definitions[0]


def _rename_outputs(body: FunctionDef, node: NodeDef, count: int) -> None:
    """A function names a tensor after its op's output, and all those of a call are `output`."""
    old = replacements.output_names(node, count)
    renamed = {name: f"{node.name}:output:{n}" for n, name in enumerate(old)}
    for reader in body.node_def:
        reader.input[:] = [renamed.get(tensor, tensor) for tensor in reader.input]
    body.ret.update({key: renamed.get(tensor, tensor) for key, tensor in body.ret.items()})


def _tie_to_old_loop(graph: GraphDef, call: NodeDef) -> None:
    """Without a control input, a call's constants are inlined outside its TensorFlow 1 loop."""
    if any(node.op == "LoopCond" for node in graph.node):
        inner = {node.name for node in graph.node if node.input and node.op != "Switch"}
        sources = {f"^{name}" for name in map(graphs.node_name, call.input) if name in inner}
        # Loading would drop a control input from a node that the call also reads.
        anchor = graph.node.add(name=f"{call.name}/in_loop", op="NoOp", input=sorted(sources))
        call.input.append(f"^{anchor.name}")


def _turn_into_call(node: NodeDef, function: FunctionDef) -> None:
    signature = function.signature
    for name in [name for name in node.attr if not name.startswith("_")]:
        del node.attr[name]
    node.op = "StatefulPartitionedCall" if signature.is_stateful else "PartitionedCall"
    node.attr["f"].func.name = signature.name
    node.attr["Tin"].list.type[:] = [arg.type for arg in signature.input_arg]
    node.attr["Tout"].list.type[:] = [arg.type for arg in signature.output_arg]
