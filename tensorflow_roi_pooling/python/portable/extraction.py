"""The entry point, which takes what the raw ops take."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tensorflow_roi_pooling.python import rules
from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable.boxes import place
from tensorflow_roi_pooling.python.portable.passes import Linear, Maximum
from tensorflow_roi_pooling.python.portable.shapes import sizes_of, with_shape
from tensorflow_roi_pooling.python.portable.sweep import LanePolicy, Sweep, default_lanes
from tensorflow_roi_pooling.python.portable.terms import FIRST_RANK, PatchTerms, SampleTerms
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec


class Extraction:
    """One call's boxes, placed on its maps. Each method is the counterpart of a raw op."""

    def __init__(
        self,
        spec: RoiSpec,
        maps: Sequence[tf.Tensor],
        boxes: Boxes,
        validate: bool = False,
        choose_lanes: LanePolicy = default_lanes,
    ) -> None:
        """Checks the call.

        Args:
            spec: Checked arguments.
            maps: One or more tensors [batch, height, width, channels] of one float dtype.
            boxes: Tensors.
            validate: Whether a bad box raises, rather than giving NaN.
            choose_lanes: Changes only time, memory and the order of sums.
        """
        if not spec.box_gradients:
            boxes = boxes._replace(coordinates=tf.stop_gradient(boxes.coordinates))
        table, regions = place(spec, maps, boxes, validate)
        list_terms = PatchTerms if spec.kind.grid is Grid.CELLS else SampleTerms

        known_boxes = boxes.coordinates.shape[:-1].num_elements()
        bins = None if known_boxes is None else known_boxes * spec.bins
        num_rows, channels = sizes_of(table.rows, 2)
        lanes = choose_lanes(bins, table.rows.shape[1])
        sweep = Sweep(list_terms(spec, table, regions), regions.slots, channels, lanes)

        self._spec, self._boxes, self._rows = spec, boxes.coordinates, table.rows
        self._first_map = maps[0]
        self._empty = tf.cast(tf.where(regions.bad, math.nan, 0.0), table.rows.dtype)
        extents = (regions.start, regions.length) if spec.box_gradients else ()
        self._linear = Linear(sweep, num_rows, extents)

    def output(self) -> tf.Tensor:
        """The forward pass: [K, height, width, channels], or [batch, R, ...]."""
        if self._spec.is_maximum:
            return self._finish(
                Maximum(self._linear, self._rows, self._empty, self._check_ranks).output
            )
        return self._finish(self._linear.apply(self._rows, self._empty))

    def output_and_winners(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The forward pass of a maximum, and the int32 cell or sample of each output, or -1."""
        maximum = Maximum(self._linear, self._rows, self._empty, self._check_ranks)
        ranks = maximum.find_winners()
        winners = self._linear.sweep.slots.trim(tf.where(ranks > 0, FIRST_RANK - ranks, -1))
        return self._finish(maximum.output), shape_output(self._spec, winners, self._boxes)

    def select(self, winners: tf.Tensor) -> tf.Tensor:
        """The forward pass of a maximum with its winners given, which is linear."""
        spec, sweep = self._spec, self._linear.sweep
        shape = [sweep.slots.num_boxes, spec.output_height, spec.output_width, sweep.channels]
        winners = tf.reshape(winners, shape)
        ranks = tf.where(winners >= 0, FIRST_RANK - tf.maximum(winners, 0), 0)
        ranks = sweep.slots.fill(ranks)
        return self._finish(self._linear._replace(winners=ranks).apply(self._rows))

    def _check_ranks(self) -> Checks:
        checks = Checks(self._spec.method, at_run_time=True)
        if self._spec.kind.grid is Grid.CELLS:
            rules.check_argmax(checks, self._first_map)
        return checks

    def _finish(self, sums: tf.Tensor) -> tf.Tensor:
        return shape_output(self._spec, tf.cast(sums, self._first_map.dtype), self._boxes)


def shape_output(spec: RoiSpec, flat: tf.Tensor, boxes: tf.Tensor) -> tf.Tensor:
    """Gives [boxes, height, width, channels] the leading dimensions of `boxes`."""
    known = boxes.shape[:-1].concatenate([spec.output_height, spec.output_width, flat.shape[-1]])
    if boxes.shape.rank != 2:
        sizes = [tf.shape(boxes, tf.int32)[:-1], tf.shape(flat, tf.int32)[1:]]
        flat = tf.reshape(flat, tf.concat(sizes, 0))
    return with_shape(flat, known)
