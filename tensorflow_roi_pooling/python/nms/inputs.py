"""Turns the arguments of a suppression, as users give them, into those of an `NmsCall`."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe, dims
from tensorflow_roi_pooling.python.ops import arguments, tensors
from tensorflow_roi_pooling.python.ops.inputs import to_box_mask, to_coordinates

_RANGES = {
    "iou_threshold": (0.0, 1.0, "from 0 to 1"),
    "score_threshold": (-math.inf, math.inf, "a number"),
    "soft_sigma": (0.0, float(np.finfo(np.float32).max), "finite and not negative"),
}
_RANGES["soft_nms_sigma"] = _RANGES["soft_sigma"]

_SCORE_RANKS = {2: (1, 2), 3: (2, 3), 4: (3,)}  # By the rank of the boxes.
_SCORE_SHAPES = {2: "[K] or [K, C]", 3: "[N, K] or [N, K, C]", 4: "[N, K, C]"}


def candidates(
    op: str, boxes: Any, scores: Any, classes: Any, mask: Any, columns: int
) -> tuple[dict[str, tf.Tensor], bool]:
    """The call's tensors by field, with all their axes, and whether they came as a batch."""
    boxes = tensors.ranked(op, "boxes", to_coordinates(op, boxes))
    scores = tensors.ranked(op, "scores", tensors.to_tensor(op, "scores", scores, tf.float32))
    if scores.dtype not in tensors.FLOAT_DTYPES:
        raise TypeError(f"{op}: scores must hold floats, got {scores.dtype.name}")
    if boxes.shape[-1:] == [0] and dims(boxes) == dims(scores):  # Empty lists lack their last axis.
        boxes = tf.zeros([*tf.unstack(tf.shape(boxes)), columns])
    rank = boxes.shape.rank
    if rank not in _SCORE_RANKS:
        expected = f"[K, {columns}], [N, K, {columns}] or [N, K, C, {columns}]"
        raise ValueError(f"{op}: boxes must have shape {expected}, got {describe(boxes.shape)}")
    if scores.shape.rank not in _SCORE_RANKS[rank]:
        raise ValueError(
            f"{op}: scores must have shape {_SCORE_SHAPES[rank]} for boxes of shape "
            f"{describe(boxes.shape)}, got {describe(scores.shape)}"
        )

    is_batch = rank > 2

    def with_axes(name: str, tensor: tf.Tensor, axes: int) -> tf.Tensor:
        """Gives a tensor the images' axis, and after the boxes' that of the classes."""
        missing = axes - (not is_batch) - tensors.ranked(op, name, tensor).shape.rank
        if not 0 <= missing <= axes - 2:
            raise ValueError(
                f"{op}: {name} must have a value for each box of {describe(boxes.shape)}, "
                f"got {describe(tensor.shape)}"
            )
        tensor = tensor if is_batch else tf.expand_dims(tensor, 0)
        return tf.expand_dims(tensor, 2) if missing else tensor

    fields = {"boxes": with_axes("boxes", boxes, 4), "scores": with_axes("scores", scores, 3)}
    if classes is not None:
        fields["classes"] = with_axes("classes", _classes(op, classes), 2)
    if mask is not None:
        fields["mask"] = with_axes("box_mask", to_box_mask(op, mask), 3)
    return fields, is_batch


def real(op: str, name: str, value: Any, dtype: tf.DType = tf.float32) -> Any:
    """A checked Python float, or a scalar of `dtype`, whose value is left to run time."""
    if tensors.holds_tensor(value):
        return tf.cast(tensors.to_scalar(op, name, value, tensors.is_real, "a number"), dtype)
    number = arguments.check_real(op, name, tensors.to_plain(op, name, value), None)
    lowest, highest, words = _RANGES[name]
    if not lowest <= number <= highest:
        raise ValueError(f"{op}: {name} must be {words}, got {number}")
    return number


def count(op: str, name: str, value: Any, highest: int = 2**63 - 1) -> Any:
    """A checked Python integer if the value is known at trace time, and else an int64 scalar."""
    if tensors.holds_tensor(value):
        tensor = tensors.to_scalar(op, name, value, lambda dtype: dtype.is_integer, "an integer")
        # Not `value_if_known`, whose probe has XLA compile anew for each value.
        if (value := tf.get_static_value(tensor)) is None:
            return tf.cast(tensor, tf.int64)
    return arguments.check_integer(op, name, tensors.to_plain(op, name, value), 0, highest)


def _classes(op: str, value: Any) -> tf.Tensor:
    """Many detectors hold classes as floats. One that is no whole number becomes padding."""
    classes = tensors.to_tensor(op, "classes", value, tf.int64)
    if classes.dtype in (tf.int32, tf.int64):
        return classes
    if not tensors.is_real(classes.dtype):
        raise TypeError(f"{op}: classes must hold numbers, got {classes.dtype.name}")
    if classes.dtype.is_floating:
        classes = classes if classes.dtype.size > 2 else tf.cast(classes, tf.float32)
        is_whole = tf.equal(classes, tf.floor(classes)) & (tf.abs(classes) < 2.0**31)
        classes = tf.where(is_whole, classes, tf.constant(-1, classes.dtype))
    return tf.cast(classes, tf.int64)
