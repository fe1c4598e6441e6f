"""From checked boxes to regions of the table's maps.

Throughout the portable path a pair is a tensor whose first axis is (y, x), or (z, y, x).
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python import rules
from tensorflow_roi_pooling.python.call import PER_BOX_FIELDS, RoiCall
from tensorflow_roi_pooling.python.checks import Checks, all_of, same
from tensorflow_roi_pooling.python.limits import MAX_BINS
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable.arithmetic import is_finite, round_half_away, rounded
from tensorflow_roi_pooling.python.portable.levels import choose_maps
from tensorflow_roi_pooling.python.portable.rows import SlotBoxes, read_rows
from tensorflow_roi_pooling.python.portable.shapes import Size, product
from tensorflow_roi_pooling.python.portable.slots import SlotMaker, Slots, slots_for
from tensorflow_roi_pooling.python.portable.table import Table, build_table
from tensorflow_roi_pooling.python.spec import RoiSpec


class Regions(NamedTuple):
    """Where the box in each slot lies, in cells. Left-over slots hold padding."""

    slots: Slots
    output_size: Sequence[Size]
    start: tf.Tensor
    """With `length`, a pair. A rotated box starts from its centre, along its own axes."""
    length: tf.Tensor
    near: tf.Tensor
    """With `far`, the corners as given, scaled to cells. Centre and sides if rotated."""
    far: tf.Tensor
    image: tf.Tensor
    map_number: tf.Tensor
    map_size: tf.Tensor
    first_cell: tf.Tensor
    """int64: how many cells of the table come before the box's image."""
    live: tf.Tensor
    """False for padding and bad boxes, and outside `Grid.POINTS` for overflow or an empty map."""
    bad: tf.Tensor
    """True for a box whose output is NaN."""
    centre: tf.Tensor | None = None
    angle: tf.Tensor | None = None
    sides: tf.Tensor | None = None
    """Of a box of points, before scaling."""


def place(call: RoiCall, make_slots: SlotMaker = slots_for) -> tuple[Table, Regions]:
    """Checks a call, and places its boxes on its maps."""
    spec, size = call.spec, call.run_time_size
    checks = Checks(spec.method, at_run_time=True)
    rules.check_call(checks, call)
    if size is not None:
        size = _checked_size(checks, spec, size)
    fields = {
        name: getattr(call, name) for name in ("maps", "boxes", "image_meta", *PER_BOX_FIELDS)
    }
    fields, size = checks.after((fields, size))
    call = call._replace(**fields)
    sizes = spec.output_size if size is None else tuple(tf.unstack(size, spec.kind.axes))
    table = build_table(spec, call.maps)
    rows = read_rows(call, table, checks.passed(), make_slots)
    return table, _locate(call, table, rows, sizes)


def _checked_size(checks: Checks, spec: RoiSpec, size: tf.Tensor) -> tf.Tensor:
    name, axes, most = spec.kind.size_name, spec.kind.axes, spec.kind.max_size
    shape = checks.shape(size)
    has_each_axis = all_of(same(shape.rank, 1), same(shape[0], axes))
    checks.require(has_each_axis, f"{name} must have shape [{axes}], got ", shape)
    size = tf.reshape(checks.after(size), [axes])
    fits = tf.reduce_all((size >= 1) & (size <= most))
    checks.require(fits, f"{name} must be from 1 to {most}, got ", size)
    if axes == 3:
        bins = tf.reduce_prod(tf.cast(size, tf.int64))
        expected = f"the product of {name} must be from 1 to {MAX_BINS}, got "
        checks.require(~fits | (bins <= MAX_BINS), expected, bins)
    return size


def _corners(spec: RoiSpec, coordinates: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The near and far corners, as pairs, of coordinates [columns, boxes]."""
    axes = spec.kind.axes
    order = np.arange(axes, dtype=np.int32)[:: 1 if spec.format.y_first else -1]
    first, second = tf.gather(coordinates, order), tf.gather(coordinates, order + axes)
    near, far = spec.format.layout.corners(first, second)
    return near if near is first else rounded(near), far if far is second else rounded(far)


def _extent(spec: RoiSpec, near: tf.Tensor, far: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The start and length of upright boxes, from their corners in cells."""
    if spec.kind.grid is Grid.CELLS:
        start = round_half_away(near)
        length = rounded(round_half_away(far) - start)
        length = tf.maximum(length if spec.kind.position_sensitive else length + 1.0, 1.0)
        # When the length overflows, the first bin is the whole axis and the others are empty.
        fits = is_finite(length)
        return tf.where(fits, start, 0.0), tf.where(fits, length, 1e30)
    if spec.kind.grid is Grid.AREAS:
        return near, far - near
    if spec.aligned:
        start = rounded(near - 0.5)
        return start, rounded(far - 0.5) - start
    return near, tf.maximum(far - near, 1.0)


def _span(
    spec: RoiSpec, output_size: Sequence[Size], near: tf.Tensor, far: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The start and length of boxes of points, before scaling. A lone point lies in the middle."""
    length = rounded(far - near)
    if not spec.aligns_corners:
        return near, length
    is_lone = tf.equal(tf.stack(output_size) * spec.points_per_bin, 1)[:, None]
    return tf.where(is_lone, rounded(rounded(near + far) * 0.5), near), tf.where(
        is_lone, 0.0, length
    )


def _locate(call: RoiCall, table: Table, rows: SlotBoxes, output_size: Sequence[Size]) -> Regions:
    """`start` and `length` are differentiable."""
    spec, num_maps = call.spec, len(call.maps)
    slots, coordinates, image, chosen, usable, bad = rows
    near, far = _corners(spec, coordinates)
    if chosen is None:
        sides = far if spec.kind.is_rotated else far - near
        chosen = choose_maps(spec, num_maps, sides[0] * sides[1], call.image_meta)
    map_size = tf.transpose(tf.gather(table.map_sizes, chosen))
    # TFLite cannot unstack an empty tensor, which this is if there are no boxes.
    cells = product(tf.cast(map_size[axis], tf.int64) for axis in range(spec.kind.axes))
    map_size = tf.cast(map_size, tf.float32)

    if spec.kind.normalized:
        scale = map_size - 1.0
    elif spec.format.relative:
        scale = map_size
    elif spec.kind.pyramid:
        scale = tf.gather(1 / np.array(spec.map_strides(num_maps), np.float32), chosen)
    else:
        scale = tf.constant(spec.scales, tf.float32, [spec.kind.axes, 1])
    given, near, far = (near, far), rounded(near * scale), rounded(far * scale)

    centre = angle = given_sides = None
    if spec.kind.is_rotated:
        centre = near - 0.5 if spec.aligned else near
        angle = -coordinates[4] if spec.clockwise else coordinates[4]
        length = far if spec.aligned else tf.maximum(far, 1.0)
        start = length * -0.5
    elif spec.kind.grid is Grid.POINTS:
        given_start, given_sides = _span(spec, output_size, *given)
        start, length = rounded(given_start * scale), rounded(given_sides * scale)
    else:
        start, length = _extent(spec, near, far)

    live = usable
    if spec.kind.grid is not Grid.POINTS:
        live &= tf.reduce_all(is_finite(near) & is_finite(length) & (map_size > 0.0), 0)
    return Regions(
        slots=slots,
        output_size=output_size,
        start=tf.where(live, start, 0.0),
        length=tf.where(live, length, 1.0),
        near=near,
        far=far,
        image=image,
        map_number=chosen,
        map_size=map_size,
        first_cell=tf.gather(table.first_cells, chosen) + image * cells,
        live=live,
        bad=bad,
        centre=None if centre is None else tf.where(live, centre, 0.0),
        angle=angle,
        sides=given_sides,
    )
