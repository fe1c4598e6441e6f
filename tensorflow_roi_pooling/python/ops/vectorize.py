"""Rules for `tf.vectorized_map` and `GradientTape.jacobian`.

Channels do not interact. So where all iterations share their boxes, as in a Jacobian, the
iterations become further channels of a single call. Otherwise the op runs once for each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.ops import raw

_Run = Callable[[tf.Operation, raw.Regions, list[tf.Tensor], list[tf.Tensor]], Sequence[tf.Tensor]]

_SIGNED = {tf.uint16: tf.int16, tf.uint32: tf.int32}  # tf.tile lacks kernels for winners.

_RUN: dict[str, _Run] = {
    "TfRoiExtract": lambda op, regions, maps, _: [
        regions.extract(maps, op.get_attr("validate_boxes"))
    ],
    "TfRoiCrop": lambda op, regions, maps, sizes: [
        regions.extract(maps, op.get_attr("validate_boxes"), *sizes)
    ],
    "TfRoiExtractWithWinners": lambda op, regions, maps, _: regions.extract_with_winners(
        maps, op.get_attr("Twinners"), op.get_attr("validate_boxes")
    ),
    "TfRoiSelect": lambda _, regions, maps, rest: [regions.select(maps, rest[0])],
    "TfRoiFeatureGrad": lambda _, regions, map_shapes, rest: regions.feature_grad(
        map_shapes, rest[0], rest[1:]
    ),
    "TfRoiBoxGrad": lambda _, regions, maps, rest: [regions.box_grad(maps, rest[0])],
}


def _convert(call: Any) -> list[tf.Tensor]:
    op = call.op
    varies = raw.read_operands(op, [value.is_stacked for value in call.inputs])
    can_fold = not (
        op.type == "TfRoiBoxGrad"  # It sums over channels.
        or varies.regions.boxes
        or any(varies.regions.optional_inputs())
        or (op.type == "TfRoiFeatureGrad" and any(varies.maps))
        or (op.type == "TfRoiCrop" and any(varies.rest))
    )
    results = _run_folded(call) if can_fold else _run_in_turn(call)
    for result, original in zip(results, op.outputs, strict=True):
        result.set_shape(tf.TensorShape([None]).concatenate(original.shape))
    return results


def _run_in_turn(call: Any) -> list[tf.Tensor]:
    op = call.op

    def run_one(iteration: tf.Tensor) -> list[tf.Tensor]:
        inputs = [
            tf.gather(value.t, iteration) if value.is_stacked else value.t for value in call.inputs
        ]
        return list(_RUN[op.type](op, *raw.read_operands(op, inputs)))

    signature = [tf.TensorSpec(output.shape, output.dtype) for output in op.outputs]
    iterations = tf.range(call.pfor.loop_len_vector[0])
    return list(tf.map_fn(run_one, iterations, fn_output_signature=signature))


def _run_folded(call: Any) -> list[tf.Tensor]:
    op = call.op
    count = tf.cast(call.pfor.loop_len_vector[0], tf.int32)
    _, maps, rest = raw.read_operands(op, call.inputs)
    regions = raw.read_operands(op, [value.t for value in call.inputs]).regions
    if op.type == "TfRoiFeatureGrad":
        maps = [shape.t * tf.stack([1, *[1] * regions.spec.kind.axes, count]) for shape in maps]
    else:
        maps = [_fold(value, count) for value in maps]
    rest = [value.t if op.type == "TfRoiCrop" else _fold(value, count) for value in rest]
    results = _RUN[op.type](op, regions, maps, rest)
    return [_unfold(result, count) for result in results]


def _fold(value: Any, count: tf.Tensor) -> tf.Tensor:
    """[count, ..., channels], or [..., channels] repeated, to [..., count * channels]."""
    if not value.is_stacked:
        leading_ones = tf.ones([tf.rank(value.t) - 1], tf.int32)
        multiples = tf.concat([leading_ones, [count]], 0)
        dtype = value.t.dtype
        if dtype not in _SIGNED:
            return tf.tile(value.t, multiples)
        return tf.bitcast(tf.tile(tf.bitcast(value.t, _SIGNED[dtype]), multiples), dtype)
    shape, rank = tf.shape(value.t, tf.int32), tf.rank(value.t)
    moved = tf.transpose(value.t, tf.concat([tf.range(1, rank - 1), [0, rank - 1]], 0))
    return tf.reshape(moved, tf.concat([shape[1:-1], [count * shape[-1]]], 0))


def _unfold(tensor: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """[..., count * channels] to [count, ..., channels]."""
    shape, rank = tf.shape(tensor, tf.int32), tf.rank(tensor)
    channels = shape[-1] // tf.maximum(count, 1)
    split = tf.reshape(tensor, tf.concat([shape[:-1], [count, channels]], 0))
    return tf.transpose(split, tf.concat([[rank - 1], tf.range(rank - 1), [rank]], 0))


for _op_type in _RUN:
    private.register_vectorizer(_op_type, _convert)
