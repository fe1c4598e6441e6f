"""Non-max suppression by its definition, in NumPy: keep the best, strike its rivals, repeat.

Overlaps are float32, since the definition says so: one rounding decides whether a box is kept.
"""

import functools
from typing import NamedTuple

import numpy as np


class Result(NamedTuple):
    indices: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    boxes: np.ndarray
    count: np.ndarray


def evaluate(
    boxes,
    scores,
    max_output_size,
    iou_threshold=0.5,
    score_threshold=-np.inf,
    classes=None,
    mask=None,
    max_per_class=None,
    soft_sigma=0.0,
    box_format="xyxy",
    union_epsilon=0.0,
    iou_of=None,
):
    """`boxes` is [N, K, 1 or C, columns], `scores` [N, K, C], `classes` [N, K], `mask` as `boxes`.

    Boxes that are not upright need `iou_of`, which takes one and several.
    """

    def upright(one, others):
        return overlap(*corners(one, box_format), *corners(others, box_format), union_epsilon)

    boxes, scores = np.asarray(boxes, np.float32), np.asarray(scores)
    images, count, num_classes = scores.shape
    real = np.float64 if scores.dtype == np.float64 else np.float32
    boxes = np.broadcast_to(boxes, (*scores.shape, boxes.shape[3]))
    labels = np.arange(num_classes) if classes is None else np.asarray(classes)[..., None]
    labels = np.broadcast_to(labels, scores.shape).astype(np.int64)
    is_real = (labels >= 0) & (labels < 2**31) & (True if mask is None else np.asarray(mask))
    rows = (images, count * num_classes if max_output_size == -1 else max_output_size)
    result = Result(
        np.full(rows, -1, np.int32),
        np.full(rows, -1, np.int32),
        np.zeros(rows, scores.dtype),
        np.zeros((*rows, boxes.shape[3]), np.float32),
        np.zeros(images, np.int32),
    )
    with np.errstate(all="ignore"):
        floor, sigma = _flushed(real(score_threshold)), np.float32(soft_sigma)
        for image in range(images):
            values = _flushed(scores[image].astype(real))
            # In the order of box, then class, so that the first of equal scores is the one to keep.
            places = np.argwhere(is_real[image] & (values > floor))
            label, box, value = (x[tuple(places.T)] for x in (labels[image], boxes[image], values))
            alive = np.ones(len(places), bool)
            if max_per_class is not None and max_per_class <= 0:
                continue
            for row in range(rows[1]):
                if not alive.any():
                    break
                best = np.argmax(np.where(alive, value, -np.inf))
                kept = places[best, 0], label[best], value[best], box[best]
                for output, item in zip(result, kept, strict=False):
                    output[image, row] = item
                result.count[image] += 1
                alive[best] = False

                rivals = np.flatnonzero(alive & (label == label[best]))
                iou = (iou_of or upright)(box[best], box[rivals])
                if np.sum(result.classes[image] == label[best]) == max_per_class:
                    alive[rivals] = False
                elif sigma > 0:
                    exponent = (np.float32(-0.5) / sigma * iou) * iou
                    weight = np.where(iou > 0, np.exp(exponent.astype(np.float64)), 1)
                    value[rivals] = _flushed(value[rivals] * _flushed(np.float32(weight)))
                    alive[rivals] = value[rivals] > floor
                else:
                    alive[rivals] = ~(iou > np.float32(iou_threshold))
    return result


def corners(boxes, box_format):
    """The least and the greatest corner."""
    first, second = np.split(boxes, 2, -1)
    if "center" in box_format:
        first, second = first - second * np.float32(0.5), first + second * np.float32(0.5)
    elif "wh" in box_format:
        second = first + second
    return np.minimum(first, second), np.maximum(first, second)


def overlap(low_a, high_a, low_b, high_b, union_epsilon=0.0):
    """The intersection over union. It is 0 if either area is 0 or not finite."""
    area_a, area_b = _area(low_a, high_a), _area(low_b, high_b)
    shared = _area(np.maximum(low_a, low_b), np.minimum(high_a, high_b))
    iou = shared / (area_a + area_b - shared + np.float32(union_epsilon))
    counts = (shared > 0) & np.isfinite(area_a) & np.isfinite(area_b)
    return np.where(counts, _flushed(iou), np.float32(0))


def _area(low, high):
    sides = np.maximum(high - low, np.float32(0))
    return functools.reduce(lambda a, b: _flushed(a * b), np.moveaxis(sides, -1, 0))


def _flushed(values):
    """Subnormal numbers count as 0."""
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, values.dtype.type(0), values)
