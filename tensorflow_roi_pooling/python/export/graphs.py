"""Finding one's way in a GraphDef: its nodes, its functions and the shapes it records."""

import copy
from collections.abc import Iterable, Iterator

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, NameAttrList, NodeDef

from tensorflow_roi_pooling.python.private import FunctionDef, find_op_def

SHAPES = "_output_shapes"


def all_nodes(graph: GraphDef) -> Iterator[NodeDef]:
    """The nodes of the graph and of its functions, which hold all loops and branches."""
    yield from graph.node
    for function in graph.library.function:
        yield from function.node_def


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


def data_inputs(node: NodeDef) -> list[str]:
    return [name for name in node.input if not name.startswith("^")]


def output_shape(node: NodeDef, position: int) -> tf.TensorShape:
    """The shape that was known when the model was saved."""
    shapes = node.attr[SHAPES].list.shape if SHAPES in node.attr else []
    return tf.TensorShape(shapes[position] if position < len(shapes) else None)


class Body:
    """A graph's top level or one function. They differ in how an input names its tensor."""

    def __init__(self, proto: GraphDef | FunctionDef) -> None:
        self.function = proto if isinstance(proto, FunctionDef) else None
        nodes = proto.node if self.function is None else proto.node_def
        self.nodes = {node.name: node for node in nodes}

    def shape_of(self, tensor: str) -> tf.TensorShape:
        """The recorded shape of `node:0` in a graph, or of `arg` or `node:out:0` in a function."""
        name, *output = tensor.split(":")
        if self.function is None:
            return output_shape(self.nodes[name], int(output[0]) if output else 0)
        if not output:
            position = [arg.name for arg in self.function.signature.input_arg].index(name)
            if position not in self.function.arg_attr:
                return tf.TensorShape(None)
            return output_shape(self.function.arg_attr[position], 0)
        start = _first_position(self.nodes[name], output[0])
        if start is None:
            return tf.TensorShape(None)
        return output_shape(self.nodes[name], start + int(output[-1]))

    def rename_tensors(self, renamed: dict[str, str]) -> None:
        """Points inputs and results at the new names of tensors."""
        for node in self.nodes.values():
            node.input[:] = [renamed.get(tensor, tensor) for tensor in node.input]
        if self.function is not None:
            for result, tensor in list(self.function.ret.items()):
                self.function.ret[result] = renamed.get(tensor, tensor)


def _first_position(node: NodeDef, output_name: str) -> int | None:
    """Where a named output starts among the node's tensors, or None if that is not plain."""
    definition = find_op_def(node.op)
    for position, output in enumerate(definition.output_arg if definition else ()):
        if output.name == output_name:
            return position
        if output.number_attr or output.type_list_attr:
            break
    return None
