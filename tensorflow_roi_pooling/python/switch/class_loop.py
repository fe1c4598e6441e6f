"""One op in place of a loop that suppresses each class and then merges the classes by score.

The merge puts equal scores in the order of their classes, where `nms` goes by box. And a loop may
look at only each class's `top_k` scores. Both follow if the candidates are listed class by class.
That list is long, or needs a sort, where the classes share their boxes or `top_k` cuts them. There
the op runs on the scores as they are, and the list is made only if that could change the result.
"""

import math
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.nms import api, kept
from tensorflow_roi_pooling.python.nms.call import Detections
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.portable.slots import slots_along

_SPARE_ROWS = 128  # They hold the rest of a tie that the last row is part of.


def suppress(
    op: str, rows: int, *, top_k: int | None = None, needed: Any = None, **fields: Any
) -> Detections:
    """Runs the call that has these `fields`, whose scores have a known number of classes.

    Args:
        rows: Of the result.
        top_k: How many of each class's best scores are candidates, if not all.
        needed: An int32 scalar, if only so many of the first rows are of use.
    """
    _, count, classes = fields["scores"].shape.as_list()
    if classes is None or (top_k is not None and count is None):
        raise ValueError(f"{op}: scores must have a known shape, got {fields['scores'].shape}")
    top_k = top_k if top_k is not None and top_k < count else None

    def listed() -> Detections:
        return _of_listed_candidates(op, rows, top_k, needed, fields)

    if top_k is None and fields["boxes"].shape.as_list()[2] == classes:
        return listed()
    needed = rows if needed is None else tf.minimum(needed, rows)
    limit = needed + _SPARE_ROWS
    found = api.suppress(
        op, api.choose(op), rows + _SPARE_ROWS, max_count=tf.cast(limit, tf.int64), **fields
    )
    scores = tf.where(found.indices >= 0, found.scores, tf.cast(math.inf, found.scores.dtype))
    is_cut = found.count >= limit
    # The op has decided on every candidate whose score is above the floor.
    threshold = tf.cast(fields["score_threshold"], scores.dtype)
    floor = tf.where(is_cut, tf.reduce_min(scores, 1), threshold)[:, None]
    stands = ~is_cut | (_count((found.indices >= 0) & (scores > floor)) >= needed)
    if top_k is not None:
        stands &= tf.reduce_max(_count(fields["scores"] > floor[:, None]), 1) <= top_k
    return tf.cond(tf.reduce_all(stands), lambda: _ties_by_class(found, rows), listed)


def take(values: tf.Tensor, indices: tf.Tensor, classes: tf.Tensor) -> tf.Tensor:
    """`[N, M, ...]` of `[N, K, 1 or C, ...]` values, with zeros where an index is -1."""
    filled = slots_along(values, 1).fill(values, 1)
    images, count, columns, *rest = sizes_of(filled, values.shape.rank)
    places = tf.maximum(indices, 0) * columns + kept.column_of(values, classes)
    taken = kept.pick(tf.reshape(filled, [images, count * columns, *rest]), places)
    is_used = (indices >= 0)[(..., *[None] * len(rest))]
    return tf.where(is_used, taken, tf.zeros([], values.dtype))


def _of_listed_candidates(
    op: str, rows: int, top_k: int | None, needed: Any, fields: dict[str, Any]
) -> Detections:
    images, count, classes = sizes_of(fields["scores"], 3)
    if top_k is None:
        indices = tf.broadcast_to(tf.range(count), [images, classes, count])
    else:
        count, indices = top_k, tf.math.top_k(tf.transpose(fields["scores"], [0, 2, 1]), top_k)[1]
    labels = tf.broadcast_to(tf.range(classes)[:, None], [images, classes, count])
    indices, labels = (tf.reshape(x, [images, classes * count]) for x in (indices, labels))
    listed = {
        name: tf.expand_dims(take(fields[name], indices, labels), 2)
        for name in ("boxes", "scores", "mask")
        if fields.get(name) is not None
    }
    if needed is not None:
        listed["max_count"] = tf.cast(needed, tf.int64)
    found = api.suppress(op, api.choose(op), rows, classes=labels, **fields | listed)
    return found._replace(indices=take(indices[..., None] + 1, found.indices, found.classes) - 1)


def _ties_by_class(found: Detections, rows: int) -> Detections:
    """The first `rows` after two stable sorts: by class, and then by score."""
    by_class = tf.math.top_k(-found.classes, sizes_of(found.classes, 2)[1])[1]
    scores = tf.where(found.indices >= 0, found.scores, tf.cast(-math.inf, found.scores.dtype))
    order = kept.pick(by_class, tf.math.top_k(kept.pick(scores, by_class), rows)[1])
    return Detections._make(
        [*(kept.pick(x, order) for x in found[:4]), tf.minimum(found.count, rows)]
    )


def _count(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int32), 1)
