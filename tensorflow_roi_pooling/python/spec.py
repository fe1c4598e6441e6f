"""What one RoI call computes: the one description of each option.

The raw ops' attributes, their reading and the core's struct follow from `RoiSpec` through
`make generate`. This module and those that it imports need no TensorFlow, and import each other by
relative names, so that the benchmarks can load them without it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

from .limits import MAX_SAMPLING_RATIO, Between, Limit, OneOf, Real
from .methods import BOX_FORMATS, METHODS, BoxFormat, Method


class RoiSpec(NamedTuple):
    """The checked arguments of an RoI op, each with its type, its limits and its default.

    SavedModels store the fields as attributes: never rename one, and add one last, with a default.
    """

    method: Annotated[str, OneOf(METHODS)]
    output_height: int
    output_width: int
    """These and `output_depth` reach `Method.max_size`, and are 0 if known only at run time."""
    box_format: Annotated[str, OneOf(BOX_FORMATS)] = "xyxy"
    """In lower case. Relative boxes are fractions of the one map, whatever `spatial_scale` is."""
    spatial_scale: Annotated[float, Real.POSITIVE] = 1.0
    sampling_ratio: Annotated[int, Between(-1, MAX_SAMPLING_RATIO)] = 0
    """0 and -1 are adaptive, or for `Grid.POINTS` one point."""
    aligned: bool = True
    mode: Annotated[str, OneOf(("avg", "max"))] = "avg"
    clockwise: bool = False
    finest_stride: int = 1
    """Graphs of release 0.1 have no `strides`, but this one, which each further map doubles."""
    canonical_size: Annotated[float, Real.POSITIVE] = 224.0
    canonical_level: Annotated[int, Between(-64, 64)] = 4
    box_gradients: bool = False
    spatial_scale_x: Annotated[float, Real.POSITIVE_OR_ZERO] = 0.0
    """The scale of columns, or 0 if `spatial_scale` serves both axes."""
    strides: tuple[float, ...] = ()
    """One for each map: positive, and increasing."""
    nearest: bool = False
    extrapolation_value: float = 0.0
    align_corners: bool = False
    sample_offset: Annotated[float, Real.FINITE] = 0.5
    """From a box's edge to its first point, in steps, unless corners are aligned."""
    sampling_ratio_x: Annotated[int, Between(0, MAX_SAMPLING_RATIO)] = 0
    """The points across a bin, or 0 if `sampling_ratio` serves both axes."""
    output_depth: int = 0
    spatial_scale_z: Annotated[float, Real.POSITIVE_OR_ZERO] = 0.0
    """The scale of a volume's slices, or 0 if `spatial_scale` serves them."""

    @classmethod
    def from_attributes(cls, attributes: Mapping[str, Any]) -> RoiSpec:
        """The spec of a node, whose strings are bytes and whose tuples are lists."""
        values: dict[str, Any] = {
            name: value.decode() if isinstance(value, bytes) else value
            for name, value in attributes.items()
        }
        values["strides"] = tuple(values.get("strides", ()))
        if method := METHODS.get(values["method"]):
            for name in LISTED_OPTIONS.difference(method.options):
                values.pop(name, None)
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
    def needs_image_size(self) -> bool:
        """Relative boxes are fractions of the one map, but no map of a pyramid is the image."""
        return self.format.relative and self.kind.pyramid

    @property
    def aligns_corners(self) -> bool:
        """Whether the first and last points lie on the box's corners."""
        return self.kind.always_aligns_corners or self.align_corners

    @property
    def points_per_bin(self) -> tuple[int, ...]:
        """Along each axis."""
        down = max(self.sampling_ratio, 1)
        return (1, down, self.sampling_ratio_x or down)[-self.kind.axes :]

    @property
    def scales(self) -> tuple[float, ...]:
        """`spatial_scale` for each axis."""
        y = self.spatial_scale
        return (self.spatial_scale_z or y, y, self.spatial_scale_x or y)[-self.kind.axes :]

    def map_strides(self, num_maps: int) -> tuple[float, ...]:
        return self.strides or tuple(self.finest_stride * 2.0**m for m in range(num_maps))


class Option(NamedTuple):
    """A field of `RoiSpec`."""

    type: Any
    limit: Limit | None = None


OPTIONS = {
    name: Option(*get_args(hint)) if get_origin(hint) is Annotated else Option(hint)
    for name, hint in get_type_hints(RoiSpec, include_extras=True).items()
}

LISTED_OPTIONS = frozenset(name for method in METHODS.values() for name in method.options)
"""The options that only some methods have."""
