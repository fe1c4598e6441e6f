"""The kept scores and boxes as a function of all of them. Both paths differentiate this."""

import tensorflow as tf

from tensorflow_roi_pooling.python.nms import overlap
from tensorflow_roi_pooling.python.nms.call import NmsCall
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.portable.slots import in_slots, slots_along

_BLOCK = 128  # Kept boxes that are compared with all the others at once.


def column_of(tensor: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """Where each class lies along axis 2, which has one entry for all or one for each."""
    last = sizes_of(tensor, tensor.shape.rank)[2] - 1
    return tf.maximum(tf.minimum(classes, last), 0)


def pick(values: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Each image's own rows: [N, A, ...] and [N, B] give [N, B, ...]."""
    return tf.gather(values, positions, axis=1, batch_dims=1)


def take(call: NmsCall, indices: tf.Tensor, classes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The scores and boxes of the given rows. Soft scores have their factor, as a constant."""
    images, rows = slots_along(indices, 0), slots_along(indices, 1)
    indices, classes = (in_slots(tensor + 1, 2) - 1 for tensor in (indices, classes))
    is_used = tf.expand_dims(indices >= 0, 2)

    def gather(source: tf.Tensor, width: int) -> tf.Tensor:
        filled = in_slots(source, 3)
        batch, count, columns = sizes_of(filled, filled.shape.rank)[:3]
        places = tf.maximum(indices, 0) * columns + column_of(source, classes)
        flat = tf.reshape(filled, [batch, count * columns, width])
        return tf.where(is_used, pick(flat, places), tf.zeros([], source.dtype))

    scores, boxes = tf.squeeze(gather(call.scores, 1), 2), gather(call.boxes, call.columns)
    if call.soft_sigma is not None:
        factors = _soft_factors(call, tf.stop_gradient(boxes), classes)
        scores *= tf.cast(tf.stop_gradient(factors), scores.dtype)
    return images.trim(rows.trim(scores, 1)), images.trim(rows.trim(boxes, 1))


def _soft_factors(call: NmsCall, boxes: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """For each kept box, the product of the weights that the earlier ones of its class gave it."""
    rule = overlap.rule_of(call)
    measured, sigma = rule.measure(boxes), tf.stop_gradient(call.soft_sigma)
    rows = sizes_of(classes, 2)[1]
    numbers = tf.range(rows)
    used = tf.reduce_max(tf.where(classes >= 0, numbers, 0))

    def apply_block(start: tf.Tensor, factors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        block = tf.minimum(start + tf.range(_BLOCK), rows - 1)  # The last row precedes none.
        earlier, its_class = (tf.gather(x, block, axis=1)[:, :, None] for x in (measured, classes))
        iou = overlap.iou(rule, earlier, measured[:, None], call.union_epsilon)
        applies = tf.equal(its_class, classes[:, None]) & (block[:, None] < numbers)
        weights = tf.where(applies, overlap.soft_weight(iou, sigma), 1.0)
        return start + _BLOCK, tf.ensure_shape(factors * tf.reduce_prod(weights, 1), factors.shape)

    ones = tf.ones_like(classes, tf.float32)
    return tf.while_loop(lambda start, _: start < used, apply_block, (0, ones))[1]
