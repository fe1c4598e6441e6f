"""Model Garden's suppressions and mask targets. `compat.model_garden` has its extractor."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.compat.object_detection import multilevel_roi_align
from tensorflow_roi_pooling.python.nms import inputs, tiled
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.stand_ins import as_tensor, number_if_known
from tensorflow_roi_pooling.python.switch import class_loop

_SIDE_EPSILON = 1e-8


def sorted_non_max_suppression_padded(
    scores: Any, boxes: Any, max_output_size: Any, iou_threshold: Any
) -> tuple[tf.Tensor, tf.Tensor]:
    """The kept scores and boxes, as float32, padded with zeros."""
    op = "sorted_non_max_suppression_padded"
    with tf.name_scope(op):
        boxes = tf.cast(as_tensor(op, "boxes", boxes, ("batch", "num_boxes", 4)), tf.float32)
        scores = tf.cast(as_tensor(op, "scores", scores, ("batch", "num_boxes")), tf.float32)
        rows = tiled.of_sorted_boxes(op, boxes, max_output_size, iou_threshold)[:2]
        return tuple(class_loop.take(tf.expand_dims(x, 2), *rows) for x in (scores, boxes))


def generate_detections_v2(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    pre_nms_top_k: int = 5000,
    pre_nms_score_threshold: float = 0.05,
    nms_iou_threshold: float = 0.5,
    max_num_detections: int = 100,
    *,
    original: Callable[[], Any],
) -> Any:
    """Boxes, scores, classes and counts. Unused rows are zeros."""
    op = "generate_detections"
    # The original compares in the scores' dtype.
    threshold = number_if_known(tf.convert_to_tensor(pre_nms_score_threshold, scores.dtype))
    if not _keeps_only_positive_scores(threshold):
        return original()
    with tf.name_scope(op):
        boxes = tf.cast(boxes, tf.float32)
        found = class_loop.suppress(
            op,
            _rows(op, max_num_detections),
            top_k=pre_nms_top_k,
            scores=scores,
            score_threshold=threshold,
            **tiled.library_rule(op, boxes, nms_iou_threshold),
        )
        kept_boxes = class_loop.take(boxes, found.indices, found.classes)
        classes = tf.maximum(found.classes, 0)
        return kept_boxes, tf.cast(found.scores, tf.float32), classes, found.count


def generate_detections_v1(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    attributes: Mapping[str, tf.Tensor] | None = None,
    pre_nms_top_k: int = 5000,
    pre_nms_score_threshold: float = 0.05,
    nms_iou_threshold: float = 0.5,
    max_num_detections: int = 100,
    soft_nms_sigma: float | None = None,
    *,
    original: Callable[[], Any],
) -> Any:
    """Those four and the attributes. Unused rows have a score of -1 and class 0.

    Their boxes and attributes are zeros if there is a sigma, and else those of class 0's best box.
    """
    op = "generate_detections"
    if not _keeps_only_positive_scores(pre_nms_score_threshold):
        return original()
    with tf.name_scope(op):
        corners = tf.cast(boxes, tf.float32)
        if soft_nms_sigma is None:
            rule = tiled.padded_rule(op, corners, nms_iou_threshold)
        else:
            rule = {
                "boxes": corners,
                "iou_threshold": inputs.real(op, "iou_threshold", nms_iou_threshold),
                "soft_sigma": inputs.real(op, "soft_nms_sigma", soft_nms_sigma),
            }
        found = class_loop.suppress(
            op,
            _rows(op, max_num_detections),
            top_k=pre_nms_top_k,
            scores=tf.cast(scores, tf.float32),
            score_threshold=pre_nms_score_threshold,
            **rule,
        )
        indices, classes = found.indices, tf.maximum(found.classes, 0)
        kept_scores = tf.where(indices >= 0, found.scores, -1.0)
        if soft_nms_sigma is None:
            kept_scores = tf.cast(kept_scores, scores.dtype)
            indices = tf.where(indices >= 0, indices, tf.math.top_k(scores[:, :, 0])[1])
        kept_boxes, kept_attributes = tf.nest.map_structure(
            lambda values: class_loop.take(values, indices, classes),
            (boxes, dict(attributes or {})),
        )
        return kept_boxes, kept_scores, classes, found.count, kept_attributes


def crop_mask_in_target_box(
    masks: Any,
    boxes: Any,
    target_boxes: Any,
    output_size: int,
    sample_offset: float = 0.0,
    use_einsum: bool = True,
) -> tf.Tensor:
    """Samples `[N, R, S, S]` masks, which fill `boxes` and have zeros around them."""
    op = "crop_mask_in_target_box"
    masks = tf.cast(as_tensor(op, "masks", masks, ("batch", "masks", "side", "side")), tf.float32)
    images, count, side, width = sizes_of(masks, 4)
    if not isinstance(side, int) or side < 2 or side != width:
        raise ValueError(f"{op}: masks must be squares of 2 cells or more, got {masks.shape}")
    with tf.name_scope(f"model_garden.{op}"):
        mask_near, mask_far = tf.split(tf.cast(boxes, tf.float32), 2, axis=2)
        near, far = tf.split(tf.cast(target_boxes, tf.float32), 2, axis=2)
        scale = side / (side - 1) / (mask_far - mask_near + _SIDE_EPSILON)
        size = (far - near) * scale
        start = (near - mask_near) * scale + (sample_offset - 0.5) / output_size * size
        crops = multilevel_roi_align(
            [tf.reshape(masks, [images * count, side, side, 1])],
            tf.reshape(tf.concat([start, start + size], 2), [images * count, 1, 4]),
            None,
            output_size,
        )
        return tf.reshape(crops, [images, count, output_size, output_size])


def _keeps_only_positive_scores(threshold: Any) -> bool:
    """Otherwise the original's padding outranks some of what it keeps."""
    return not tf.is_tensor(threshold) and threshold >= 0


def _rows(op: str, value: Any) -> int:
    if not isinstance(rows := inputs.count(op, "max_num_detections", value), int):
        raise ValueError(f"{op}: max_num_detections must be known at trace time")
    return rows
