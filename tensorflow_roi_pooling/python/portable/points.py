"""The terms of `Grid.POINTS`: evenly spaced samples."""

import tensorflow as tf

from tensorflow_roi_pooling.python.methods import Border, Extent
from tensorflow_roi_pooling.python.portable.arithmetic import (
    clip,
    divide,
    is_finite,
    round_half_away,
    rounded,
    times,
)
from tensorflow_roi_pooling.python.portable.boxes import Regions
from tensorflow_roi_pooling.python.portable.table import Table
from tensorflow_roi_pooling.python.portable.terms import (
    Cells,
    Derivative,
    Geometry,
    Terms,
    blend,
    pair,
)
from tensorflow_roi_pooling.python.spec import RoiSpec

_OFF_THE_MAP = -2.0


class PointTerms(Terms):
    """A term is one point, and the op's `Border` says which cells it reads."""

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        super().__init__(spec, table, regions)
        boxes, step = self.boxes, self.boxes["bin_size"]
        start, size = boxes["start"], rounded(step * self._samples(step))
        if spec.sample_offset and not spec.aligns_corners:
            start = rounded(start + rounded(step * spec.sample_offset))
        end = start + rounded(size * self.bins_like(step))
        has_points = tf.reduce_all(is_finite(end) & (regions.map_size > 0.0), 0)
        boxes["start"] = tf.where(has_points, start, _OFF_THE_MAP)
        boxes["bin_size"] = tf.where(has_points, size, 0.0)
        if spec.kind.slopes_divide_first and spec.box_gradients:
            step = tf.stop_gradient(regions.sides) * divide(
                regions.map_size - 1.0, self._steps(size)
            )
            boxes["sloped_step"] = tf.where(has_points, rounded(step), 0.0)
        if spec.kind.border is Border.EXTEND:
            boxes["live"] &= has_points
        if spec.kind.extent is Extent.HALVED:
            halves = tf.gather(
                [0.5**m for m in range(table.map_sizes.shape[0])], regions.map_number
            )
            assumed = tf.floor(tf.cast(table.map_sizes[0], tf.float32)[:, None] * halves)
            boxes["map_size"] = tf.minimum(tf.maximum(assumed, 1.0), regions.map_size)

    def _samples(self, like: tf.Tensor) -> tf.Tensor:
        return pair(self.spec.points_per_bin, like)

    def _steps(self, like: tf.Tensor) -> tf.Tensor:
        points = self.bins_like(like) * self._samples(like)
        return tf.maximum(points - 1.0, 1.0) if self.spec.aligns_corners else points

    def _add_grid(self, bins: Geometry) -> None:
        size = bins["bin_size"]
        bins["count"] = tf.ones_like(size) * self._samples(size)

    def _cells(self, bins: Geometry, term: tf.Tensor, derivative: Derivative) -> Cells:
        spec, last = self.spec, bins["map_size"] - 1.0
        size = bins.get("sloped_step", bins["bin_size"]) if any(derivative) else bins["bin_size"]
        place = rounded(bins["start"] + rounded(times(bins["bin"], size)))
        samples = self._samples(place)
        if max(spec.points_per_bin) > 1:
            place += divide(rounded(term * bins["bin_size"]), samples)
        offset = 0.0 if spec.aligns_corners else spec.sample_offset
        along = (bins["bin"] * samples + term + offset) / self._steps(place)

        def weigh(near: tf.Tensor, has_slope: tf.Tensor) -> list[tf.Tensor]:
            return blend(tf.cast(place - near, self.dtype), along, has_slope, derivative)

        if spec.kind.border is Border.EXTEND:
            place = tf.where(last > 0.0, tf.minimum(place, last), 0.0)
            near = clip(tf.floor(place), last)
            return Cells([near, tf.minimum(near + 1.0, last)], weigh(near, place < last))

        near, zero = tf.floor(place), tf.zeros([], self.dtype)
        # The weights of a point add up to this, and their slopes to nothing.
        totals = [float(not fields) for fields in derivative] or [1.0] * spec.kind.axes
        total = pair(totals, place, self.dtype)
        if spec.kind.border is Border.CUT:
            inside = (place >= 0.0) & (place <= last)
            places, weights = [near, near + 1.0], weigh(near, place > near)
            if spec.nearest and not any(derivative):  # The slopes stay bilinear.
                places, weights = [round_half_away(place)], [tf.ones_like(place, self.dtype)]
            off_map = tf.where(inside, zero, total)
            weights = [tf.where(inside, weight, zero) for weight in weights]
        else:
            share = 1.0 / tf.cast(samples, self.dtype)
            places, total = [near, near + 1.0], total * share
            unmasked = [weight * share for weight in weigh(near, tf.constant(True))]
            weights = [
                tf.where((cell >= 0.0) & (cell <= last), weight, zero)
                for cell, weight in zip(places, unmasked, strict=True)
            ]
            off_map = (unmasked[0] - weights[0]) + (unmasked[1] - weights[1])
        return Cells(places, weights, (off_map, total) if spec.extrapolation_value else ())
