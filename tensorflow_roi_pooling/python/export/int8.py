"""Quantises the layers of a TFLite model, and leaves box coordinates in float.

Eight bits cannot hold a coordinate, and nothing marks a tensor as one. So the graph is cut at its
layers: the convolutions and dense products. A piece between them is quantised only if it is made of
the ops that join layers. The rest stay in float: RoI ops, the decoding and suppression of boxes,
and whatever comes after the last layer. So does a layer whose outputs become coordinates.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.export.samples import Sample

_CONVOLUTIONS = {"CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV"}
_LAYERS = {*_CONVOLUTIONS, "FULLY_CONNECTED"}
_JOINTS = {
    *("ADD", "SUB", "MUL", "MEAN", "AVERAGE_POOL_2D", "MAX_POOL_2D", "BATCH_MATMUL"),
    *("RELU", "RELU6", "LEAKY_RELU", "PRELU", "HARD_SWISH", "GELU", "LOGISTIC", "TANH", "SOFTMAX"),
    *("RESHAPE", "EXPAND_DIMS", "SQUEEZE", "TRANSPOSE", "PAD", "PADV2", "MIRROR_PAD", "TILE"),
    *("CONCATENATION", "PACK", "SPLIT", "SPLIT_V", "SLICE", "STRIDED_SLICE", "BROADCAST_TO"),
    *("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR", "SHAPE"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "SPACE_TO_DEPTH", "DEPTH_TO_SPACE"),
}
_FLOAT32, _INDEX_TYPES = 0, (2, 4)  # In the schema's TensorType. The latter are int32 and int64.


class _Op(NamedTuple):
    """An operator, with those of its tensors that are computed and hold real numbers."""

    number: int
    kind: str
    inputs: frozenset[int]
    outputs: frozenset[int]
    makes_indices: bool


class _Graph:
    """One subgraph of a model, as the flow of its real numbers, be they float or quantised."""

    def __init__(self, model: Any, graph: Any) -> None:
        self.tensors, self.proto, operators = graph.tensors, graph, graph.operators or ()
        names = {code: x for x, code in vars(private.TFLiteOperator).items() if x.isupper()}
        computed = {*graph.inputs, *(tensor for op in operators for tensor in op.outputs)}
        reals = frozenset(
            n for n in computed if self.tensors[n].type == _FLOAT32 or self.is_quantised(n)
        )
        self.ops: list[_Op] = []
        self.makers, self.readers = collections.defaultdict(list), collections.defaultdict(list)
        for number, each in enumerate(operators):
            code = model.operatorCodes[each.opcodeIndex]
            kind = names[max(code.builtinCode, code.deprecatedBuiltinCode)]
            is_cast = kind == "CAST" and self.tensors[each.outputs[0]].type in _INDEX_TYPES
            inputs, outputs = reals.intersection(each.inputs), reals.intersection(each.outputs)
            self.ops.append(op := _Op(number, kind, inputs, outputs, is_cast))
            for tensor in op.inputs:
                self.readers[tensor].append(op)
            for tensor in op.outputs:
                self.makers[tensor].append(op)

    def is_quantised(self, tensor: int) -> bool:
        parameters = self.tensors[tensor].quantization
        return parameters is not None and parameters.scale is not None

    def placing_ops(self) -> set[_Op]:
        """The ops that compute where samples lie: whatever leads to a cast of floats to indices.

        The search ends with a layer that reads what a convolution has seen, which is features.
        """
        convolutions = [op for op in self.ops if op.kind in _CONVOLUTIONS]
        seeing = _spread(convolutions, lambda op: _ops_of(self.readers, op.outputs))

        def sources(op: _Op) -> Iterable[_Op]:
            return () if op.kind in _LAYERS and op in seeing else _ops_of(self.makers, op.inputs)

        return _spread((op for op in self.ops if op.makes_indices and op.inputs), sources)

    def float_ops(self) -> set[_Op]:
        """The ops that must not be quantised."""

        def touching(tensors: Iterable[int]) -> list[_Op]:
            ops = [*_ops_of(self.makers, tensors), *_ops_of(self.readers, tensors)]
            return [op for op in ops if op.kind not in _LAYERS]

        if all(
            op.kind not in _LAYERS for op in self.ops
        ):  # As in the body of a suppression's loop.
            return set(self.ops)
        seeds = [op for op in self.ops if op.kind not in _LAYERS | _JOINTS]
        seeds += touching(self.proto.outputs)
        pieces = _spread(seeds, lambda op: touching(op.inputs | op.outputs))
        return pieces | self.placing_ops()


def quantize(flatbuffer: bytes, samples: Iterable[Sample], signatures: Collection[str]) -> bytes:
    """Inputs and outputs keep their dtypes."""
    model = private.TFLiteModel.InitFromPackedBuf(flatbuffer)
    outputs = [_use_all_results_of_loops(model, number) for number in range(len(model.subgraphs))]
    calibrated = _calibrate(bytes(private.pack_tflite(model)), samples, signatures)
    model = private.TFLiteModel.InitFromPackedBuf(calibrated)
    for graph, own_outputs in zip(model.subgraphs, outputs, strict=True):
        graph.outputs = own_outputs
    kept = [name for graph in model.subgraphs for name in _mark_floats(_Graph(model, graph))]
    with blaming("the TFLite quantiser failed"):
        quantised = bytes(private.mlir_quantize(private.pack_tflite(model), denylisted_nodes=kept))
    model = private.TFLiteModel.InitFromPackedBuf(quantised)
    for graph in model.subgraphs:
        _check_placement(_Graph(model, graph))
    return quantised


def _use_all_results_of_loops(model: Any, number: int) -> Any:
    """Makes them outputs of a subgraph, and returns the outputs that it had.

    A result that nothing uses gets no memory, and the calibrator crashes on reading it.
    """
    graph = model.subgraphs[number]
    outputs, loops = graph.outputs, [op for op in _Graph(model, graph).ops if op.kind == "WHILE"]
    if loops and all(signature.subgraphIndex != number for signature in model.signatureDefs):
        raise ExportError("int8 cannot calibrate a suppression that has a loop inside a tf.cond")
    graph.outputs = [*outputs, *(n for op in loops for n in op.outputs if n not in outputs)]
    return outputs


def _calibrate(flatbuffer: bytes, samples: Iterable[Sample], signatures: Collection[str]) -> bytes:
    """The model, with the range of each tensor."""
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
    return calibrated


def _sizes(sample: Sample) -> tuple[str, list[tuple[int, ...]]]:
    return sample.signature, [array.shape for array in sample.inputs.values()]


def _mark_floats(graph: _Graph) -> Iterator[str]:
    """Takes the ranges from what must stay in float, and yields the names of those ops.

    The quantiser knows an op by the name of its outputs, but only if they all have the same plain
    one. The converter's own names are lists of the nodes that it has fused.
    """
    floats = graph.float_ops()
    ranged = {n for op in graph.ops if op not in floats for n in op.inputs | op.outputs}
    for number, tensor in enumerate(graph.tensors):
        seen = tensor.quantization
        if number in ranged:
            # The quantiser crashes on an infinite range, and passes over a tensor that has none.
            if seen is None or seen.min is None or not np.isfinite([seen.min, seen.max]).all():
                raise ExportError(
                    f"representative_dataset gives the tensor {tensor.name.decode()!r} no finite "
                    "range. Its samples must reach every layer, with boxes and with finite values"
                )
        elif seen is not None and seen.scale is None:
            tensor.quantization = None
    for op in floats:
        for number in graph.proto.operators[op.number].outputs:
            if number not in graph.proto.outputs:
                graph.tensors[number].name = f"{op.kind.lower()}_{op.number}".encode()
            yield graph.tensors[number].name.decode()


def _check_placement(graph: _Graph) -> None:
    for op in graph.placing_ops():
        operator = graph.proto.operators[op.number]
        for number in (*operator.inputs, *operator.outputs):
            if number >= 0 and graph.is_quantised(number):
                raise ExportError(
                    f"the tensor {graph.tensors[number].name.decode()!r} says where samples lie, "
                    "but it has been quantised. Export this model in float"
                )


def _ops_of(table: dict[int, list[_Op]], tensors: Iterable[int]) -> list[_Op]:
    return [op for tensor in tensors for op in table[tensor]]


def _spread(seeds: Iterable[_Op], neighbours: Callable[[_Op], Iterable[_Op]]) -> set[_Op]:
    """The seeds, and all that steps to `neighbours` reach."""
    waiting, reached = list(seeds), set()
    while waiting:
        if (op := waiting.pop()) not in reached:
            reached.add(op)
            waiting += neighbours(op)
    return reached
