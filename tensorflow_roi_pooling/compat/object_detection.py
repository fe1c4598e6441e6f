"""The crops of the Object Detection API's `spatial_transform_ops`, each as one op.

All take `[N, R, 4]` boxes, as `(y1, x1, y2, x2)`, where 0 and 1 are the centres of the first and
last cells of the box's map. They return `[N, R, height, width, C]`, and boxes get a gradient.
`box_levels` is `[N, R]`, each box's place in the list of maps, or None for the first.
"""

import functools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.limits import MAX_SAMPLING_RATIO
from tensorflow_roi_pooling.python.ops import arguments, pyramid, tensors
from tensorflow_roi_pooling.python.ops.extract import extract
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.stand_ins import grouped_boxes

__all__ = [
    "matmul_crop_and_resize",
    "multilevel_matmul_crop_and_resize",
    "multilevel_native_crop_and_resize",
    "multilevel_roi_align",
    "native_crop_and_resize",
]

_ALIGN, _CROP = "object_detection.multilevel_roi_align", "crop_and_resize"
_public = functools.partial(public, "object_detection", levels="box_levels")


@_public()
def multilevel_roi_align(
    features: Sequence[Any],
    boxes: Any,
    box_levels: Any,
    output_size: Any,
    num_samples_per_cell_y: int = 1,
    num_samples_per_cell_x: int = 1,
    align_corners: bool = False,
    extrapolation_value: float = 0.0,
    scope: str | None = None,
) -> tf.Tensor:
    """Averages bilinear samples in each bin, on 1 to 8 maps of any sizes, in their dtype.

    Cells off the map hold `extrapolation_value`. With `align_corners` the first and last samples
    lie on the box's corners, and otherwise half a step inside them.
    """
    options = {
        "sampling_ratio": _samples("num_samples_per_cell_y", num_samples_per_cell_y),
        "sampling_ratio_x": _samples("num_samples_per_cell_x", num_samples_per_cell_x),
        "align_corners": align_corners,
        "extrapolation_value": extrapolation_value,
    }
    boxes = grouped_boxes(_ALIGN, boxes, takes_16_bits=True)
    given = {"features": features, "boxes": boxes, "levels": box_levels, "output_size": output_size}
    return extract(_ALIGN, given | options | {"box_gradients": True, "name": scope})


@_public(features="images", output_size="crop_size")
def multilevel_matmul_crop_and_resize(
    images: Sequence[Any],
    boxes: Any,
    box_levels: Any,
    crop_size: Any,
    extrapolation_value: float = 0.0,
    scope: str | None = None,
) -> tf.Tensor:
    """`multilevel_roi_align` with aligned corners and one sample a bin."""
    return multilevel_roi_align(
        images, boxes, box_levels, crop_size, 1, 1, True, extrapolation_value, scope
    )


@_public(features="image", output_size="crop_size")
def matmul_crop_and_resize(
    image: Any,
    boxes: Any,
    crop_size: Any,
    extrapolation_value: float = 0.0,
    scope: str | None = None,
) -> tf.Tensor:
    """`multilevel_matmul_crop_and_resize` on one map."""
    return multilevel_roi_align(
        [image], boxes, None, crop_size, 1, 1, True, extrapolation_value, scope
    )


@_public(features="images")
def multilevel_native_crop_and_resize(
    images: Sequence[Any], boxes: Any, box_levels: Any, crop_size: Any, scope: str | None = None
) -> tf.Tensor:
    """A bilinear `crop_and_resize` of each box on its own map, in float32.

    Levels may be floats. A box whose level is that of no map gives zeros.
    """
    return _native(images, boxes, box_levels, crop_size, scope)


@_public(features="image")
def native_crop_and_resize(
    image: Any, boxes: Any, crop_size: Any, scope: str | None = None
) -> tf.Tensor:
    """`multilevel_native_crop_and_resize` on one map."""
    return _native([image], boxes, None, crop_size, scope)


def _native(images: Any, boxes: Any, levels: Any, size: Any, name: str | None) -> tf.Tensor:
    if levels is not None:
        levels = _matching_map(levels, len(pyramid.list_maps(_CROP, images)))
    boxes = grouped_boxes(_CROP, boxes, takes_16_bits=False)
    given = {"features": images, "boxes": boxes, "levels": levels, "output_size": size}
    return extract(_CROP, given | {"box_gradients": True, "dtype": tf.float32, "name": name})


def _matching_map(box_levels: Any, num_maps: int) -> tf.Tensor:
    """The int64 levels, with the -1 of padding wherever no map has that number."""
    levels = tensors.to_tensor(_CROP, "levels", box_levels, None)
    if not tensors.is_real(levels.dtype):
        raise TypeError(f"{_CROP}: levels must hold numbers, got {levels.dtype.name}")
    levels = tf.cast(levels, tf.float32)
    has_map = (levels >= 0) & (levels < num_maps) & tf.equal(levels, tf.floor(levels))
    return tf.cast(tf.where(has_map, levels, -1.0), tf.int64)


def _samples(name: str, value: Any) -> int:
    return arguments.check_integer(_ALIGN, name, value, 1, MAX_SAMPLING_RATIO)
