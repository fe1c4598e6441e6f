"""`rotated_iou`: the overlap of every pair of rotated boxes, on the kernels or in stock ops."""

from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks, describe, same
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.nms import overlap
from tensorflow_roi_pooling.python.nms.rotated import Rotated
from tensorflow_roi_pooling.python.ops import arguments, runtime, tensors
from tensorflow_roi_pooling.python.ops.extract import name_scope
from tensorflow_roi_pooling.python.ops.inputs import to_coordinates
from tensorflow_roi_pooling.python.ops.public import public

OP = "TfRoiRotatedIou"
_NAME = "rotated_iou"

tf.no_gradient(OP)


@public()
def rotated_iou(
    first: Any,
    second: Any,
    *,
    clockwise: bool = False,
    implementation: str = "auto",
    name: str | None = None,
) -> tf.Tensor:
    """The intersection over union of each rotated box of `first` with each of `second`.

    Args:
        first: `[..., A, 5]`: cx, cy, w, h, and the angle in radians.
        second: `[..., B, 5]`. The leading axes of the two broadcast.
        clockwise: Whether a positive angle turns a box clockwise, where y points down.
        implementation: "native" (compiled kernels), "portable" (stock TensorFlow ops), or "auto",
            which is native wherever that is loaded.
        name: In a graph, the name of the output, and the scope of the ops that make it.

    Returns:
        float32 `[..., A, B]`, from 0 to 1. It has no gradient.
    """
    with name_scope(_NAME, name) as scope:
        clockwise = check_options(clockwise, implementation)
        boxes = _broadcast(_boxes("first", first), _boxes("second", second))
        if runtime.use_native(_NAME, implementation):
            iou = LIBRARY.ops.tf_roi_rotated_iou(*boxes, clockwise)
        else:
            iou = portable(*boxes, clockwise)
        return tensors.named(scope, [iou])[0] if name else iou


def check_options(clockwise: Any, implementation: Any) -> bool:
    """Returns `clockwise` as a bool."""
    arguments.check_choice(_NAME, "implementation", implementation, arguments.IMPLEMENTATIONS)
    return arguments.check_flag(_NAME, "clockwise", tensors.to_plain(_NAME, "clockwise", clockwise))


def portable(first: tf.Tensor, second: tf.Tensor, clockwise: bool = False) -> tf.Tensor:
    """The raw op."""
    checks, rule = Checks(_NAME, at_run_time=True), Rotated(clockwise)
    for name, boxes in (("first", first), ("second", second)):
        _check_columns(checks, name, boxes)
    rows, columns = (
        rule.measure(tf.ensure_shape(boxes, [*boxes.shape[:-1], 5]))
        for boxes in checks.after([first, second])
    )
    return overlap.iou(rule, tf.expand_dims(rows, -2), tf.expand_dims(columns, -3))


def _boxes(name: str, value: Any) -> tf.Tensor:
    boxes = tensors.ranked(_NAME, name, to_coordinates(_NAME, value, name))
    if boxes.shape[-1:] == [0]:  # Empty lists lack their last axis.
        boxes = tf.zeros([*tf.unstack(tf.shape(boxes)), 5])
    _check_columns(Checks(_NAME, at_run_time=False), name, boxes)
    return tf.stop_gradient(boxes)


def _check_columns(checks: Checks, name: str, boxes: tf.Tensor) -> None:
    shape, rank = checks.shape(boxes), boxes.shape.rank
    is_right = rank >= 2 and same(shape[rank - 1], 5)
    checks.require(is_right, f"{name} must have shape [..., boxes, 5], got ", shape)


def _broadcast(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Gives both the same leading axes."""
    leading = first.shape[:-2], second.shape[:-2]
    if leading[0].is_fully_defined() and leading[0].as_list() == leading[1].as_list():
        return first, second
    try:
        tf.broadcast_static_shape(*leading)
    except ValueError:
        raise ValueError(
            f"{_NAME}: first and second must have leading axes that broadcast, got "
            f"{describe(first.shape)} and {describe(second.shape)}"
        ) from None

    def zeros_for(boxes: tf.Tensor) -> tf.Tensor:
        return tf.zeros([*tf.unstack(tf.shape(boxes))[:-2], 1, 1])

    # A sum, because XLA and the converters take that with any sizes.
    return first + zeros_for(second), second + zeros_for(first)
