"""Stands in for `official.vision.ops.spatial_transform_ops` of Model Garden."""

from tensorflow_roi_pooling.python.compat.model_garden import multilevel_crop_and_resize

__all__ = ["multilevel_crop_and_resize"]
