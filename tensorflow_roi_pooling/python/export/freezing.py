"""One signature as a graph without variables or calls, which is what tf2onnx converts."""

import uuid
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compat.v1 import GraphDef

from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.graphs import Tensors
from tensorflow_roi_pooling.python.export.saved_model import Model, open_session


class Frozen(NamedTuple):
    graph: GraphDef
    inputs: list[str]
    outputs: list[str]
    tables: dict[bytes, Any]
    """The keys and values of each lookup table."""
    names: dict[str, str]
    """The signature's name for each input and output tensor."""


def freeze(model: Model, folder: str) -> Frozen:
    """`folder` holds the copy that `Model.convertible` wrote."""
    from tf2onnx import tf_loader

    if model.meta.HasField("object_graph_def"):
        wanted = {"return_initialized_tables": True, "return_tensors_to_rename": True}
        ((name, signature),) = model.signatures.items()
        found = Frozen(
            *tf_loader.from_saved_model(folder, None, None, model.tags, [name], **wanted)
        )
        # tf2onnx takes the names of the placeholders, which TensorFlow has put in lower case.
        found.names.update(zip(found.inputs, sorted(signature.inputs), strict=True))
    else:
        found = _freeze_session(model, folder)
    # tf2onnx consumes a loop's body when it converts the loop, and nested bodies share a scope.
    graphs.unshare_functions(found.graph)
    return found


def _freeze_session(model: Model, folder: str) -> Frozen:
    """For a TensorFlow 1 model, whose loops' bodies clash when it is loaded as objects."""
    from tf2onnx import tf_loader

    (signature,) = model.signatures.values()
    feeds, fetches = (dict(sorted(x.items())) for x in (signature.inputs, signature.outputs))
    with open_session(folder, model.tags) as session:
        fed, fetched = ([info.name for info in side.values()] for side in (feeds, fetches))
        frozen = tf_loader.freeze_session(session, fed, fetched)
        tables = {
            node.attr["shared_name"].s: session.run(_entries(session.graph, node.name))
            for node in frozen.node
            if node.op == "HashTableV2"
        }
    # Importing registers the functions with the process, which may have others of their names.
    graphs.unshare_functions(frozen, suffix=f"_{uuid.uuid4().hex}")

    @tf.function(autograph=False)
    def serve(*tensors: tf.Tensor) -> Tensors:
        results = tf.import_graph_def(frozen, dict(zip(fed, tensors, strict=True)), fetched)
        shapes = (tf.TensorShape(info.tensor_shape) for info in fetches.values())
        pairs = zip(results, shapes, strict=True)
        return [tf.ensure_shape(result, shape) if shape else result for result, shape in pairs]

    function = serve.get_concrete_function(
        *(tf.TensorSpec(info.tensor_shape, info.dtype) for info in feeds.values())
    )
    inputs, outputs = ([x.name for x in side] for side in (function.inputs, function.outputs))
    names = dict(zip([*inputs, *outputs], [*feeds, *fetches], strict=True))
    return Frozen(
        tf_loader.from_function(function, inputs, outputs), inputs, outputs, tables, names
    )


def _entries(graph: tf.Graph, name: str) -> Tensors:
    table = graph.get_operation_by_name(name)
    keys, values = table.get_attr("key_dtype"), table.get_attr("value_dtype")
    return tf.raw_ops.LookupTableExportV2(table_handle=table.outputs[0], Tkeys=keys, Tvalues=values)
