"""What goes into a suppression and what comes out, whichever implementation runs it."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks, all_of, any_of, at_most, same
from tensorflow_roi_pooling.python.limits import MAX_COUNT
from tensorflow_roi_pooling.python.methods import BOX_FORMATS
from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of

ALL_ROWS = -1
"""The `max_output_size` that has a row for each score."""


class Detections(NamedTuple):
    """What `nms` keeps of each image, best first. Without a batch there is no N axis."""

    indices: tf.Tensor
    """int32 [N, M]: each row's box, or -1 for an unused row."""
    classes: tf.Tensor
    """int32 [N, M], or -1."""
    scores: tf.Tensor
    """[N, M] in the dtype of the scores given, or 0."""
    boxes: tf.Tensor
    """float32 [N, M, columns] in the format of the boxes given, or 0."""
    count: tf.Tensor
    """int32 [N]: how many rows are used."""


class NmsCall(NamedTuple):
    """The inputs and then the attributes of the raw op, in its order."""

    boxes: tf.Tensor
    """float32 [N, K, 1 or C, columns]."""
    scores: tf.Tensor
    """[N, K, C]."""
    iou_threshold: tf.Tensor
    """float32."""
    score_threshold: tf.Tensor
    """float64. It is rounded to float32 unless the scores are float64."""
    classes: tf.Tensor | None = None
    """int32 or int64 [N, K], where C is 1."""
    mask: tf.Tensor | None = None
    """bool [N, K, 1 or C]."""
    soft_sigma: tf.Tensor | None = None
    """float32. Suppression is soft only if it is positive."""
    max_per_class: tf.Tensor | None = None
    """int64."""
    max_count: tf.Tensor | None = None
    """int64: a limit on the rows used that only run time knows."""
    max_output_size: int = ALL_ROWS
    box_format: str = "xyxy"
    union_epsilon: float = 0.0
    rotated: bool = False
    clockwise: bool = False

    @property
    def columns(self) -> int:
        return columns_of(self.box_format, self.rotated)


def columns_of(box_format: str, rotated: bool) -> int:
    return 2 * BOX_FORMATS[box_format].axes + rotated


Run = Callable[[NmsCall], Detections]


def check(checks: Checks, call: NmsCall) -> None:
    """The rules on sizes. The ranks are right already."""
    boxes, scores = checks.shape(call.boxes), checks.shape(call.scores)
    images, count, classes = (scores[axis] for axis in range(3))
    expected = f"boxes must have {call.columns} columns, got "
    checks.require(same(boxes[3], call.columns), expected, boxes[3])
    per_box = {"boxes": call.boxes, "classes": call.classes, "box_mask": call.mask}
    for name, tensor in per_box.items():
        if tensor is None:
            continue
        shape = checks.shape(tensor)
        checks.require(
            all_of(same(shape[0], images), same(shape[1], count)),
            *(f"{name} must match the scores of ", images, " x ", count, " boxes, got "),
            *(shape[0], " x ", shape[1]),
        )
        if name != "classes":
            checks.require(
                any_of(same(shape[2], 1), same(shape[2], classes)),
                *(f"{name} must be for all classes or for each of ", classes, ", got ", shape[2]),
            )
    if call.classes is not None:
        expected = "classes needs one score for each box, got "
        checks.require(same(classes, 1), expected, classes)
    if isinstance(count, int) and isinstance(classes, int):
        expected = f"scores must hold at most {MAX_COUNT} for an image, got "
        checks.require(at_most(count * classes, MAX_COUNT), expected, count * classes)


def with_rows(found: Detections, rows: Size) -> Detections:
    """Cuts the result to `rows` rows for each image, or adds unused ones."""
    positions = tf.minimum(tf.range(rows), sizes_of(found.indices, 2)[1])

    def resized(tensor: tf.Tensor, unused: int) -> tf.Tensor:
        one_more = [[0, int(axis == 1)] for axis in range(tensor.shape.rank)]
        padded = tf.pad(tensor, one_more, constant_values=tf.cast(unused, tensor.dtype))
        return tf.gather(padded, positions, axis=1)

    indices, classes, scores, boxes = map(resized, found[:4], (-1, -1, 0, 0))
    return Detections(indices, classes, scores, boxes, found.count)
