"""What a bin is made of: a grid of terms, each of which reads two rows by two columns of cells.

A term of an align op is one bilinear sample. A term of a pooling op is a 2 x 2 patch of the bin.
Terms are worked out for a block at a time, so nothing here grows with the size of a box.
"""

import abc
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.arithmetic import divide, rounded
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


class Taps(NamedTuple):
    """The four cells of each lane's term: tensors [4, lanes]."""

    rows: tf.Tensor
    """int64 rows of the table."""
    weights: tf.Tensor
    ranks: tf.Tensor


class Cells(NamedTuple):
    """The cells of each lane's term, by axis: tensors [near or far, y or x, lanes]."""

    places: tf.Tensor
    weights: tf.Tensor
    """In the dtype of sums."""


class Terms(abc.ABC):
    """Lists the terms of any bins. Geometry is passed around as pairs, by name."""

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        self.spec = spec
        self.dtype = table.rows.dtype
        self._rows_per_cell = table.rows_per_cell
        self._first_cell = regions.first_cell
        self._bins = tf.constant([[spec.output_height], [spec.output_width]], tf.float32)
        self._boxes = {
            "start": tf.stop_gradient(regions.start),
            "bin_size": divide(tf.stop_gradient(regions.length), self._bins),
            "map_size": regions.map_size,
            "live": tf.cast(tf.stack([regions.live] * 2), tf.float32),
        }

    def describe(self, box: tf.Tensor, bin_yx: tf.Tensor) -> dict[str, tf.Tensor]:
        """The geometry of bins. Its "count" is the size of each one's grid of terms."""
        bins = select(self._boxes, box)
        bins["bin"] = tf.cast(bin_yx, tf.float32)
        live = bins.pop("live") > 0.0
        self._add_grid(bins)
        bins["count"] = tf.where(live & (bins["count"] > 0.0), bins["count"], 0.0)
        return bins

    def taps(
        self,
        bins: dict[str, tf.Tensor],
        box: tf.Tensor,
        term: tf.Tensor,
        active: tf.Tensor,
        derivative: Derivative,
    ) -> Taps:
        """The taps of term number `term`, in row-major order, of each lane's bin."""
        per_row = tf.maximum(tf.cast(bins["count"][1], tf.int32), 1)
        term_yx = tf.cast(tf.stack([term // per_row, term % per_row]), tf.float32)
        places, weights = self._cells(bins, term_yx, derivative)
        places = tf.cast(tf.where(active, places, 0.0), tf.int64)
        y, x = _by_corner(places)
        cell = y * tf.cast(bins["map_size"][1], tf.int64) + x
        rows = tf.gather(self._first_cell, box) + cell
        if self._rows_per_cell > 1:
            i, j = (tf.cast(index, tf.int64) for index in tf.unstack(bins["bin"], 2))
            rows = rows * self._rows_per_cell + (i * self.spec.output_width + j)
        weight_y, weight_x = _by_corner(weights)
        return Taps(
            rows=(rows + 1) * tf.cast(active, tf.int64),
            weights=tf.where(active, weight_y * weight_x, tf.zeros([], self.dtype)),
            ranks=tf.where(active, FIRST_RANK - self._order(cell, term), 0),
        )

    @abc.abstractmethod
    def _add_grid(self, bins: dict[str, tf.Tensor]) -> None:
        """Adds "count", and whatever else `_cells` needs, to the geometry of bins."""

    @abc.abstractmethod
    def _cells(self, bins: dict[str, tf.Tensor], term: tf.Tensor, derivative: Derivative) -> Cells:
        """The cells of the term at grid position `term`, a pair."""

    @abc.abstractmethod
    def _order(self, cell: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
        """int32 [4, lanes]: each tap's place in the order that breaks ties."""


def select(pairs: dict[str, tf.Tensor], indices: tf.Tensor) -> dict[str, tf.Tensor]:
    """Gathers from every pair."""
    return {name: tf.gather(pair, indices, axis=1) for name, pair in pairs.items()}


def _by_corner(by_axis: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Spreads [near or far, y or x, lanes] to y and x for the four corners, in row-major order."""
    flat = tf.reshape(by_axis, [4, -1])
    return tf.gather(flat, [0, 0, 2, 2]), tf.gather(flat, [1, 3, 1, 3])


def _clip(x: tf.Tensor, highest: tf.Tensor) -> tf.Tensor:
    return tf.minimum(tf.maximum(x, 0.0), highest)


class PatchTerms(Terms):
    """The terms of `roi_pooling` and `ps_roi_pooling`.

    A patch that hangs over the bin's edge repeats a cell, with weight 0.
    """

    def _add_grid(self, bins: dict[str, tf.Tensor]) -> None:
        start, size = bins.pop("start"), bins.pop("bin_size")
        first = _clip(start + tf.floor(bins["bin"] * size), bins["map_size"])
        end = _clip(start + tf.math.ceil(rounded(bins["bin"] + 1.0) * size), bins["map_size"])
        bins.update(first=first, end=end, count=tf.math.ceil((end - first) * 0.5))

    def _cells(self, bins: dict[str, tf.Tensor], term: tf.Tensor, derivative: Derivative) -> Cells:
        near = bins["first"] + 2.0 * term
        places = tf.stack([near, near + 1.0])
        weights = tf.cast(places < bins["end"], self.dtype)
        if not self.spec.is_maximum:
            weights /= tf.cast(tf.maximum(bins["end"] - bins["first"], 1.0), self.dtype)
        return Cells(tf.minimum(places, bins["end"] - 1.0), weights)

    def _order(self, cell: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
        return tf.cast(cell, tf.int32)


class SampleTerms(Terms):
    """The terms of the align ops.

    An adaptive bin lists only the samples in or near the map, which bounds the work of a huge box.
    Beyond 2^24 samples float32 cannot tell neighbours apart, and one term stands for `stride`.
    """

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        super().__init__(spec, table, regions)
        boxes = self._boxes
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

    def _add_grid(self, bins: dict[str, tf.Tensor]) -> None:
        size = bins["bin_size"]
        start = bins["start"] = rounded(bins["start"] + rounded(bins["bin"] * size))
        if not self._adaptive:
            bins["count"] = tf.ones_like(size) * float(self.spec.sampling_ratio)
            return
        samples = tf.maximum(tf.math.ceil(size), 0.0)
        spacing = tf.maximum(size / tf.maximum(samples, 1.0), 0.5)
        enters = (bins.pop("lowest") - start) / spacing
        leaves = (bins.pop("highest") - start) / spacing
        stride = tf.maximum(tf.floor(_clip(enters, samples) * 2.0**-24), 1.0)
        first = _clip(tf.floor(enters) - _MARGIN * stride, samples)
        end = _clip(tf.math.ceil(leaves) + _MARGIN * stride, samples)
        # The rounding keeps a reciprocal's error from adding a sample that the bin does not have.
        count = tf.floor((end - first) / stride + 0.5)
        bins.update(samples=tf.maximum(samples, 1.0), first=first, stride=stride, count=count)

    def _cells(self, bins: dict[str, tf.Tensor], term: tf.Tensor, derivative: Derivative) -> Cells:
        if self._adaptive:
            samples, stride = bins["samples"], bins["stride"]
            term = rounded(bins["first"] + term * stride)
        else:
            samples, stride = tf.constant(float(self.spec.sampling_ratio)), tf.constant(1.0)
        middle = rounded(term + 0.5)
        place = bins["start"] + divide(rounded(middle * bins["bin_size"]), samples)
        if "centre" in bins:
            place = rounded(_turn(place, bins["cos"], bins["sin"])) + bins["centre"]

        last = bins["map_size"] - 1.0
        inside = (place >= -1.0) & (place <= bins["map_size"])
        clamped = _clip(tf.where(inside, place, 0.0), last)
        near = tf.floor(clamped)
        far_weight = tf.cast(clamped - near, self.dtype)
        weights = tf.stack([1.0 - far_weight, far_weight])
        if any(derivative):
            along = (bins["bin"] + middle / samples) / self._bins
            slope = tf.where([[by == "length"] for by in derivative], along, 1.0)
            slope = tf.cast(tf.where((place >= 0.0) & (place < last), slope, 0.0), self.dtype)
            sloped = [[by is not None] for by in derivative]
            weights = tf.where(sloped, tf.stack([-slope, slope]), weights)
        weights *= tf.cast(inside, self.dtype)
        if not self.spec.is_maximum:
            weights *= tf.cast(stride, self.dtype) / tf.cast(samples, self.dtype)
        return Cells(tf.stack([near, tf.minimum(near + 1.0, last)]), weights)

    def _order(self, cell: tf.Tensor, term: tf.Tensor) -> tf.Tensor:
        return tf.stack([term] * 4)


def _turn(pair: tf.Tensor, cos: tf.Tensor, sin: tf.Tensor) -> tf.Tensor:
    """Rotates pairs. `sin` holds the sign for each axis."""
    return rounded(pair * cos) + rounded(tf.gather(pair, [1, 0]) * sin)
