"""What a bin is made of: a grid of terms, each of which reads two rows by two columns of cells.

A term of an align op is one bilinear sample. A term of a pooling op is a 2 x 2 patch of the bin.
Each rule gives cells and weights for the axes apart, and `cross` multiplies them out, in a volume
also by two slices. Geometry is passed around as pairs, by name, whose further axes are up to the
caller.
"""

import abc
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.arithmetic import clip, divide, rounded, times
from tensorflow_roi_pooling.python.portable.boxes import Regions
from tensorflow_roi_pooling.python.portable.shapes import product
from tensorflow_roi_pooling.python.portable.table import Table
from tensorflow_roi_pooling.python.spec import RoiSpec

FIRST_RANK = 2**31 - 1
"""Among equal values the highest rank wins. Ranks count down from here, and 0 is nothing."""

# Samples kept on each side of those that should lie in the map. It covers the rounding of that
# estimate, and it lets a maximum see the zero of an outside sample, in the right order.
_MARGIN = 8.0

Derivative = tuple[tuple[str, ...], ...]
"""For each axis, the fields of `Regions` to differentiate by: "start" or "length". Or empty."""

Geometry = dict[str, tf.Tensor]


class Cells(NamedTuple):
    """The near and far cells of terms, as pairs or along one axis."""

    places: list[tf.Tensor]
    """From a rule, cells of the map. From `Terms.cells`, each axis's part of a row of the table."""
    weights: list[tf.Tensor]
    """In the dtype of sums."""
    off_map: tuple[tf.Tensor, ...] = ()
    """If there is an extrapolation value: the weight that falls off the map, and all the weight."""


class Taps(NamedTuple):
    """A term is the weighted sum of rows of the table, plus a constant."""

    rows: list[tf.Tensor]
    weights: list[tf.Tensor]
    """With `constant`, these have a last axis of 1, for the channels."""
    constant: tf.Tensor | None


class Terms(abc.ABC):
    """Lists the terms of any bins."""

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        self.spec, self.dtype, self.bins_per_axis = spec, table.dtype, regions.output_size
        self.output_size = product(regions.output_size[:-1]), regions.output_size[-1]
        axes, length = spec.kind.axes, tf.stop_gradient(regions.length)
        self._num_rows = tf.cast(table.num_rows, tf.int64)
        is_small = isinstance(table.num_rows, int) and table.num_rows < 2**31 // axes
        self.row_dtype = tf.int32 if is_small else tf.int64
        first_row = regions.first_cell * table.rows_per_cell + 1
        steps = [tf.ones_like(first_row)]
        for axis in range(axes - 1, 0, -1):
            steps.insert(0, steps[0] * tf.cast(regions.map_size[axis], tf.int64))
        self.boxes = {
            "start": tf.stop_gradient(regions.start),
            "bin_size": divide(length, self._steps(length)),
            "map_size": regions.map_size,
            "live": tf.stack([regions.live] * axes),
            "row_step": tf.stack(steps) * table.rows_per_cell,
            "first_row": tf.stack([first_row, *[tf.zeros_like(first_row)] * (axes - 1)]),
        }

    def describe(self, boxes: Geometry, bin_yx: tf.Tensor) -> Geometry:
        """The geometry of bins. Its "count" is the size of each one's grid of terms."""
        bins = {**boxes, "bin": tf.cast(bin_yx, tf.float32)}
        self._add_grid(bins)
        bins["count"] = tf.where(bins.pop("live") & (bins["count"] > 0.0), bins["count"], 0.0)
        return bins

    def cells(
        self, bins: Geometry, term: tf.Tensor, active: tf.Tensor, derivative: Derivative
    ) -> Cells:
        """The cells of the term at grid position `term`, a pair."""
        places, weights, off_map = self._cells(bins, term, derivative)
        zero = tf.zeros([], self.dtype)
        weights = [tf.where(active, weight, zero) for weight in weights]
        first_row = bins["first_row"]
        if self.spec.kind.position_sensitive:
            per_bin = pair([self.spec.output_width, 1], bins["bin"], tf.int64)
            first_row += tf.cast(bins["bin"], tf.int64) * per_bin
        rows = []
        for place, weight in zip(places, weights, strict=True):
            is_read = tf.not_equal(weight, zero)
            row = first_row + tf.cast(tf.where(is_read, place, 0.0), tf.int64) * bins["row_step"]
            rows.append(tf.cast(tf.where(is_read, row, -self._num_rows), self.row_dtype))
        return Cells(rows, weights, tuple(tf.where(active, part, zero) for part in off_map))

    def cross(self, *axes: Cells) -> Taps:
        """Multiplies the axes out. Their weights must have the axis for the channels."""
        constant = None
        if axes[0].off_map:
            share, whole = axes[0].off_map
            for off_map, total in (axis.off_map for axis in axes[1:]):
                share, whole = share * total + (whole - share) * off_map, whole * total
            value = tf.constant(self.spec.extrapolation_value, self.dtype)
            constant = tf.where(tf.equal(share, 0.0), share, share * value)
        places = itertools.product(*(axis.places for axis in axes))
        weights = itertools.product(*(axis.weights for axis in axes))
        return Taps(
            rows=[tf.maximum(functools.reduce(tf.add, parts), 0) for parts in places],
            weights=[product(parts) for parts in weights],
            constant=constant,
        )

    def bins_like(self, like: tf.Tensor) -> tf.Tensor:
        """The bins along each axis, as a pair."""
        return pair(self.bins_per_axis, like)

    def vanishes(self, derivative: Derivative) -> bool:
        """Whether the derivative is 0 everywhere. A sample is linear along each axis."""
        return any(len(fields) > 1 for fields in derivative)

    def _steps(self, like: tf.Tensor) -> tf.Tensor:
        """How many steps make a box's length. A rule whose steps are no bins scales "bin_size"."""
        return self.bins_like(like)

    @abc.abstractmethod
    def _add_grid(self, bins: Geometry) -> None:
        """Adds "count", and whatever else `_cells` needs, to the geometry of bins."""

    @abc.abstractmethod
    def _cells(self, bins: Geometry, term: tf.Tensor, derivative: Derivative) -> Cells:
        """The rule itself. A place of weight 0 may be anything."""


def pair(values: Sequence[Any], like: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """A scalar for each axis, as a pair that broadcasts against `like`."""
    shape = [len(values), *[1] * (like.shape.rank - 1)]
    if tf.is_tensor(values[0]):
        return tf.reshape(tf.cast(tf.stack(values), dtype), shape)
    return tf.constant(values, dtype, shape)


def by_axis(cells: Cells) -> list[Cells]:
    """Splits pairs, and gives weights their axis for the channels."""
    axes = range(cells.places[0].shape[0])

    def split(pairs: Sequence[tf.Tensor], for_channels: bool) -> list[list[tf.Tensor]]:
        parts = [tf.expand_dims(both, -1) if for_channels else both for both in pairs]
        return [[part[axis] for part in parts] for axis in axes]  # TFLite cannot unstack int64.

    fields = split(cells.places, False), split(cells.weights, True), split(cells.off_map, True)
    return [Cells(a, b, tuple(c)) for a, b, c in zip(*fields, strict=True)]


def blend(
    far_weight: tf.Tensor, along: tf.Tensor, has_slope: tf.Tensor, derivative: Derivative
) -> list[tf.Tensor]:
    """The weights of a sample's two cells, or on an axis with a derivative, their slopes.

    `along` is how far along its box the sample lies, from 0 to 1.
    """
    weights = [1.0 - far_weight, far_weight]
    if not any(derivative):
        return weights
    by_length = pair(["length" in fields for fields in derivative], along, tf.bool)
    slope = tf.where(by_length, along, tf.ones([], along.dtype))
    slope = tf.cast(tf.where(has_slope, slope, tf.zeros([], along.dtype)), far_weight.dtype)
    sloped = pair([bool(fields) for fields in derivative], along, tf.bool)
    return [tf.where(sloped, -slope, weights[0]), tf.where(sloped, slope, weights[1])]


class PatchTerms(Terms):
    """The terms of `Grid.CELLS`.

    A patch that hangs over the bin's edge repeats a cell, to which a mean gives weight 0.
    """

    def _add_grid(self, bins: Geometry) -> None:
        start, size = bins.pop("start"), bins.pop("bin_size")
        first = clip(start + tf.floor(times(bins["bin"], size)), bins["map_size"])
        end = clip(start + tf.math.ceil(rounded(bins["bin"] + 1.0) * size), bins["map_size"])
        bins.update(first=first, end=end, count=tf.math.ceil((end - first) * 0.5))

    def _cells(self, bins: Geometry, term: tf.Tensor, derivative: Derivative) -> Cells:
        near = bins["first"] + 2.0 * term
        far = tf.minimum(near + 1.0, bins["end"] - 1.0)
        if self.spec.is_maximum:
            return Cells([near, far], [tf.ones_like(near, self.dtype)] * 2)
        weight = 1.0 / tf.cast(tf.maximum(bins["end"] - bins["first"], 1.0), self.dtype)
        return Cells([near, far], [weight, weight * tf.cast(far > near, self.dtype)])


class SampleTerms(Terms):
    """The terms of `Grid.SAMPLES` and `Grid.ROTATED_SAMPLES`.

    An adaptive bin lists only the samples in or near the map, which bounds the work of a huge box.
    Beyond 2^24 samples float32 cannot tell neighbours apart, and one term stands for `stride`.
    """

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        super().__init__(spec, table, regions)
        boxes, self._adaptive = self.boxes, spec.sampling_ratio <= 0
        if regions.angle is not None:
            angle = tf.stop_gradient(regions.angle)
            cos, sin = tf.cos(angle), tf.sin(angle)
            boxes["cos"], boxes["sin"] = tf.stack([cos, cos]), tf.stack([-sin, sin])
            boxes["centre"] = tf.stop_gradient(regions.centre)
        if not self._adaptive:
            return
        # Only samples from -1 to the map's size read it. Find that span along the box's own axes.
        middle, reach = (regions.map_size - 1.0) * 0.5, (regions.map_size + 1.0) * 0.5
        if regions.angle is not None:
            middle = _turn(middle - boxes["centre"], boxes["cos"], -boxes["sin"])
            reach = _turn(reach, tf.abs(boxes["cos"]), tf.abs(boxes["sin"]))
        boxes["lowest"], boxes["highest"] = middle - reach, middle + reach

    def _add_grid(self, bins: Geometry) -> None:
        size = bins["bin_size"]
        start = bins["start"] = rounded(bins["start"] + rounded(times(bins["bin"], size)))
        if not self._adaptive:
            bins["count"] = tf.ones_like(size) * float(self.spec.sampling_ratio)
            return
        samples = tf.maximum(tf.math.ceil(size), 0.0)
        spacing = tf.maximum(size / tf.maximum(samples, 1.0), 0.5)
        enters = (bins.pop("lowest") - start) / spacing
        leaves = (bins.pop("highest") - start) / spacing
        stride = tf.maximum(tf.floor(clip(enters, samples) * 2.0**-24), 1.0)
        first = clip(tf.floor(enters) - _MARGIN * stride, samples)
        end = clip(tf.math.ceil(leaves) + _MARGIN * stride, samples)
        # The rounding keeps a reciprocal's error from adding a sample that the bin does not have.
        count = tf.floor((end - first) / stride + 0.5)
        bins.update(samples=tf.maximum(samples, 1.0), first=first, stride=stride, count=count)

    def _cells(self, bins: Geometry, term: tf.Tensor, derivative: Derivative) -> Cells:
        if self._adaptive:
            samples, stride = bins["samples"], bins["stride"]
            term = rounded(bins["first"] + term * stride)
        else:
            samples, stride = float(self.spec.sampling_ratio), 1.0
        middle = rounded(term + 0.5)
        place = bins["start"] + divide(rounded(middle * bins["bin_size"]), samples)
        if "centre" in bins:
            place = rounded(_turn(place, bins["cos"], bins["sin"])) + bins["centre"]

        last = bins["map_size"] - 1.0
        inside = (place >= -1.0) & (place <= bins["map_size"])
        clamped = clip(tf.where(inside, place, 0.0), last)
        near = tf.floor(clamped)
        along = (bins["bin"] + middle / samples) / self.bins_like(place)
        has_slope = (place >= 0.0) & (place < last)
        weights = blend(tf.cast(clamped - near, self.dtype), along, has_slope, derivative)
        scale = tf.cast(inside, self.dtype)
        if not self.spec.is_maximum:
            scale *= tf.cast(stride, self.dtype) / tf.cast(samples, self.dtype)
        return Cells([near, tf.minimum(near + 1.0, last)], [weight * scale for weight in weights])


def _turn(both: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    """Rotates pairs. `sin` holds the sign for each axis."""
    return rounded(both * cos) + rounded(tf.gather(both, [1, 0]) * sin)
