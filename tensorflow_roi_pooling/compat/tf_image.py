"""The four suppressions of `tf.image`, with their signatures and outputs.

The functions named `of_...` also compute what `enable` and an export replace.
"""

import math
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe
from tensorflow_roi_pooling.python.limits import MAX_COUNT
from tensorflow_roi_pooling.python.nms import api, inputs, tiled
from tensorflow_roi_pooling.python.nms.call import Detections, Run
from tensorflow_roi_pooling.python.ops import precision, tensors
from tensorflow_roi_pooling.python.ops.extract import name_scope
from tensorflow_roi_pooling.python.ops.inputs import to_coordinates
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.portable.slots import in_slots
from tensorflow_roi_pooling.python.stand_ins import as_tensor

__all__ = [
    "combined_non_max_suppression",
    "non_max_suppression",
    "non_max_suppression_padded",
    "non_max_suppression_with_scores",
]

_FEW_ROWS = 2**16  # A larger size is mostly a way to say "no limit".


class CombinedNonMaxSuppression(NamedTuple):
    nmsed_boxes: tf.Tensor
    nmsed_scores: tf.Tensor
    nmsed_classes: tf.Tensor
    valid_detections: tf.Tensor


@public("tf_image")
def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    name: str | None = None,
) -> tf.Tensor:
    """The int32 indices of the `[K, 4]` boxes that are kept, best first."""
    op = "tf_image.non_max_suppression"
    with name_scope(op, name):
        given = (boxes, scores, max_output_size, iou_threshold, score_threshold)
        return of_one_class(op, api.choose(op), *given)[0]


@public("tf_image")
def non_max_suppression_with_scores(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    name: str | None = None,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices and their scores, which a positive `soft_nms_sigma` lowers."""
    op = "tf_image.non_max_suppression_with_scores"
    with name_scope(op, name):
        given = (boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma)
        return of_one_class(op, api.choose(op), *given)[:2]


@public("tf_image")
def non_max_suppression_padded(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices of `[..., K, 4]` boxes, padded with zeros, and how many are valid.

    An IoU equal to the threshold removes a box, and a box with no positive coordinate is padding.
    `sorted_input` takes the boxes in the order given. The last two arguments have no effect.
    """
    op = "tf_image.non_max_suppression_padded"
    with name_scope(op, name):
        given = (boxes, scores, max_output_size, iou_threshold, score_threshold)
        return of_padded_boxes(op, *given, pad_to_max_output_size, sorted_input)


@public("tf_image")
def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
) -> CombinedNonMaxSuppression:
    """Suppresses `[N, K, 1 or C, 4]` boxes in each class of `[N, K, C]` scores.

    The classes come as float32, and all three results are padded with zeros.
    """
    op = "tf_image.combined_non_max_suppression"
    with name_scope(op, name):
        sizes = (max_output_size_per_class, max_total_size)
        given = (boxes, scores, *sizes, iou_threshold, score_threshold, pad_per_class, clip_boxes)
        return of_each_class(op, api.choose(op), *given)


def of_one_class(
    op: str,
    run: Run,
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any,
    score_threshold: Any = -math.inf,
    soft_nms_sigma: Any = 0.0,
    pad_to_max_output_size: bool = False,
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The outputs of NonMaxSuppressionV5, of which the earlier versions give a part."""
    boxes = tensors.with_layout(op, "boxes", _boxes(op, boxes), ("num_boxes", 4))
    scores = tensors.to_tensor(op, "scores", scores, tf.float32)
    scores = tensors.with_layout(op, "scores", scores, ("num_boxes",))
    rows = inputs.count(op, "max_output_size", max_output_size)
    found = api.suppress(
        op,
        run,
        rows if pad_to_max_output_size else _rows_that_count(rows, sizes_of(scores, 1)[0]),
        **inputs.candidates(op, boxes, scores, None, None, 4)[0],
        iou_threshold=inputs.real(op, "iou_threshold", iou_threshold),
        score_threshold=inputs.real(op, "score_threshold", score_threshold, tf.float64),
        soft_sigma=inputs.real(op, "soft_nms_sigma", soft_nms_sigma),
    )
    if pad_to_max_output_size:
        return tf.maximum(found.indices[0], 0), found.scores[0], found.count[0]
    return *_used_rows(found), tf.squeeze(found.count, 0)


def of_padded_boxes(
    op: str,
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any,
    score_threshold: Any,
    pad_to_max_output_size: bool,
    sorted_input: bool,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The outputs of `non_max_suppression_padded`."""
    boxes, scores = _boxes(op, boxes), tensors.to_tensor(op, "scores", scores, tf.float32)
    if not pad_to_max_output_size and (boxes.shape.rank or 0) > 2:
        raise ValueError(f"{op}: pad_to_max_output_size must be True for a batch of boxes")
    if boxes.shape.rank in (0, 1) or not boxes.shape[-1:].is_compatible_with([4]):
        raise ValueError(f"{op}: boxes must have shape [..., K, 4], got {describe(boxes.shape)}")
    per_box = boxes.shape[:-1]
    if not any(map(scores.shape.is_compatible_with, (per_box, per_box.concatenate([1])))):
        raise ValueError(
            f"{op}: scores must have a value for each box of {describe(boxes.shape)}, "
            f"got {describe(scores.shape)}"
        )
    if boxes.shape.rank is None:
        leading, count = tf.shape(boxes)[:-2], tf.shape(boxes)[-2]
        images = tf.reduce_prod(leading)
    else:
        *leading, count, _ = sizes_of(boxes, boxes.shape.rank)
        images, leading = math.prod(leading), tf.cast(tf.stack(leading), tf.int32)
    boxes = tf.reshape(boxes, [images, count, 1, 4])
    scores = tf.reshape(scores, [images, count, 1])
    rows = inputs.count(op, "max_output_size", max_output_size, MAX_COUNT)
    found = api.suppress(
        op,
        api.choose(op),
        rows if pad_to_max_output_size else _rows_that_count(rows, count),
        **_padded_candidates(op, boxes, scores, iou_threshold, score_threshold, sorted_input),
    )
    valid = tf.reshape(found.count, leading)
    if not pad_to_max_output_size:
        return _used_rows(found)[0], valid
    shape = tf.concat([leading, sizes_of(found.indices, 2)[1:]], 0)
    return tf.reshape(tf.maximum(found.indices, 0), shape), valid


def of_each_class(
    op: str,
    run: Run,
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any,
    score_threshold: Any,
    pad_per_class: bool,
    clip_boxes: bool,
) -> CombinedNonMaxSuppression:
    """The outputs of CombinedNonMaxSuppression."""
    boxes = tensors.with_layout(op, "boxes", _boxes(op, boxes), ("batch", "num_boxes", "q", 4))
    scores = tf.cast(as_tensor(op, "scores", scores, ("batch", "num_boxes", "classes")), tf.float32)
    per_class = inputs.count(op, "max_output_size_per_class", max_output_size_per_class, 2**31 - 1)
    rows = inputs.count(op, "max_total_size", max_total_size, MAX_COUNT)
    if pad_per_class:
        rows = _least(rows, per_class * sizes_of(scores, 3, tf.int64)[2])
    found = api.suppress(
        op,
        run,
        rows,
        boxes=boxes,
        scores=scores,
        iou_threshold=inputs.real(op, "iou_threshold", iou_threshold),
        score_threshold=inputs.real(op, "score_threshold", score_threshold, tf.float64),
        max_per_class=per_class,
    )
    boxes = tf.clip_by_value(found.boxes, 0.0, 1.0) if clip_boxes else found.boxes
    classes = tf.cast(tf.maximum(found.classes, 0), tf.float32)
    return CombinedNonMaxSuppression(boxes, found.scores, classes, found.count)


def _boxes(op: str, boxes: Any) -> tf.Tensor:
    """The originals take 16-bit boxes."""
    return to_coordinates(op, tf.cast(boxes, tf.float32) if precision.is_16_bit(boxes) else boxes)


def _least(first: Any, second: Any) -> Any:
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    return tf.minimum(tf.cast(first, tf.int64), tf.cast(second, tf.int64))


def _rows_that_count(rows: Any, boxes: Any) -> Any:
    """The rows to ask for where the unused ones are dropped. A known number is faster."""
    return rows if isinstance(rows, int) and rows <= _FEW_ROWS else _least(rows, boxes)


def _used_rows(found: Detections) -> tuple[tf.Tensor, tf.Tensor]:
    """One image's indices and scores.

    For a slice, XLA would compile anew for each input. Its `tf.where` gives wrong positions in a
    tensor whose size depends on data, so that gets slots.
    """
    used = tf.where(in_slots(found.indices + 1, 2) > 0)
    return tf.gather_nd(found.indices, used), tf.gather_nd(found.scores, used)


def _padded_candidates(
    op: str, boxes: tf.Tensor, scores: tf.Tensor, iou: Any, threshold: Any, is_sorted: bool
) -> dict[str, Any]:
    """The fields of the padded op's call. Without a threshold, -inf is a score like others."""
    real = tf.float64 if scores.dtype == tf.float64 else tf.float32
    threshold = inputs.real(op, "score_threshold", threshold, tf.float64)
    scores = tf.cast(scores, real)
    scores = tf.where(scores < real.min, tf.constant(real.min, real), scores)
    fields = tiled.padded_rule(op, boxes, iou)
    if is_sorted:  # Equal scores go by position.
        fields["mask"] &= scores > tf.cast(tf.convert_to_tensor(threshold, tf.float64), real)
        scores, threshold = tf.zeros_like(scores), -math.inf
    return fields | {"scores": scores, "score_threshold": threshold}
