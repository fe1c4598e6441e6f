"""Stands in for `spatial_transform_ops` of the TensorFlow Object Detection API."""

from tensorflow_roi_pooling.python.compat.object_detection import (
    matmul_crop_and_resize,
    multilevel_matmul_crop_and_resize,
    multilevel_native_crop_and_resize,
    multilevel_roi_align,
    native_crop_and_resize,
)

__all__ = [
    "matmul_crop_and_resize",
    "multilevel_matmul_crop_and_resize",
    "multilevel_native_crop_and_resize",
    "multilevel_roi_align",
    "native_crop_and_resize",
]
