"""Writes a TFLite flatbuffer that holds only builtin ops."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef

from tensorflow_roi_pooling.python import portable
from tensorflow_roi_pooling.python.export import converters, int8, replacements, rewrite
from tensorflow_roi_pooling.python.export.calls import Call
from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.samples import Sample

_LOOPS = ("While", "StatelessWhile", "LoopCond")
_NO_LOOPS = "TFLite cannot quantise a model that has a loop"


def write(
    meta: MetaGraphDef,
    signatures: list[str],
    source: Path,
    target: Path,
    calibration: Iterable[Sample] | None,
    say: Callable[[str], None],
) -> None:
    """With `calibration`, the layers are int8."""
    needed = list(converters.nodes_of(meta, signatures))
    for node in needed:
        if node.op in replacements.OWN_OPS and tf.float64 in replacements.input_dtypes(node):
            raise rewrite.refusal(node, "TFLite has no float64 arithmetic")
        if node.op in _LOOPS and calibration is not None:
            raise rewrite.refusal(
                node,
                f"{_NO_LOOPS}. Unroll it or, if it is that of an RoI op with "
                'implementation="portable", give that op a positive sampling_ratio',
            )

    def on_loop(call: Call) -> None:
        if calibration is not None and call.node in needed:
            remedy = portable.loop_remedy(call.spec, call.maps)
            raise rewrite.refusal(call.node, f"{_NO_LOOPS}, and this call needs one. {remedy}")

    path = replacements.Portable(xla=False, assertions=False, on_loop=on_loop)
    rewrite.replace_ops(meta, replacements.ALL_OPS, path)
    converters.bypass(meta, "EnsureShape", "shape")  # The converter drops only redundant ones.
    _hide_serve_method(meta)
    say("Converting to TFLite")
    with converters.convertible(meta, source) as folder:
        try:
            tags = set(meta.meta_info_def.tags)
            converter = tf.lite.TFLiteConverter.from_saved_model(folder, signatures, tags)
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            flatbuffer = converter.convert()
        except Exception as error:  # The converter's errors have no common class.
            raise ExportError(_explain(str(error))) from error
    if calibration is not None:
        say("Calibrating and quantising")
        flatbuffer = int8.quantize(flatbuffer, calibration, signatures)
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
        reason = f"TFLite has no builtin op for it{converters.remedy(missing)}"
        return f"cannot export the op {', '.join(missing)}: {reason}"
    return f"the TFLite converter failed: {report[:2000]}"
