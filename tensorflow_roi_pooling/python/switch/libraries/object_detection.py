"""The Object Detection API's suppressions. `compat.object_detection` has its crops."""

import contextlib
import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.nms import inputs, kept, tiled
from tensorflow_roi_pooling.python.nms.call import Detections
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.stand_ins import as_tensor
from tensorflow_roi_pooling.python.switch import class_loop

_TILE = 512


def partitioned_non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
) -> tuple[tf.Tensor, ...]:
    """Places among the sorted boxes, their count, the sorted boxes and scores, and the order.

    The sorted boxes fill whole tiles, and are -1 where they are no candidates.
    """
    op = "partitioned_non_max_suppression_padded"
    with tf.name_scope(op):
        boxes = tf.cast(as_tensor(op, "boxes", boxes, ("num_boxes", 4)), tf.float32)
        count = sizes_of(boxes, 2)[0]
        scores, order = tf.math.top_k(tf.cast(scores, tf.float32), count)
        boxes = tf.where(scores[:, None] > score_threshold, tf.gather(boxes, order), -1.0)
        found = tiled.of_sorted_boxes(op, boxes[None], max_output_size, iou_threshold)
        places = tf.where(found.indices[0] >= 0, found.indices[0], count - 1)
        after = [0, -count % _TILE]
        boxes = tf.pad(boxes, [after, [0, 0]], constant_values=-1.0)
        return places, found.count[0], boxes, tf.pad(scores, [after]), order


def batch_multiclass_non_max_suppression(
    boxes: tf.Tensor,
    scores: tf.Tensor,
    score_thresh: Any,
    iou_thresh: float,
    max_size_per_class: int,
    max_total_size: int = 0,
    clip_window: tf.Tensor | None = None,
    change_coordinate_frame: bool = False,
    num_valid_boxes: Any = None,
    masks: tf.Tensor | None = None,
    additional_fields: Mapping[str, tf.Tensor] | None = None,
    soft_nms_sigma: float = 0.0,
    scope: str | None = None,
    use_static_shapes: bool = False,
    use_partitioned_nms: bool = False,
    parallel_iterations: int = 32,
    use_class_agnostic_nms: bool = False,
    max_classes_per_detection: int = 1,
    use_dynamic_map_fn: bool = False,
    use_combined_nms: bool = False,
    use_hard_nms: bool = False,
    use_cpu_nms: bool = False,
    *,
    original: Callable[[], Any],
) -> Any:
    """Boxes, scores, classes, masks, further fields and counts. Unused rows are zeros.

    The other modes stay with the original, whose own suppressions are switched.
    """
    has_sizes = all(isinstance(x, int) and x > 0 for x in (max_size_per_class, max_total_size))
    has_mode = use_static_shapes or use_class_agnostic_nms or use_combined_nms
    is_wrong = (use_hard_nms and soft_nms_sigma) or (
        change_coordinate_frame and clip_window is None
    )
    if has_mode or is_wrong or not has_sizes:
        return original()

    op = "batch_multiclass_non_max_suppression"
    device = tf.device("CPU:0") if use_cpu_nms else contextlib.nullcontext()
    with tf.name_scope(scope or op), device:
        scores = as_tensor(op, "scores", scores, ("batch", "num_boxes", "classes"))
        boxes = as_tensor(op, "boxes", boxes, ("batch", "num_boxes", "q", 4))
        if boxes.shape.as_list()[2] not in (1, scores.shape.as_list()[2]):
            raise ValueError(f"{op}: boxes must be for all classes or for each")
        near, far = _window(boxes, clip_window)
        corners = [tf.maximum(tf.minimum(x, far), near) for x in tf.split(boxes, 2, axis=3)]
        numbers = tf.range(sizes_of(scores, 3)[1])[:, None]
        found = _with_area(
            op,
            max_total_size,
            tf.reduce_prod(corners[1] - corners[0], 3) > 0.0,
            boxes=boxes,
            scores=scores,
            mask=None if num_valid_boxes is None else numbers < num_valid_boxes[:, None, None],
            iou_threshold=inputs.real(op, "iou_threshold", iou_thresh),
            score_threshold=inputs.real(op, "score_threshold", score_thresh, tf.float64),
            soft_sigma=inputs.real(op, "soft_nms_sigma", soft_nms_sigma),
            max_per_class=max_size_per_class,
        )

        def take(values: tf.Tensor) -> tf.Tensor:
            return class_loop.take(values, found.indices, found.classes)

        fields = dict(additional_fields or {})
        if change_coordinate_frame:
            corners = [(x - near) * (1.0 / (far - near)) for x in corners]
            if "keypoints" in fields:
                fields["keypoints"] = (fields["keypoints"] - near) * (1.0 / (far - near))
        return (
            take(tf.concat(corners, 3)),
            found.scores,
            tf.cast(tf.maximum(found.classes, 0), tf.float32),
            None if masks is None else take(masks),
            {name: take(tf.expand_dims(x, 2)) for name, x in sorted(fields.items())} or None,
            found.count,
        )


def _window(boxes: tf.Tensor, window: tf.Tensor | None) -> list[tf.Tensor]:
    """Its two corners, as `[N or 1, 1, 1, 2]`. The default is the one around all the boxes."""
    if window is None:
        near, far = tf.split(tf.reshape(boxes, [-1, 4]), 2, axis=1)
        window = tf.concat([tf.reduce_min(near, 0), tf.reduce_max(far, 0)], 0)
    return tf.split(tf.reshape(window, [-1, 1, 1, 4]), 2, axis=3)


def _with_area(op: str, rows: int, has_area: tf.Tensor, **fields: Any) -> Detections:
    """Suppresses, and drops what has no area within the window or has a negative score.

    Such a box still removes others and counts towards its class's limit.
    """
    classes, columns = sizes_of(fields["scores"], 3)[2], sizes_of(has_area, 3)[2]
    may_drop = ~has_area if fields["mask"] is None else ~has_area & fields["mask"]
    dropped = tf.reduce_max(tf.reduce_sum(tf.cast(may_drop, tf.int32), [1, 2]))
    most = max(rows, classes * fields["max_per_class"])
    needed = rows + tf.maximum(dropped, 0) * (classes // columns)
    found = class_loop.suppress(op, most, needed=needed, **fields)
    stays = class_loop.take(has_area, found.indices, found.classes) & (found.scores >= 0.0)
    ranks, order = tf.math.top_k(tf.where(stays, most - tf.range(most), 0), rows)
    is_used = ranks > 0
    indices, labels, scores = (
        tf.where(is_used, kept.pick(values, order), unused)
        for values, unused in zip(found, (-1, -1, 0.0), strict=False)
    )
    count = tf.reduce_sum(tf.cast(is_used, tf.int32), 1)
    return found._replace(indices=indices, classes=labels, scores=scores, count=count)
