"""The `PyramidROIAlign` of matterport's Mask R-CNN, as one op after the choice of levels."""

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe, dims
from tensorflow_roi_pooling.python.compat.grouped import grouped_boxes
from tensorflow_roi_pooling.python.ops import crops, tensors
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.spec import Boxes

_NAME = "matterport.pyramid_roi_align"


@public("tensorflow_roi_pooling.compat.matterport")
def pyramid_roi_align(inputs: Sequence[Any], pool_shape: Any) -> tf.Tensor:
    """Runs a bilinear `crop_and_resize` for each box, on the level that suits its size.

    Args:
        inputs: `[boxes, image_meta, P2, P3, P4, P5]`. `boxes` is `[N, R, 4]`, as normalised
            `(y1, x1, y2, x2)`, and gets no gradient. `image_meta[0, 4:6]` is the height and width
            of every image.
        pool_shape: `(height, width)`.

    Returns:
        float32 `[N, R, height, width, C]`.
    """
    if not isinstance(inputs, (list, tuple)) or len(inputs) < 6:
        got = f"{len(inputs)} items" if isinstance(inputs, (list, tuple)) else type(inputs).__name__
        raise ValueError(f"{_NAME}: inputs must be [boxes, image_meta, P2, P3, P4, P5], got {got}")
    boxes = tf.stop_gradient(tf.cast(grouped_boxes(_NAME, inputs[0]), tf.float32))
    given = Boxes(boxes, levels=_levels(boxes, _image_area(inputs[1])))
    spec, size = crops.make_spec(crops.METHOD, pool_shape)
    return crops.crop(spec, size, inputs[2:6], given, tf.float32)


def _image_area(image_meta: Any) -> tf.Tensor:
    """`[1, 1]`, or `[0, 1]` for an empty batch."""
    meta = tensors.to_tensor(_NAME, "image_meta", image_meta, tf.float32)
    shape = dims(meta)
    if shape is not None and (len(shape) != 2 or (shape[1] is not None and shape[1] < 6)):
        raise ValueError(
            f"{_NAME}: image_meta must have shape [batch, 6 or more], got {describe(shape)}"
        )
    return tf.cast(meta[:1, 4:5], tf.float32) * tf.cast(meta[:1, 5:6], tf.float32)


def _levels(boxes: tf.Tensor, image_area: tf.Tensor) -> tf.Tensor:
    """Counted from P2, which also takes a box with no area or a negative one."""
    y1, x1, y2, x2 = tf.unstack(boxes, 4, axis=-1)
    ratio = tf.sqrt((y2 - y1) * (x2 - x1)) / (224.0 / tf.sqrt(image_area))
    octaves = tf.round(tf.math.log(ratio) / math.log(2.0))
    # TensorFlow would keep int32 in host memory.
    return tf.cast(tf.where(octaves > -2.0, tf.minimum(octaves, 1.0) + 2.0, 0.0), tf.int64)
