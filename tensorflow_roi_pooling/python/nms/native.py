"""The raw op: how it is run and read, its gradient, and its rule for `tf.vectorized_map`."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.nms import kept
from tensorflow_roi_pooling.python.nms.call import Detections, NmsCall
from tensorflow_roi_pooling.python.portable.shapes import sizes_of

OP = "TfRoiNms"
OUTPUTS = ("indices", "kept_classes", "kept_scores", "kept_boxes", "count")

_OPTIONAL_INPUTS = {
    "classes": "Tclasses",
    "mask": "Tmask",
    "soft_sigma": "Tsigma",
    "max_per_class": "Tper_class",
    "max_count": "Tcount",
}
"""Each is a list of at most one tensor, whose dtypes an attribute holds."""
_OPTIONS = ("max_output_size", "box_format", "union_epsilon", "rotated", "clockwise")
ATTRIBUTES = ("T", *_OPTIONAL_INPUTS.values(), *_OPTIONS)
_PER_IMAGE = ("boxes", "scores", "classes", "mask")


def suppress(call: NmsCall) -> Detections:
    if not tf.executing_eagerly():
        call = _with_padding_masked(call)
    optional = (() if tensor is None else (tensor,) for tensor in call[4:9])
    found = Detections(*LIBRARY.ops.tf_roi_nms(*call[:4], *optional, *call[9:]))
    return found._replace(count=_sliceable(found.count)) if tracing_for_xla() else found


def input_dtypes(attributes: Mapping[str, Any]) -> dict[str, tf.DType]:
    """The field of `NmsCall` that each input of a node fills, in order, and its dtype."""
    required = (tf.float32, attributes["T"], tf.float32, tf.float64)
    return dict(zip(NmsCall._fields, required, strict=False)) | {
        field: dtype
        for field, name in _OPTIONAL_INPUTS.items()
        for dtype in attributes.get(name, ())
    }


def read(attributes: Mapping[str, Any], inputs: Sequence[tf.Tensor]) -> NmsCall:
    """The call of a node. An attribute that it lacks has its default."""
    fields = dict(zip(input_dtypes(attributes), inputs, strict=True))
    call = NmsCall(**fields, **{name: attributes[name] for name in _OPTIONS if name in attributes})
    return call._replace(box_format=tf.compat.as_str(call.box_format))


def _with_padding_masked(call: NmsCall) -> NmsCall:
    """XLA pads a size that depends on data with zeros, which are candidates unless masked."""
    if call.scores.shape.is_fully_defined():
        return call
    images, count, classes = sizes_of(call.scores, 3)
    columns = 1 if isinstance(classes, int) else classes
    if call.mask is None:
        return call._replace(mask=tf.ones([images, count, columns], tf.bool))
    if isinstance(classes, int):
        return call
    return call._replace(mask=call.mask & tf.ones([columns], tf.bool))


def _sliceable(count: tf.Tensor) -> tf.Tensor:
    """The count, as the result of a loop of one step, which XLA then removes.

    For `x[:count]`, XLA follows the count back to find its value, and stops only at a loop. Past
    our op it would compile anew for each input, and most releases refuse the op itself.
    """
    start = tf.zeros(sizes_of(count, 1), count.dtype)
    shapes = (tf.TensorShape([]), count.shape)
    return tf.while_loop(
        lambda step, _: step < 1, lambda step, _: (step + 1, count), (0, start), shapes
    )[1]


def _attributes_of(op: tf.Operation) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in ATTRIBUTES}


@tf.RegisterGradient(OP)
def _gradient(op: tf.Operation, *upstream: tf.Tensor | None) -> list[tf.Tensor | None]:
    call, grads = read(_attributes_of(op), op.inputs), Detections(*upstream)
    # Copies, so that a tensor which fills two roles gets a gradient for each.
    boxes, scores = tf.identity(call.boxes), tf.identity(call.scores)
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch([boxes, scores])
        taken = kept.take(call._replace(boxes=boxes, scores=scores), *op.outputs[:2])
    results: list[tf.Tensor | None] = [None] * len(op.inputs)
    roles = ((taken[1], boxes, grads.boxes), (taken[0], scores, grads.scores))
    for position, (output, source, grad) in enumerate(roles):
        if grad is not None and position not in private.unwanted_gradients(op):
            results[position] = tape.gradient(output, source, tf.convert_to_tensor(grad))
    return results


def _vectorize(loop: Any) -> list[tf.Tensor]:
    """The iterations become further images of one call, unless a threshold or a limit varies."""
    attributes, count = _attributes_of(loop.op), tf.cast(loop.pfor.loop_len_vector[0], tf.int32)
    inputs = dict(zip(input_dtypes(attributes), loop.inputs, strict=True))

    def run_one(iteration: tf.Tensor) -> list[tf.Tensor]:
        values = [tf.gather(x.t, iteration) if x.is_stacked else x.t for x in loop.inputs]
        return list(suppress(read(attributes, values)))

    def stacked(value: Any) -> tf.Tensor:
        return (
            value.t if value.is_stacked else tf.gather(value.t[None], tf.zeros([count], tf.int32))
        )

    def folded(tensor: tf.Tensor) -> tf.Tensor:
        iterations, images, *rest = sizes_of(tensor, tensor.shape.rank)
        return tf.reshape(tensor, [iterations * images, *rest])

    if any(value.is_stacked and field not in _PER_IMAGE for field, value in inputs.items()):
        signature = [tf.TensorSpec(output.shape, output.dtype) for output in loop.op.outputs]
        return list(tf.map_fn(run_one, tf.range(count), fn_output_signature=signature))
    values = [folded(stacked(x)) if field in _PER_IMAGE else x.t for field, x in inputs.items()]
    leading = sizes_of(stacked(inputs["scores"]), 4)[:2]
    results = suppress(read(attributes, values))
    return [tf.reshape(x, [*leading, *sizes_of(x, x.shape.rank)[1:]]) for x in results]


private.register_vectorizer(OP, _vectorize)
