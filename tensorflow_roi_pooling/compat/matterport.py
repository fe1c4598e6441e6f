"""Stands in for the `PyramidROIAlign` layer of matterport's Mask R-CNN."""

from tensorflow_roi_pooling.python.compat.matterport import pyramid_roi_align

__all__ = ["pyramid_roi_align"]
