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

import numpy as np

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
    for graph in model.subgraphs:
        _check_ranges(graph, set(kept))
    with blaming("the TFLite quantiser failed"):
        return bytes(private.mlir_quantize(calibrated, denylisted_nodes=kept))


def _check_ranges(graph: Any, kept: Collection[str]) -> None:
    """The quantiser crashes on an infinite range, and passes over a tensor that has none."""
    computed = _computed_floats(graph)
    for op in graph.operators:
        if any(graph.tensors[tensor].name.decode() in kept for tensor in op.outputs):
            continue
        for tensor in (graph.tensors[n] for n in computed.intersection([*op.inputs, *op.outputs])):
            seen = tensor.quantization
            if seen is None or seen.min is None or not np.isfinite([seen.min, seen.max]).all():
                raise ExportError(
                    f"representative_dataset gives the tensor {tensor.name.decode()!r} no finite "
                    "range. Its samples must reach every layer, with boxes and with finite values"
                )


def _computed_floats(graph: Any) -> set[int]:
    computed = {*graph.inputs, *(tensor for op in graph.operators for tensor in op.outputs)}
    return {tensor for tensor in computed if graph.tensors[tensor].type == _FLOAT32}


def _sizes(sample: Sample) -> tuple[str, list[tuple[int, ...]]]:
    return sample.signature, [array.shape for array in sample.inputs.values()]


def _float_nodes(graph: Any, kinds: list[str]) -> Iterator[str]:
    """The nodes to leave alone, which the quantiser knows by the names of their outputs."""
    floats = _computed_floats(graph)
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
