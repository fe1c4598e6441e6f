"""A static graph over the terms of all bins, for the ops whose bins have a fixed number of them.

A step takes one term of every bin in a band of output rows. Steps run in turn, which bounds their
memory, and a thin band stays in the cache from its gathers to their sum.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable.shapes import Size, unravel
from tensorflow_roi_pooling.python.portable.slots import Slots
from tensorflow_roi_pooling.python.portable.steps import Combine, State, Step, stored
from tensorflow_roi_pooling.python.portable.terms import (
    FIRST_RANK,
    Cells,
    Derivative,
    Taps,
    Terms,
    by_axis,
)
from tensorflow_roi_pooling.python.spec import RoiSpec

MAX_TERMS = 64
"""Each term of a bin adds nodes to the graph, so beyond this many the loop takes over."""

_STEPS = 16
_SWAP = [0, 2, 1, 3]
_BAND_ELEMENTS = 2**17

Band = tuple[int, Size]
Term = tuple[int, ...]


def terms_per_bin(spec: RoiSpec) -> tuple[int, ...] | None:
    """Along each axis, or None if a static graph cannot visit them."""
    if spec.kind.grid in (Grid.CELLS, Grid.AREAS):
        return None
    samples = (max(spec.sampling_ratio, 0),) * spec.kind.axes
    grid = spec.points_per_bin if spec.kind.grid is Grid.POINTS else samples
    return grid if 0 < math.prod(grid) <= MAX_TERMS else None


def bands(shape: list[Size], most: int) -> list[Band]:
    """Divides the rows of an output [boxes, height, width, channels]."""
    boxes, height, width, channels = shape
    if not isinstance(height, int):
        return [(0, height)]
    count = min(height, most)
    if isinstance(boxes, int) and isinstance(channels, int):
        count = min(count, max(boxes * height * width * channels // _BAND_ELEMENTS, 1))
    return list(itertools.pairwise(height * number // count for number in range(count + 1)))


class Unrolled(NamedTuple):
    """Has the methods of `Sweep`. Lanes are [slots, rows of the band, width]."""

    terms: Terms
    slots: Slots
    channels: Size
    grid: tuple[int, ...]

    def run(
        self, step: Callable[..., State], state: State, derivative: Derivative, rows: Size = 0
    ) -> State:
        """Returns the state after `state = step(each, *state)` for each step."""
        for band in self._steps(derivative, 4 if tracing_for_xla() else None):
            for make in band:
                with tf.control_dependencies(state):
                    state = step(make(), *state)
        return state

    def fold(
        self,
        values_of: Callable[[Step], tf.Tensor],
        combine: Combine,
        neutral: float,
        empty: tf.Tensor,
        derivative: Derivative = (),
    ) -> tf.Tensor:
        """Combines the values of each bin's terms. `empty` is 0 or NaN for each box."""
        totals: list[tf.Tensor] = []
        latest: list[tf.Tensor] = []
        # XLA fuses the gathers with their sum, so bands would gain it nothing.
        for band in self._steps(derivative, 1 if tracing_for_xla() else None, empty):
            for number, make in enumerate(band):
                with tf.control_dependencies(latest):
                    values = values_of(make())
                latest = [combine(latest[0], values) if number else values]
            totals += latest
        return tf.stop_gradient(stored(tf.concat(totals, 1)))

    def _steps(
        self, derivative: Derivative, most_bands: int | None, empty: tf.Tensor | None = None
    ) -> Iterator[list[Callable[[], Step]]]:
        """For each band, functions that make its steps."""
        grid = list(itertools.product(*map(range, self.grid)))
        shape = [self.slots.size, *self.terms.output_size, self.channels]
        live = self.terms.boxes["live"][0][:, None, None, None]
        taps_of = self._turned if self.terms.spec.kind.is_rotated else self._upright
        find_taps = taps_of(derivative)

        def make(band: Band, number: int) -> Step:
            taps = find_taps(band, grid[number])
            if empty is not None and empty.dtype.is_floating and number == 0:
                # A NaN weight costs no pass over the output.
                first = taps.weights[0] + tf.reshape(empty, [-1, 1, 1, 1])
                taps = taps._replace(weights=[first, *taps.weights[1:]])
            return Step(
                taps,
                ranks=lambda: [tf.where(live, FIRST_RANK - number, 0)] * 4,
                pick=lambda per_bin: per_bin[:, band[0] : band[1]],
            )

        for band in bands(shape, most_bands or max(_STEPS // len(grid), 2)):
            yield [functools.partial(make, band, number) for number in range(len(grid))]

    def _cells(self, bin_yx: tf.Tensor, term: tf.Tensor, derivative: Derivative) -> Cells:
        """The cells of pairs [axes, slots, rows, columns]."""
        boxes = {
            name: tf.reshape(x, [len(self.grid), -1, 1, 1]) for name, x in self.terms.boxes.items()
        }
        bins = self.terms.describe(boxes, bin_yx)
        return self.terms.cells(bins, term, boxes["live"], derivative)

    def _upright(self, derivative: Derivative) -> Callable[[Band, Term], Taps]:
        """Works out each axis once, as [slots, terms, bins]."""
        (rows, width), sizes = self.terms.output_size, self.terms.bins_per_axis
        longest = functools.reduce(max if isinstance(width, int) else tf.maximum, sizes)
        bin_yx = tf.reshape(tf.range(longest), [1, 1, 1, -1])
        term = tf.reshape(tf.range(max(self.grid), dtype=tf.float32), [1, 1, -1, 1])
        *down, x = by_axis(self._cells(bin_yx, term, derivative))

        down = tf.nest.map_structure(lambda y: tf.transpose(y, _SWAP[: y.shape.rank]), down)
        if len(down) > 1:
            down = list(map(_for_each_row, down, unravel(tf.range(rows), sizes[:-1])))

        @functools.cache
        def columns(j: int) -> Cells:
            return _slice(x, slice(j, j + 1), slice(width))

        def find_taps(band: Band, term: Term) -> Taps:
            parts = zip(down, term[:-1], strict=True)
            leading = (_slice(axis, slice(*band), slice(i, i + 1)) for axis, i in parts)
            return self.terms.cross(*leading, columns(term[-1]))

        return find_taps

    def _turned(self, derivative: Derivative) -> Callable[[Band, Term], Taps]:
        def find_taps(band: Band, term: Term) -> Taps:
            grid = tf.meshgrid(tf.range(*band), tf.range(self.terms.output_size[1]), indexing="ij")
            place = tf.constant(term, tf.float32, [2, 1, 1, 1])
            return self.terms.cross(
                *by_axis(self._cells(tf.stack(grid)[:, None], place, derivative))
            )

        return find_taps


def _for_each_row(cells: Cells, bins: tf.Tensor) -> Cells:
    """Repeats an axis's cells [slots, bins, terms] for the rows of a volume's output."""
    return tf.nest.map_structure(
        lambda part: part if part.shape[1] == 1 else tf.gather(part, bins, axis=1), cells
    )


def _slice(cells: Cells, *wanted: slice) -> Cells:
    """Slices the two axes after the slots, except one of size 1, which stands for all."""

    def take(part: tf.Tensor) -> tf.Tensor:
        slices = [slice(None) if part.shape[1 + n] == 1 else each for n, each in enumerate(wanted)]
        return part[(slice(None), *slices)]

    return tf.nest.map_structure(take, cells)
