"""The public function."""

from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python import rules
from tensorflow_roi_pooling.python.checks import Checks, describe
from tensorflow_roi_pooling.python.limits import MAX_MAP_SIDE, Real
from tensorflow_roi_pooling.python.masks import native, portable
from tensorflow_roi_pooling.python.masks.portable import NAME
from tensorflow_roi_pooling.python.methods import BOX_FORMATS, BoxFormat
from tensorflow_roi_pooling.python.ops import arguments, precision, runtime, tensors
from tensorflow_roi_pooling.python.ops.extract import name_scope
from tensorflow_roi_pooling.python.ops.inputs import to_box_mask, to_coordinates
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.portable.shapes import Size, with_shape

_SIZE_RULE = f"image_size must be (height, width), each a whole number from 0 to {MAX_MAP_SIDE}"


@public()
def paste_masks(
    masks: Any,
    boxes: Any,
    image_size: Any,
    *,
    threshold: float | tf.Tensor | None = 0.5,
    box_mask: Any = None,
    box_format: str = "xyxy",
    implementation: str = "auto",
    name: str | None = None,
) -> tf.Tensor:
    """Stretches each mask over its box, in an image of its own.

    Pixel row y reads a mask of h rows bilinearly at `(y + 0.5 - y1) / (y2 - y1) * h - 0.5`, with
    zeros around the mask. So do the columns.

    Args:
        masks: `[K, h, w]` or `[N, R, h, w]` probabilities, which are read as float32.
        boxes: `[K, 4]` or `[N, R, 4]`, in the image's pixels.
        image_size: (H, W). Outside XLA it may be known only at run time.
        threshold: A pixel is true from this value up. None gives the values themselves.
        box_mask: bool `[K]` or `[N, R]`. False marks padding, whose image is all false.
        box_format: "xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw", or a relative one.
        implementation: "native" (compiled kernels), "portable" (stock TensorFlow ops), or "auto",
            which is native wherever that is loaded.
        name: In a graph, the name of the output, and the scope of the ops that make it.

    Returns:
        `[K, H, W]` or `[N, R, H, W]`: bool, or without a threshold float32, which passes
        gradients to the masks and the boxes.
    """
    with name_scope(NAME, name) as scope:
        threshold, layout = check_options(threshold, box_format, implementation)
        masks, boxes = _masks_and_boxes(masks, boxes)
        size = check_size(image_size)
        boxes = _corners(boxes, layout, size)
        if box_mask is not None:
            boxes = _without_padding(boxes, to_box_mask(NAME, box_mask))
        run = native.paste if runtime.use_native(NAME, implementation) else portable.paste
        bar = tf.cast(0.0 if threshold is None else threshold, tf.float32)
        dtype = tf.float32 if threshold is None else tf.bool
        images = run(masks, boxes, tf.zeros([*size, 0]), bar, dtype)
        return tensors.named(scope, [images])[0] if name else images


def check_options(threshold: Any, box_format: Any, implementation: Any) -> tuple[Any, BoxFormat]:
    arguments.check_choice(NAME, "implementation", implementation, arguments.IMPLEMENTATIONS)
    if tensors.holds_tensor(threshold):
        threshold = tensors.to_scalar(NAME, "threshold", threshold, tensors.is_real, "a number")
    elif threshold is not None:
        plain = tensors.to_plain(NAME, "threshold", threshold)
        threshold = arguments.check_real(NAME, "threshold", plain, Real.FINITE)
    return threshold, BOX_FORMATS[arguments.check_box_format(NAME, box_format, [2])]


def check_size(value: Any) -> list[Size]:
    """The height and the width. Detectors often hold them as floats."""
    if isinstance(value, tf.TensorShape | list | tuple):
        parts = [_side(part, value) for part in value]
    else:
        tensor = tensors.to_tensor(NAME, "image_size", value, None)
        is_pair = tensor.shape.is_compatible_with([2])
        parts = [_side(part, value) for part in tf.unstack(tensor, 2)] if is_pair else []
    if len(parts) != 2:
        raise ValueError(f"{NAME}: {_SIZE_RULE}, got {value!r}")
    return parts


def _side(part: Any, whole: Any) -> Size:
    precision.refuse_16_bits(NAME, "image_size", part)
    side = tensors.to_scalar(NAME, "image_size", part, tensors.is_real, "two numbers")
    checks = Checks(NAME, at_run_time=True)
    if (known := tf.get_static_value(side)) is not None:
        is_right = bool(0 <= known <= MAX_MAP_SIDE and known == int(known))
        checks.require(is_right, f"{_SIZE_RULE}, got {whole!r}")
        return int(known)
    pixels = tf.cast(side, tf.int32)
    is_whole = tf.equal(tf.cast(pixels, side.dtype), side)
    is_side = is_whole & (pixels >= 0) & (pixels <= MAX_MAP_SIDE)
    checks.require(is_side, f"{_SIZE_RULE}, got ", side)
    # XLA and the converters drop the assertion, but refuse a negative size.
    return tf.where(is_side, checks.after(pixels), -1)


def _masks_and_boxes(masks: Any, boxes: Any) -> tuple[tf.Tensor, tf.Tensor]:
    masks = tensors.ranked(NAME, "masks", tensors.to_tensor(NAME, "masks", masks, tf.float32))
    if not (tensors.is_real(masks.dtype) or masks.dtype.is_bool):
        raise TypeError(f"{NAME}: masks must hold numbers, got {masks.dtype.name}")
    boxes = tensors.ranked(NAME, "boxes", to_coordinates(NAME, boxes))
    if boxes.shape[-1:] == [0]:  # Empty lists lack their last axes.
        if masks.shape.as_list() == boxes.shape.as_list():
            masks = tf.zeros([*boxes.shape, 0, 0])
        boxes = tf.zeros([*boxes.shape, 4])
    if masks.shape.rank not in (3, 4):
        expected = "[K, h, w] or [N, R, h, w]"
        raise ValueError(f"{NAME}: masks must have shape {expected}, got {describe(masks.shape)}")
    portable.check(Checks(NAME, at_run_time=False), masks, boxes)
    return tf.cast(masks, tf.float32), boxes


def _corners(boxes: tf.Tensor, box_format: BoxFormat, size: list[Size]) -> tf.Tensor:
    """As x1, y1, x2, y2, in pixels."""
    if box_format == BOX_FORMATS["xyxy"]:
        return boxes
    boxes = tf.concat(box_format.layout.corners(*tf.split(boxes, 2, boxes.shape.rank - 1)), -1)
    if box_format.y_first:
        boxes = tf.gather(boxes, [1, 0, 3, 2], axis=boxes.shape.rank - 1)
    return boxes * tf.cast(tf.stack(size[::-1] * 2), tf.float32) if box_format.relative else boxes


def _without_padding(boxes: tf.Tensor, is_real: tf.Tensor) -> tf.Tensor:
    """Padding becomes a box of no area."""
    checks = Checks(NAME, at_run_time=True)
    rules.check_per_box(checks, "box_mask", is_real, boxes)
    return with_shape(tf.where(tf.expand_dims(checks.after(is_real), -1), boxes, 0.0), boxes.shape)
