"""Stand-ins for the RoI code of other TensorFlow projects, with their names, layouts and values."""

from tensorflow_roi_pooling.compat import (
    deepsense,
    fast_rcnn,
    faster_rcnn,
    matterport,
    model_garden,
    object_detection,
    tf_image,
)

__all__ = [
    "deepsense",
    "fast_rcnn",
    "faster_rcnn",
    "matterport",
    "model_garden",
    "object_detection",
    "tf_image",
]
