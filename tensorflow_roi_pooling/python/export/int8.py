"""Quantises the layers of a TFLite model, and leaves box coordinates in float.

Eight bits cannot hold a coordinate, and nothing marks a tensor as one. So the graph is cut at its
layers: the convolutions and dense products. A piece between them is quantised only if it is made of
the ops that join layers. The rest stay in float: RoI ops, the decoding and suppression of boxes,
and whatever comes after the last layer.
"""

import collections
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.export.samples import Sample

_LAYERS = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"}
_JOINTS = {
    *("ADD", "SUB", "MUL", "MEAN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "BATCH_MATMUL"),
    *("RELU", "RELU6", "LEAKY_RELU", "PRELU", "HARD_SWISH", "GELU", "LOGISTIC", "TANH", "SOFTMAX"),
    *("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "TRANSPOSE", "PAD", "PADV2", "MIRROR_PAD", "TILE"),
    *("CONCATENATION", "PACK", "SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE", "BROADCAST_TO"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SHAPE"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE"),
}
_FLOAT32 = 0  # In the schema's TensorType.


def quantize(flatbuffer: bytes, samples: Iterable[Sample], signatures: Collection[str]) -> bytes:
    """Inputs and outputs keep their dtypes."""
    calibrator, calibrated, unseen = private.Calibrator(flatbuffer), b"", set(signatures)
    # The calibrator takes its sizes from the first sample of a run, and keeps its ranges.
    for (signature, _), run in itertools.groupby(samples, _sizes):
        unseen.discard(signature)
        with blaming("the model fails on representative_dataset"):
            calibrated = calibrator.calibrate(functools.partial(map, tuple, run))
    if unseen:
        raise ExportError(
            f"representative_dataset has no sample for the signature {', '.join(sorted(unseen))}. "
            "Add some, or choose one signature"
        )
    model = private.TFLiteModel.InitFromPackedBuf(calibrated)
    names = {code: name for name, code in vars(private.TFLiteOperator).items() if name.isupper()}
    kinds = [names[max(x.builtinCode, x.deprecatedBuiltinCode)] for x in model.operatorCodes]
    kept = [name for graph in model.subgraphs for name in _float_nodes(graph, kinds)]
    with blaming("the TFLite quantiser failed"):
        return bytes(private.mlir_quantize(calibrated, denylisted_nodes=kept))


def _sizes(sample: Sample) -> tuple[str, list[tuple[int, ...]]]:
    return sample.signature, [array.shape for array in sample.inputs.values()]


def _float_nodes(graph: Any, kinds: list[str]) -> Iterator[str]:
    """The nodes to leave alone, which the quantiser knows by the names of their outputs."""
    computed = {*graph.inputs, *(tensor for op in graph.operators for tensor in op.outputs)}
    floats = {tensor for tensor in computed if graph.tensors[tensor].type == _FLOAT32}
    between = [op for op in graph.operators if kinds[op.opcodeIndex] not in _LAYERS]
    touching = collections.defaultdict(list)
    for op in between:
        for tensor in floats.intersection([*op.inputs, *op.outputs]):
            touching[tensor].append(op)

    waiting = [op for op in between if kinds[op.opcodeIndex] not in _JOINTS]
    waiting += [op for tensor in graph.outputs for op in touching.pop(tensor, ())]
    seen = set()
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            yield from (graph.tensors[tensor].name.decode() for tensor in op.outputs)
            for tensor in [*op.inputs, *op.outputs]:
                waiting += touching.pop(tensor, ())
