"""KerasHub's suppression, and the RoI align of its SAM 3. Other backends keep the originals."""

import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.nms import api as nms_api
from tensorflow_roi_pooling.python.nms import inputs, tiled
from tensorflow_roi_pooling.python.ops import api
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.stand_ins import as_tensor, number_if_known


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: int,
    iou_threshold: float = 0.5,
    score_threshold: float = 0.0,
    tile_size: int = 512,
    *,
    original: Callable[[], Any],
) -> Any:
    """Indices, padded with zeros, and counts. Of equal scores, the later box comes first."""
    if not _runs_on_tensorflow():
        return original()
    op = "keras_hub.non_max_suppression"
    with tf.name_scope(op):
        boxes = tf.cast(as_tensor(op, "boxes", boxes, ("batch", "num_boxes", 4)), tf.float32)
        scores = as_tensor(op, "scores", scores, ("batch", "num_boxes"))
        threshold = number_if_known(tf.convert_to_tensor(score_threshold, scores.dtype))
        boxes, scores = (tf.expand_dims(tf.reverse(x, [1]), 2) for x in (boxes, scores))
        found = nms_api.suppress(
            op,
            nms_api.choose(op),
            inputs.count(op, "max_output_size", max_output_size),
            scores=scores,
            score_threshold=inputs.real(op, "score_threshold", threshold, tf.float64),
            **tiled.library_rule(op, boxes, iou_threshold),
        )
        last = sizes_of(scores, 3)[1] - 1
        return tf.where(found.indices >= 0, last - found.indices, 0), found.count


def roi_align(
    feature_maps: Any,
    rois: Any,
    output_size: Any,
    height: int,
    width: int,
    hidden_dim: int,
    spatial_scale: float = 1.0,
    aligned: bool = False,
    *,
    original: Callable[[], Any],
) -> Any:
    """The original repeats a map's edge without end, so it gets a call whose boxes reach so far."""
    if not _runs_on_tensorflow():
        return original()
    op = "keras_hub.roi_align"
    maps = as_tensor(op, "feature_maps", feature_maps, ("batch", height, width, hidden_dim))
    rois = tf.cast(as_tensor(op, "rois", rois, ("num_boxes", 5)), tf.float32)
    options: dict[str, Any] = {
        "spatial_scale": spatial_scale,
        "aligned": aligned,
        "box_gradients": True,
    }
    near, far = tf.split(rois[:, 1:] * spatial_scale - 0.5 * aligned, 2, axis=1)
    far = far if aligned else tf.maximum(far, near + 1.0)
    is_inside = tf.reduce_all((near >= -1.0) & (far <= [width, height]))
    return tf.cond(is_inside, lambda: api.roi_align(maps, rois, output_size, **options), original)


def _runs_on_tensorflow() -> bool:
    return bool(sys.modules["keras"].backend.backend() == "tensorflow")
