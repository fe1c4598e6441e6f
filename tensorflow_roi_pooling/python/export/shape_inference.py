"""Works out the shapes in a saved graph from those of its inputs, and records them in its nodes.

Each node is made again in a scratch graph, where TensorFlow infers its shapes. TensorFlow stops at
calls, branches and loops, so their functions are made there too, on the caller's own tensors. Each
caller then gets a copy of its function, since another may pass other shapes.
"""

import copy
import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef, NameAttrList, NodeDef

from tensorflow_roi_pooling.python.export import graphs, replacements
from tensorflow_roi_pooling.python.private import FunctionDef, find_op_def

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_BRANCHES = ("If", "StatelessIf", "Case", "StatelessCase")
_PASSING = ("Identity", "IdentityN", "StopGradient", "Enter", "Exit", "NextIteration")
_LARGEST_USEFUL_CONSTANT = 4096  # In bytes. Anything larger is weights, and decides no shape.


class _List(NamedTuple):
    """A tensor list, as in `tf.map_fn`. TensorFlow does not follow what is put into one."""

    length: int | None
    item: tf.TensorShape | None
    """None while the list holds nothing."""
    origin: "_Reservation | None" = None


@dataclasses.dataclass(eq=False)
class _Reservation:
    """The node that made a list, and the shapes of all that was put into that."""

    body: GraphDef | FunctionDef
    node: NodeDef
    items: list[tf.TensorShape]

    def record(
        self, body: GraphDef | FunctionDef, stack: NodeDef, declared: tf.TensorShape
    ) -> None:
        """TFLite needs to be told the items' shape, where the list is made and where stacked."""
        if (shape := _common(self.items).merge_with(declared)).rank is not None:
            _set_input(self.body, self.node, 0, shape)
            _set_input(body, stack, 1, shape)
            self.node.attr["shape_type"].type = tf.int32.as_datatype_enum


_Value: TypeAlias = tf.Tensor | _List


def record(
    graph: GraphDef,
    fed: Mapping[str, tf.TensorShape],
    fetched: Iterable[str],
    in_place: Collection[str] = (),
) -> dict[str, tf.TensorSpec]:
    """Records the shapes of all that `fetched` needs, and returns those of the top-level tensors.

    The functions named in `in_place` keep their names where the top level calls them.
    Raises ValueError, which names the node, if the shapes cannot work.
    """
    inference = _Inference(graph, fed, in_place)
    with tf.Graph().as_default():
        values = inference.run_body(graph, graphs.needed_top_level(graph, fetched), {})
        specs = {name: tf.TensorSpec.from_tensor(_tensor(x)) for name, x in values.items()}
    for edit in inference.edits:
        edit()
    return specs


class _Inference:
    def __init__(
        self, graph: GraphDef, fed: Mapping[str, tf.TensorShape], in_place: Collection[str]
    ) -> None:
        self.graph, self.fed, self.in_place = graph, fed, in_place
        self.functions = {function.signature.name: function for function in graph.library.function}
        self.numbers = itertools.count()
        self.edits: list[Callable[[], object]] = []
        """Put off until the end, because a loop is run again if its first shapes do not hold."""

    def run_body(
        self, body: GraphDef | FunctionDef, nodes: Iterable[NodeDef], arguments: dict[str, _Value]
    ) -> dict[str, _Value]:
        """The value of each tensor, by its name in `body`."""
        ordered = graphs.in_order(nodes)
        has_old_flow = any(node.op == "Switch" for node in ordered)
        merged: dict[str, _Value] = {}  # What has reached each Merge, in any pass.
        mark = len(self.edits)
        while True:
            values = dict(arguments)
            for node in ordered:
                inputs = [values.get(name) for name in _inputs_of(body, node)]
                try:
                    if node.op == "Merge" and (known := [x for x in inputs if x is not None]):
                        merged[node.name] = _join(merged.get(node.name, known[0]), *known)
                        outputs = [merged[node.name], _unknown(tf.int32, [])]
                    else:
                        outputs = self.run_node(body, node, inputs)
                    outputs = [
                        _refined(x, graphs.output_shape(node, n)) for n, x in enumerate(outputs)
                    ]
                except ValueError as error:
                    # A branch that cannot work with these shapes may never be taken with them.
                    if not has_old_flow and node.op not in (*_BRANCHES, *graphs.WHILES):
                        raise _naming(node, error) from None
                    outputs = self.as_recorded(node)
                names = self.output_names(body, node, len(outputs))
                for position, name in enumerate(names):
                    if body is self.graph and name in self.fed:
                        given = _tensor(outputs[position])
                        shape = given.shape.merge_with(self.fed[name])
                        outputs[position] = _unknown(given.dtype, shape)
                values.update(zip(names, outputs, strict=True))
                self.edits.append(functools.partial(_record_outputs, node, outputs))
                # In TensorFlow 1's control flow, a node's input is what keeps it in its branch.
                is_size = node.op in ("Shape", "Size") and not has_old_flow
                if is_size and (value := tf.get_static_value(outputs[0])) is not None:
                    self.edits.append(functools.partial(_fold, node, value))

            # TensorFlow 1's loops lead back to a Merge.
            before = [*map(_describe, merged.values())]
            for node in ordered:
                if node.name in merged:
                    arrived = [values[x] for x in _inputs_of(body, node) if x in values]
                    merged[node.name] = _join(merged[node.name], *arrived)
            if before == [*map(_describe, merged.values())]:
                return values
            del self.edits[mark:]

    def run_node(
        self, body: GraphDef | FunctionDef, node: NodeDef, given: list[_Value | None]
    ) -> list[_Value]:
        inputs = [x for x in given if x is not None]
        if len(inputs) < len(given):  # One comes from an op that this process lacks.
            return self.as_recorded(node)
        if node.op in _PASSING:
            return inputs
        if node.op == "Switch":
            return inputs[:1] * 2
        if node.op in _CALLS:
            callee = node.attr["f"].func
            return self.call(callee, inputs, body is self.graph and callee.name in self.in_place)
        if node.op in (*_BRANCHES, *graphs.WHILES):
            return self.run_control_flow(node, inputs)
        if outputs := self.run_list_op(body, node, inputs):
            return outputs
        if node.op == "Const" and node.attr["value"].ByteSize() > _LARGEST_USEFUL_CONSTANT:
            weights = node.attr["value"].tensor
            return [_unknown(weights.dtype, weights.tensor_shape)]
        tensors = [*map(_tensor, inputs)]
        if (definition := find_op_def(node.op)) and not graphs.called_functions(node):
            attributes = graphs.raw_attributes(node, definition.attr)
            scratch = tf.compat.v1.get_default_graph()
            return list(scratch.create_op(node.op, tensors, attrs=attributes).outputs)
        if node.op in replacements.OWN_OPS:
            portable = replacements.Portable(xla=False, assertions=False)
            return list(tf.function(lambda: portable(node, tensors), autograph=False)())
        return self.as_recorded(node)

    def run_list_op(
        self, body: GraphDef | FunctionDef, node: NodeDef, inputs: list[_Value]
    ) -> list[_Value] | None:
        """None for other ops, to which a list is just a variant."""
        if node.op == "TensorListReserve":
            return [_List(_count_if_known(inputs[1]), None, _Reservation(body, node, []))]
        if node.op == "TensorListFromTensor" and (shape := _tensor(inputs[0]).shape):
            return [_List(shape[0], shape[1:])]
        if not inputs or not isinstance(held := inputs[0], _List):
            return None
        if node.op == "TensorListSetItem":
            item = _tensor(inputs[2]).shape
            if held.origin:
                held.origin.items.append(item)
            grows = graphs.attributes_of(node).get("resize_if_index_out_of_bounds")
            return [_join(held, _List(None if grows else held.length, item, held.origin))]
        if node.op == "TensorListGetItem" and held.item is not None:
            return [_unknown(node.attr["element_dtype"].type, held.item)]
        if node.op == "TensorListStack" and held.item is not None:
            sizes = tf.get_static_value(inputs[1])
            is_ranked = sizes is not None and sizes.ndim
            declared = tf.TensorShape([None if x < 0 else x for x in sizes] if is_ranked else None)
            if held.origin:
                self.edits.append(functools.partial(held.origin.record, body, node, declared))
            shape = tf.TensorShape([held.length]).concatenate(held.item.merge_with(declared))
            return [_unknown(node.attr["element_dtype"].type, shape)]
        return None

    def run_control_flow(self, node: NodeDef, inputs: list[_Value]) -> list[_Value]:
        mark = len(self.edits)
        try:
            if node.op in _BRANCHES and (taken := _branch_taken(node, inputs[0])):
                outputs = self.call(taken, inputs[1:])
                self.edits.append(functools.partial(_call_instead, node, taken))
                return outputs
            if node.op in _BRANCHES:
                branches = [self.call(x, inputs[1:]) for x in graphs.called_functions(node)]
                return [_join(*each) for each in zip(*branches, strict=True)]
            state, before = inputs, None
            while True:
                results = self.call(node.attr["body"].func, state)
                state = [x if x is y else _join(x, y) for x, y in zip(state, results, strict=True)]
                now = [x is first or _describe(x) for x, first in zip(state, inputs, strict=True)]
                if now == before:
                    self.call(node.attr["cond"].func, state)
                    return state
                before = now
                del self.edits[mark:]
        except ValueError:
            del self.edits[mark:]
            raise

    def call(
        self, callee: NameAttrList, inputs: Sequence[_Value], in_place: bool = False
    ) -> list[_Value]:
        original = self.functions[callee.name]
        function = copy.deepcopy(original)
        signature = function.signature
        inputs = [
            _refined(x, graphs.input_shape(function, argument.name))
            for x, argument in zip(inputs, signature.input_arg, strict=True)
        ]
        arguments = {x.name: value for x, value in zip(signature.input_arg, inputs, strict=True)}
        values = self.run_body(function, function.node_def, arguments)

        def install() -> None:
            _record_arguments(function, inputs)
            if in_place:
                original.CopyFrom(function)
                return
            names = (f"{callee.name}_shaped_{number}" for number in self.numbers)
            callee.name = signature.name = next(x for x in names if x not in self.functions)
            self.graph.library.function.append(function)

        self.edits.append(install)
        results = [(function.ret[x.name], x.type) for x in signature.output_arg]
        return [values[name] if name in values else _unknown(dtype) for name, dtype in results]

    def as_recorded(self, node: NodeDef) -> list[_Value]:
        """Nothing is known of the outputs of an op that this process lacks, not even a dtype."""
        if node.op in self.functions:
            dtypes = [x.type for x in self.functions[node.op].signature.output_arg]
        else:
            dtypes = graphs.dtypes_of(node, "output_arg") if find_op_def(node.op) else []
        return [_unknown(dtype, graphs.output_shape(node, n)) for n, dtype in enumerate(dtypes)]

    def output_names(self, body: GraphDef | FunctionDef, node: NodeDef, count: int) -> list[str]:
        """A graph numbers a node's outputs, and a function names them after its op's."""
        if isinstance(body, GraphDef) or not count:
            return [f"{node.name}:{position}" for position in range(count)]
        if node.op in self.functions:
            return [f"{node.name}:{x.name}:0" for x in self.functions[node.op].signature.output_arg]
        return replacements.output_names(node, count)


def _inputs_of(body: GraphDef | FunctionDef, node: NodeDef) -> list[str]:
    names = [name for name in node.input if not name.startswith("^")]
    return [*map(graphs.tensor_name, names)] if isinstance(body, GraphDef) else names


def _count_if_known(scalar: tf.Tensor) -> int | None:
    """TensorFlow evaluates what a shape depends on, where that can be done."""
    return tf.fill([tf.maximum(tf.cast(scalar, tf.int32), 0)], 0).shape[0]


def _branch_taken(node: NodeDef, choice: tf.Tensor) -> NameAttrList | None:
    """Of an If whose predicate follows from shapes and constants."""
    is_plain = "then_branch" in node.attr and choice.dtype == tf.bool and choice.shape.rank == 0
    if is_plain and (holds := _count_if_known(choice)) is not None:
        return node.attr["then_branch" if holds else "else_branch"].func
    return None


def _call_instead(node: NodeDef, branch: NameAttrList) -> None:
    node.op = "StatefulPartitionedCall" if node.op == "If" else "PartitionedCall"
    node.attr["f"].func.name = branch.name
    del node.input[0]
    for name in {*node.attr} - {"f", "Tin", "Tout"}:
        del node.attr[name]


def _unknown(dtype: tf.DType | int, shape: object = None) -> tf.Tensor:
    return tf.compat.v1.placeholder(tf.as_dtype(dtype).base_dtype, tf.TensorShape(shape))


def _tensor(value: _Value) -> tf.Tensor:
    return _unknown(tf.variant, []) if isinstance(value, _List) else value


def _has_shape(value: _Value) -> bool:
    """What is recorded for a handle is, in some releases, the shape of what it holds."""
    return not isinstance(value, _List) and value.dtype not in (tf.resource, tf.variant)


def _refined(value: _Value, shape: tf.TensorShape) -> _Value:
    """Leaves `value` as it is, since `shape` may hold in one branch alone."""
    if not _has_shape(value) or _tensor(value).shape.is_subtype_of(shape):
        return value
    refined = tf.identity(value)
    refined.set_shape(shape)
    return refined


def _join(*values: _Value) -> _Value:
    """A value of which only that is known which holds for all `values`."""
    lists = [x for x in values if isinstance(x, _List)]
    if len(lists) < len(values):
        tensors = [*map(_tensor, values)]
        return _unknown(tensors[0].dtype, _common(x.shape for x in tensors))
    lengths, origins = {x.length for x in lists}, {x.origin for x in lists}
    items = [x.item for x in lists if x.item is not None]
    return _List(
        lengths.pop() if len(lengths) == 1 else None,
        _common(items) if items else None,
        origins.pop() if len(origins) == 1 else None,
    )


def _common(shapes: Iterable[tf.TensorShape]) -> tf.TensorShape:
    return functools.reduce(tf.TensorShape.most_specific_compatible_shape, shapes)


def _describe(value: _Value) -> str:
    return str(value[:2] if isinstance(value, _List) else value.shape)


def _naming(node: NodeDef, error: ValueError) -> ValueError:
    """A call passes on the error of the node within it."""
    if node.op in _CALLS:
        return error
    cause, _, details = str(error).partition(" for '{{node")
    shapes = details.rpartition("' with ")[2].partition(" and with ")[0].rstrip(".")
    return ValueError(
        f"the op {node.op} (node {node.name!r}) fails: {cause}{shapes and f', with {shapes}'}"
    )


def _set_input(
    body: GraphDef | FunctionDef, node: NodeDef, position: int, shape: tf.TensorShape
) -> None:
    name, is_graph = f"{node.name}/item_shape", isinstance(body, GraphDef)
    nodes = body.node if is_graph else body.node_def
    constant = next((x for x in nodes if x.name == name), None) or nodes.add()
    constant.CopyFrom(graphs.shape_constant(name, shape))
    node.input[position] = name if is_graph else f"{name}:output:0"


def _fold(node: NodeDef, value: object) -> None:
    """Tracing would have made a constant. The output keeps its name, which is `output`."""
    tensor = tf.make_tensor_proto(value, graphs.attributes_of(node)["out_type"])
    node.op, node.input[:] = "Const", [name for name in node.input if name.startswith("^")]
    for name in [name for name in node.attr if not name.startswith("_")]:
        del node.attr[name]
    node.attr["dtype"].type = tensor.dtype
    node.attr["value"].tensor.CopyFrom(tensor)


def _record_outputs(node: NodeDef, outputs: Sequence[_Value]) -> None:
    shapes = [
        _tensor(value).shape if _has_shape(value) else graphs.output_shape(node, position)
        for position, value in enumerate(outputs)
    ]
    if any(map(_has_shape, outputs)):
        graphs.set_shapes(node.attr[graphs.SHAPES], shapes)
        if node.op in (*_BRANCHES, *graphs.WHILES):
            graphs.set_shapes(node.attr["output_shapes"], shapes)
        if node.op == "Placeholder":
            node.attr["shape"].shape.CopyFrom(shapes[0].as_proto())


def _record_arguments(function: FunctionDef, inputs: Sequence[_Value]) -> None:
    for position, value in enumerate(inputs):
        if _has_shape(value):
            shape = _tensor(value).shape
            graphs.set_shapes(function.arg_attr[position].attr[graphs.SHAPES], [shape])
            if "_input_shapes" in function.attr:
                function.attr["_input_shapes"].list.shape[position].CopyFrom(shape.as_proto())
