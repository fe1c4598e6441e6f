"""Writes a TFLite flatbuffer that holds only builtin ops."""

import re
from pathlib import Path

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef

from tensorflow_roi_pooling.python.export import converters, replacements, rewrite, saved_model
from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.private import SavedModel


def write(model: SavedModel, source: Path, target: Path, signature: str | None) -> None:
    """Converts `signature`, or else every signature."""
    meta, signatures = saved_model.choose_signatures(model, signature)
    for node in converters.nodes_of(meta, signatures):
        if node.op in replacements.OUTPUT_NAMES and tf.float64 in replacements.input_dtypes(node):
            raise rewrite.refusal(node, "TFLite has no float64 arithmetic")
    rewrite.replace_ops(meta, converters.compute_portably)
    converters.bypass(meta, "EnsureShape", "shape")  # The converter drops only redundant ones.
    _hide_serve_method(meta)
    with converters.convertible(meta, source) as folder:
        try:
            tags = set(meta.meta_info_def.tags)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, signatures, tags)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            flatbuffer = converter.convert()
        except Exception as error:  # The converter's errors have no common class.
            raise ExportError(_explain(str(error))) from error
    target.write_bytes(flatbuffer)


def _hide_serve_method(meta: MetaGraphDef) -> None:
    """Given a model with a `serve` method, the converter drops all signatures but the default."""
    objects = meta.object_graph_def.nodes
    for child in objects[0].children if objects else ():
        kind = objects[child.node_id].WhichOneof("kind")
        if child.local_name == "serve" and kind in ("function", "bare_concrete_function"):
            child.local_name = "_hidden_serve"


def _explain(report: str) -> str:
    missing = sorted(
        set(re.findall(r"'tf\.(\w+)' op is neither a custom op nor a flex op", report))
    )
    if missing:
        return f"cannot export the op {', '.join(missing)}: TFLite has no builtin op for it"
    return f"the TFLite converter failed: {report[:2000]}"
