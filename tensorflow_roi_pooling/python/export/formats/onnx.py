"""An ONNX model, through tf2onnx, which is an optional dependency."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.export import (
    builtin_nms,
    freezing,
    graphs,
    old_control_flow,
    onnx_nodes,
    replacements,
    rewrite,
)
from tensorflow_roi_pooling.python.export.errors import blaming, converting
from tensorflow_roi_pooling.python.export.formats import Format, Say
from tensorflow_roi_pooling.python.export.saved_model import Arrays, Model, Signatures
from tensorflow_roi_pooling.python.portable.sweep import DISTINCT_BINS

OPSET = 18

_MISSING_OP = r"No Op registered for (\w+)"
_SPECIAL_PASSES = {
    "remove_redundant_upsample": "Upsample",
    "const_dequantize_optimizer": "DequantizeLinear",
    "q_dq_optimizer": "DequantizeLinear",
    "einsum_optimizer": "Einsum",
}
"""The op that each of these passes of tf2onnx works on."""
_OLD_LOOP_HINT = (
    ". The cause may be a TensorFlow 1 loop (LoopCond): build the graph after "
    "tf.compat.v1.enable_control_flow_v2(), or on the native RoI ops"
)


@dataclasses.dataclass
class Onnx(Format):
    signature: str | None = None
    roi_nodes: bool = True
    holds_one_signature = True
    runtime = "onnxruntime"

    def write(self, model: Model, target: Path, say: Say) -> None:
        with blaming(
            "exporting to ONNX needs this package's `onnx` extra (pip install onnx tf2onnx)"
        ):
            import onnx
            import tf2onnx  # noqa: F401
        old_control_flow.rebuild(model)
        path = replacements.Portable(xla=False, assertions=False, keep=builtin_nms.in_onnx)
        if self.roi_nodes:
            path = dataclasses.replace(path, intercept=onnx_nodes.extract)
        rewrite.replace_ops(model.meta, replacements.ALL_OPS, path)
        rewrite.replace_ops(model.meta, onnx_nodes.SCATTERS, onnx_nodes.scatter, DISTINCT_BINS)
        rewrite.replace_ops(model.meta, ["UpperBound"], replacements.upper_bound)
        has_old_loop = any(node.op == "LoopCond" for node in model.needed_nodes())
        hint = _OLD_LOOP_HINT if has_old_loop else ""
        failure = converting(f"tf2onnx failed{hint}", _MISSING_OP, f"ONNX has no such op{hint}")
        say("Converting to ONNX")
        with model.convertible() as folder, failure:
            converted = _convert(model, freezing.freeze(model, folder))
            # tf2onnx leaves an op that it does not know in the graph, under its TensorFlow name.
            onnx.checker.check_model(converted)
        target.write_bytes(converted.SerializeToString())

    def load(self, model: Model, path: Path) -> Signatures:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = tf.config.threading.get_intra_op_parallelism_threads()
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        wanted, names = [x.name for x in session.get_inputs()], _output_names(model)

        def run(inputs: Arrays) -> Arrays:
            results = session.run([*names.values()], {name: inputs[name] for name in wanted})
            return dict(zip(names, results, strict=True))

        return dict.fromkeys(model.signatures, run)


def _output_names(model: Model) -> dict[str, str]:
    """ONNX's name for each output, which may not be that of an input."""
    (signature,), names = model.signatures.values(), dict[str, str]()
    for name in sorted(signature.outputs):
        names[name] = name
        while name in signature.inputs and names[name] in {*signature.inputs, *signature.outputs}:
            names[name] += "_output"
    return names


def _convert(model: Model, frozen: freezing.Frozen) -> Any:
    from tf2onnx import optimizer, tfonnx

    names = _output_names(model)
    outputs = {x: names[frozen.names[x]] for x in frozen.outputs if x in frozen.names}
    with tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(frozen.graph, name="")
        for op in graph.get_operations():
            if op.type == onnx_nodes.CARRIER_OP:
                onnx_nodes.restore_rank(op)
        converted = tfonnx.process_tf_graph(
            graph,
            opset=OPSET,
            input_names=frozen.inputs,
            output_names=frozen.outputs,
            initialized_tables=frozen.tables,
            tensors_to_rename=frozen.names | outputs,
            custom_rewriter=[_keep_meanings],
            custom_op_handlers={onnx_nodes.CARRIER_OP: (onnx_nodes.unpack, [])},
        )
    _update_resizes(converted)
    optimized = optimizer.optimize_graph(converted, optimizers=_optimizers(converted))
    return optimized.make_model(f"signature {min(model.signatures)}")


def _update_resizes(graph: Any) -> None:
    """tf2onnx writes a mode that opset 13 has dropped. Rounding half a cell lower is the same."""
    for node in graph.get_nodes():
        if node.get_attr_value("coordinate_transformation_mode") == b"tf_half_pixel_for_nn":
            node.set_attr("coordinate_transformation_mode", "half_pixel")
            node.set_attr("nearest_mode", "round_prefer_ceil")
        for body in (node.get_body_graphs() or {}).values():
            _update_resizes(body)


def _optimizers(graph: Any) -> dict[str, Any]:
    """tf2onnx's passes, less the two steps that write a Reshape which fails on an empty tensor."""
    from tf2onnx import optimizer

    class Transposes(optimizer.TransposeOptimizer):
        def post_optimize_action(self) -> None:
            """Would turn the transposes that move no element into reshapes."""

    passes = {**optimizer._get_optimizers(), "optimize_transpose": Transposes}
    del passes["reshape_optimizer"]
    # Each pass copies the whole graph, also if that has nothing for it.
    ops = graph.dump_node_statistics()
    idle = {name for name, op in _SPECIAL_PASSES.items() if op not in ops}
    return {name: each for name, each in passes.items() if name not in idle}


def _keep_meanings(graph: Any, nodes: list[Any]) -> list[Any]:
    """Marks the nodes that tf2onnx would give another meaning than TensorFlow's."""
    from onnx import TensorProto

    floats = (TensorProto.FLOAT, TensorProto.DOUBLE)
    for node in list(nodes):
        if node.type in ("Select", "SelectV2") and graph.get_dtype(node.output[0]) in floats:
            node.set_attr("handles_nan", True)  # Else it becomes products, which spread a NaN.
        if node.type == "Reshape":
            node.set_attr("allowzero", 1)  # Else a size of 0 stands for the input's own size.
        if node.type == "GatherV2" and node.get_attr_value("batch_dims", 0):
            _count_axes_from_the_start(graph, node)
        if node.type == "If" and not node.get_body_graphs():
            node.type = "StatelessIf"  # Else one that takes no tensors counts as converted.
        # Else a constant limit is made int64 in place, though the loop's body may read it too.
        if node.type in graphs.LOOPS and (limit := node.inputs[1:]) and limit[0].is_const():
            own = graph.make_const(f"{node.name}/limit", limit[0].get_tensor_value(as_list=False))
            graph.replace_input(node, node.input[1], own.output[0], 1)
        # Else a constant with no columns is dropped, and its rows are missing from the result.
        for position, part in enumerate(node.inputs[:-1] if node.type == "ConcatV2" else ()):
            if part and part.is_const() and 0 in (graph.get_shape(part.output[0]) or ()):
                graph.insert_new_node_on_input(
                    node, "Identity", part.output[0], input_index=position
                )
    return graph.get_nodes()


def _count_axes_from_the_start(graph: Any, gather: Any) -> None:
    """Else a gather within batches gets a Transpose that names axes twice."""
    ranks = [graph.get_rank(tensor) for tensor in gather.input[:2]]
    if None not in ranks and gather.inputs[2].is_const():
        axis = gather.inputs[2].get_tensor_value(as_list=False) % ranks[0]
        own = graph.make_const(f"{gather.name}/axis_from_start", np.asarray(axis))
        graph.replace_input(gather, gather.input[2], own.output[0], 2)
        if (batch_dims := gather.get_attr_value("batch_dims")) < 0:
            gather.set_attr("batch_dims", batch_dims + ranks[1])
