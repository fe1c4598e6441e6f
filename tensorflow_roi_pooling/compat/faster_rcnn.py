"""The ops of smallcorgi/Faster-RCNN_TF."""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python import stand_ins
from tensorflow_roi_pooling.python.checks import same
from tensorflow_roi_pooling.python.ops import api, tensors
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.rules import MAX_ARGMAX

__all__ = ["roi_pool", "roi_pool_grad"]


class RoiPool(NamedTuple):
    """The outputs of `roi_pool`, each [K, pooled_height, pooled_width, C]."""

    top_data: tf.Tensor
    argmax: tf.Tensor
    """int32 (y * W + x) * C + c within the box's image, or -1 for an empty bin."""


@public(
    "faster_rcnn",
    features="bottom_data",
    boxes="bottom_rois",
    output_size="pooled_height and pooled_width",
)
def roi_pool(
    bottom_data: Any,
    bottom_rois: Any,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    name: str | None = None,
) -> RoiPool:
    """Max-pools boxes as `tensorflow_roi_pooling.roi_pooling` does.

    Args:
        bottom_data: [N, H, W, C].
        bottom_rois: [K, 5]: image, x1, y1, x2, y2.
        pooled_height: Bins per box, downwards.
        pooled_width: Bins per box, across.
        spatial_scale: Turns box coordinates into cells of the map.
        name: A name for the operation.
    """
    op = "faster_rcnn.roi_pool"
    with tf.name_scope(name or "RoiPool") as scope:
        features, rois = _inputs(op, bottom_data, bottom_rois)
        shape = stand_ins.shape_of(features)
        rule = "an image of bottom_data must have under 2^31 elements for an int32 argmax"
        features = stand_ins.require(
            op, features, [math.prod(shape[1:]) <= MAX_ARGMAX], rule, shape
        )
        pooled, cells = api.roi_pooling(
            features,
            rois,
            (pooled_height, pooled_width),
            spatial_scale=spatial_scale,
            return_argmax=True,
        )
        cells = tf.cast(cells, tf.int64)
        argmax = tf.where(cells < 0, cells, cells * shape[3] + tf.range(shape[3], dtype=tf.int64))
        return RoiPool(*tensors.named(scope, [pooled, tf.cast(argmax, tf.int32)]))


@public("faster_rcnn")
def roi_pool_grad(
    bottom_data: Any,
    bottom_rois: Any,
    argmax: Any,
    grad: Any,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    name: str | None = None,
) -> tf.Tensor:
    """The gradient to `bottom_data`, for code that calls it by hand: `roi_pool` has its own.

    Adds each `grad` at its `argmax`. One that lies outside its image, or whose box names no image
    of the batch, writes nothing.
    """
    del spatial_scale  # The argmax has already settled the geometry.
    op = "faster_rcnn.roi_pool_grad"
    with tf.name_scope(name or "RoiPoolGrad") as scope:
        features, rois = _inputs(op, bottom_data, bottom_rois)
        shape = stand_ins.shape_of(features)
        layout = ("K", int(pooled_height), int(pooled_width), "C")
        argmax = stand_ins.as_tensor(op, "argmax", argmax, layout, integer=True)
        got = stand_ins.shape_of(argmax)
        fits = [same(got[0], stand_ins.shape_of(rois)[0]), same(got[3], shape[3])]
        rule = "argmax must have a row per box and the channels of bottom_data"
        argmax = stand_ins.require(op, argmax, fits, rule, got)
        index = tf.cast(rois[:, 0], tf.float32)
        in_batch = (index >= 0) & (index < tf.cast(shape[0], tf.float32))
        names_image = in_batch & tf.equal(index, tf.floor(index))
        images = tf.cast(tf.where(names_image, index, -1.0), tf.int64)[:, None, None, None]
        size = math.prod(shape[1:])
        return stand_ins.add_at_argmax(op, grad, argmax, images * size, size, shape, scope)


def _inputs(op: str, bottom_data: Any, bottom_rois: Any) -> tuple[tf.Tensor, tf.Tensor]:
    return (
        stand_ins.as_tensor(op, "bottom_data", bottom_data, ("N", "H", "W", "C")),
        stand_ins.as_tensor(op, "bottom_rois", bottom_rois, ("K", 5)),
    )
