"""The `PyramidROIAlign` of matterport's Mask R-CNN, as one op."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.ops import tensors
from tensorflow_roi_pooling.python.ops.extract import extract
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.stand_ins import grouped_boxes

__all__ = ["pyramid_roi_align"]

_METHOD = "matterport.pyramid_roi_align"


@public("matterport")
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
        raise ValueError(
            f"{_METHOD}: inputs must be [boxes, image_meta, P2, P3, P4, P5], got {got}"
        )
    meta = tf.cast(tensors.to_tensor(_METHOD, "image_meta", inputs[1], tf.float32), tf.float32)
    boxes = grouped_boxes(_METHOD, inputs[0], takes_16_bits=False)
    given = {"features": inputs[2:6], "boxes": boxes, "image_meta": meta}
    return extract(_METHOD, given | {"output_size": pool_shape, "dtype": tf.float32})
