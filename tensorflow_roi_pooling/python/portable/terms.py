"""What a bin is made of: a grid of terms, each of which reads two rows by two columns of cells.

A term of an align op is one bilinear sample. A term of a pooling op is a 2 x 2 patch of the bin.
Each rule gives cells and weights for the two axes apart, and `cross` multiplies them out. Geometry
is passed around as pairs, by name, whose further axes are up to the caller.
"""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.arithmetic import clip, divide, rounded
from tensorflow_roi_pooling.python.portable.boxes import Regions
from tensorflow_roi_pooling.python.portable.table import Table
from tensorflow_roi_pooling.python.spec import RoiSpec

FIRST_RANK = 2**31 - 1
"""Among equal values the highest rank wins. Ranks count down from here, and 0 is nothing."""

# Samples kept on each side of those that should lie in the map. It covers the rounding of that
# estimate, and it lets a maximum see the zero of an outside sample, in the right order.
_MARGIN = 8.0

Derivative = tuple[str | None, str | None]
"""For y and for x: None, or "start" or "length" to differentiate by that field of `Regions`."""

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
        self.spec, self.dtype, self.output_size = spec, table.dtype, regions.output_size
        self._num_rows = tf.cast(table.num_rows, tf.int64)
        is_small = isinstance(table.num_rows, int) and table.num_rows < 2**30
        self.row_dtype = tf.int32 if is_small else tf.int64
        width = tf.cast(regions.map_size[1], tf.int64)
        first_row = regions.first_cell * table.rows_per_cell + 1
        self.boxes = {
            "start": tf.stop_gradient(regions.start),
            "map_size": regions.map_size,
            "live": tf.stack([regions.live] * 2),
            "row_step": tf.stack([width, tf.ones_like(width)]) * table.rows_per_cell,
            "first_row": tf.stack([first_row, tf.zeros_like(first_row)]),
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
            per_bin = pair(self.spec.output_width, 1, bins["bin"], tf.int64)
            first_row += tf.cast(bins["bin"], tf.int64) * per_bin
        rows = []
        for place, weight in zip(places, weights, strict=True):
            is_read = tf.not_equal(weight, zero)
            row = first_row + tf.cast(tf.where(is_read, place, 0.0), tf.int64) * bins["row_step"]
            rows.append(tf.cast(tf.where(is_read, row, -self._num_rows), self.row_dtype))
        return Cells(rows, weights, tuple(tf.where(active, part, zero) for part in off_map))

    def cross(self, y: Cells, x: Cells) -> Taps:
        """Every row with every column. Their weights must have the axis for the channels."""
        constant = None
        if y.off_map:
            (off_y, all_y), (off_x, all_x) = y.off_map, x.off_map
            share = off_y * all_x + (all_y - off_y) * off_x
            value = tf.constant(self.spec.extrapolation_value, self.dtype)
            constant = tf.where(tf.equal(share, 0.0), share, share * value)
        return Taps(
            rows=[tf.maximum(row + column, 0) for row in y.places for column in x.places],
            weights=[down * across for down in y.weights for across in x.weights],
            constant=constant,
        )

    def bins_like(self, like: tf.Tensor) -> tf.Tensor:
        """The output's height and width, as a pair."""
        return pair(*self.output_size, like)

    @abc.abstractmethod
    def _add_grid(self, bins: Geometry) -> None:
        """Adds "count", and whatever else `_cells` needs, to the geometry of bins."""

    @abc.abstractmethod
    def _cells(self, bins: Geometry, term: tf.Tensor, derivative: Derivative) -> Cells:
        """The rule itself. A place of weight 0 may be anything."""


def pair(y: Any, x: Any, like: tf.Tensor, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Two scalars as a pair that broadcasts against `like`."""
    shape = [2, *[1] * (like.shape.rank - 1)]
    if tf.is_tensor(y):
        return tf.reshape(tf.cast(tf.stack([y, x]), dtype), shape)
    return tf.constant([y, x], dtype, shape)


def by_axis(cells: Cells) -> tuple[Cells, Cells]:
    """Splits pairs into y and x, and gives weights their axis for the channels."""

    def split(pairs: Sequence[tf.Tensor], for_channels: bool) -> list[list[tf.Tensor]]:
        parts = [tf.expand_dims(both, -1) if for_channels else both for both in pairs]
        return [[part[axis] for part in parts] for axis in (0, 1)]  # TFLite cannot unstack int64.

    fields = split(cells.places, False), split(cells.weights, True), split(cells.off_map, True)
    y, x = (Cells(a, b, tuple(c)) for a, b, c in zip(*fields, strict=True))
    return y, x


def blend(
    far_weight: tf.Tensor, along: tf.Tensor, has_slope: tf.Tensor, derivative: Derivative
) -> list[tf.Tensor]:
    """The weights of a sample's two cells, or on an axis with a derivative, their slopes.

    `along` is how far along its box the sample lies, from 0 to 1.
    """
    weights = [1.0 - far_weight, far_weight]
    if not any(derivative):
        return weights
    y, x = derivative
    slope = tf.where(pair(y == "length", x == "length", along, tf.bool), along, 1.0)
    slope = tf.cast(tf.where(has_slope, slope, 0.0), far_weight.dtype)
    sloped = pair(y is not None, x is not None, along, tf.bool)
    return [tf.where(sloped, -slope, weights[0]), tf.where(sloped, slope, weights[1])]


class PatchTerms(Terms):
    """The terms of `roi_pooling` and `ps_roi_pooling`.

    A patch that hangs over the bin's edge repeats a cell, to which a mean gives weight 0.
    """

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        super().__init__(spec, table, regions)
        length = tf.stop_gradient(regions.length)
        self.boxes["bin_size"] = divide(length, self.bins_like(length))

    def _add_grid(self, bins: Geometry) -> None:
        start, size = bins.pop("start"), bins.pop("bin_size")
        first = clip(start + tf.floor(bins["bin"] * size), bins["map_size"])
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
    """The terms of the align ops.

    An adaptive bin lists only the samples in or near the map, which bounds the work of a huge box.
    Beyond 2^24 samples float32 cannot tell neighbours apart, and one term stands for `stride`.
    """

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        super().__init__(spec, table, regions)
        boxes, length = self.boxes, tf.stop_gradient(regions.length)
        boxes["bin_size"] = divide(length, self.bins_like(length))
        self._adaptive = spec.sampling_ratio <= 0
        if regions.angle is not None:
            angle = tf.stop_gradient(regions.angle)
            cos, sin = tf.cos(angle), tf.sin(angle)
            boxes["cos"], boxes["sin"] = tf.stack([cos, cos]), tf.stack([-sin, sin])
            boxes["centre"] = tf.stop_gradient(regions.centre)
        if not self._adaptive:
            return
        # Samples count from -1 to the map's size. This is that span along the box's own axes.
        middle, reach = (regions.map_size - 1.0) * 0.5, (regions.map_size + 1.0) * 0.5
        if regions.angle is not None:
            middle = _turn(middle - boxes["centre"], boxes["cos"], -boxes["sin"])
            reach = _turn(reach, tf.abs(boxes["cos"]), tf.abs(boxes["sin"]))
        boxes["lowest"], boxes["highest"] = middle - reach, middle + reach

    def _add_grid(self, bins: Geometry) -> None:
        size = bins["bin_size"]
        start = bins["start"] = rounded(bins["start"] + rounded(bins["bin"] * size))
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
