"""What each method and each box format is. cc/core/methods.h has the same tables."""

import enum
from typing import NamedTuple

import tensorflow as tf


class Grid(enum.Enum):
    """Which cells a bin reads."""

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


class Method(NamedTuple):
    """One RoI function, as the rest of the package sees it."""

    grid: Grid
    options: tuple[str, ...]
    """Its own keywords that `arguments.make_spec` takes."""
    always_maximum: bool = False
    """The others take a mean, unless `mode` is "max"."""
    always_aligned: bool = False
    position_sensitive: bool = False
    """Each bin has channels of its own."""
    pyramid: bool = False
    """It has several maps, finest first, and so levels."""
    several_maps: bool = False
    """It may have several maps of any sizes. A box without a level takes the first."""
    normalized: bool = False
    """In its boxes, 0 and 1 are the centres of the first and last cells of the box's map."""
    border: Border | None = None
    axes: int = 2
    """3 for a volume, whose map and output have a depth before their height."""
    size_name: str = "output_size"
    """What messages call the output's size."""

    @property
    def is_rotated(self) -> bool:
        return self.grid is Grid.ROTATED_SAMPLES

    @property
    def reads_uint8(self) -> bool:
        """Whether its maps may be uint8, which gives a float32 output."""
        return self.grid is Grid.POINTS

    @property
    def columns(self) -> int:
        """How many numbers make one box, without its image index."""
        return 2 * self.axes + self.is_rotated

    @property
    def axis_names(self) -> tuple[str, ...]:
        return ("depth", "height", "width")[-self.axes :]


_ALIGN = ("sampling_ratio", "aligned", "mode", "box_gradients")

METHODS = {
    "roi_pooling": Method(Grid.CELLS, ("spatial_scale",), always_maximum=True),
    "roi_align": Method(Grid.SAMPLES, ("spatial_scale", *_ALIGN)),
    "multilevel_roi_align": Method(
        Grid.SAMPLES, ("strides", "canonical_size", "canonical_level", *_ALIGN), pyramid=True
    ),
    "roi_align_rotated": Method(
        Grid.ROTATED_SAMPLES, ("spatial_scale", "sampling_ratio", "aligned", "clockwise")
    ),
    "ps_roi_pooling": Method(Grid.CELLS, ("spatial_scale",), position_sensitive=True),
    "ps_roi_align": Method(
        Grid.SAMPLES,
        ("spatial_scale", "sampling_ratio"),
        always_aligned=True,
        position_sensitive=True,
    ),
    "crop_and_resize": Method(
        Grid.POINTS,
        ("nearest", "extrapolation_value", "box_gradients"),
        several_maps=True,
        normalized=True,
        border=Border.CUT,
        size_name="crop_size",
    ),
    "object_detection.multilevel_roi_align": Method(
        Grid.POINTS,
        (
            "sampling_ratio",
            "sampling_ratio_x",
            "align_corners",
            "extrapolation_value",
            "box_gradients",
        ),
        several_maps=True,
        normalized=True,
        border=Border.FADE,
    ),
    "model_garden.multilevel_crop_and_resize": Method(
        Grid.POINTS,
        ("strides", "sample_offset", "box_gradients"),
        pyramid=True,
        border=Border.EXTEND,
    ),
    "precise_roi_pooling": Method(Grid.AREAS, ("spatial_scale", "box_gradients")),
    "roi_align_3d": Method(
        Grid.SAMPLES, ("spatial_scale", "sampling_ratio", "aligned", "box_gradients"), axes=3
    ),
    "crop_and_resize_3d": Method(
        Grid.POINTS,
        ("nearest", "extrapolation_value", "box_gradients"),
        normalized=True,
        border=Border.CUT,
        axes=3,
        size_name="crop_size",
    ),
}


class Layout(enum.Enum):
    """What the two pairs of numbers in an upright box are."""

    CORNERS = enum.auto()
    CORNER_AND_SIZE = enum.auto()
    CENTER_AND_SIZE = enum.auto()

    def corners(self, first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The near and far corners, given the two pairs."""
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
