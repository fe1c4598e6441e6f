"""Rebuilds TensorFlow 1's loops and branches as While and If, which the converters know far better.

There a branch lies between Switch and Merge nodes, and a loop between Enter and Exit nodes, all in
one flat graph. Once it is known how deep each node lies, those can be cut out into functions, the
deepest first. The signatures then get a new copy of what they need, and the old nodes stay unread.
"""

import collections
import copy
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.export import graphs, replacements, shapes, tensor_arrays
from tensorflow_roi_pooling.python.export.errors import converting
from tensorflow_roi_pooling.python.export.saved_model import Model
from tensorflow_roi_pooling.python.private import find_op_def

_PREFIX = "functional/"
_WITHOUT_COUNTERPART = ("_SwitchN", "RefSwitch", "RefEnter", "RefMerge")
_WITHOUT_EFFECT = ("Assert", "Print", "PrintV2", "CheckNumerics", "TensorArrayCloseV3")


class _Scope(NamedTuple):
    """A loop, by the name of its frame, or a branch, by its predicate."""

    name: str
    branch: int | None = None


def rebuild(model: Model) -> None:
    """Drops control inputs, so it leaves a graph as it is if they lead to a change of state."""
    graph = model.meta.graph_def
    outputs = [x for each in model.signatures.values() for x in each.outputs.values() if x.name]
    fetched = [graphs.tensor_name(info.name) for info in outputs]
    needed = graphs.needed_top_level(graph, fetched)
    ops = {node.op for node in needed}
    if "Merge" not in ops or not ops.isdisjoint(_WITHOUT_COUNTERPART):
        return
    with converting("cannot follow the model's TensorFlow 1 control flow"):
        dtypes = {name: spec.dtype for name, spec in shapes.infer(model).items()}
        flat = _Flat(graph, needed, dtypes)
        read = flat.closure(fetched)
        if any(node.name not in read and _changes_state(node) for node in needed):
            return
        tensor_arrays.turn_into_lists(flat.nodes, dtypes)
        flat.cut_out_all()

        fed = [x.name for each in model.signatures.values() for x in each.inputs.values()]
        shared = {x.name for x in needed if not x.input}.union(map(graphs.node_name, fed))
        copies = flat.closure(fetched, stop=shared)

        def renamed(tensor: str) -> str:
            return _PREFIX + tensor if graphs.node_name(tensor) in copies else tensor

        for node in copies.values():
            node.name, node.input[:] = _PREFIX + node.name, [*map(renamed, node.input)]
        graph.node.extend(copies.values())
        for info in outputs:
            info.name = renamed(info.name)
        shapes.infer(model)


def _changes_state(node: NodeDef) -> bool:
    is_stateful = getattr(find_op_def(node.op), "is_stateful", False)
    return node.op.startswith(("Assign", "Scatter")) or (
        is_stateful and node.op not in _WITHOUT_EFFECT and not node.op.startswith("TensorArray")
    )


class _Flat:
    """Copies of a graph's nodes, which read only data, and the scopes that they lie in."""

    def __init__(self, graph: Any, needed: Iterable[NodeDef], dtypes: dict[str, tf.DType]) -> None:
        self.library, self.dtypes = graph.library, dtypes
        self.nodes = {node.name: copy.deepcopy(node) for node in graphs.in_order(needed)}
        self.scopes: dict[str, tuple[_Scope, ...]] = {}
        """Of each node, and of each output of a Switch."""
        for node in self.nodes.values():
            self._place(node)
            node.input[:] = [graphs.tensor_name(x) for x in node.input if not x.startswith("^")]
            node.attr.pop("_class", None)

    def scopes_of(self, tensor: str) -> tuple[_Scope, ...]:
        own = self.scopes.get(graphs.node_name(tensor), ())
        return self.scopes.get(graphs.tensor_name(tensor), own)

    def producer(self, tensor: str) -> NodeDef:
        return self.nodes[graphs.node_name(tensor)]

    def is_of_loop(self, node: NodeDef) -> bool:
        """Of a Switch or a Merge."""
        return any(self.producer(x).op in ("LoopCond", "NextIteration") for x in node.input[:2])

    def _place(self, node: NodeDef) -> None:
        scopes = max(map(self.scopes_of, node.input), key=len, default=())
        if node.op == "Enter":
            scopes += (_Scope(node.attr["frame_name"].s.decode()),)
        elif node.op == "Exit" or (node.op == "Merge" and not self.is_of_loop(node)):
            scopes = scopes[:-1]
        elif node.op == "Switch" and not self.is_of_loop(node):
            for branch in (0, 1):
                scope = _Scope(graphs.tensor_name(node.input[1]), branch)
                self.scopes[f"{node.name}:{branch}"] = (*scopes, scope)
        self.scopes[node.name] = scopes

    def source(self, tensor: str) -> str:
        """What a tensor is, before it was led into a loop or a branch."""
        while (node := self.producer(tensor)).op in (
            "Switch",
            "Enter",
            "LoopCond",
            "NextIteration",
        ):
            tensor = node.input[0]
        return tensor

    def closure(
        self, tensors: Iterable[str], depth: int = 0, stop: Collection[str] = ()
    ) -> dict[str, NodeDef]:
        """What computes `tensors`, as far as it lies at `depth` or deeper, or is constant."""
        found, waiting = dict[str, NodeDef](), list(tensors)
        while waiting:
            node = self.producer(waiting.pop())
            is_within = len(self.scopes_of(node.name)) >= depth or node.op == "Const"
            if is_within and node.name not in found and node.name not in stop:
                found[node.name] = node
                waiting += node.input
        return found

    def cut_out_all(self) -> None:
        loops = collections.defaultdict[tuple[_Scope, ...], list[NodeDef]](list)
        ends = collections.defaultdict[int, list[NodeDef]](list)
        predicates = {}
        for node in self.nodes.values():
            if node.op not in ("Merge", "LoopCond", "Exit"):
                continue
            scopes = max(map(self.scopes_of, node.input), key=len)
            if node.op != "Merge" or self.is_of_loop(node):
                node.input.sort(key=lambda tensor: self.producer(tensor).op == "NextIteration")
                loops[scopes].append(node)
                continue
            node.input.sort(key=lambda tensor: self.scopes_of(tensor)[-1].branch)
            if [self.scopes_of(tensor)[-1].branch for tensor in node.input] != [0, 1]:
                raise ValueError(f"the node {node.name!r} does not merge two branches")
            predicates[node.name] = self.source(scopes[-1].name)
            ends[len(scopes)].append(node)
        for node in self.nodes.values():
            node.input[:] = [*map(self.source, node.input)]

        for depth in sorted({*map(len, loops), *ends}, reverse=True):
            for nodes in (nodes for scopes, nodes in loops.items() if len(scopes) == depth):
                self._cut_out_loop(nodes, depth)
            for merges in self._by_branch(ends[depth], depth):
                self._cut_out_branches(merges, predicates[merges[0].name], depth)

    def _by_branch(self, merges: Iterable[NodeDef], depth: int) -> Iterator[list[NodeDef]]:
        """Merges that share a computation come from one `tf.cond`."""
        groups: list[tuple[set[str], list[NodeDef]]] = []
        for merge in merges:
            names = {
                name for name, x in self.closure(merge.input, depth).items() if x.op != "Const"
            }
            members = [merge]
            for other in [group for group in groups if not names.isdisjoint(group[0])]:
                groups.remove(other)
                names, members = names | other[0], other[1] + members
            groups.append((names, members))
        return (members for _, members in groups)

    def _cut_out_loop(self, nodes: list[NodeDef], depth: int) -> None:
        merges, exits, (test,) = (
            [node for node in nodes if node.op == op] for op in ("Merge", "Exit", "LoopCond")
        )
        # tf2onnx miscounts unless the lists that a loop only reads come last.
        merges.sort(key=lambda merge: self.producer(merge.input[0]).op == "TensorListFromTensor")
        merges = [*self._counters(test.name, depth), *merges]
        variables = [f"{merge.name}:0" for merge in merges]
        initial, following = ([merge.input[side] for merge in merges] for side in (0, 1))
        captured = self._captured([*test.input, *following], depth, variables)
        arguments = [*variables, *captured]
        loop = self._add(f"{test.name}/While", "While", [*initial, *captured], arguments, depth - 1)
        loop.attr["T"].list.type.extend(map(self._type, arguments))
        loop.attr["cond"].func.name = self._function(arguments, test.input, depth)
        loop.attr["body"].func.name = self._function(arguments, [*following, *captured], depth)
        for node in exits:
            _pass_on(node, f"{loop.name}:{variables.index(node.input[0])}")

    def _counters(self, name: str, depth: int) -> list[NodeDef]:
        """tf2onnx takes a loop's first two variables for a count of its rounds, and their limit."""
        count, limit, step = (f"{name}/{part}" for part in ("count", "limit", "step"))
        for number in (-1, 0, 1):
            self.nodes[f"{name}/by_{number}"] = graphs.constant(f"{name}/by_{number}", number)
        one = f"{name}/by_1:0"
        self.dtypes[one] = tf.int32
        self._add(step, "AddV2", [f"{count}:0", one], [one], depth).attr["T"].type = self._type(one)
        return [
            self._add(count, "Merge", [f"{name}/by_0:0", f"{step}:0"], [one], depth),
            self._add(limit, "Merge", [f"{name}/by_-1:0", f"{limit}:0"], [one], depth),
        ]

    def _cut_out_branches(self, merges: list[NodeDef], predicate: str, depth: int) -> None:
        returned = [tensor for merge in merges for tensor in merge.input]
        captured = self._captured(returned, depth)
        results = [f"{merge.name}:0" for merge in merges]
        choice = self._add(f"{merges[0].name}/If", "If", [predicate, *captured], results, depth - 1)
        choice.attr["Tcond"].type = self._type(predicate)
        for name, tensors in (("Tin", captured), ("Tout", results)):
            choice.attr[name].list.SetInParent()
            choice.attr[name].list.type.extend(map(self._type, tensors))
        for side, name in enumerate(("else_branch", "then_branch")):
            choice.attr[name].func.name = self._function(captured, returned[side::2], depth)
        for position, merge in enumerate(merges):
            _pass_on(merge, f"{choice.name}:{position}")

    def _captured(self, results: list[str], depth: int, given: Sequence[str] = ()) -> list[str]:
        inner = self.closure(results, depth, {*map(graphs.node_name, given)})
        read = {*results, *(tensor for node in inner.values() for tensor in node.input)}
        return sorted(x for x in read if graphs.node_name(x) not in inner and x not in given)

    def _add(self, name: str, op: str, inputs: list[str], like: list[str], depth: int) -> NodeDef:
        """A node at `depth`, whose outputs have the dtypes of `like`."""
        self.nodes[name] = NodeDef(name=name, op=op, input=inputs)
        self.scopes[name] = (_Scope(name),) * depth
        self.dtypes.update({f"{name}:{n}": self.dtypes[tensor] for n, tensor in enumerate(like)})
        return self.nodes[name]

    def _function(self, arguments: Sequence[str], results: Sequence[str], depth: int) -> str:
        taken = {function.signature.name for function in self.library.function}
        names = (f"old_control_flow_{number}" for number in itertools.count(len(taken)))
        function = self.library.function.add()
        signature, local = function.signature, dict[str, str]()
        signature.name = next(name for name in names if name not in taken)
        for number, tensor in enumerate(arguments):
            local[tensor] = signature.input_arg.add(
                name=f"argument_{number}", type=self._type(tensor)
            ).name

        def localised(tensor: str) -> str:
            position = int(tensor.partition(":")[2])
            return (
                local.get(tensor)
                or replacements.output_names(self.producer(tensor), position + 1)[position]
            )

        nodes = self.closure(results, depth, {*map(graphs.node_name, arguments)}).values()
        function.node_def.extend(nodes)
        for node in function.node_def:
            node.input[:] = [*map(localised, node.input)]
        signature.is_stateful = any(getattr(find_op_def(x.op), "is_stateful", False) for x in nodes)
        for number, tensor in enumerate(results):
            end = function.node_def.add(name=f"result_{number}_of_{signature.name}", op="Identity")
            end.input.append(localised(tensor))
            end.attr["T"].type = self._type(tensor)
            signature.output_arg.add(name=f"output_{number}", type=self._type(tensor))
            function.ret[f"output_{number}"] = f"{end.name}:output:0"
        return str(signature.name)

    def _type(self, tensor: str) -> int:
        return int(self.dtypes[tensor].base_dtype.as_datatype_enum)


def _pass_on(node: NodeDef, tensor: str) -> None:
    node.op, node.input[:] = "Identity", [tensor]
    node.attr.pop("N", None)
    node.attr.pop(graphs.SHAPES, None)
