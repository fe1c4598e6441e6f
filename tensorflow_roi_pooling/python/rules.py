"""Every rule on the shapes and sizes of a call, for both paths.

The kernels have the same rules in the same words. So the native path checks here only what is known
at trace time, and the portable path checks it all.
"""

import functools
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.call import PER_BOX_FIELDS, RoiCall
from tensorflow_roi_pooling.python.checks import (
    AnySize,
    Checks,
    Condition,
    Shape,
    all_of,
    any_of,
    at_most,
    differ,
    listed,
    same,
)
from tensorflow_roi_pooling.python.limits import MAX_COUNT, MAX_ELEMENTS, MAX_MAP_SIDE
from tensorflow_roi_pooling.python.spec import RoiSpec

MAX_ARGMAX = 2**31 - 1


def check_call(checks: Checks, call: RoiCall) -> None:
    """Checks the maps against each other, the spec, the boxes and the limits."""
    spec, shapes = call.spec, [checks.shape(tensor) for tensor in call.maps]
    batch, channels = _check_maps_agree(checks, spec, shapes)
    num_boxes = check_boxes(checks, call, batch)

    _check_limit(checks, "the batch size", batch, MAX_COUNT)
    _check_limit(checks, "the number of channels", channels, MAX_COUNT)
    if spec.kind.position_sensitive and channels is not None:
        expected = f"features must have a multiple of output height * width = {spec.bins} channels"
        checks.require(same(channels % spec.bins, 0), expected, ", got ", channels)
        channels = channels // spec.bins
    for shape in shapes:
        for axis, name in enumerate(spec.kind.axis_names, 1):
            _check_limit(checks, f"the {name} of features", shape[axis], MAX_MAP_SIDE)
        _check_elements(checks, "features", [shape[axis] for axis in range(spec.kind.axes + 2)])
        if spec.kind.axes == 3:
            rows = _product(_at_least_one(shape[0]), shape[1], _at_least_one(shape[2]))
            _check_limit(checks, "batch x depth x height of features", rows, MAX_COUNT)
    if spec.kind.pyramid:
        _check_order(checks, shapes)
    _check_limit(checks, "the number of boxes", num_boxes, MAX_COUNT)
    if call.image_meta is not None:
        _check_meta(checks, checks.shape(call.image_meta), num_boxes)
    _check_elements(checks, "the output", [num_boxes, *spec.output_size, channels])


def check_map_rank(checks: Checks, shape: Shape, after_batch: Sequence[str]) -> None:
    expected = f"features must have shape [batch, {', '.join(after_batch)}], got "
    checks.require(same(shape.rank, 1 + len(after_batch)), expected, shape)


def check_boxes(checks: Checks, call: RoiCall, batch: AnySize) -> AnySize:
    """Checks the boxes and what goes with each of them, and returns their number."""
    shape, columns = checks.shape(call.boxes), call.spec.kind.columns
    is_flat, is_grouped = same(shape.rank, 2), same(shape.rank, 3)
    if call.box_indices is not None:
        checks.require(
            all_of(is_flat, same(shape[1], columns)),
            f"boxes must have shape [num_boxes, {columns}] when box_indices is given, got ",
            shape,
        )
    else:
        checks.require(
            any_of(
                all_of(is_flat, any_of(same(shape[1], columns), same(shape[1], columns + 1))),
                all_of(is_grouped, same(shape[2], columns)),
            ),
            f"boxes must have shape [num_boxes, {columns + 1}], [num_boxes, {columns}] or "
            f"[batch, boxes_per_image, {columns}], got ",
            shape,
        )
        check_groups(checks, shape[0], batch, unless=is_flat)
        is_empty = all_of(same(batch, 0), same(shape[0], 0))
        checks.require(
            any_of(is_grouped, differ(shape[1], columns), same(batch, 1), is_empty),
            *("boxes of shape ", shape, " need box_indices unless the batch is 1, "),
            *("got a batch of ", batch),
        )
    for name in PER_BOX_FIELDS:
        if (values := getattr(call, name)) is not None:
            check_per_box(checks, name, values, call.boxes)
    if is_flat is True:
        return shape[0]
    if is_flat is None or shape[0] is None or shape[1] is None:
        return None
    return shape[0] * (shape[1] if is_grouped is True else tf.where(is_grouped, shape[1], 1))


def check_groups(
    checks: Checks, num_groups: AnySize, batch: AnySize, unless: Condition = False
) -> None:
    """Checks boxes that are grouped by image against the batch."""
    if unless is not True:
        checks.require(
            any_of(unless, same(num_groups, batch)),
            *("boxes must have one entry for each of the ", batch, " images, got ", num_groups),
        )


def check_per_box(checks: Checks, name: str, values: tf.Tensor, coordinates: tf.Tensor) -> None:
    wanted, shape = checks.shape(coordinates, without_last=True), checks.shape(values)
    checks.require(
        all_of(same(shape.rank, wanted.rank), same(shape[0], wanted[0]), same(shape[1], wanted[1])),
        *(f"{name} must have shape ", wanted, ", one for each box, got ", shape),
    )


def check_argmax(checks: Checks, features: tf.Tensor) -> None:
    """Checks that int32 can name every cell of a map."""
    shape = checks.shape(features)
    name = "height x width, for an int32 argmax,"
    _check_limit(checks, name, _product(shape[1], shape[2]), MAX_ARGMAX)


def _product(*sizes: Any) -> AnySize:
    if any(size is None for size in sizes):
        return None
    if any(map(tf.is_tensor, sizes)):
        sizes = tuple(tf.cast(size, tf.int64) for size in sizes)
    return functools.reduce(operator.mul, sizes)


def _at_least_one(size: AnySize) -> AnySize:
    return tf.maximum(size, 1) if tf.is_tensor(size) else size or 1


def _check_maps_agree(
    checks: Checks, spec: RoiSpec, shapes: Sequence[Shape]
) -> tuple[AnySize, AnySize]:
    """Returns the batch size and the number of channels."""
    batch = channels = None
    names, last = spec.kind.axis_names, spec.kind.axes + 1
    for shape in shapes:
        check_map_rank(checks, shape, [*names, "channels"])
        agrees = all_of(
            batch is None or same(shape[0], batch), channels is None or same(shape[last], channels)
        )
        expected = listed([batch, *names, channels])
        checks.require(agrees, "features must all have shape ", *expected, ", got ", shape)
        batch = shape[0] if batch is None else batch
        channels = shape[last] if channels is None else channels
    return batch, channels


def _check_meta(checks: Checks, shape: Shape, num_boxes: AnySize) -> None:
    has_row = any_of(differ(shape[0], 0), same(num_boxes, 0))
    checks.require(
        all_of(same(shape.rank, 2), at_most(6, shape[1]), has_row),
        *("image_meta must have shape [batch, 6 or more], got ", shape),
    )


def _check_order(checks: Checks, shapes: Sequence[Shape]) -> None:
    for before, shape in itertools.pairwise(shapes):
        checks.require(
            all_of(at_most(shape[1], before[1]), at_most(shape[2], before[2])),
            "features must go from the finest map to the coarsest, ",
            *("got one of ", shape[1], " x ", shape[2]),
            *(" after one of ", before[1], " x ", before[2]),
            ". List them in that order, or give features and strides as dicts with the same keys",
        )


def _check_limit(checks: Checks, name: str, size: AnySize, limit: int) -> None:
    checks.require(at_most(size, limit), f"{name} must be from 0 to {limit}, got ", size)


def _check_elements(checks: Checks, name: str, sizes: Sequence[AnySize]) -> None:
    """Sizes of 0 count as 1, since TensorFlow and XLA multiply the others regardless."""
    fits: Condition
    if any(map(tf.is_tensor, sizes)):
        fits = tf.reduce_prod(tf.cast(tf.maximum(tf.stack(sizes), 1), tf.float32)) <= MAX_ELEMENTS
    else:
        fits = math.prod(size or 1 for size in sizes) <= MAX_ELEMENTS
    checks.require(fits, f"{name} must have at most 2^56 elements, got ", *listed(sizes))
