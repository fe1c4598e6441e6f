"""The public functions, and the steps that the stand-ins share with them."""

import functools
import math
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.limits import MAX_COUNT
from tensorflow_roi_pooling.python.nms import inputs, native, portable
from tensorflow_roi_pooling.python.nms.call import (
    ALL_ROWS,
    Detections,
    NmsCall,
    Run,
    check,
    columns_of,
    with_rows,
)
from tensorflow_roi_pooling.python.ops import arguments, runtime, tensors
from tensorflow_roi_pooling.python.ops.extract import name_scope
from tensorflow_roi_pooling.python.ops.public import public

_SCALAR_DTYPES = {
    "iou_threshold": tf.float32,
    "score_threshold": tf.float64,
    "soft_sigma": tf.float32,
    "max_per_class": tf.int64,
    "max_count": tf.int64,
}


@public()
def nms(
    boxes: Any,
    scores: Any,
    max_output_size: int | tf.Tensor,
    *,
    iou_threshold: float | tf.Tensor = 0.5,
    score_threshold: float | tf.Tensor = -math.inf,
    classes: Any = None,
    max_per_class: int | tf.Tensor | None = None,
    soft_sigma: float | tf.Tensor = 0.0,
    box_mask: Any = None,
    box_format: str = "xyxy",
    implementation: str = "auto",
    name: str | None = None,
) -> Detections:
    """Keeps the best boxes of each image, less those that overlap a better one of their class.

    Candidates go by score, then by lower box index, then by lower class. The result is exact for
    any number of them.

    Args:
        boxes: `[K, 4]`, `[N, K, 4]`, or `[N, K, C, 4]` with a box for each class.
        scores: `[K]` or `[N, K]`, or with a last axis of C classes, in any float dtype.
        max_output_size: M, the rows of each image's result.
        iou_threshold: A box is removed if its IoU with a kept one is above this.
        score_threshold: Only a score above this is a candidate, so NaN never is.
        classes: `[K]` or `[N, K]`: the class of each box that has one score. -1 is padding.
        max_per_class: The most boxes to keep of one class in one image.
        soft_sigma: If positive, nothing is removed and `iou_threshold` is unused. A kept box
            multiplies the other scores of its class by `exp(-iou**2 / (2 * soft_sigma))`.
        box_mask: bool, for each box or for each score. False marks padding.
        box_format: "xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw", or a relative one. With
            "xyzxyz" or "zyxzyx", boxes have 6 columns, and the IoU is of volumes.
        implementation: "native" (compiled kernels), "portable" (stock TensorFlow ops), or "auto",
            which is native wherever that is loaded.
        name: In a graph, the name of the outputs, and the scope of the ops that make them.

    Returns:
        `Detections(indices, classes, scores, boxes, count)`, with M rows for each image, best
        first. Unused rows have -1 for the index and the class, and zeros for the score and the
        box. The scores and the boxes pass gradients to those that they came from.
    """
    limits = (max_output_size, iou_threshold, score_threshold, max_per_class, soft_sigma)
    given = (boxes, scores, classes, box_mask)
    return _call("nms", given, limits, implementation, name, box_format=box_format)


@public()
def nms_rotated(
    boxes: Any,
    scores: Any,
    max_output_size: int | tf.Tensor,
    *,
    iou_threshold: float | tf.Tensor = 0.5,
    score_threshold: float | tf.Tensor = -math.inf,
    classes: Any = None,
    max_per_class: int | tf.Tensor | None = None,
    soft_sigma: float | tf.Tensor = 0.0,
    box_mask: Any = None,
    clockwise: bool = False,
    implementation: str = "auto",
    name: str | None = None,
) -> Detections:
    """`nms` of rotated boxes, whose overlap is that of `rotated_iou`.

    Boxes have 5 columns: cx, cy, w, h, and the angle in radians. With `clockwise`, a positive angle
    turns a box clockwise, where y points down. The other arguments and the result are as for `nms`.
    """
    limits = (max_output_size, iou_threshold, score_threshold, max_per_class, soft_sigma)
    given = (boxes, scores, classes, box_mask)
    return _call("nms_rotated", given, limits, implementation, name, clockwise=clockwise)


def _call(
    op: str,
    given: tuple[Any, Any, Any, Any],
    limits: tuple[Any, Any, Any, Any, Any],
    implementation: str,
    name: Any,
    **form: Any,
) -> Detections:
    with name_scope(op, name) as scope:
        rows, options = check_options(op, *limits, implementation, **form)
        columns = columns_of(options["box_format"], options["rotated"])
        fields, is_batch = inputs.candidates(op, *given, columns)
        found = suppress(op, choose(op, implementation), rows, **fields, **options)
        outputs = found if is_batch else [tf.squeeze(tensor, 0) for tensor in found]
        return Detections(*(tensors.named(scope, outputs) if name else outputs))


def check_options(
    op: str,
    max_output_size: Any,
    iou_threshold: Any,
    score_threshold: Any,
    max_per_class: Any,
    soft_sigma: Any,
    implementation: Any,
    box_format: Any = "xyxy",
    clockwise: Any = False,
) -> tuple[Any, dict[str, Any]]:
    """The rows of the result, and the fields of the call that these arguments of `op` fill."""
    arguments.check_choice(op, "implementation", implementation, arguments.IMPLEMENTATIONS)
    options = {
        "iou_threshold": inputs.real(op, "iou_threshold", iou_threshold),
        "score_threshold": inputs.real(op, "score_threshold", score_threshold, tf.float64),
        "soft_sigma": inputs.real(op, "soft_sigma", soft_sigma),
        "box_format": arguments.check_box_format(op, box_format, [2, 3]),
        "rotated": op == "nms_rotated",
        "clockwise": arguments.check_flag(
            op, "clockwise", tensors.to_plain(op, "clockwise", clockwise)
        ),
    }
    if max_per_class is not None:
        options["max_per_class"] = inputs.count(op, "max_per_class", max_per_class)
    return inputs.count(op, "max_output_size", max_output_size, MAX_COUNT), options


def choose(op: str, implementation: str = "auto") -> Run:
    if runtime.use_native(op, implementation):
        return native.suppress
    return functools.partial(portable.suppress, op=op)


def suppress(op: str, run: Run, rows: Any, **fields: Any) -> Detections:
    """Runs the call that has these fields, of which `rows` and the scalars may be Python's."""
    sigma = fields.get("soft_sigma")
    if not tensors.holds_tensor(sigma) and not sigma:
        fields["soft_sigma"] = None
    is_attribute = not tensors.holds_tensor(rows) and not (
        tf.executing_eagerly() and arguments.is_one_of_many("nms", rows)
    )
    if not is_attribute:
        fields["max_count"] = rows
    for field, dtype in _SCALAR_DTYPES.items():
        if fields.get(field) is not None:
            fields[field] = tf.convert_to_tensor(fields[field], dtype)
    call = NmsCall(**fields, max_output_size=rows if is_attribute else ALL_ROWS)
    check(Checks(op, at_run_time=False), call)
    if is_attribute:
        return run(call)
    return with_rows(run(call), tf.cast(tf.clip_by_value(call.max_count, 0, MAX_COUNT), tf.int32))
