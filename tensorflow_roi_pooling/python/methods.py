"""Each method as a preset of independent rules, and each box format.

`make generate` gives the kernels these tables. Nothing else knows whose op a method follows.
"""

import enum
from typing import Any, NamedTuple

from .limits import MAX_CROP_SIZE, MAX_OUTPUT_SIZE


class Grid(enum.Enum):
    """Where a bin reads its map. Each grid has a header in cc/core/grids."""

    CELLS = enum.auto()
    """A rectangle of whole cells."""
    SAMPLES = enum.auto()
    """Bilinear samples along the map's axes."""
    ROTATED_SAMPLES = enum.auto()
    """Bilinear samples along the box's axes."""
    POINTS = enum.auto()
    """Evenly spaced samples along the map's axes, with a `Border`."""
    AREAS = enum.auto()
    """The whole bilinear surface, which is 0 off the map."""


class Border(enum.Enum):
    """What a sample of `Grid.POINTS` gives past the centres of the outermost cells."""

    CUT = enum.auto()
    """The extrapolation value."""
    FADE = enum.auto()
    """A blend with cells off the map, which hold the extrapolation value."""
    EXTEND = enum.auto()
    """The line through the first two cells, or at the other end the last cell."""


class Levels(enum.Enum):
    """Which map a box takes, unless the caller gives its level."""

    ONE_MAP = enum.auto()
    """There is only one, and so no levels."""
    FIRST = enum.auto()
    """The first, of several of any sizes."""
    BY_SIZE = enum.auto()
    """`floor(canonical_level + log2(sqrt(area) / canonical_size) + 1e-6)`, among `strides`."""
    BY_EXACT_SIZE = enum.auto()
    """As `BY_SIZE`, with nothing added for a size that just misses a level."""
    BY_SIZE_IN_IMAGE = enum.auto()
    """The nearest level from 2 on, for a normalised box's size in the pixels of `image_meta`."""


class Extent(enum.Enum):
    """How much of each map `Grid.POINTS` reads."""

    WHOLE = enum.auto()
    HALVED = enum.auto()
    """No more than the first map's size, halved and rounded down for each map before this one."""


class Method(NamedTuple):
    """One RoI function, as the rest of the package and the kernels see it."""

    grid: Grid
    options: tuple[str, ...]
    """The fields of `RoiSpec` that it takes. Those that only others list keep their defaults."""
    levels: Levels = Levels.ONE_MAP
    axes: int = 2
    """3 for a volume, whose map and output have a depth before their height."""
    always_maximum: bool = False
    """The other methods take a mean, unless `mode` is "max"."""
    position_sensitive: bool = False
    """Each bin has channels of its own."""
    normalized: bool = False
    """In its boxes, 0 and 1 are the centres of the first and last cells of the box's map."""
    reads_bytes: bool = False
    """Its maps may be uint8 or bool, which gives a float32 output."""
    border: Border = Border.CUT
    extent: Extent = Extent.WHOLE
    always_aligns_corners: bool = False
    """The first and last points lie on the box's corners, without `align_corners`."""
    slopes_divide_first: bool = False
    """In the gradient to the boxes alone, the step between points is the box's length times the
    cells per step. That rounding decides whether a point on the map's edge has a slope."""
    size_name: str = "output_size"
    """What messages call the output's size."""

    @property
    def is_rotated(self) -> bool:
        return self.grid is Grid.ROTATED_SAMPLES

    @property
    def pyramid(self) -> bool:
        """Whether its maps have strides, and go from the finest to the coarsest."""
        return "strides" in self.options

    @property
    def max_size(self) -> int:
        """The most bins along an axis."""
        return MAX_CROP_SIZE if self.grid is Grid.POINTS else MAX_OUTPUT_SIZE

    @property
    def columns(self) -> int:
        """How many numbers make one box, without its image index."""
        return 2 * self.axes + self.is_rotated

    @property
    def axis_names(self) -> tuple[str, ...]:
        return ("depth", "height", "width")[-self.axes :]


_PYRAMID = ("strides", "canonical_size", "canonical_level")
_ALIGN = ("sampling_ratio", "aligned", "mode", "box_gradients")
_ROTATED = ("sampling_ratio", "aligned", "clockwise")
_POINTS = Method(Grid.POINTS, (), reads_bytes=True)
_CROP = _POINTS._replace(
    options=("nearest", "extrapolation_value", "box_gradients"),
    normalized=True,
    always_aligns_corners=True,
    slopes_divide_first=True,
    size_name="crop_size",
)

METHODS = {
    "roi_pooling": Method(Grid.CELLS, ("spatial_scale",), always_maximum=True),
    "roi_align": Method(Grid.SAMPLES, ("spatial_scale", *_ALIGN), reads_bytes=True),
    "multilevel_roi_align": Method(Grid.SAMPLES, (*_PYRAMID, *_ALIGN), Levels.BY_SIZE),
    "roi_align_rotated": Method(Grid.ROTATED_SAMPLES, ("spatial_scale", *_ROTATED)),
    "ps_roi_pooling": Method(Grid.CELLS, ("spatial_scale",), position_sensitive=True),
    "ps_roi_align": Method(
        Grid.SAMPLES, ("spatial_scale", "sampling_ratio"), position_sensitive=True
    ),
    "crop_and_resize": _CROP._replace(levels=Levels.FIRST),
    "object_detection.multilevel_roi_align": _POINTS._replace(
        options=(
            *("sampling_ratio", "sampling_ratio_x", "align_corners"),
            *("extrapolation_value", "box_gradients"),
        ),
        levels=Levels.FIRST,
        normalized=True,
        border=Border.FADE,
    ),
    "model_garden.multilevel_crop_and_resize": _POINTS._replace(
        options=("strides", "sample_offset", "box_gradients"),
        levels=Levels.BY_EXACT_SIZE,
        border=Border.EXTEND,
        extent=Extent.HALVED,
    ),
    "precise_roi_pooling": Method(Grid.AREAS, ("spatial_scale", "box_gradients")),
    "roi_align_3d": Method(
        Grid.SAMPLES, ("spatial_scale", "sampling_ratio", "aligned", "box_gradients"), axes=3
    ),
    "crop_and_resize_3d": _CROP._replace(axes=3),
    "matterport.pyramid_roi_align": _CROP._replace(
        options=(), levels=Levels.BY_SIZE_IN_IMAGE, size_name="pool_shape"
    ),
    "multilevel_roi_pooling": Method(Grid.CELLS, _PYRAMID, Levels.BY_SIZE, always_maximum=True),
    "multilevel_roi_align_rotated": Method(
        Grid.ROTATED_SAMPLES, (*_PYRAMID, *_ROTATED), Levels.BY_SIZE
    ),
}

METHOD_WITH_IMAGE_META = "matterport.pyramid_roi_align"
"""What a node with that input computes. Release 0.2 stored such a node as "crop_and_resize"."""


class Layout(enum.Enum):
    """What the two pairs of numbers in an upright box are."""

    CORNERS = enum.auto()
    CORNER_AND_SIZE = enum.auto()
    CENTER_AND_SIZE = enum.auto()

    def corners(self, first: Any, second: Any) -> tuple[Any, Any]:
        """The near and far corners, given the two pairs as tensors."""
        if self is Layout.CORNER_AND_SIZE:
            return first, first + second
        if self is Layout.CENTER_AND_SIZE:
            return first - second * 0.5, first + second * 0.5
        return first, second


class BoxFormat(NamedTuple):
    layout: Layout
    y_first: bool = False
    """Whether a corner's numbers go in the order of the map's axes, and not the reverse."""
    relative: bool = False
    axes: int = 2


def corner_format(axes: int, y_first: bool) -> str:
    """The name of the format of two absolute corners."""
    return 2 * ("zyx"[-axes:] if y_first else "xyz"[:axes])


BOX_FORMATS = {
    "xyxy": BoxFormat(Layout.CORNERS),
    "yxyx": BoxFormat(Layout.CORNERS, y_first=True),
    "xywh": BoxFormat(Layout.CORNER_AND_SIZE),
    "center_xywh": BoxFormat(Layout.CENTER_AND_SIZE),
    "rel_xyxy": BoxFormat(Layout.CORNERS, relative=True),
    "rel_yxyx": BoxFormat(Layout.CORNERS, y_first=True, relative=True),
    "center_yxhw": BoxFormat(Layout.CENTER_AND_SIZE, y_first=True),
    "rel_xywh": BoxFormat(Layout.CORNER_AND_SIZE, relative=True),
    "rel_center_xywh": BoxFormat(Layout.CENTER_AND_SIZE, relative=True),
    "xyzxyz": BoxFormat(Layout.CORNERS, axes=3),
    "zyxzyx": BoxFormat(Layout.CORNERS, y_first=True, axes=3),
}
