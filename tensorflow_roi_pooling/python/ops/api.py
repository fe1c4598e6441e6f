"""The public RoI functions. Each has a signature and docs, and hands all it gets to `extract`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tensorflow_roi_pooling.python.ops import tensors
from tensorflow_roi_pooling.python.ops.extract import choose_levels, extract
from tensorflow_roi_pooling.python.ops.public import Function, public

__all__ = [
    "assign_levels",
    "crop_and_resize",
    "crop_and_resize_3d",
    "multilevel_roi_align",
    "multilevel_roi_align_rotated",
    "multilevel_roi_pooling",
    "precise_roi_pooling",
    "ps_roi_align",
    "ps_roi_pooling",
    "roi_align",
    "roi_align_3d",
    "roi_align_rotated",
    "roi_pooling",
]

OutputSize: TypeAlias = int | Sequence[int] | tf.Tensor
Scale: TypeAlias = float | Sequence[float] | tf.Tensor
Strides: TypeAlias = Sequence[float] | Mapping[Any, float]

_HOW_TO_RUN = """data_format: "channels_last" ("NHWC") or "channels_first" ("NCHW"), for the input
            and the output.
        implementation: "native" (compiled kernels), "portable" (stock TensorFlow ops), or "auto",
            which is native wherever that is loaded.
        validate_boxes: Whether a bad image index, level or coordinate raises
            `InvalidArgumentError` on every device, outside XLA. It makes a GPU wait.
        name: In a graph, the name of the output, and the scope of the ops that make it."""
_SHARED_DOCS = {
    "how_to_run": _HOW_TO_RUN,
    "features": """features: `[N, H, W, C]`, in float16, bfloat16, float32 or float64.""",
    "boxes": """boxes: Boxes in image units. One of: `[K, 5]`, an image index and then the box;
            `[K, 4]` with `box_indices`; `[N, R, 4]`; a `RaggedTensor` `[N, None, 4]`; a list of
            N tensors or arrays `[R_i, 4]`; or Keras's dict of "boxes" and "labels". An image index
            or a label of -1 is padding and gives zeros. A NaN or infinite coordinate gives NaN for
            that box.
        output_size: The bins in each box, `ph` by `pw`: an int or `(height, width)`. A tensor's
            value must be known at trace time.""",
    "spatial_scale": """spatial_scale: Map cells per image unit, such as 1 / 16, or
            `(scale_y, scale_x)`. It may be a tensor, which gets no gradient.""",
    "sampling_ratio": """sampling_ratio: Samples per bin along each axis. 0 or -1 takes as many as
            the bin is cells long, rounded up.""",
    "aligned": """aligned: True shifts boxes by half a cell, so that cell `i` covers `[i, i + 1)`.
            False is the original Mask R-CNN rule: no shift, and no box smaller than a cell.""",
    "mode": """mode: "avg" or "max", of each bin's samples.
        box_gradients: Whether box coordinates get a gradient. Needs `mode="avg"`.""",
    "maps": """features: 1 to 8 maps `[N, H_i, W_i, C]`, all float16, bfloat16, float32 or float64.
            A list goes from the finest to the coarsest. A dict is matched to a dict of `strides`
            by key, or else sorted by size, or by the numbers in its keys.""",
    "pyramid": """strides: Image units per cell of each map: increasing numbers, or a dict of them.
        canonical_size: The side of a square box that just reaches `canonical_level`.
        canonical_level: See `multilevel_roi_align`.
        levels: int32 or int64, in the boxes' shape without their last axis: each box's map,
            counted from the finest, in place of the choice by size. -1 is padding.""",
    "image_size": """image_size: `(height, width)`, numbers or a tensor. Relative boxes need it,
            and here are fractions of it.""",
    "keywords": f"""box_indices: int32 or int64 `[K]`, each box's image. Not needed if N is 1.
        box_mask: bool, in the boxes' shape without their last axis. False marks padding.
        box_format: "xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw", "rel_xyxy", "rel_yxyx",
            "rel_xywh" or "rel_center_xywh". Relative boxes are fractions of the map, whatever
            `spatial_scale` is.
        {_HOW_TO_RUN}""",
    "output": """`[K, ph, pw, C]` in the features' dtype and the boxes' order. `[N, R, 4]` boxes
        give `[N, R, ph, pw, C]`, and ragged boxes a ragged `[N, None, ph, pw, C]`.""",
}


def _public(**own_names: str) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        function.__doc__ = function.__doc__ and function.__doc__.format(**_SHARED_DOCS)
        return public(**own_names)(function)

    return decorate


@_public()
def roi_pooling(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    return_argmax: bool = False,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Takes the maximum of each bin of each box, as in Fast R-CNN.

    A box's corners are scaled and rounded to cells, and both are included. A bin with no cell in
    the map gives 0. The gradient goes to the first largest cell in row-major order.

    Args:
        {features}
        {boxes}
        {spatial_scale}
        return_argmax: Whether to return the winning cells too.
        {keywords}

    Returns:
        {output}
        With `return_argmax`, a pair: that, and int32 `y * W + x` in its shape, -1 for an empty bin.
    """
    return extract("roi_pooling", locals())


@_public()
def roi_align(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
    box_gradients: bool = False,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Pools bilinear samples in each bin of each box, as in Mask R-CNN.

    Nothing is rounded. A sample more than one cell outside the map counts as 0.

    Args:
        {features}
            Or uint8 or bool, such as masks, which are read as they are and give float32.
        {boxes}
        {spatial_scale}
        {sampling_ratio}
        {aligned}
        {mode}
        {keywords}

    Returns:
        {output}
    """
    return extract("roi_align", locals())


@_public()
def precise_roi_pooling(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    box_gradients: bool = True,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Takes the exact mean of the bilinear surface over each bin of each box, as in IoU-Net.

    Cell `i` lies at position `i`, and cells off the map are 0. A box with no area gives 0. There
    are no samples, so the gradient to the boxes is continuous.

    Args:
        {features}
        {boxes}
        {spatial_scale}
        box_gradients: Whether box coordinates get a gradient.
        {keywords}

    Returns:
        {output}
    """
    return extract("precise_roi_pooling", locals())


@_public()
def multilevel_roi_align(
    features: Sequence[Any] | Mapping[Any, Any],
    boxes: Any,
    output_size: OutputSize,
    *,
    strides: Strides,
    canonical_size: float = 224,
    canonical_level: int = 4,
    sampling_ratio: int = 0,
    aligned: bool = True,
    mode: str = "avg",
    box_gradients: bool = False,
    levels: Any = None,
    image_size: Any = None,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Runs `roi_align` for each box on the map of a feature pyramid that suits its size.

    A box takes the coarsest map with
    `log2(stride) <= canonical_level + log2(sqrt(area) / canonical_size)`, or else the finest.

    Args:
        {maps}
        {boxes}
        {pyramid}
        {sampling_ratio}
        {aligned}
        {mode}
        {image_size}
        {keywords}

    Returns:
        {output}
    """
    return extract("multilevel_roi_align", locals())


@_public()
def multilevel_roi_pooling(
    features: Sequence[Any] | Mapping[Any, Any],
    boxes: Any,
    output_size: OutputSize,
    *,
    strides: Strides,
    canonical_size: float = 224,
    canonical_level: int = 4,
    return_argmax: bool = False,
    levels: Any = None,
    image_size: Any = None,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Runs `roi_pooling` for each box on the map that `multilevel_roi_align` would choose.

    Args:
        {maps}
        {boxes}
        {pyramid}
        return_argmax: Whether to return the winning cells too.
        {image_size}
        {keywords}

    Returns:
        {output}
        With `return_argmax`, a pair: that, and int32 `y * W + x` in the box's own map, or -1.
    """
    return extract("multilevel_roi_pooling", locals())


@_public()
def multilevel_roi_align_rotated(
    features: Sequence[Any] | Mapping[Any, Any],
    boxes: Any,
    output_size: OutputSize,
    *,
    strides: Strides,
    canonical_size: float = 224,
    canonical_level: int = 4,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    levels: Any = None,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Runs `roi_align_rotated` for each box on the map of a pyramid that suits its area, `w * h`.

    The arguments that are not listed here, and the result, are that function's.

    Args:
        {maps}
        {pyramid}
    """
    return extract("multilevel_roi_align_rotated", locals())


@_public()
def assign_levels(
    boxes: Any,
    *,
    strides: Strides,
    canonical_size: float = 224,
    canonical_level: int = 4,
    rotated: bool = False,
    image_size: Any = None,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    name: str | None = None,
) -> Any:
    """Returns the map that `multilevel_roi_align`, given the same arguments, chooses for each box.

    With `rotated`, the boxes and the choice are those of `multilevel_roi_align_rotated`.

    Returns:
        int32 indices from the finest map, and -1 for padding, which `levels=` takes as they are.
        They have the boxes' shape without its last axis. A list of boxes gives them end to end.
    """
    return choose_levels(**locals())


@_public()
def roi_align_rotated(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    clockwise: bool = False,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Averages bilinear samples in each bin of each rotated box.

    A box is `(cx, cy, w, h, angle)`, the angle in radians. So every form of `boxes` below has one
    more column, `box_format` stays at its default, and `spatial_scale` is one number.

    Args:
        {features}
        {boxes}
        {spatial_scale}
        {sampling_ratio}
        {aligned}
        clockwise: Whether a positive angle turns the box clockwise, with y pointing down.
        {keywords}

    Returns:
        {output}
    """
    return extract("roi_align_rotated", locals())


@_public()
def ps_roi_pooling(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Averages each bin of each box over that bin's own channels, as in R-FCN.

    Output `[k, i, j, c]` reads channel `(c * ph + i) * pw + j`. A box's corners are scaled and
    rounded to cells, and the far one is excluded. A bin with no cell in the map gives 0.

    Args:
        features: `[N, H, W, C * ph * pw]`, in float16, bfloat16, float32 or float64.
        {boxes}
        {spatial_scale}
        {keywords}

    Returns:
        {output}
    """
    return extract("ps_roi_pooling", locals())


@_public()
def ps_roi_align(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    sampling_ratio: int = 0,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyxy",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Averages bilinear samples in each bin of each box, over that bin's own channels.

    Output `[k, i, j, c]` reads channel `(c * ph + i) * pw + j`, at the samples of an aligned
    `roi_align`.

    Args:
        features: `[N, H, W, C * ph * pw]`, in float16, bfloat16, float32 or float64.
        {boxes}
        {spatial_scale}
        {sampling_ratio}
        {keywords}

    Returns:
        {output}
    """
    return extract("ps_roi_align", locals())


@_public()
def roi_align_3d(
    features: Any,
    boxes: Any,
    output_size: OutputSize,
    *,
    spatial_scale: Scale = 1.0,
    sampling_ratio: int = 0,
    aligned: bool = True,
    box_gradients: bool = False,
    box_indices: Any = None,
    box_mask: Any = None,
    box_format: str = "xyzxyz",
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> Any:
    """Averages trilinear samples in each bin of each box of a volume: `roi_align` on three axes.

    The arguments that are not listed here are that function's.

    Args:
        features: `[N, D, H, W, C]`, in float16, bfloat16, float32 or float64.
        boxes: In any form of `roi_align`'s, with 6 numbers to a box in place of 4.
        output_size: The bins in each box: an int or `(pd, ph, pw)`.
        spatial_scale: Map cells per image unit: a number or `(scale_z, scale_y, scale_x)`. It may
            be a tensor, which gets no gradient.
        box_format: "xyzxyz" is `(x1, y1, z1, x2, y2, z2)`, where z runs along D. "zyxzyx" is the
            order of the volume's axes.
        data_format: "channels_last" ("NDHWC") or "channels_first" ("NCDHW").

    Returns:
        `[K, pd, ph, pw, C]`, or with boxes that are grouped by image `[N, R, pd, ph, pw, C]`.
    """
    return extract("roi_align_3d", locals())


@_public(features="image")
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
    *,
    dtype: Any = tf.float32,
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
) -> tf.Tensor:
    """Resamples each box of an image, as `tf.image.crop_and_resize` does on the CPU.

    The first and last samples lie on the box's corners, and an inverted box is mirrored. Both the
    image and the boxes get a gradient.

    Args:
        image: `[N, H, W, C]`, of floats, integers or bools.
        boxes: `[K, 4]`, as `(y1, x1, y2, x2)`. 0 and 1 are the centres of the first and last cells.
            A NaN or infinite coordinate gives NaN for that box.
        box_indices: `[K]`, each box's image. -1 is padding and gives zeros.
        crop_size: `(height, width)` or an int, up to 16384. Outside XLA it may be a tensor whose
            value is known only at run time.
        method: "bilinear" or "nearest".
        extrapolation_value: The output for a sample past the centres of the outermost cells.
        dtype: The output's: float16, bfloat16, float32 or float64.
        {how_to_run}

    Returns:
        `[K, height, width, C]`.
    """
    return crop("crop_and_resize", [image], locals())


@_public(features="image")
def crop_and_resize_3d(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "trilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
    *,
    dtype: Any = tf.float32,
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
) -> tf.Tensor:
    """Resamples each box of a volume: `crop_and_resize` on three axes.

    The arguments that are not listed here are that function's.

    Args:
        image: `[N, D, H, W, C]`, of floats, integers or bools.
        boxes: `[K, 6]`, as `(z1, y1, x1, z2, y2, x2)`: the order of the volume's axes. 0 and 1 are
            the centres of the first and last cells.
        crop_size: `(depth, height, width)` or an int.
        method: "trilinear" or "nearest".
        data_format: "channels_last" ("NDHWC") or "channels_first" ("NCDHW").

    Returns:
        `[K, depth, height, width, C]`.
    """
    return crop("crop_and_resize_3d", image, locals())


def crop(op: str, features: Any, keywords: dict[str, Any]) -> Any:
    if (indices := tensors.as_integers(keywords["box_indices"])) is None:
        raise TypeError(f"{op}: box_indices must hold each box's image, got None")
    del keywords["image"]
    renamed = {"features": features, "output_size": keywords.pop("crop_size")}
    return extract(op, keywords | renamed | {"box_indices": indices, "box_gradients": True})
