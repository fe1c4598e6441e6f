"""What one RoI call computes, and on which boxes."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.methods import BOX_FORMATS, METHODS, Border, BoxFormat, Method


class RoiSpec(NamedTuple):
    """The checked arguments of an RoI op, shared by the native and portable paths.

    The fields are the attributes of the raw ops, so SavedModels store them: never rename one, and
    give a new one a default. A method ignores the fields it does not have.
    """

    method: str
    """The public function's name, such as "roi_align"."""
    output_height: int
    output_width: int
    """These and `output_depth` are 0 if the size is known only at run time."""
    box_format: str = "xyxy"
    """In lower case. Relative boxes are fractions of the one map, whatever `spatial_scale` is."""
    spatial_scale: float = 1.0
    sampling_ratio: int = 0
    aligned: bool = True
    mode: str = "avg"
    clockwise: bool = False
    finest_stride: int = 1
    """Graphs of release 0.1 have no `strides`, but this one, which each further map doubles."""
    canonical_size: float = 224.0
    canonical_level: int = 4
    box_gradients: bool = False
    spatial_scale_x: float = 0.0
    """The scale of columns, or 0 if `spatial_scale` serves both axes."""
    strides: tuple[float, ...] = ()
    nearest: bool = False
    extrapolation_value: float = 0.0
    align_corners: bool = False
    sample_offset: float = 0.5
    """From a box's edge to its first point, in steps, unless corners are aligned."""
    sampling_ratio_x: int = 0
    """The points across a bin, or 0 if `sampling_ratio` serves both axes."""
    output_depth: int = 0
    spatial_scale_z: float = 0.0
    """The scale of a volume's slices, or 0 if `spatial_scale` serves them."""

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> "RoiSpec":
        """The spec of a node, whose strings are bytes and whose tuples are lists."""
        values: dict[str, Any] = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in attributes.items()
        }
        values["strides"] = tuple(values.get("strides", ()))
        return cls(**values)

    @property
    def kind(self) -> Method:
        return METHODS[self.method]

    @property
    def format(self) -> BoxFormat:
        return BOX_FORMATS[self.box_format]

    @property
    def output_size(self) -> tuple[int, ...]:
        return (self.output_depth, self.output_height, self.output_width)[-self.kind.axes :]

    @property
    def bins(self) -> int:
        return math.prod(self.output_size)

    @property
    def is_maximum(self) -> bool:
        """Whether a bin is a maximum, whose derivatives need winners, and not a mean."""
        return self.kind.always_maximum or self.mode == "max"

    @property
    def is_aligned(self) -> bool:
        return self.kind.always_aligned or self.aligned

    @property
    def aligns_corners(self) -> bool:
        """Whether the first and last points lie on the box's corners."""
        return self.kind.border is Border.CUT or self.align_corners

    @property
    def points_per_bin(self) -> tuple[int, ...]:
        """Along each axis. Only a fading border averages several."""
        if self.kind.border is not Border.FADE:
            return (1,) * self.kind.axes
        down = max(self.sampling_ratio, 1)
        return down, self.sampling_ratio_x or down

    @property
    def scales(self) -> tuple[float, ...]:
        """`spatial_scale` for each axis."""
        y = self.spatial_scale
        return (self.spatial_scale_z or y, y, self.spatial_scale_x or y)[-self.kind.axes :]

    def map_strides(self, num_maps: int) -> tuple[float, ...]:
        return self.strides or tuple(self.finest_stride * 2.0**m for m in range(num_maps))


class Boxes(NamedTuple):
    """A call's boxes. Once converted, the next three have their shape less its last axis."""

    coordinates: tf.Tensor
    """float32 [K, 5], [K, 4] or [batch, R, 4], with a column more if rotated, two in a volume."""
    indices: tf.Tensor | None = None
    mask: tf.Tensor | None = None
    levels: tf.Tensor | None = None
    image_meta: tf.Tensor | None = None
    """matterport's float32 [batch, 6 or more], from which its rule finds the levels."""


PER_BOX_ARGUMENTS = ("box_indices", "box_mask", "levels")
"""What users and the raw ops call the fields of `Boxes` with a value for each box."""
