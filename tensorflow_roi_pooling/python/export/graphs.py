"""Reads and edits a GraphDef: its nodes, their attributes, its functions and recorded shapes."""

import copy
import graphlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, MetaGraphDef, NameAttrList, NodeDef

from tensorflow_roi_pooling.python.private import FunctionDef, find_op_def

SHAPES = "_output_shapes"
WHILES = ("While", "StatelessWhile")
LOOPS = (*WHILES, "LoopCond")
"""The last is in each loop of TensorFlow 1."""

Tensors = Sequence[tf.Tensor]


def nodes_of(body: GraphDef | FunctionDef) -> Iterable[NodeDef]:
    return body.node_def if isinstance(body, FunctionDef) else body.node


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """The nodes of the graph and of its functions, which hold all loops and branches."""
    return (node for body in (graph, *graph.library.function) for node in nodes_of(body))


def node_name(tensor: str) -> str:
    """The node that an input of another node refers to."""
    return tensor.lstrip("^").partition(":")[0]


def tensor_name(name: str) -> str:
    """At the top level of a graph, `node` is short for `node:0`."""
    return name if ":" in name else f"{name}:0"


def attributes_of(node: NodeDef) -> dict[str, Any]:
    """As `Operation.get_attr` gives them. A stock op gets back the defaults left unsaved."""
    stock = find_op_def(node.op).attr if hasattr(tf.raw_ops, node.op) else ()
    return {name: _value(x) for name, x in raw_attributes(node, stock).items()}


def raw_attributes(node: NodeDef, definitions: Iterable[Any]) -> dict[str, Any]:
    """The protos of those that are not private, with the defaults that `definitions` give."""
    defaults = {x.name: x.default_value for x in definitions if x.HasField("default_value")}
    return {name: x for name, x in {**defaults, **node.attr}.items() if name[0] != "_"}


def _value(attribute: Any) -> Any:
    field = attribute.WhichOneof("value")
    if field in ("list", None):
        return [*attribute.list.f, *map(tf.as_dtype, attribute.list.type)]
    return tf.as_dtype(attribute.type) if field == "type" else getattr(attribute, field)


def arguments_of(node: NodeDef, side: str) -> dict[str, list[tf.DType]]:
    """The dtypes of the tensors in each "input_arg" or "output_arg" of a registered op."""
    attributes = attributes_of(node)
    return {
        arg.name: attributes[arg.type_list_attr]
        if arg.type_list_attr
        else [tf.as_dtype(arg.type or attributes[arg.type_attr])]
        * attributes.get(arg.number_attr, 1)
        for arg in getattr(find_op_def(node.op), side)
    }


def dtypes_of(node: NodeDef, side: str) -> list[tf.DType]:
    return [dtype for dtypes in arguments_of(node, side).values() for dtype in dtypes]


def called_functions(node: NodeDef) -> list[NameAttrList]:
    """The node's references to functions, which may be edited."""
    references: list[NameAttrList] = []
    for attribute in node.attr.values():
        references += [attribute.func] if attribute.HasField("func") else attribute.list.func
    return references


def needed_top_level(graph: GraphDef, tensors: Iterable[str]) -> list[NodeDef]:
    """The graph's own nodes that `tensors` depend on, in the graph's order."""
    unreached, waiting = {node.name: node for node in graph.node}, list(tensors)
    while waiting:
        if (name := node_name(waiting.pop())) in unreached:
            waiting += unreached.pop(name).input
    return [node for node in graph.node if node.name not in unreached]


def needed_nodes(graph: GraphDef, tensors: Iterable[str]) -> Iterator[NodeDef]:
    """The nodes that `tensors` depend on, and all those of the functions that they call."""
    functions = {function.signature.name: function for function in graph.library.function}
    waiting_nodes = needed_top_level(graph, tensors)
    while waiting_nodes:
        node = waiting_nodes.pop()
        yield node
        for reference in called_functions(node):
            if reference.name in functions:
                waiting_nodes += functions.pop(reference.name).node_def


def in_order(nodes: Iterable[NodeDef]) -> list[NodeDef]:
    """Each node comes after those that it reads, but for the way back in a TensorFlow 1 loop."""
    named = {node.name: node for node in nodes}
    sources = {name for name, node in named.items() if node.op != "NextIteration"}
    reads = {
        name: [x for x in map(node_name, node.input) if x in sources]
        for name, node in named.items()
    }
    return [named[name] for name in graphlib.TopologicalSorter(reads).static_order()]


def unshare_functions(graph: GraphDef, suffix: str = "") -> None:
    """Gives each caller its own copy of a function, with names that no other function uses.

    Functions that nothing calls are dropped. Those that TensorFlow 1 calls as ops stay as they are.
    """
    originals = {function.signature.name: function for function in graph.library.function}
    copies: list[FunctionDef] = []
    waiting = list(graph.node)
    while waiting:
        for reference in called_functions(waiting.pop()):
            function = copy.deepcopy(originals[reference.name])
            reference.name = function.signature.name = f"{reference.name}_{len(copies)}{suffix}"
            _prefix_names(function, f"function_{len(copies)}_")
            copies.append(function)
            waiting += function.node_def
    ops = {node.op for body in (graph, *originals.values()) for node in nodes_of(body)}
    copies += [copy.deepcopy(originals[name]) for name in sorted(ops.intersection(originals))]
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


def set_shapes(attribute: Any, shapes: Iterable[tf.TensorShape]) -> None:
    attribute.list.ClearField("shape")
    attribute.list.shape.extend(shape.as_proto() for shape in shapes)


def constant(name: str, integers: int | Sequence[int]) -> NodeDef:
    node = NodeDef(name=name, op="Const")
    node.attr["dtype"].type = tf.int32.as_datatype_enum
    node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(integers, tf.int32))
    return node


def shape_constant(name: str, shape: tf.TensorShape) -> NodeDef:
    """As the ops of tensor lists take it."""
    return constant(name, -1 if shape.rank is None else [-1 if x is None else x for x in shape])


def scalar_constants(body: GraphDef | FunctionDef) -> dict[str, Any]:
    """The value of each node that is a constant scalar."""
    tensors = {
        node.name: node.attr["value"].tensor for node in nodes_of(body) if node.op == "Const"
    }
    return {
        name: tf.make_ndarray(tensor).item()
        for name, tensor in tensors.items()
        if not tensor.tensor_shape.dim and tf.as_dtype(tensor.dtype).is_numpy_compatible
    }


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
