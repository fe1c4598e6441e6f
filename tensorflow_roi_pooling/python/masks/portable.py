"""Pasting in stock ops, which round as the kernels do. Unlike those, it makes float images."""

import math

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks, all_of, same
from tensorflow_roi_pooling.python.limits import FLOAT32_TINIEST
from tensorflow_roi_pooling.python.portable.arithmetic import clip, divide, rounded
from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of, with_shape
from tensorflow_roi_pooling.python.portable.slots import in_slots, slots_along

NAME = "paste_masks"
_LONGEST_SIDE = 2.0**60


def check(checks: Checks, masks: tf.Tensor, boxes: tf.Tensor) -> None:
    of_masks, of_boxes, axes = checks.shape(masks), checks.shape(boxes), masks.shape.rank - 2
    sizes_agree = (same(of_masks[axis], of_boxes[axis]) for axis in range(axes))
    checks.require(
        all_of(boxes.shape.rank == axes + 1, same(of_boxes[axes], 4), *sizes_agree),
        *("boxes must have 4 columns and a row for each of masks ", of_masks, ", got ", of_boxes),
    )


def paste(
    masks: tf.Tensor,
    boxes: tf.Tensor,
    canvas: tf.Tensor,
    threshold: tf.Tensor,
    dtype: tf.DType,
    xla: bool = True,
) -> tf.Tensor:
    """The raw op. `boxes` are corners with x first, and `canvas` is [H, W, 0].

    Without `xla`, the number of masks may not depend on data under XLA.
    """
    checks = Checks(NAME, at_run_time=True)
    check(checks, masks, boxes)
    masks, boxes = checks.after([masks, boxes])
    axes = masks.shape.rank - 2
    (rows, columns), (height, width, _) = sizes_of(masks, axes + 2)[axes:], sizes_of(canvas, 3)
    shape = masks.shape[:axes].concatenate(canvas.shape[:2])
    slots = [slots_along(masks, axis) for axis in range(axes * xla)]
    masks, boxes = (in_slots(tensor, len(slots)) for tensor in (masks, boxes))

    start, end = tf.split(tf.ensure_shape(boxes, [*[None] * axes, 4]), 2, axes)
    is_bad = ~tf.reduce_all(tf.abs(end - start) <= _LONGEST_SIDE, axes, keepdims=True)
    is_long = tf.reduce_all(tf.abs(end - start) >= FLOAT32_TINIEST, axes, keepdims=True)
    has_area = is_long & ~is_bad & (rows > 0) & (columns > 0)
    # Any other box moves off the image, which keeps NaN out of the gradients.
    left, top = tf.split(tf.where(has_area, start, -4.0), 2, axes)
    wide, high = tf.split(tf.where(has_area, end - start, 1.0), 2, axes)

    turn = [*range(axes), axes + 1, axes]
    lines = _stretch(tf.transpose(masks, turn), left, wide, columns, width)
    images = _stretch(tf.transpose(lines, turn), top, high, rows, height)
    if dtype == tf.bool:
        images = (images >= threshold) & tf.expand_dims(has_area, -1)
    else:
        images = tf.where(tf.expand_dims(is_bad, -1), math.nan, images)
    for axis, each in enumerate(slots):
        images = each.trim(images, axis)
    return with_shape(images, shape)


def _stretch(
    lines: tf.Tensor, start: tf.Tensor, length: tf.Tensor, cells: Size, pixels: Size
) -> tf.Tensor:
    """Turns [..., cells, L] into [..., pixels, L], for [..., 1] boxes along that axis."""
    axis, span = lines.shape.rank - 2, tf.maximum(tf.cast(cells, tf.float32), 1.0)
    offset = rounded((tf.cast(tf.range(pixels), tf.float32) + 0.5) - start)
    position = rounded(divide(offset, length) * span) - 0.5
    clamped = clip(position, span - 1.0)
    cell = tf.floor(clamped)
    on_mask, fraction = tf.maximum(1.0 - tf.abs(position - clamped), 0.0), clamped - cell
    # A cell of no weight may hold NaN, so a line of zeros is read in its place.
    table = tf.pad(lines, [*[[0, 0]] * axis, [0, 1], [0, 0]])

    def term(step: int, weight: tf.Tensor) -> tf.Tensor:
        place = tf.where(weight > 0.0, tf.cast(cell, tf.int32) + step, cells)
        read = tf.gather(table, place, axis=axis, batch_dims=axis)
        return rounded(tf.expand_dims(weight, -1) * read)

    return term(0, rounded(on_mask) - rounded(fraction)) + term(1, fraction)
