"""The op of deepsense-ai/roi-pooling."""

from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.ops import api
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.stand_ins import as_tensor

__all__ = ["roi_pooling"]


@public("deepsense", features="input", output_size="pool_height and pool_width")
def roi_pooling(
    input: Any, rois: Any, pool_height: int, pool_width: int, name: str | None = None
) -> tf.Tensor:
    """Max-pools boxes, taking channels last and giving channels first.

    Args:
        input: [N, H, W, C].
        rois: int32 [K, 5]: image, x1, y1, x2, y2, in cells of the map, far corner included.
        pool_height: Bins per box, downwards.
        pool_width: Bins per box, across.
        name: A name for the operation.

    Returns:
        [K, C, pool_height, pool_width].
    """
    op = "deepsense.roi_pooling"
    with tf.name_scope(name or "RoiPooling") as scope:
        features = as_tensor(op, "input", input, ("N", "H", "W", "C"))
        rois = as_tensor(op, "rois", rois, ("K", 5), integer=True)
        pooled = api.roi_pooling(features, rois, (pool_height, pool_width))
        return tf.transpose(pooled, [0, 3, 1, 2], name=scope)
