"""Presents a frozen GraphDef as a SavedModel, which is what the rest of an export reads."""

import contextlib
import copy
import difflib
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from google.protobuf import message, text_format
from tensorflow.compat.v1 import GraphDef, NodeDef

from tensorflow_roi_pooling.python.export import graphs, shape_inference, shapes
from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.export.saved_model import GRAPH_FILES, Model
from tensorflow_roi_pooling.python.private import SavedModelProto, find_op_def

_PLACEHOLDERS = ("Placeholder", "PlaceholderWithDefault")
_VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
_NO_RESULTS = (*_PLACEHOLDERS, *_VARIABLES, "Const", "NoOp", "Assert", "Assign", "Switch", "Exit")
_TABLES_INITIALIZER = "init_all_tables"
_LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS = 21
_MOST_CANDIDATES = 12


def read(path: Path) -> GraphDef | None:
    """None for a SavedModel, whether `path` is its folder or the graph's file in it."""
    if path.suffix in (".pb", ".pbtxt") and not path.exists():
        raise ExportError(f"{path} does not exist")
    if not path.is_file():
        return None
    graph = GraphDef()
    with contextlib.suppress(message.DecodeError, text_format.ParseError, UnicodeDecodeError):
        content = path.read_bytes()
        if path.suffix == ".pbtxt":
            text_format.Parse(content, graph)
        else:
            graph.ParseFromString(content)
        if graph.node and all(node.op for node in graph.node):
            return graph
    if path.name in GRAPH_FILES:
        return None
    raise ExportError(
        f"{path} is neither a frozen graph nor a SavedModel's folder. "
        "Write one with model.export() or tf.saved_model.save()"
    )


@contextlib.contextmanager
def as_model(graph: GraphDef, inputs: Sequence[str], outputs: Sequence[str]) -> Iterator[Model]:
    """Its folder is temporary, and holds the nodes as they were, to check an export against."""
    with tempfile.TemporaryDirectory() as folder:
        content = _as_saved_model(graph, inputs, outputs).SerializeToString()
        Path(folder, GRAPH_FILES[0]).write_bytes(content)
        Path(folder, "variables").mkdir()
        model = Model(Path(folder))
        shapes.infer(model)  # A frozen graph seldom has them recorded.
        yield model


def _as_saved_model(graph: GraphDef, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
    """Its signature names each tensor without a final `:0`."""
    if not outputs:
        raise ExportError(
            "a frozen graph does not say what its outputs are. Name each with --output, or in "
            f"outputs. Likely ones: {_listed(_likely_outputs(graph))}"
        )
    _modernise(graph)
    placeholders = [node.name for node in graph.node if node.op in _PLACEHOLDERS]
    fed = dict.fromkeys(_find(graph, name, "input", placeholders) for name in inputs)
    fetched = [_find(graph, name, "output", _likely_outputs(graph)) for name in outputs]
    with blaming("the frozen graph is not valid"):
        unknown = dict.fromkeys(fed, tf.TensorShape(None))
        specs = shape_inference.record(copy.deepcopy(graph), unknown, [*fed, *fetched])
    specs = _as_read(graph, fed) | specs
    if lacking := [name for name in (*fed, *fetched) if name not in specs]:
        raise ExportError(
            f"the dtype of {lacking[0]} is unknown, as this process has not loaded its op. Call "
            "tf.load_op_library first"
        )

    sources = {name: _cut(graph, name, specs[name]) for name in fed}
    results = {name: sources.get(name, name) for name in fetched}
    setup = [node.name for node in graph.node if node.name == _TABLES_INITIALIZER]
    needed = graphs.needed_top_level(graph, [*sources.values(), *results.values(), *setup])
    if variable := next((node for node in needed if node.op in _VARIABLES), None):
        raise ExportError(
            f"the graph is not frozen: it lacks the value of the variable {variable.name!r}. "
            "Freeze it with its checkpoint, or export its SavedModel"
        )
    unfed = {f"{x.name}:0" for x in needed if x.op == "Placeholder"} - {*sources.values()}
    if unfed and inputs:
        raise ExportError(
            f"the outputs also need the input {_listed(map(_key, sorted(unfed)))}. Name each with "
            "--input, or in inputs"
        )
    sources.update({name: name for name in unfed})

    model = SavedModelProto(saved_model_schema_version=1)
    meta = model.meta_graphs.add(
        graph_def=GraphDef(node=needed, library=graph.library, versions=graph.versions)
    )
    meta.meta_info_def.tags.append("serve")
    if setup:
        meta.collection_def["saved_model_main_op"].node_list.value.extend(setup)
    signature = meta.signature_def["serving_default"]
    signature.method_name = tf.saved_model.PREDICT_METHOD_NAME
    for side, tensors in ((signature.inputs, sources), (signature.outputs, results)):
        for name, tensor in tensors.items():
            info, spec = side[_key(name)], specs.get(name, tf.TensorSpec(None))
            info.name, info.dtype = tensor, spec.dtype.base_dtype.as_datatype_enum
            info.tensor_shape.CopyFrom(spec.shape.as_proto())
    return model


def _modernise(graph: GraphDef) -> None:
    """Drops the devices that the graph was trained on, and spells out its inputs' unknown ranks."""
    is_old = graph.versions.producer <= _LAST_VERSION_WITHOUT_SCALAR_PLACEHOLDERS
    for node in graphs.all_nodes(graph):
        node.device = ""
        node.attr.pop("_class", None)  # It names a node to share a device with.
        if is_old and node.op == "Placeholder" and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.unknown_rank = True


def _find(graph: GraphDef, name: str, side: str, likely: Collection[str]) -> str:
    """The full name of a tensor."""
    nodes = {node.name: node for node in graph.node}
    tensor = graphs.tensor_name(name)
    node_name, _, position = tensor.partition(":")
    if node_name not in nodes or not position.isdecimal():
        close = difflib.get_close_matches(node_name, nodes)
        close += [x for x in nodes if x.endswith(f"/{node_name}") and x not in close]
        raise ExportError(
            f"the graph has no {side} {name!r}. Likely {side}s: {_listed(likely)}"
            + (f". Similar names: {_listed(close)}" if close else "")
        )
    node = nodes[node_name]
    if find_op_def(node.op) and int(position) >= (
        count := len(graphs.dtypes_of(node, "output_arg"))
    ):
        raise ExportError(f"the graph has no {side} {name!r}: that {node.op} gives {count} tensors")
    return tensor


def _likely_outputs(graph: GraphDef) -> list[str]:
    """The nodes that nothing reads. Those in the fewest scopes come first."""
    read = {graphs.node_name(name) for node in graph.node for name in node.input}
    ends = [x.name for x in graph.node if x.name not in read and x.op not in _NO_RESULTS]
    return sorted(ends, key=lambda name: name.count("/"))


def _as_read(graph: GraphDef, tensors: Collection[str]) -> dict[str, tf.TensorSpec]:
    """What their readers say of `tensors`, which may come from an op that this process lacks."""
    return {
        tensor: tf.TensorSpec(None, graphs.dtypes_of(node, "input_arg")[position])
        for node in graph.node
        for position, tensor in enumerate(map(graphs.tensor_name, node.input))
        if tensor in tensors and hasattr(tf.raw_ops, node.op)
    }


def _cut(graph: GraphDef, tensor: str, spec: tf.TensorSpec) -> str:
    """Has the readers of `tensor` read a placeholder, and returns that."""
    nodes = {node.name: node for node in graph.node}
    if nodes[source := graphs.node_name(tensor)].op == "Placeholder":
        return tensor
    name = tensor.replace(":", "_fed_")
    while name in nodes:
        name += "_"
    for node in graph.node:
        node.input[:] = [
            name if graphs.tensor_name(x) == tensor else x for x in node.input if x != f"^{source}"
        ]
    placeholder = NodeDef(name=name, op="Placeholder")
    placeholder.attr["dtype"].type = spec.dtype.base_dtype.as_datatype_enum
    placeholder.attr["shape"].shape.CopyFrom(spec.shape.as_proto())
    graphs.set_shapes(placeholder.attr[graphs.SHAPES], [spec.shape])
    graph.node.append(placeholder)
    return f"{name}:0"


def _key(tensor: str) -> str:
    return tensor.removesuffix(":0")


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    more = len(names) - _MOST_CANDIDATES
    return ", ".join(names[:_MOST_CANDIDATES] or ["none"]) + (f" and {more} more" * (more > 0))
