"""The ops of zplizzi/tensorflow-fast-rcnn.

Their bins are not `roi_pooling`'s, and their number may be known only at run time, so each bin is
pooled as a box of its own with a 1x1 output.
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python import stand_ins
from tensorflow_roi_pooling.python.checks import same
from tensorflow_roi_pooling.python.limits import MAX_MAP_SIDE, MAX_OUTPUT_SIZE
from tensorflow_roi_pooling.python.ops import api, tensors
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.rules import MAX_ARGMAX

__all__ = ["roi_pooling", "roi_pooling_grad"]


class RoiPooling(NamedTuple):
    """The outputs of `roi_pooling`, each [B, C, R, ph, pw]."""

    output_tensor: tf.Tensor
    argmax: tf.Tensor
    """int32 flat index into all of `conv_features`, or -1 where no cell is positive."""


@public("fast_rcnn", features="conv_features")
def roi_pooling(
    conv_features: Any, rois: Any, output_size: Any, name: str | None = None
) -> RoiPooling:
    """Takes the largest positive cell of each bin, or 0.

    Bins are `height // ph` by `width // pw` cells, laid from the box's corner, and the remainder is
    dropped. Cells outside the map are ignored. Among equals the first in column order wins.

    Args:
        conv_features: [B, C, H, W].
        rois: int32 [B, R, 4]: x, y, height, width, in cells of the map.
        output_size: int32 (ph, pw), which may be a tensor.
        name: A name for the operation.
    """
    with tf.name_scope(name or "RoiPooling") as scope:
        features, rois, (bins_down, bins_across) = _checked(conv_features, rois, output_size)
        batch, channels, height, width = stand_ins.shape_of(features)
        x, y, box_height, box_width = tf.unstack(rois[:, :, None, None], axis=-1)
        top, bottom = _bin_edges(y, box_height // bins_down, _range(bins_down)[:, None], height)
        left, right = _bin_edges(x, box_width // bins_across, _range(bins_across), width)
        has_cells = (top < bottom) & (left < right)  # [B, R, ph, pw]
        images = tf.where(has_cells, _range(batch)[:, None, None, None], tf.constant(-1, tf.int64))
        positive = tf.where(features > 0, features, tf.zeros([], features.dtype))  # Drops NaN too.

        # roi_pooling gives ties to the first cell in row order, so map and boxes are transposed.
        edges = (top, left, bottom - 1, right - 1)
        corners = [tf.broadcast_to(edge, tf.shape(has_cells)) for edge in edges]
        maxima, cells = api.roi_pooling(
            tf.transpose(positive, [0, 3, 2, 1]),
            tf.reshape(tf.stack(corners, axis=-1), [-1, 4]),
            1,
            box_indices=tf.reshape(images, [-1]),
            return_argmax=True,
        )

        shape = [batch, stand_ins.shape_of(rois)[1], bins_down, bins_across, channels]
        maxima, cells = (
            tf.transpose(tf.reshape(result, shape), [0, 4, 1, 2, 3])
            for result in (maxima, tf.cast(cells, tf.int64))
        )
        planes = tf.reshape(_range(batch * channels), [batch, channels, 1, 1, 1])
        column = cells // tf.maximum(tf.cast(height, tf.int64), 1)
        row = cells - column * height
        flat = (planes * height + row) * width + column
        argmax = tf.where(maxima > 0, flat, tf.constant(-1, tf.int64))
        return RoiPooling(*tensors.named(scope, [maxima, tf.cast(argmax, tf.int32)]))


@public("fast_rcnn")
def roi_pooling_grad(
    grad: Any, argmax: Any, input_shape: Any, name: str | None = None
) -> tf.Tensor:
    """The gradient to `conv_features`, for code that calls it by hand: `roi_pooling` has its own.

    Adds each `grad` at its `argmax`. One that lies outside `input_shape` writes nothing.
    """
    op = "fast_rcnn.roi_pooling_grad"
    with tf.name_scope(name or "RoiPoolingGrad") as scope:
        argmax = stand_ins.as_tensor(
            op, "argmax", argmax, ("B", "C", "R", "ph", "pw"), integer=True
        )
        input_shape = stand_ins.as_tensor(op, "input_shape", input_shape, (4,), integer=True)
        shape = stand_ins.elements_of(input_shape)
        rule = "input_shape must not be negative"
        argmax = stand_ins.require(op, argmax, [size >= 0 for size in shape], rule, shape)
        return stand_ins.add_at_argmax(op, grad, argmax, 0, math.prod(shape), shape, scope)


def _checked(
    conv_features: Any, rois: Any, output_size: Any
) -> tuple[tf.Tensor, tf.Tensor, list[Any]]:
    """The checked inputs. The integers become int64, so that no bin edge overflows."""
    op = "fast_rcnn.roi_pooling"
    features = stand_ins.as_tensor(op, "conv_features", conv_features, ("B", "C", "H", "W"))
    batch, _, height, width = shape = stand_ins.shape_of(features)
    fits = [math.prod(shape) <= MAX_ARGMAX, height <= MAX_MAP_SIDE, width <= MAX_MAP_SIDE]
    rule = "conv_features must have under 2^31 elements and sides of at most 2^24"
    features = stand_ins.require(op, features, fits, rule, shape)

    rois = stand_ins.as_tensor(op, "rois", rois, ("B", "R", 4), integer=True)
    shape = stand_ins.shape_of(rois)
    rule = "rois must have the batch size of conv_features"
    rois = stand_ins.require(op, tf.cast(rois, tf.int64), [same(shape[0], batch)], rule, shape)

    output_size = stand_ins.as_tensor(op, "output_size", output_size, (2,), integer=True)
    bins = stand_ins.elements_of(output_size)
    fits = [(count >= 1) & (count <= MAX_OUTPUT_SIZE) for count in bins]
    rule = f"output_size must be from 1 to {MAX_OUTPUT_SIZE}"
    return (
        features,
        rois,
        stand_ins.elements_of(stand_ins.require(op, output_size, fits, rule, bins)),
    )


def _range(size: Any) -> tf.Tensor:
    return tf.range(size, dtype=tf.int64)


def _bin_edges(
    corner: tf.Tensor, bin_size: tf.Tensor, bins: tf.Tensor, side: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each bin's first cell on one axis and the cell after its last, cut to the map."""
    start = corner + bins * bin_size
    return tf.clip_by_value(start, 0, side), tf.clip_by_value(start + bin_size, 0, side)
