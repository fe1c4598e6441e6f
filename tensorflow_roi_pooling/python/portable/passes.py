"""The forward and backward passes, and the rules that differentiate them.

Autodiff never enters a pass: it would keep every step's tensors, and XLA would need a bound on a
loop's steps. With its geometry and winners fixed, each op is a linear map plus a constant. That map
and its transpose are each other's gradient, which gives gradients of any order.
"""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable import accumulator
from tensorflow_roi_pooling.python.portable.arithmetic import maximum, rounded
from tensorflow_roi_pooling.python.portable.autodiff import with_gradient
from tensorflow_roi_pooling.python.portable.shapes import Size, sizes_of, with_shape
from tensorflow_roi_pooling.python.portable.steps import State, Step, waiting_for
from tensorflow_roi_pooling.python.portable.sweep import Sweep
from tensorflow_roi_pooling.python.portable.terms import FIRST_RANK, Derivative, Terms
from tensorflow_roi_pooling.python.portable.unrolled import Unrolled, bands
from tensorflow_roi_pooling.python.portable.windows import Windows, first_winner


def _weighted(rows: tf.Tensor, step: Step) -> list[tf.Tensor]:
    taps = zip(step.taps.rows, step.taps.weights, strict=True)
    return [tf.cast(tf.gather(rows, row), weight.dtype) * weight for row, weight in taps]


class Linear(NamedTuple):
    """A linear map from the table's rows to the output [boxes, height, width, channels]."""

    visit: Sweep | Unrolled
    num_rows: Size
    extents: tuple[tf.Tensor, ...] = ()
    """The regions' start and length, if boxes get a gradient."""
    derivative: Derivative = ()
    winners: Sequence[tf.Tensor] = ()
    """For a maximum, the rank of the term or cell that each output takes, by group of channels."""

    def apply(
        self, rows: tf.Tensor, empty: tf.Tensor | None = None, extrapolate: bool = False
    ) -> tf.Tensor:
        """The map itself. `empty` is each box's result for a bin with no term, or else 0."""
        rows = tf.identity(tf.convert_to_tensor(rows))
        return self._in_this_graph()._apply(rows, empty, extrapolate)

    def transpose(self, upstream: tf.Tensor) -> tf.Tensor:
        """The gradient to the table's rows."""
        return self._in_this_graph()._transpose(tf.identity(tf.convert_to_tensor(upstream)))

    def _in_this_graph(self) -> "Linear":
        """A copy whose tensors belong to the graph being traced.

        A gradient may read the tensors of the graph that it differentiates, and of no other. So a
        second derivative cannot reach the forward graph's, and needs copies in the first's.
        """

        def copied(value: Any) -> Any:
            if isinstance(value, Terms):
                terms = copy.copy(value)
                vars(terms).update(tf.nest.map_structure(copied, vars(value)))
                return terms
            return tf.identity(value) if tf.is_tensor(value) else value

        return self if tf.executing_eagerly() else tf.nest.map_structure(copied, self)

    @property
    def _takes_cells(self) -> bool:
        """Whether each output is one cell, which its winner names."""
        return bool(self.winners) and self.visit.terms.spec.kind.grid is Grid.CELLS

    def _apply(self, rows: tf.Tensor, empty: tf.Tensor | None, extrapolate: bool) -> tf.Tensor:
        fixed, visit = tf.stop_gradient(rows), self.visit

        def values_of(step: Step) -> tf.Tensor:
            parts = _weighted(fixed, step)
            if extrapolate and step.taps.constant is not None:
                parts.append(step.taps.constant)
            return self._keep_winners(functools.reduce(tf.add, parts), step)

        if self._takes_cells:
            flat = tf.reshape(fixed, [-1])
            groups = [
                tf.concat([tf.gather(flat, self._elements(*piece, flat)) for piece in pieces], 1)
                for pieces in self._pieces()
            ]
            output = tf.concat(groups, 3)
        else:
            empty = tf.zeros([visit.slots.size], visit.terms.dtype) if empty is None else empty
            output = visit.fold(values_of, tf.add, 0.0, empty, self.derivative)

        def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
            to_rows = [self.transpose(upstream) for _ in sources]
            return [*to_rows, *self._box_gradients(rows, upstream, extrapolate)]

        sources = [rows] if rows.dtype.is_floating else []
        return with_gradient(visit.slots.trim(output), [*sources, *self.extents], gradient)

    def _transpose(self, upstream: tf.Tensor) -> tf.Tensor:
        padded = self.visit.slots.fill(with_shape(tf.stop_gradient(upstream), [None] * 4))
        shape = [self.num_rows, self.visit.channels]

        def add(step: Step, total: tf.Tensor) -> State:
            weights = waiting_for(total, tf.stack(step.taps.weights))
            shares = self._keep_winners(step.pick(padded), step) * weights
            return (accumulator.add(total, tf.stack(step.taps.rows)[..., None], shares),)

        zeros = tf.zeros(shape, upstream.dtype)
        if self._takes_cells:
            total = accumulator.start(tf.reshape(zeros, [-1]))
            for ranks, where in itertools.chain(*self._pieces()):
                with tf.control_dependencies([total]):
                    elements = self._elements(ranks, where, total)[..., None]
                    total = accumulator.add(total, elements, padded[where])
        else:
            (total,) = self.visit.run(
                add, (accumulator.start(zeros),), self.derivative, self.num_rows
            )
        return with_gradient(
            tf.reshape(accumulator.finish(total, upstream.dtype), tf.shape(zeros, tf.int64)),
            [upstream, *self.extents],
            lambda rows: [self.apply(rows), *self._box_gradients(rows, upstream)],
        )

    def _pieces(self) -> Iterator[list[tuple[tf.Tensor, tuple[slice, ...]]]]:
        """For each group of winners, the group with the output's slice for each band of rows."""
        first: Size = 0
        for ranks in self.winners:
            shape = [self.visit.slots.size, *self.visit.terms.output_size, sizes_of(ranks, 4)[3]]
            channels = slice(first, first := first + shape[3])
            rows = bands(shape, max(8 // len(self.winners), 1))
            yield [(ranks, np.s_[:, begin:end, :, channels]) for begin, end in rows]

    def _elements(
        self, ranks: tf.Tensor, where: tuple[slice, ...], earlier: tf.Tensor
    ) -> tf.Tensor:
        """Where the winning cells of one of `_pieces` lie in the flattened table."""
        boxes, ranks = self.visit.terms.boxes, ranks[where[:2]]
        sizes = self.num_rows, self.visit.channels
        is_small = all(isinstance(size, int) for size in sizes) and math.prod(sizes) < 2**31
        dtype = tf.int32 if is_small else tf.int64
        first_row, live = (boxes[name][0][:, None, None, None] for name in ("first_row", "live"))
        rows = tf.cast(first_row, dtype) + tf.cast(FIRST_RANK - ranks, dtype)
        channels = tf.cast(self.visit.channels, dtype)
        rows = tf.where(live & (ranks > 0), rows, 0)
        return rows * channels + waiting_for(earlier, tf.range(channels)[where[3]])

    def _keep_winners(self, values: tf.Tensor, step: Step) -> tf.Tensor:
        if not self.winners:
            return values
        won = tf.equal(step.ranks()[0], step.pick(*self.winners))
        return tf.where(won, values, tf.zeros([], values.dtype))

    def _box_gradients(
        self, rows: tf.Tensor, upstream: tf.Tensor, extrapolate: bool = False
    ) -> list[tf.Tensor]:
        """The gradients of `sum(upstream * apply(rows))` to `extents`."""

        slots, terms = self.visit.slots, self.visit.terms
        axes = range(terms.spec.kind.axes)

        def by(field: str, axis: int) -> tf.Tensor:
            fields = list(self.derivative or [() for _ in axes])
            fields[axis] += (field,)
            if terms.vanishes(derivative := tuple(fields)):
                return tf.zeros([1, slots.size], upstream.dtype)
            slopes = self._replace(derivative=derivative).apply(rows, extrapolate=extrapolate)
            return slots.fill(tf.reduce_sum(upstream * slopes, [1, 2, 3])[None], axis=1)

        return [
            tf.cast(tf.concat([by(field, axis) for axis in axes], 0), tf.float32)
            for field in ("start", "length")[: len(self.extents)]
        ]


class Maximum:
    """The maximum of each bin's terms. Finding the winners is left until someone needs them."""

    def __init__(
        self,
        linear: Linear,
        windows: Windows | None,
        rows: tf.Tensor,
        empty: tf.Tensor,
        check_ranks: Callable[[], Checks],
    ) -> None:
        """`check_ranks` checks that int32 can rank the candidates, which only winners need."""
        self._check_ranks, self._windows = check_ranks, windows
        self._linear = linear = linear._replace(extents=())
        self._rows = tf.stop_gradient(rows)
        if windows:
            self._best = windows.maxima(self._rows, empty)
        else:
            self._best = linear.visit.fold(
                lambda step: functools.reduce(maximum, self._candidates(step)),
                maximum,
                -math.inf,
                empty,
            )
        self.output = with_gradient(
            linear.visit.slots.trim(self._best),
            [rows],
            lambda upstream: [
                linear._replace(winners=self.find_winners(upstream)).transpose(upstream)
            ],
        )

    def find_winners(self, earlier: tf.Tensor | None = None) -> list[tf.Tensor]:
        """The rank of each bin's first NaN, or else of its first maximum. For every slot.

        The search waits for `earlier`, so as not to add its memory to that of the forward pass.
        """
        visit, checks = self._linear.visit, self._check_ranks()
        if self._windows:
            rows = checks.after(self._rows)
            return self._windows.winners(rows if earlier is None else waiting_for(earlier, rows))
        ranks = visit.fold(
            lambda step: first_winner(self._candidates(step), step.ranks(), step.pick(self._best)),
            tf.maximum,
            0,
            checks.after(tf.zeros([visit.slots.size], tf.int32)),
        )
        return [ranks]

    def _candidates(self, step: Step) -> list[tf.Tensor]:
        """What competes in each lane: four cells, or one sample."""
        if self._linear.visit.terms.spec.kind.grid is Grid.CELLS:
            return [tf.gather(self._rows, row) for row in step.taps.rows]
        # Two passes compute each sample, and must agree on its last place.
        products = map(rounded, _weighted(self._rows, step))
        return [functools.reduce(lambda total, part: rounded(total + part), products)]
