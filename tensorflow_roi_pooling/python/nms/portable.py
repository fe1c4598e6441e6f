"""Suppression in stock ops: a loop that keeps one box of every image at each step.

The scores lie as [N, C, K], with -inf for what is no longer a candidate. A step touches only the
row of the class that it keeps a box of, since the best of every other row is remembered.

Axes are added by `tf.expand_dims`: TFLite cannot index with None where two sizes are unknown.
"""

import math
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.nms import kept, overlap
from tensorflow_roi_pooling.python.nms.call import ALL_ROWS, Detections, NmsCall, check
from tensorflow_roi_pooling.python.portable.arithmetic import is_finite, is_nan
from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of, with_shape
from tensorflow_roi_pooling.python.portable.slots import in_slots, slots_along

_LAST_CLASS = 2**31 - 1


class Candidates(NamedTuple):
    """A call with its sizes in slots, so that none is 0 or depends on data."""

    scores: tf.Tensor
    """float32 or float64 [N, C, K], with -inf for what is not a candidate."""
    boxes: tf.Tensor
    """[N, Q, K, numbers], as the overlap rule measures them."""
    classes: tf.Tensor | None
    """int32 [N, K]."""
    floor: tf.Tensor
    """The score threshold, in the scores' dtype."""
    rows: Size
    """Of the result. For `ALL_ROWS`, only as many as can be used."""
    limit: tf.Tensor
    """int32: the most rows to use."""
    class_limit: tf.Tensor | None
    """int32."""


class _State(NamedTuple):
    step: tf.Tensor
    scores: tf.Tensor
    best_score: tf.Tensor
    best_box: tf.Tensor
    """[N, C], as is `best_score`. It is K for a row with no candidate left."""
    indices: tf.Tensor
    classes: tf.Tensor
    values: tf.Tensor


def suppress(call: NmsCall, op: str = "nms", for_converter: bool = False) -> Detections:
    """A converter gets no scatter, which TFLite turns into products, and no soft gradient."""
    checks = Checks(op, at_run_time=True)
    check(checks, call)
    call = call._replace(**checks.after({"boxes": call.boxes, "scores": call.scores}))
    indices, classes, values = _select(call, read_candidates(call), not for_converter)
    found = to_detections(
        call._replace(soft_sigma=None) if for_converter else call, indices, classes
    )
    if call.soft_sigma is None:
        return found
    values = tf.cast(slots_along(call.scores, 0).trim(values), call.scores.dtype)
    if not for_converter:  # The loop's own values, with the gradient of the recomputed ones.
        zero = found.scores - tf.stop_gradient(found.scores)
        values += tf.where(is_finite(tf.cast(zero, tf.float32)), zero, tf.zeros_like(zero))
    return found._replace(scores=values)


def read_candidates(call: NmsCall) -> Candidates:
    """Applies the score threshold and the padding."""
    real = tf.float64 if call.scores.dtype == tf.float64 else tf.float32
    scores = _flushed(tf.cast(tf.stop_gradient(call.scores), real))
    floor = _flushed(tf.cast(tf.stop_gradient(call.score_threshold), real))
    # TFLite's converter turns the constant -inf into the least float, which must not exceed this.
    floor = _only((floor > -math.inf) | is_nan(floor), floor)
    is_candidate, classes = scores > floor, call.classes
    if call.mask is not None:
        is_candidate &= call.mask
    if classes is not None:
        is_candidate &= tf.expand_dims((classes >= 0) & (classes <= _LAST_CLASS), 2)
        classes = in_slots(tf.cast(classes, tf.int32), 2)
    is_candidate = in_slots(tf.cast(is_candidate, tf.int32), 3) > 0
    scores = tf.transpose(_only(is_candidate, in_slots(scores, 3)), [0, 2, 1])
    boxes = in_slots(tf.stop_gradient(call.boxes), 3)
    boxes = overlap.rule_of(call).measure(tf.ensure_shape(boxes, [None, None, None, call.columns]))
    boxes = tf.transpose(boxes, [0, 2, 1, 3])

    _, columns, count = sizes_of(scores, 3)
    rows = columns * count if call.max_output_size == ALL_ROWS else call.max_output_size
    limit = tf.convert_to_tensor(rows, tf.int32)
    if call.max_count is not None:
        limit = _clipped(call.max_count, limit)
        rows = limit if call.max_output_size == ALL_ROWS else rows
    class_limit = None
    if call.max_per_class is not None:
        class_limit = _clipped(call.max_per_class, limit)
        limit = tf.where(class_limit > 0, limit, 0)
    return Candidates(scores, boxes, classes, floor, rows, limit, class_limit)


def to_detections(call: NmsCall, indices: tf.Tensor, classes: tf.Tensor) -> Detections:
    """The result, given the rows of the images' slots."""
    indices, classes = map(slots_along(call.scores, 0).trim, (indices, classes))
    count = tf.reduce_sum(tf.cast(indices >= 0, tf.int32), 1)
    return Detections(indices, classes, *kept.take(call, indices, classes), count)


def _select(
    call: NmsCall, candidates: Candidates, may_scatter: bool
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The index, the class and the score of each row."""
    images, columns, count = sizes_of(candidates.scores, 3)
    boxes, box_numbers, column_numbers = candidates.boxes, tf.range(count), tf.range(columns)
    row_numbers, floor = tf.range(candidates.rows), candidates.floor

    def best_of(scores: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        best = tf.reduce_max(scores, -1, keepdims=True)
        is_best = tf.equal(scores, best) & (scores > floor)
        return tf.squeeze(best, -1), tf.reduce_min(tf.where(is_best, box_numbers, count), -1)

    def keep_one(state: _State) -> tuple[_State]:
        # Each of these is [N, 1]. Ties go to the lower box, and then to the lower class.
        score = tf.reduce_max(state.best_score, 1, keepdims=True)
        tied_boxes = tf.where(tf.equal(state.best_score, score), state.best_box, count)
        box = tf.reduce_min(tied_boxes, 1, keepdims=True)
        tied_columns = tf.where(tf.equal(tied_boxes, box), column_numbers, columns)
        label = column = tf.reduce_min(tied_columns, 1, keepdims=True)
        is_new = tf.equal(row_numbers, state.step) & (box < count)
        box = tf.minimum(box, count - 1)

        is_rival = True
        if candidates.classes is not None:
            label = kept.pick(candidates.classes, box)
            is_rival = tf.equal(candidates.classes, label)
        classes = tf.where(is_new, label, state.classes)
        rivals = tf.squeeze(kept.pick(boxes, kept.column_of(call.boxes, column)), 1)
        iou = overlap.iou(overlap.rule_of(call), kept.pick(rivals, box), rivals, call.union_epsilon)
        scores = tf.squeeze(kept.pick(state.scores, column), 1)
        struck = _strike(call, scores, iou, floor)
        if candidates.class_limit is not None:
            held = tf.reduce_sum(tf.cast(tf.equal(classes, label), tf.int32), 1, keepdims=True)
            struck = _only(held < candidates.class_limit, struck)
        scores = struck if is_rival is True else tf.where(is_rival, struck, scores)
        scores = _only(tf.not_equal(box_numbers, box), scores)

        is_column = tf.equal(column_numbers, column)
        if may_scatter:
            places = tf.concat([tf.range(images)[:, None], column], 1)
            all_scores = tf.tensor_scatter_nd_update(state.scores, places, scores)
        else:
            all_scores = tf.where(
                tf.expand_dims(is_column, 2), tf.expand_dims(scores, 1), state.scores
            )
        best_score, best_box = best_of(tf.expand_dims(scores, 1))
        after = _State(
            state.step + 1,
            all_scores,
            tf.where(is_column, best_score, state.best_score),
            tf.where(is_column, best_box, state.best_box),
            tf.where(is_new, box, state.indices),
            classes,
            tf.where(is_new, score, state.values),
        )
        return (tf.nest.map_structure(lambda new, old: with_shape(new, old.shape), after, state),)

    def goes_on(state: _State) -> tf.Tensor:
        return (state.step < candidates.limit) & (tf.reduce_min(state.best_box) < count)

    unused = tf.fill([images, candidates.rows], -1)
    zeros = tf.zeros_like(unused, candidates.scores.dtype)
    first = _State(
        tf.constant(0), candidates.scores, *best_of(candidates.scores), unused, unused, zeros
    )
    (last,) = tf.while_loop(goes_on, keep_one, (first,), parallel_iterations=1)
    return last.indices, last.classes, last.values


def _strike(call: NmsCall, scores: tf.Tensor, iou: tf.Tensor, floor: tf.Tensor) -> tf.Tensor:
    """The scores of a class, after a box is kept that overlaps its boxes by `iou`."""
    threshold = tf.stop_gradient(call.iou_threshold)
    stays = (iou <= threshold) | is_nan(threshold)  # Grappler drops the NaN from a negated `>`.
    if call.soft_sigma is None:
        return _only(stays, scores)
    sigma = tf.stop_gradient(call.soft_sigma)
    decayed = _flushed(scores * tf.cast(overlap.soft_weight(iou, sigma), scores.dtype))
    # In TFLite a product with -inf is finite.
    return _only((stays | (sigma > 0.0)) & (scores > floor) & (decayed > floor), decayed)


def _only(stays: tf.Tensor, scores: tf.Tensor) -> tf.Tensor:
    return tf.where(stays, scores, tf.constant(-math.inf, scores.dtype))


def _flushed(scores: tf.Tensor) -> tf.Tensor:
    """Subnormal scores count as 0, also on a device that could tell them apart."""
    tiniest = np.finfo(scores.dtype.as_numpy_dtype).tiny
    return tf.where(tf.abs(scores) < tiniest, tf.zeros([], scores.dtype), scores)


def _clipped(count: tf.Tensor, highest: tf.Tensor) -> tf.Tensor:
    """An int64 count as an int32 from 0 to `highest`."""
    return tf.cast(tf.minimum(tf.maximum(count, 0), tf.cast(highest, tf.int64)), tf.int32)
