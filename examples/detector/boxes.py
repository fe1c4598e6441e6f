"""Box arithmetic with static shapes. Boxes are float32 [..., 4]: x1, y1, x2, y2."""

import tensorflow as tf

IMPOSSIBLE = -50.0  # A logit that stands for the probability 0.


def center_and_size(boxes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns (x, y) and (width, height), the size being at least one pixel."""
    low, high = tf.split(boxes, 2, axis=-1)
    return (low + high) / 2, tf.maximum(high - low, 1.0)


def encode(boxes: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
    """Describes boxes as shifts and log scalings of reference boxes."""
    center, size = center_and_size(boxes)
    reference_center, reference_size = center_and_size(references)
    shift = (center - reference_center) / reference_size
    return tf.concat([shift, tf.math.log(size / reference_size)], axis=-1)


def decode(deltas: tf.Tensor, references: tf.Tensor) -> tf.Tensor:
    """The inverse of `encode`."""
    shift, log_scale = tf.split(deltas, 2, axis=-1)
    reference_center, reference_size = center_and_size(references)
    center = reference_center + shift * reference_size
    half = reference_size * tf.exp(tf.minimum(log_scale, 2.0)) / 2
    return tf.concat([center - half, center + half], axis=-1)


def overlaps(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """The intersection over union of [N, A, 4] and [N, B, 4] boxes, as [N, A, B]."""
    first_low, first_high = tf.split(tf.expand_dims(first, 2), 2, axis=-1)
    second_low, second_high = tf.split(tf.expand_dims(second, 1), 2, axis=-1)
    shared = _area(tf.maximum(first_low, second_low), tf.minimum(first_high, second_high))
    union = _area(first_low, first_high) + _area(second_low, second_high) - shared
    return shared / tf.maximum(union, 1e-6)


def pick(values: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    """Takes each image's own rows: [N, A, ...] and [N, B] give [N, B, ...]."""
    return tf.gather(values, indices, axis=1, batch_dims=1)


def _area(low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    size = tf.maximum(high - low, 0.0)
    return size[..., 0] * size[..., 1]
