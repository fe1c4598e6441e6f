"""The raw op, and its gradient, which is that of the portable path."""

import tensorflow as tf

from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.masks import portable

OP = "TfRoiPasteMasks"


def paste(
    masks: tf.Tensor, boxes: tf.Tensor, canvas: tf.Tensor, threshold: tf.Tensor, dtype: tf.DType
) -> tf.Tensor:
    """`boxes` are corners with x first, and `canvas` is [H, W, 0]."""
    if not masks.shape[-2:].is_fully_defined():
        boxes = _over_padding(masks, boxes)
    return LIBRARY.ops.tf_roi_paste_masks(masks, boxes, canvas, threshold, dtype)


def _over_padding(masks: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """XLA pads a side that depends on data with zeros, so there the box grows to match."""
    bounded = tf.raw_ops.OnesLike(x=tf.stop_gradient(masks))
    sides, bounds = (tf.cast(tf.shape(x)[:-3:-1], tf.float32) for x in (masks, bounded))
    start, end = tf.split(boxes, 2, boxes.shape.rank - 1)
    grown = start + (end - start) * (bounds / tf.maximum(sides, 1.0))
    return tf.concat([start, tf.where(sides < bounds, grown, end)], -1)


@tf.RegisterGradient(OP)
def _gradient(op: tf.Operation, upstream: tf.Tensor) -> list[tf.Tensor | None]:
    masks, boxes = sources = [tf.identity(tensor) for tensor in op.inputs[:2]]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        images = portable.paste(masks, boxes, op.inputs[2], op.inputs[3], tf.float32)
    return [*tape.gradient(images, sources, tf.convert_to_tensor(upstream)), None, None]
