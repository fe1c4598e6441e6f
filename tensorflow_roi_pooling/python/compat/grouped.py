"""Boxes as TensorFlow's detectors hold them: equally many for each image."""

from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe
from tensorflow_roi_pooling.python.ops import tensors


def grouped_boxes(method: str, boxes: Any) -> tf.Tensor:
    """`boxes` as a tensor, which must be `[N, R, 4]`."""
    tensor = tensors.to_tensor(method, "boxes", boxes, tf.float32)
    if not tensor.shape.is_compatible_with([None, None, 4]):
        raise ValueError(
            f"{method}: boxes must have shape [batch, boxes_per_image, 4], "
            f"got {describe(tensor.shape)}"
        )
    return tensor if tensor.shape.rank else tf.ensure_shape(tensor, [None, None, 4])
