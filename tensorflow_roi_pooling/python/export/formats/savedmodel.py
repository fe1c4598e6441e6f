"""A SavedModel in stock ops."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.export import builtin_nms, graphs, replacements, rewrite
from tensorflow_roi_pooling.python.export.errors import refusal
from tensorflow_roi_pooling.python.export.formats import Format, Say
from tensorflow_roi_pooling.python.export.saved_model import Model
from tensorflow_roi_pooling.python.portable.autodiff import GUARD


@dataclasses.dataclass
class SavedModel(Format):
    keep_ops: Collection[str] = ()
    xla: bool = True
    is_folder = True

    def write(self, model: Model, target: Path, say: Say) -> None:
        ops = replacements.ALL_OPS if self.xla else replacements.OWN_OPS
        keep = None if self.xla else builtin_nms.in_tensorflow
        for meta in model.proto.meta_graphs:
            rewrite.replace_ops(meta, ops, replacements.Portable(self.xla, True, keep))
            for node in graphs.all_nodes(meta.graph_def):
                if node.op == "PreventGradient" and GUARD in node.name:
                    node.op = "Snapshot"  # It has no gradient either, and TensorFlow.js knows it.
                    node.attr.pop("message", None)
                if not self.xla:
                    _scatter_in_place(node)
        model.write(target)


def _scatter_in_place(node: NodeDef) -> None:
    """Swaps in an equal op that XLA lacks, because on a CPU TensorScatterAdd copies its input."""
    if "_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b:
        raise refusal(node, "it has jit_compile=True, so the model cannot do without XLA")
    if node.op == "TensorScatterAdd" and node.attr["T"].type in (tf.float32, tf.float64):
        node.op = "ScatterNdNonAliasingAdd"
