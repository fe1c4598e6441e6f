"""The entry point, which takes what the raw ops take."""

import functools
import math
from collections.abc import Sequence

import tensorflow as tf

from tensorflow_roi_pooling.python import rules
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
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

_TERMS: dict[Grid, type[Terms]] = {
    Grid.CELLS: PatchTerms,
    Grid.POINTS: PointTerms,
    Grid.AREAS: AreaTerms,
}


def needs_loop(spec: RoiSpec, maps: Sequence[tf.Tensor], boxes: Boxes) -> bool:
    """Whether the call cannot be a static graph."""
    return terms_per_bin(spec) is None and _window_group(spec, maps, boxes) is None


def loop_remedy(spec: RoiSpec, maps: Sequence[tf.Tensor]) -> str:
    """How to change a call that needs the loop, so that it does not."""
    fixed = f"a sampling_ratio from 1 to {round(MAX_TERMS ** (1 / spec.kind.axes))}"
    if spec.kind.grid is Grid.POINTS:
        return f"Take at most {MAX_TERMS} samples in a bin"
    if spec.kind.grid is Grid.AREAS:
        return f"Use roi_align with {fixed}"
    if spec.kind.grid is not Grid.CELLS:
        return f"Give {spec.method} {fixed}"
    if spec.kind.position_sensitive:
        return f"Use ps_roi_align with {fixed}"
    if maps[0].shape[1:].is_fully_defined():
        return f"Its map is too large for its channels. Use roi_align with {fixed}"
    return "Save the model with an input_signature that fixes the map's height, width and channels"


def _window_group(spec: RoiSpec, maps: Sequence[tf.Tensor], boxes: Boxes) -> int | None:
    if not spec.kind.always_maximum:
        return None
    return plan_group(maps[0].shape, (boxes.coordinates.shape[:-1].num_elements() or 0) * spec.bins)


class Extraction:
    """One call's boxes, placed on its maps. Each method is the counterpart of a raw op."""

    def __init__(
        self,
        spec: RoiSpec,
        maps: Sequence[tf.Tensor],
        boxes: Boxes,
        validate: bool = False,
        output_size: tf.Tensor | None = None,
        xla: bool = True,
    ) -> None:
        """Checks the call.

        Args:
            spec: Checked arguments.
            maps: One or more tensors [batch, *sides, channels] of one float dtype, or uint8.
            boxes: Tensors.
            validate: Whether a bad box raises, rather than giving NaN.
            output_size: The int32 bins along each axis, if those of `spec` are 0.
            xla: Whether XLA may get the graph.
        """
        if not spec.box_gradients:
            boxes = boxes._replace(coordinates=tf.stop_gradient(boxes.coordinates))
        grid, group = terms_per_bin(spec), _window_group(spec, maps, boxes)
        make_slots = functools.partial(slots_for, spare=needs_loop(spec, maps, boxes), xla=xla)
        table, regions = place(spec, maps, boxes, validate, output_size, make_slots)
        terms = _TERMS.get(spec.kind.grid, SampleTerms)(spec, table, regions)
        visited = terms, regions.slots, sizes_of(table.rows, 2)[1]
        visit = Sweep(*visited) if grid is None else Unrolled(*visited, grid)
        self._windows = Windows(terms, maps[0].shape[1:3].as_list(), group) if group else None

        self._spec, self._boxes, self._rows = spec, boxes.coordinates, table.rows
        self._first_map, self._slots, self._sizes = maps[0], regions.slots, regions.output_size
        self._empty = tf.cast(tf.where(regions.bad, math.nan, 0.0), table.dtype)
        extents = (regions.start, regions.length) if spec.box_gradients else ()
        self._linear = Linear(visit, table.num_rows, extents)

    def output(self) -> tf.Tensor:
        """The forward pass: [K, *output_size, channels], or [batch, R, ...]."""
        if self._spec.is_maximum:
            return self._finish(self._maximum().output)
        return self._finish(self._linear.apply(self._rows, self._empty, extrapolate=True))

    def output_and_winners(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The forward pass of a maximum, and the int32 cell or sample of each output, or -1."""
        maximum = self._maximum()
        ranks = tf.concat(maximum.find_winners(), 3)
        winners = self._slots.trim(tf.where(ranks > 0, FIRST_RANK - ranks, -1))
        return self._finish(maximum.output), shape_output(self._sizes, winners, self._boxes)

    def select(self, winners: tf.Tensor) -> tf.Tensor:
        """The forward pass of a maximum with its winners given, which is linear."""
        spec, channels = self._spec, self._linear.visit.channels
        shape = [self._slots.num_boxes, spec.output_height, spec.output_width, channels]
        winners = tf.reshape(winners, shape)
        ranks = self._slots.fill(tf.where(winners >= 0, FIRST_RANK - tf.maximum(winners, 0), 0))
        return self._finish(self._linear._replace(winners=[ranks]).apply(self._rows))

    def _maximum(self) -> Maximum:
        return Maximum(self._linear, self._windows, self._rows, self._empty, self._check_ranks)

    def _check_ranks(self) -> Checks:
        checks = Checks(self._spec.method, at_run_time=True)
        if self._spec.kind.grid is Grid.CELLS:
            rules.check_argmax(checks, self._first_map)
        return checks

    def _finish(self, sums: tf.Tensor) -> tf.Tensor:
        if self._first_map.dtype.is_floating:
            sums = tf.cast(sums, self._first_map.dtype)
        return shape_output(self._sizes, sums, self._boxes)


def shape_output(sizes: Sequence[Size], flat: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Gives [boxes, rows, width, channels] the leading dimensions of `boxes`, and then `sizes`."""
    crop = [*(size if isinstance(size, int) else None for size in sizes), flat.shape[-1]]
    known = boxes.shape[:-1].concatenate(crop)
    if boxes.shape.rank != 2 or len(sizes) != 2:
        parts = [tf.shape(boxes, tf.int32)[:-1], tf.stack(sizes), tf.shape(flat, tf.int32)[-1:]]
        flat = tf.reshape(flat, tf.concat(parts, 0))
    return with_shape(flat, known)
