"""What one RoI call computes, apart from its tensors."""

from typing import NamedTuple


class RoiSpec(NamedTuple):
    """The checked arguments of an RoI op, shared by the native and portable paths.

    The fields are the attributes of the raw ops, so SavedModels store them: never rename one, and
    give a new one a default. A method ignores the fields it does not have.
    """

    method: str
    """The public function's name, such as "roi_align"."""
    output_height: int
    output_width: int
    box_format: str = "xyxy"
    """In lower case. Relative boxes are fractions of the one map, whatever `spatial_scale` is."""
    spatial_scale: float = 1.0
    sampling_ratio: int = 0
    aligned: bool = True
    mode: str = "avg"
    clockwise: bool = False
    finest_stride: int = 1
    """The stride of a pyramid's first map. Each further map doubles it."""
    canonical_size: float = 224.0
    canonical_level: int = 4
    box_gradients: bool = False
    spatial_scale_x: float = 0.0
    """The scale of columns, or 0 if `spatial_scale` serves both axes."""
    strides: tuple[float, ...] = ()
