"""The counterparts of the raw ops. In each, `xla` says whether XLA may get the graph."""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

from tensorflow_roi_pooling.python import rules
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable.areas import AreaTerms
from tensorflow_roi_pooling.python.portable.boxes import place
from tensorflow_roi_pooling.python.portable.passes import Linear, Maximum
from tensorflow_roi_pooling.python.portable.points import PointTerms
from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of, with_shape
from tensorflow_roi_pooling.python.portable.slots import slots_for
from tensorflow_roi_pooling.python.portable.sweep import Sweep
from tensorflow_roi_pooling.python.portable.terms import FIRST_RANK, PatchTerms, SampleTerms, Terms
from tensorflow_roi_pooling.python.portable.unrolled import MAX_TERMS, Unrolled, terms_per_bin
from tensorflow_roi_pooling.python.portable.windows import Windows, plan_group

BAD_BOX_VALUE = "value_of_a_bad_box"
"""Names the constant NaN, which an export to a format without NaN changes."""

_TERMS: dict[Grid, type[Terms]] = {
    Grid.CELLS: PatchTerms,
    Grid.POINTS: PointTerms,
    Grid.AREAS: AreaTerms,
}


def extract(call: RoiCall, xla: bool = True) -> tf.Tensor:
    """The forward pass. With `call.winners` a maximum takes those, and so is linear."""
    placed = _PlacedCall(call, xla)
    if call.winners is not None:
        return placed.finish(placed.with_winners(call.winners).apply(placed.rows))
    if call.spec.is_maximum:
        return placed.finish(placed.maximum().output)
    return placed.finish(placed.linear.apply(placed.rows, placed.empty, extrapolate=True))


def extract_with_winners(call: RoiCall, xla: bool = True) -> tuple[tf.Tensor, tf.Tensor]:
    """The forward pass of a maximum, and the cell or sample of each output, or -1."""
    placed = _PlacedCall(call, xla)
    maximum, regions = placed.maximum(), placed.regions
    ranks = tf.concat(maximum.find_winners(), 3)
    winners = regions.slots.trim(tf.where(ranks > 0, FIRST_RANK - ranks, -1))
    winners = shape_output(regions.output_size, winners, call.boxes)
    return placed.finish(maximum.output), tf.cast(winners, call.winner_dtype)


def feature_grad(call: RoiCall, xla: bool = True) -> list[tf.Tensor]:
    """The gradient to the maps. It needs `call.maps` for their shapes, and never computes them."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(call.maps)
        output = extract(call, xla)
    return list(tape.gradient(output, call.maps, call.grad))


def box_grad(call: RoiCall, xla: bool = True) -> tf.Tensor:
    """The gradient to the boxes. That of nearest samples is the bilinear one."""
    spec = call.spec._replace(box_gradients=True, nearest=False)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(call.boxes)
        output = extract(call._replace(spec=spec), xla)
    return tf.convert_to_tensor(tape.gradient(output, call.boxes, call.grad))


def needs_loop(call: RoiCall) -> bool:
    """Whether the call cannot be a static graph."""
    return terms_per_bin(call.spec) is None and _window_group(call) is None


def loop_remedy(call: RoiCall) -> str:
    """How to change a call that needs the loop, so that it does not."""
    spec = call.spec
    fixed = f"a sampling_ratio from 1 to {round(MAX_TERMS ** (1 / spec.kind.axes))}"
    if spec.kind.grid is Grid.POINTS:
        return f"Take at most {MAX_TERMS} samples in a bin"
    if spec.kind.grid is Grid.AREAS:
        return f"Use roi_align with {fixed}"
    if spec.kind.grid is not Grid.CELLS:
        return f"Give {spec.method} {fixed}"
    if spec.kind.position_sensitive:
        return f"Use ps_roi_align with {fixed}"
    if spec.kind.pyramid:
        return f"Use multilevel_roi_align with {fixed}"
    if call.maps[0].shape[1:].is_fully_defined():
        return f"Its map is too large for its channels. Use roi_align with {fixed}"
    return "Save the model with an input_signature that fixes the map's height, width and channels"


def _window_group(call: RoiCall) -> int | None:
    if not call.spec.kind.always_maximum or len(call.maps) > 1:
        return None
    num_boxes = call.boxes.shape[:-1].num_elements() or 0
    return plan_group(call.maps[0].shape, num_boxes * call.spec.bins)


class _PlacedCall:
    """One checked call, with its boxes placed on its maps and a way to visit their terms."""

    def __init__(self, call: RoiCall, xla: bool) -> None:
        self._call, spec = call, call.spec
        if not spec.box_gradients:
            call = call._replace(boxes=tf.stop_gradient(call.boxes))
        table, regions = place(call, functools.partial(slots_for, spare=needs_loop(call), xla=xla))
        terms = _TERMS.get(spec.kind.grid, SampleTerms)(spec, table, regions)
        visited, grid = (terms, regions.slots, sizes_of(table.rows, 2)[1]), terms_per_bin(spec)
        visit = Sweep(*visited) if grid is None else Unrolled(*visited, grid)
        extents = (regions.start, regions.length) if spec.box_gradients else ()

        self.rows, self.regions = table.rows, regions
        nan = tf.constant(math.nan, name=BAD_BOX_VALUE)
        self.empty = tf.cast(tf.where(regions.bad, nan, 0.0), table.dtype)
        self.linear = Linear(visit, table.num_rows, extents)

    def with_winners(self, winners: tf.Tensor) -> Linear:
        codes, slots = tf.cast(winners, tf.int32), self.regions.slots
        if winners.dtype == tf.uint16:
            codes = tf.where(tf.equal(codes, tf.uint16.max), -1, codes)
        shape = [slots.num_boxes, *self.regions.output_size, self.linear.visit.channels]
        ranks = tf.where(codes >= 0, FIRST_RANK - tf.maximum(codes, 0), 0)
        return self.linear._replace(winners=[slots.fill(tf.reshape(ranks, shape))])

    def maximum(self) -> Maximum:
        windows = None
        if group := _window_group(self._call):
            map_size = self._call.maps[0].shape[1:3].as_list()
            windows = Windows(self.linear.visit.terms, map_size, group)
        return Maximum(self.linear, windows, self.rows, self.empty, self._check_ranks)

    def finish(self, sums: tf.Tensor) -> tf.Tensor:
        if (dtype := self._call.maps[0].dtype).is_floating:
            sums = tf.cast(sums, dtype)
        return shape_output(self.regions.output_size, sums, self._call.boxes)

    def _check_ranks(self) -> Checks:
        checks = Checks(self._call.spec.method, at_run_time=True)
        if self._call.spec.kind.grid is Grid.CELLS:
            rules.check_argmax(checks, self._call.maps[0])
        return checks


def shape_output(sizes: Sequence[Size], flat: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Gives [boxes, rows, width, channels] the leading dimensions of `boxes`, and then `sizes`."""
    crop = [*(size if isinstance(size, int) else None for size in sizes), flat.shape[-1]]
    known = boxes.shape[:-1].concatenate(crop)
    if boxes.shape.rank != 2 or len(sizes) != 2:
        parts = [tf.shape(boxes, tf.int32)[:-1], tf.stack(sizes), tf.shape(flat, tf.int32)[-1:]]
        flat = tf.reshape(flat, tf.concat(parts, 0))
    return with_shape(flat, known)
