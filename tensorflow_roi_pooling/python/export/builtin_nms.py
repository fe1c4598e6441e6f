"""Hard suppression on a runtime's own op, in a graph whose size depends on no size of the call.

Those ops know no classes that have boxes of their own, and disagree on ties and on empty boxes. So
the candidates of each image and class, a *group*, are sorted first, by the stable `top_k`. The op
gets their ranks for scores, and only boxes that have an area. What it keeps is merged by image.
"""

import math
from collections.abc import Callable

import tensorflow as tf

from tensorflow_roi_pooling.python.export.onnx_nodes import carry
from tensorflow_roi_pooling.python.nms import kept, portable
from tensorflow_roi_pooling.python.nms.call import Detections, NmsCall
from tensorflow_roi_pooling.python.portable.shapes import sizes_of

Keep = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
"""Takes [G, L, 4] boxes, [G, L] ranks, the most to keep of a group, and an IoU threshold below 1.

A rank of 0 is no candidate. It gives the int32 places in G * L of the boxes that it keeps.
"""

_LEAST_RANK = 0.5
_LARGEST_AREA = 2.0**126  # The union of a larger box with itself overflows.


def suppress(call: NmsCall, keep: Keep) -> Detections:
    """Takes the portable path for what the runtimes' ops cannot do."""
    if call.soft_sigma is not None or call.union_epsilon or call.columns != 4:
        return portable.suppress(call, for_converter=True)
    candidates = portable.read_candidates(call)
    scores, labels = _by_class(candidates)
    images, columns, count = sizes_of(scores, 3)

    scores, order = tf.math.top_k(scores, _most(scores > candidates.floor))
    planes = tf.range(images)[:, None] * sizes_of(candidates.boxes, 4)[1]
    planes += kept.column_of(call.boxes, tf.range(columns))
    boxes = tf.gather(
        tf.reshape(candidates.boxes, [-1, 5]), tf.expand_dims(planes, 2) * count + order
    )
    most = candidates.limit if candidates.class_limit is None else candidates.class_limit
    is_kept = _survivors(keep, boxes, scores > candidates.floor, most, call.iou_threshold)

    # Two stable sorts: by box and class, and then by score.
    places = order * columns + tf.range(columns)[:, None]
    is_kept, places, scores = (tf.reshape(x, [images, -1]) for x in (is_kept, places, scores))
    keys, first = tf.math.top_k(tf.where(is_kept, -places, -count * columns), _most(is_kept))
    is_kept = keys > -count * columns
    scores = tf.where(is_kept, kept.pick(scores, first), -math.inf)
    second = tf.math.top_k(scores, tf.shape(scores)[1])[1]
    row_numbers = tf.range(candidates.rows)
    places = -kept.pick(
        keys, tf.gather(second, tf.minimum(row_numbers, tf.shape(second)[1] - 1), axis=1)
    )
    used = tf.minimum(tf.reduce_sum(tf.cast(is_kept, tf.int32), 1, keepdims=True), candidates.limit)
    indices, classes = places // columns, tf.gather(labels, places % columns)
    rows = (tf.where(row_numbers < used, x, -1) for x in (indices, classes))
    return portable.to_detections(call, *rows)


def in_tensorflow(
    boxes: tf.Tensor, ranks: tf.Tensor, most: tf.Tensor, threshold: tf.Tensor
) -> tf.Tensor:
    """Its op takes one group, so several take a loop."""
    groups, length = sizes_of(ranks, 2)

    def places_of(group: tf.Tensor) -> tf.Tensor:
        indices, count = tf.raw_ops.NonMaxSuppressionV4(
            boxes=tf.gather(boxes, group),
            scores=tf.gather(ranks, group),
            max_output_size=most,
            iou_threshold=threshold,
            score_threshold=_LEAST_RANK,
            pad_to_max_output_size=True,
        )
        return group * length + indices[:count]

    if isinstance(groups, int) and groups == 1:
        return places_of(tf.constant(0))
    _, places = tf.while_loop(
        lambda group, _: group < groups,
        lambda group, places: (group + 1, tf.concat([places, places_of(group)], 0)),
        (0, tf.zeros([1], tf.int32)),  # TFLite cannot start a loop from an empty tensor.
        (tf.TensorShape([]), tf.TensorShape([None])),
    )
    return places[1:]


def in_tflite(
    boxes: tf.Tensor, ranks: tf.Tensor, most: tf.Tensor, threshold: tf.Tensor
) -> tf.Tensor:
    """Its op removes a box at the threshold too, so it gets the next float32 up."""
    above = threshold + threshold * (2.0**-24 + 2.0**-47)
    return in_tensorflow(boxes, ranks, most, tf.maximum(above, 2.0**-126))


def in_onnx(boxes: tf.Tensor, ranks: tf.Tensor, most: tf.Tensor, threshold: tf.Tensor) -> tf.Tensor:
    """Each group is an image of one class."""
    scalars = (tf.cast(most, tf.int64), threshold, _LEAST_RANK)
    inputs = [boxes, tf.expand_dims(ranks, 1), *(tf.reshape(x, [1]) for x in scalars)]
    triples = carry("NonMaxSuppression", {}, inputs, tf.int64, rank=2)
    triples = tf.cast(tf.ensure_shape(triples, [None, 3]), tf.int32)  # Image, class and box.
    return tf.gather(triples, 0, axis=1) * tf.shape(ranks)[1] + tf.gather(triples, 2, axis=1)


def _by_class(candidates: portable.Candidates) -> tuple[tf.Tensor, tf.Tensor]:
    """[N, C, K] scores with a row for each class that occurs, and the class of each row."""
    if candidates.classes is None:
        return candidates.scores, tf.range(sizes_of(candidates.scores, 3)[1])
    labels = tf.unique(tf.reshape(tf.maximum(candidates.classes, 0), [-1]))[0]
    is_member = tf.equal(tf.expand_dims(candidates.classes, 1), labels[:, None])
    return tf.where(is_member, candidates.scores, -math.inf), labels


def _survivors(
    keep: Keep, boxes: tf.Tensor, is_candidate: tf.Tensor, most: tf.Tensor, threshold: tf.Tensor
) -> tf.Tensor:
    """Which of the sorted [N, C, L] candidates are kept.

    TFLite's op returns a box again and again unless the box suppresses itself. Such a box
    suppresses nothing, so it stays without being asked about.
    """
    images, columns, length = sizes_of(is_candidate, 3)
    corners, area = boxes[..., :4], boxes[..., 4]
    is_contested = (area > 0.0) & (area < _LARGEST_AREA) & (threshold < 1.0)
    ranks = tf.where(
        is_candidate & is_contested, tf.cast(length - tf.range(length), tf.float32), 0.0
    )
    places = keep(
        tf.reshape(corners, [images * columns, length, 4]),
        tf.reshape(ranks, [images * columns, length]),
        tf.maximum(tf.minimum(most, length), 1),
        tf.where((threshold >= 0.0) & (threshold < 1.0), threshold, 0.0),
    )
    # With one more place, since TFLite cannot scatter nothing.
    places = tf.concat([places, [tf.size(ranks)]], 0)
    marks = tf.scatter_nd(places[:, None], tf.ones_like(places), [tf.size(ranks) + 1])
    is_kept = (tf.reshape(marks[:-1], [images, columns, length]) > 0) | (
        is_candidate & ~is_contested
    )
    most = tf.where(threshold < 0.0, tf.minimum(most, 1), most)
    return is_kept & (tf.cumsum(tf.cast(is_kept, tf.int32), 2) <= most)


def _most(flags: tf.Tensor) -> tf.Tensor:
    """The most that are set along the last axis, or 1."""
    return tf.maximum(tf.reduce_max(tf.reduce_sum(tf.cast(flags, tf.int32), -1)), 1)
