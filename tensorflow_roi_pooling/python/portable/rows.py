"""Reads each row of the boxes, and tells good boxes from padding and from bad ones."""

from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.checks import Checks, Condition, same
from tensorflow_roi_pooling.python.portable.arithmetic import is_finite
from tensorflow_roi_pooling.python.portable.shapes import sizes_of, with_shape
from tensorflow_roi_pooling.python.portable.slots import SlotMaker, Slots
from tensorflow_roi_pooling.python.portable.table import Table


class SlotBoxes(NamedTuple):
    """The box in each slot. One that is not `usable` has zeros in the first three tensors."""

    slots: Slots
    coordinates: tf.Tensor
    """[4, 5 or 6, slots]."""
    image: tf.Tensor
    level: tf.Tensor | None
    usable: tf.Tensor
    bad: tf.Tensor
    """True for a box whose output is NaN."""


def read_rows(
    call: RoiCall, table: Table, shapes_hold: Condition, make_slots: SlotMaker
) -> SlotBoxes:
    """`shapes_hold` can be false only where assertions are dropped. Then every box is bad."""
    slots, coordinates, indices = _split_columns(call, make_slots)
    is_real = (slots.numbers() < slots.num_boxes) & tf.not_equal(indices, -1)
    if call.box_mask is not None:
        is_real &= tf.not_equal(_per_slot(slots, call.box_mask), 0)
    level = None if call.levels is None else _per_slot(slots, call.levels)
    if level is not None:
        is_real &= tf.not_equal(level, -1)

    has_image = (indices >= 0) & (indices < tf.cast(table.batch, indices.dtype))
    if indices.dtype.is_floating:
        has_image &= tf.equal(indices, tf.floor(indices))
    source = "boxes" if call.box_indices is None else "box_indices"
    expected = (f" of {source} must be a whole number in [0, ", table.batch, "), or -1 for padding")
    conditions: list[tuple[Any, ...]] = [(has_image, "the image index", expected, indices)]
    if level is not None:
        num_maps = len(call.maps)
        in_pyramid = (f" of levels must be in [0, {num_maps}), or -1 for padding",)
        conditions.append(((level >= 0) & (level < num_maps), "the level", in_pyramid, level))
    finite = tf.reduce_all(is_finite(coordinates), 0)
    conditions.append((finite, "the coordinates", (" of boxes must be finite",), coordinates))

    usable = is_real if shapes_hold is True else is_real & shapes_hold
    checks = Checks(call.spec.method, at_run_time=True)
    for holds, subject, rule, values in conditions:
        usable &= holds
        if call.validate_boxes:
            _require_of_rows(checks, holds | ~is_real, subject, rule, values)
    usable = checks.after(usable)

    def kept(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        return tf.cast(tf.where(usable, values, tf.zeros([], values.dtype)), dtype)

    return SlotBoxes(
        slots=slots,
        coordinates=kept(coordinates, tf.float32),
        image=kept(indices, tf.int64),
        level=None if level is None else kept(level, tf.int32),
        usable=usable,
        bad=is_real & ~usable,
    )


def _per_slot(slots: Slots, values: tf.Tensor) -> tf.Tensor:
    return slots.fill(tf.reshape(tf.cast(values, tf.int64), [-1]))


def _split_columns(call: RoiCall, make_slots: SlotMaker) -> tuple[Slots, tf.Tensor, tf.Tensor]:
    """Returns the slots, their coordinates and their image indices, which may be floats."""
    wanted, rows = call.spec.kind.columns, call.boxes
    rank = rows.shape.rank
    shape = tf.shape(rows, tf.int32) if rank is None else sizes_of(rows, rank)
    if rank != 2:
        rows = tf.reshape(rows, [-1, shape[-1]])
    slots = make_slots(rows)
    by_column = slots.fill(tf.transpose(rows, [1, 0]), axis=1)
    coordinates = by_column
    if same(shape[-1], wanted) is not True:
        # TFLite lacks a strided slice's gradient, and XLA a plain one's second derivative.
        coordinates = tf.split(by_column, [shape[-1] - wanted, wanted])[1]
    coordinates = with_shape(coordinates, [wanted, None])
    if call.box_indices is not None:
        return slots, coordinates, _per_slot(slots, call.box_indices)

    has_column = rank != 3 and same(shape[-1], wanted + 1)
    if has_column is True:
        return slots, coordinates, tf.stop_gradient(by_column[0])
    by_order = slots.numbers() // tf.maximum(shape[-2], 1)
    if has_column is False:
        return slots, coordinates, by_order
    indices = tf.where(has_column, by_column[0], tf.cast(by_order, tf.float32))
    return slots, coordinates, tf.stop_gradient(indices)


def _require_of_rows(
    checks: Checks, holds: tf.Tensor, subject: str, rule: tuple[Any, ...], values: tf.Tensor
) -> None:
    """Raises on the first row where `holds` is false, in the kernels' words."""
    row = tf.argmin(tf.cast(holds, tf.int32))
    got = tf.gather(tf.stop_gradient(values), row, axis=values.shape.rank - 1)
    if values.shape.rank == 2:
        got = tf.gather(got, tf.argmin(tf.cast(is_finite(got), tf.int32)))
    checks.require(tf.reduce_all(holds), f"{subject} in row ", row, *rule, ", got ", got)
