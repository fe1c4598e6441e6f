"""The five functions beneath `tf.image`'s crop and suppressions, whatever name those are called by.

None makes a Keras layer of itself: `tf.image` does that, so a stored model names the stock op.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.compat import tf_image
from tensorflow_roi_pooling.python.nms import native
from tensorflow_roi_pooling.python.ops import api
from tensorflow_roi_pooling.python.stand_ins import number_if_known

# An eager suppression spends about half a millisecond in Python. Below both, the stock op is done.
_FEW_SCORES, _FEW_KEPT = 30_000, 500


def crop_and_resize(
    image: Any,
    boxes: Any,
    box_ind: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0,
    name: str | None = None,
) -> tf.Tensor:
    keywords = {"image": image, "boxes": boxes, "box_indices": box_ind, "crop_size": crop_size}
    options = {"method": method, "extrapolation_value": extrapolation_value, "name": name}
    return api.crop("crop_and_resize", [image], keywords | options | {"dtype": tf.float32})


def non_max_suppression_v3(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any,
    score_threshold: Any,
    name: str | None = None,
    *,
    original: Callable[[], Any],
) -> tf.Tensor:
    if _is_small_and_eager(scores, max_output_size):
        return original()
    thresholds = map(number_if_known, (iou_threshold, score_threshold))
    given = (boxes, scores, max_output_size, *thresholds)
    return tf_image.of_one_class("non_max_suppression", native.suppress, *given)[0]


def non_max_suppression_v5(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any,
    score_threshold: Any,
    soft_nms_sigma: Any,
    pad_to_max_output_size: bool = False,
    name: str | None = None,
    *,
    original: Callable[[], Any],
) -> Any:
    if _is_small_and_eager(scores, max_output_size):
        return original()
    scalars = map(number_if_known, (iou_threshold, score_threshold, soft_nms_sigma))
    given = (boxes, scores, max_output_size, *scalars, pad_to_max_output_size)
    return tf_image.of_one_class("non_max_suppression", native.suppress, *given)


def combined_non_max_suppression(
    boxes: Any,
    scores: Any,
    max_output_size_per_class: Any,
    max_total_size: Any,
    iou_threshold: Any,
    score_threshold: Any,
    pad_per_class: bool = False,
    clip_boxes: bool = True,
    name: str | None = None,
    *,
    original: Callable[[], Any],
) -> Any:
    if _is_small_and_eager(scores, max_output_size_per_class):
        return original()
    thresholds = map(number_if_known, (iou_threshold, score_threshold))
    sizes = (max_output_size_per_class, max_total_size)
    given = (boxes, scores, *sizes, *thresholds, pad_per_class, clip_boxes)
    return tf_image.of_each_class("combined_non_max_suppression", native.suppress, *given)


def non_max_suppression_padded_v2(
    boxes: Any,
    scores: Any,
    max_output_size: Any,
    iou_threshold: Any = 0.5,
    score_threshold: Any = -math.inf,
    sorted_input: bool = False,
    canonicalized_coordinates: bool = False,
    tile_size: int = 512,
) -> tuple[tf.Tensor, tf.Tensor]:
    """The indices have one axis for all the images, which the caller undoes."""
    given = (boxes, scores, max_output_size, iou_threshold, score_threshold)
    op = "non_max_suppression_padded"
    indices, valid = tf_image.of_padded_boxes(op, *given, True, sorted_input)
    return tf.reshape(indices, [tf.size(valid), tf.shape(indices)[-1]]), valid


def _is_small_and_eager(scores: Any, most_kept: Any) -> bool:
    if not tf.executing_eagerly():
        return False
    count = math.prod(np.shape(scores))
    return count < _FEW_SCORES and (count < _FEW_KEPT or int(most_kept) < _FEW_KEPT)
