"""Reads and edits a GraphDef: its nodes, their attributes, its functions and recorded shapes."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, MetaGraphDef, NameAttrList, NodeDef

from tensorflow_roi_pooling.python.private import FunctionDef, find_op_def

SHAPES = "_output_shapes"

Tensors = Sequence[tf.Tensor]


def nodes_of(body: GraphDef | FunctionDef) -> Iterable[NodeDef]:
    return body.node_def if isinstance(body, FunctionDef) else body.node


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """The nodes of the graph and of its functions, which hold all loops and branches."""
    return (node for body in (graph, *graph.library.function) for node in nodes_of(body))


def attributes_of(node: NodeDef) -> dict[str, Any]:
    """As `Operation.get_attr` gives them. A stock op gets back the defaults left unsaved."""
    stock = find_op_def(node.op).attr if hasattr(tf.raw_ops, node.op) else ()
    defaults = {x.name: x.default_value for x in stock if x.HasField("default_value")}
    return {name: _value(x) for name, x in {**defaults, **node.attr}.items() if name[0] != "_"}


def _value(attribute: Any) -> Any:
    field = attribute.WhichOneof("value")
    if field in ("list", None):
        return [*attribute.list.f, *map(tf.as_dtype, attribute.list.type)]
    return tf.as_dtype(attribute.type) if field == "type" else getattr(attribute, field)


def stock_dtypes(node: NodeDef, side: str) -> list[tf.DType]:
    """Of the "input_arg" or the "output_arg" of a stock op that has no lists among them."""
    attributes, args = attributes_of(node), getattr(find_op_def(node.op), side)
    return [tf.as_dtype(arg.type or attributes[arg.type_attr]) for arg in args]


def called_functions(node: NodeDef) -> list[NameAttrList]:
    """The node's references to functions, which may be edited."""
    references: list[NameAttrList] = []
    for attribute in node.attr.values():
        references += [attribute.func] if attribute.HasField("func") else attribute.list.func
    return references


def needed_nodes(graph: GraphDef, tensors: Iterable[str]) -> Iterator[NodeDef]:
    """The nodes that `tensors` depend on, and all those of the functions that they call."""
    top_level = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    waiting_tensors, waiting_nodes = list(tensors), []
    while waiting_tensors:
        name = waiting_tensors.pop().lstrip("^").partition(":")[0]
        if name in top_level:
            waiting_nodes.append(top_level.pop(name))
            waiting_tensors += waiting_nodes[-1].input
    while waiting_nodes:
        node = waiting_nodes.pop()
        yield node
        for reference in called_functions(node):
            if reference.name in functions:
                waiting_nodes += functions.pop(reference.name).node_def


def unshare_functions(graph: GraphDef) -> None:
    """Gives each caller its own copy of a function, with names that no other function uses.

    Functions that nothing calls are dropped.
    """
    originals = {function.signature.name: function for function in graph.library.function}
    copies: list[FunctionDef] = []
    waiting = list(graph.node)
    while waiting:
        for reference in called_functions(waiting.pop()):
            function = copy.deepcopy(originals[reference.name])
            reference.name = function.signature.name = f"{reference.name}_{len(copies)}"
            _prefix_names(function, f"function_{len(copies)}_")
            copies.append(function)
            waiting += function.node_def
    graph.library.ClearField("function")
    graph.library.function.extend(copies)


def _prefix_names(function: FunctionDef, prefix: str) -> None:
    def renamed(tensor: str) -> str:
        return f"^{prefix}{tensor[1:]}" if tensor.startswith("^") else prefix + tensor

    for named in (*function.signature.input_arg, *function.node_def):
        named.name = prefix + named.name
    for node in function.node_def:
        node.input[:] = [renamed(tensor) for tensor in node.input]
        node.attr.pop("_class", None)  # It names a node to share a device with.
    for results in (function.ret, function.control_ret):
        results.update({key: renamed(value) for key, value in results.items()})


def bypass(graph: GraphDef, op: str, attribute: str) -> None:
    """Turns an op that returns its input into Identity, which lacks only `attribute`."""
    for node in all_nodes(graph):
        if node.op == op:
            node.op = "Identity"
            node.attr.pop(attribute, None)


def list_ops(meta: MetaGraphDef) -> None:
    """Brings the graph's list of op definitions up to date."""
    listed = meta.meta_info_def.stripped_op_list
    known = {definition.name: definition for definition in listed.op}
    used = sorted({node.op for node in all_nodes(meta.graph_def)})
    listed.CopyFrom(type(listed)(op=filter(None, (known.get(x) or find_op_def(x) for x in used))))


def output_shape(node: NodeDef, position: int) -> tf.TensorShape:
    """The shape that was known when the model was saved."""
    shapes = node.attr[SHAPES].list.shape if SHAPES in node.attr else []
    return tf.TensorShape(shapes[position] if position < len(shapes) else None)


def scalar_constant(body: GraphDef | FunctionDef, tensor: str) -> Any:
    """The value of a tensor that is a constant scalar, or else None."""
    node = {node.name: node for node in nodes_of(body)}.get(tensor.partition(":")[0])
    if node is None or node.op != "Const" or node.attr["value"].tensor.tensor_shape.dim:
        return None
    return tf.make_ndarray(node.attr["value"].tensor).item()


def input_shape(body: GraphDef | FunctionDef, tensor: str) -> tf.TensorShape:
    """The recorded shape of `node:0` in a graph, or of `arg` or `node:out:0` in a function."""
    name, *output = tensor.split(":")
    if isinstance(body, FunctionDef) and not output:
        position = [arg.name for arg in body.signature.input_arg].index(name)
        return output_shape(body.arg_attr.get(position, NodeDef()), 0)
    node = {node.name: node for node in nodes_of(body)}[name]
    if len(output) < 2:
        return output_shape(node, int(output[0]) if output else 0)
    for start, arg in enumerate(getattr(find_op_def(node.op), "output_arg", ())):
        if arg.name == output[0]:
            return output_shape(node, start + int(output[1]))
        if arg.number_attr or arg.type_list_attr:  # Later outputs have no fixed position.
            break
    return tf.TensorShape(None)
