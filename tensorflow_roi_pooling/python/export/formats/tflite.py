"""A TFLite flatbuffer that holds only builtin ops."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import MetaGraphDef

from tensorflow_roi_pooling.python import portable
from tensorflow_roi_pooling.python.export import graphs, replacements, rewrite
from tensorflow_roi_pooling.python.export.calls import RoiNode
from tensorflow_roi_pooling.python.export.errors import blaming, refusal
from tensorflow_roi_pooling.python.export.formats import Format, Say
from tensorflow_roi_pooling.python.export.saved_model import Arrays, Model, Signatures

_LOOPS = ("While", "StatelessWhile", "LoopCond")
_NO_LOOPS = "TFLite cannot quantise a model that has a loop"
_MISSING_OP = r"'tf\.(\w+)' op is neither a custom op nor a flex op"


@dataclasses.dataclass
class TFLite(Format):
    signature: str | None = None
    int8: bool = False
    """Whether the file must suit `int8.quantize`."""
    runtime = "ai_edge_litert"

    def write(self, model: Model, target: Path, say: Say) -> None:
        # The model's other functions need not suit the converter.
        outputs = [x.name for each in model.signatures.values() for x in each.outputs.values()]
        needed = list(graphs.needed_nodes(model.meta.graph_def, outputs))
        for node in needed:
            if node.op in replacements.OWN_OPS and tf.float64 in replacements.input_dtypes(node):
                raise refusal(node, "TFLite has no float64 arithmetic")
            if node.op in _LOOPS and self.int8:
                raise refusal(
                    node,
                    f"{_NO_LOOPS}. Unroll it or, if it is that of an RoI op with "
                    'implementation="portable", give that op a positive sampling_ratio',
                )

        def on_loop(call: RoiNode) -> None:
            if self.int8 and call.node in needed:
                remedy = portable.loop_remedy(call.spec, call.maps)
                raise refusal(call.node, f"{_NO_LOOPS}, and this call needs one. {remedy}")

        path = replacements.Portable(xla=False, assertions=False, on_loop=on_loop)
        rewrite.replace_ops(model.meta, replacements.ALL_OPS, path)
        # The converter drops only the redundant ones.
        graphs.bypass(model.meta.graph_def, "EnsureShape", "shape")
        _hide_serve_method(model.meta)
        say("Converting to TFLite")
        failure = blaming(
            "the TFLite converter failed", _MISSING_OP, "TFLite has no builtin op for it"
        )
        with model.convertible() as folder, failure:
            converter = tf.lite.TFLiteConverter.from_saved_model(
                folder, [*model.signatures], {*model.tags}
            )
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            target.write_bytes(converter.convert())

    def load(self, model: Model, path: Path) -> Signatures:
        from ai_edge_litert.interpreter import Interpreter

        def run(runner: Any, inputs: Arrays) -> Arrays:
            return dict(runner(**inputs))

        runner_of = Interpreter(model_content=path.read_bytes()).get_signature_runner
        return {name: functools.partial(run, runner_of(name)) for name in model.signatures}


def _hide_serve_method(meta: MetaGraphDef) -> None:
    """Given a model with a `serve` method, the converter drops all signatures but the default."""
    objects = meta.object_graph_def.nodes
    for child in objects[0].children if objects else ():
        kind = objects[child.node_id].WhichOneof("kind")
        if child.local_name == "serve" and kind in ("function", "bare_concrete_function"):
            child.local_name = "_hidden_serve"
