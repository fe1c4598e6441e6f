"""Rules for `tf.vectorized_map` and `GradientTape.jacobian`.

Channels do not interact. So where all iterations share their boxes, as in a Jacobian, the
iterations become further channels of a single call. Otherwise the op runs once for each.
"""

from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.ops.raw import RAW_OPS, unclustered

_WITH_CHANNELS = ("maps", "grad", "winners")
_SIGNED = {tf.uint16: tf.int16, tf.uint32: tf.int32}  # tf.tile lacks kernels for winners.


def _convert(loop: Any) -> list[tf.Tensor]:
    """`loop` has the op, and its inputs: each a tensor `t`, which `is_stacked` if it varies."""
    raw_op, outputs = RAW_OPS[loop.op.type], loop.op.outputs
    attributes = raw_op.attributes_of(loop.op)
    fields = [field for field, _ in raw_op.input_roles(attributes)]
    varying = {field for field, value in zip(fields, loop.inputs, strict=True) if value.is_stacked}
    count = tf.cast(loop.pfor.loop_len_vector[0], tf.int32)

    def run(inputs: list[tf.Tensor]) -> list[tf.Tensor]:
        with unclustered(call := raw_op.read(attributes, inputs)):
            return list(tf.nest.flatten(raw_op.native(call)))

    def run_one(iteration: tf.Tensor) -> list[tf.Tensor]:
        return run([tf.gather(x.t, iteration) if x.is_stacked else x.t for x in loop.inputs])

    def folded(field: str, value: Any) -> tf.Tensor:
        if field == "map_shapes":
            return tf.concat([value.t[:-1], value.t[-1:] * count], 0)
        return _fold(value, count) if field in _WITH_CHANNELS else value.t

    if varying.issubset(_WITH_CHANNELS) and not raw_op.sums_channels:
        results = [_unfold(result, count) for result in run([*map(folded, fields, loop.inputs)])]
    else:
        signature = [tf.TensorSpec(output.shape, output.dtype) for output in outputs]
        results = tf.map_fn(run_one, tf.range(count), fn_output_signature=signature)
    for result, original in zip(results, outputs, strict=True):
        result.set_shape(tf.TensorShape([None]).concatenate(original.shape))
    return list(results)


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


for _op_type in RAW_OPS:
    private.register_vectorizer(_op_type, _convert)
