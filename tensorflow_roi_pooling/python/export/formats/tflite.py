"""A TFLite flatbuffer that holds only builtin ops."""

import dataclasses
import functools
import importlib.util
import itertools
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef, NodeDef

from tensorflow_roi_pooling.python import portable
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.export import (
    builtin_nms,
    graphs,
    old_control_flow,
    replacements,
    rewrite,
)
from tensorflow_roi_pooling.python.export.errors import ConversionError, converting, refusal
from tensorflow_roi_pooling.python.export.formats import Format, Say
from tensorflow_roi_pooling.python.export.saved_model import Arrays, Model, Signatures
from tensorflow_roi_pooling.python.ops.raw import RawOp
from tensorflow_roi_pooling.python.portable.extraction import BAD_BOX_VALUE

_LITERT = "ai_edge_litert"
_NO_LOOPS = "int8 cannot tell boxes from features in a model that has a loop"
_MISSING_OP = r"'tf\.(\w+)' op is neither a custom op nor a flex op"


@dataclasses.dataclass
class TFLite(Format):
    signature: str | None = None
    int8: bool = False
    """Whether the file must suit `int8.quantize`."""
    # TensorFlow still has an interpreter, but has announced its removal.
    runtime = "tensorflow" if hasattr(tf.lite, "Interpreter") else _LITERT

    def write(self, model: Model, target: Path, say: Say) -> None:
        old_control_flow.rebuild(model)
        # The model's other functions need not suit the converter.
        needed = model.needed_nodes()
        for node in needed:
            if node.op in replacements.OWN_OPS and _is_float64(node):
                raise refusal(node, "TFLite has no float64 arithmetic")
            if node.op in graphs.LOOPS and self.int8:
                raise refusal(
                    node,
                    f"{_NO_LOOPS}. Unroll it or, if it is that of an RoI op with "
                    'implementation="portable", give that op a positive sampling_ratio',
                    ConversionError,
                )

        def refuse_a_loop(node: NodeDef, _: RawOp, call: RoiCall) -> None:
            if self.int8 and portable.needs_loop(call) and node in needed:
                reason = f"{_NO_LOOPS}, and this call needs one. {portable.loop_remedy(call)}"
                raise refusal(node, reason, ConversionError)

        path = replacements.Portable(
            xla=False, assertions=False, keep=builtin_nms.in_tflite, intercept=refuse_a_loop
        )
        rewrite.replace_ops(model.meta, (*replacements.OWN_OPS, *replacements.STOCK_OPS), path)
        rewrite.replace_ops(model.meta, ["UpperBound"], replacements.upper_bound)
        if self.int8:
            _treat_bad_boxes_as_padding(model.meta)
        _subtract_to_get_zeros(model.meta)
        # The converter drops only the redundant ones.
        graphs.bypass(model.meta.graph_def, "EnsureShape", "shape")
        _hide_serve_method(model.meta)
        say("Converting to TFLite")
        failure = converting(
            "the TFLite converter failed", _MISSING_OP, "TFLite has no builtin op for it"
        )
        with model.convertible() as folder, failure:
            converter = tf.lite.TFLiteConverter.from_saved_model(
                folder, [*model.signatures], {*model.tags}
            )
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            target.write_bytes(converter.convert())

    def load(self, model: Model, path: Path) -> Signatures:
        """In LiteRT, which is what will run the file, unless that is not installed."""
        has_litert = importlib.util.find_spec(_LITERT)
        runtime = importlib.import_module(f"{_LITERT}.interpreter") if has_litert else tf.lite

        def run(runner: Any, inputs: Arrays) -> Arrays:
            return dict(runner(**inputs))

        runner_of = runtime.Interpreter(model_content=path.read_bytes()).get_signature_runner
        return {name: functools.partial(run, runner_of(name)) for name in model.signatures}


def _is_float64(node: NodeDef) -> bool:
    """A suppression's threshold is float64 too, but is only cast."""
    return any(value is tf.float64 for value in graphs.attributes_of(node).values())


def _treat_bad_boxes_as_padding(meta: MetaGraphDef) -> None:
    """int8 has no NaN: a layer would turn one into a plausible number."""
    for node in graphs.all_nodes(meta.graph_def):
        if node.op == "Const" and BAD_BOX_VALUE in node.name:
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(0.0))


def _subtract_to_get_zeros(meta: MetaGraphDef) -> None:
    """The converter folds `0 * x` to a constant, which is empty if a size is unknown."""
    for body in (meta.graph_def, *meta.graph_def.library.function):
        scalars = graphs.scalar_constants(body)
        for node in (node for node in graphs.nodes_of(body) if node.op == "Mul"):
            for factor, other in itertools.permutations(node.input[:2]):
                if scalars.get(graphs.node_name(factor)) == 0:
                    node.op, node.input[:2] = "Sub", [other, other]


def _hide_serve_method(meta: MetaGraphDef) -> None:
    """Given a model with a `serve` method, the converter drops all signatures but the default."""
    objects = meta.object_graph_def.nodes
    for child in objects[0].children if objects else ():
        kind = objects[child.node_id].WhichOneof("kind")
        if child.local_name == "serve" and kind in ("function", "bare_concrete_function"):
            child.local_name = "_hidden_serve"
