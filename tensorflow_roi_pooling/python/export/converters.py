"""What the TFLite and ONNX exports share: a temporary SavedModel that a converter can digest."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef, NodeDef

from tensorflow_roi_pooling.python.export import graphs, saved_model
from tensorflow_roi_pooling.python.private import SavedModel

_CALL_BOUNDARIES = ("_XlaMustCompile", "_noinline")


@contextlib.contextmanager
def convertible(meta: MetaGraphDef, source: Path) -> Iterator[str]:
    """Yields the folder of a SavedModel with `meta` and the variables of `source`."""
    # Converters have no calls, and do not inline a function that is marked for XLA.
    for holder in (*meta.graph_def.library.function, *graphs.all_nodes(meta.graph_def)):
        for name in _CALL_BOUNDARIES:
            holder.attr.pop(name, None)
    bypass(meta, "PreventGradient", "message")
    with tempfile.TemporaryDirectory() as scratch, tf.device("/CPU:0"):
        folder = Path(scratch, "model")
        model = SavedModel(saved_model_schema_version=1, meta_graphs=[meta])
        saved_model.write(model, source, folder)
        yield str(folder)


def nodes_of(meta: MetaGraphDef, signatures: list[str]) -> Iterator[NodeDef]:
    """The nodes that a converter will meet. The model's other functions need not suit it."""
    outputs = [meta.signature_def[name].outputs.values() for name in signatures]
    return graphs.needed_nodes(meta.graph_def, [info.name for infos in outputs for info in infos])


def remedy(missing_ops: list[str]) -> str:
    """A sentence to follow the refusal of ops that a format lacks, or nothing."""
    if "BroadcastGradientArgs" not in missing_ops:
        return ""
    return ". Gradients need it where sizes are unknown: fix them all in the input_signature"


def bypass(meta: MetaGraphDef, op: str, attribute: str) -> None:
    """Turns an op that returns its input into Identity, which lacks only `attribute`."""
    for node in graphs.all_nodes(meta.graph_def):
        if node.op == op:
            node.op = "Identity"
            node.attr.pop(attribute, None)
