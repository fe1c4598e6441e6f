"""The terms of `Grid.AREAS`: exact means of the bilinear surface."""

import tensorflow as tf

from tensorflow_roi_pooling.python.limits import FLOAT32_LARGEST, FLOAT32_TINIEST
from tensorflow_roi_pooling.python.portable.arithmetic import rounded, times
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

_THINNEST = 2.0**-100


class AreaTerms(Terms):
    """A term is the piece of a bin between four cells, whose mean is the value in its middle."""

    def __init__(self, spec: RoiSpec, table: Table, regions: Regions) -> None:
        super().__init__(spec, table, regions)
        self.boxes["live"] &= self.boxes["bin_size"] >= FLOAT32_TINIEST

    def vanishes(self, derivative: Derivative) -> bool:
        if any(len(fields) > 2 for fields in derivative):
            raise NotImplementedError(
                f"{self.spec.method}: derivatives to the boxes go up to the second order"
            )
        return False

    def _add_grid(self, bins: Geometry) -> None:
        size = bins.pop("bin_size")
        start = rounded(bins.pop("start") + rounded(times(bins["bin"], size)))
        low = tf.minimum(start, FLOAT32_LARGEST)
        high = tf.minimum(low + size, FLOAT32_LARGEST)
        first = tf.maximum(tf.floor(low), -1.0)
        end = tf.minimum(tf.maximum(tf.math.ceil(high), tf.floor(low) + 1.0), bins["map_size"])
        bins.update(low=low, high=high, first=first, count=end - first)

    def _cells(self, bins: Geometry, term: tf.Tensor, derivative: Derivative) -> Cells:
        near, zero = bins["first"] + term, tf.zeros([], self.dtype)
        cell, low, high, number, count = (
            tf.cast(x, self.dtype)
            for x in (near, bins["low"], bins["high"], bins["bin"], self.bins_like(near))
        )
        begin, end = (tf.minimum(tf.maximum(x, low), high) for x in (cell, cell + 1.0))
        # A bin whose ends float32 cannot tell apart is the point where it starts.
        is_point = high - low <= _THINNEST
        inverse = tf.where(is_point, zero, 1.0 / tf.maximum(high - low, _THINNEST))
        share = tf.where(is_point, zero + 1.0, rounded(end - begin) * inverse)
        before = rounded(begin - low) * inverse

        def along(part: tf.Tensor) -> tf.Tensor:
            return (number + before + part * share) / count

        fraction = (rounded(begin - cell) + rounded(end - cell)) * 0.5
        weights = [x * share for x in blend(fraction, along(0.5), tf.constant(True), derivative)]
        if any(len(fields) == 2 for fields in derivative):
            # The slope jumps at each cell within the bin.
            power = pair([fields.count("length") for fields in derivative], near, self.dtype)
            bend = inverse * (
                tf.where(begin > low, along(0.0) ** power, zero)
                - tf.where(end < high, along(1.0) ** power, zero)
            )
            is_bent = pair([len(fields) == 2 for fields in derivative], near, tf.bool)
            weights = [tf.where(is_bent, -bend, weights[0]), tf.where(is_bent, bend, weights[1])]
        on_map = near >= 0.0, near + 1.0 < bins["map_size"]
        return Cells(
            [near, near + 1.0],
            [tf.where(*both, zero) for both in zip(on_map, weights, strict=True)],
        )
