"""The forward and backward passes, and the rules that differentiate them.

Autodiff never enters a loop: it would keep every block, and XLA would need a bound on their number.
With its geometry and winners fixed, each op is a linear map. That map and its transpose are each
other's gradient, which gives gradients of any order.
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable import accumulator
from tensorflow_roi_pooling.python.portable.arithmetic import is_nan, maximum, rounded
from tensorflow_roi_pooling.python.portable.autodiff import with_gradient
from tensorflow_roi_pooling.python.portable.shapes import Size, with_shape
from tensorflow_roi_pooling.python.portable.sweep import Block, State, Sweep
from tensorflow_roi_pooling.python.portable.terms import Derivative, Terms


def _read_rows(block: Block) -> tf.Tensor:
    """The taps' rows, with the row of zeros for those of weight 0."""
    return block.taps.rows * tf.cast(tf.not_equal(block.taps.weights, 0.0), tf.int64)


def _weighted(rows: tf.Tensor, block: Block) -> tf.Tensor:
    return tf.gather(rows, _read_rows(block)) * block.taps.weights[:, :, None]


def _add_taps(values: tf.Tensor) -> tf.Tensor:
    return functools.reduce(tf.add, tf.unstack(values, 4))


class Linear(NamedTuple):
    """A linear map from the table's rows to the output [boxes, height, width, channels]."""

    sweep: Sweep
    num_rows: Size
    extents: tuple[tf.Tensor, ...] = ()
    """The regions' start and length, if boxes get a gradient."""
    derivative: Derivative = (None, None)
    winners: tf.Tensor | None = None
    """For a maximum, the rank of the taps that each output takes."""

    def apply(self, rows: tf.Tensor, empty: tf.Tensor | None = None) -> tf.Tensor:
        """The map itself. `empty` is each box's result for a bin with no term, or else 0."""
        return self._in_this_graph()._apply(tf.identity(tf.convert_to_tensor(rows)), empty)

    def transpose(self, upstream: tf.Tensor) -> tf.Tensor:
        """The gradient to the table's rows."""
        return self._in_this_graph()._transpose(tf.identity(tf.convert_to_tensor(upstream)))

    def _in_this_graph(self) -> "Linear":
        """A copy whose tensors belong to the graph being traced.

        A gradient may read tensors of the graph that it differentiates. But when that graph is
        itself a gradient, the tensors of the one before it are out of reach.
        """

        def copied(value: Any) -> Any:
            if isinstance(value, Terms):
                terms = copy.copy(value)
                vars(terms).update(tf.nest.map_structure(copied, vars(value)))
                return terms
            return tf.identity(value) if tf.is_tensor(value) else value

        return self if tf.executing_eagerly() else tf.nest.map_structure(copied, self)

    def _apply(self, rows: tf.Tensor, empty: tf.Tensor | None) -> tf.Tensor:
        fixed = tf.stop_gradient(rows)
        output = self.sweep.fold(
            lambda block: _add_taps(self._keep_winners(_weighted(fixed, block), block)),
            tf.add,
            0.0,
            tf.zeros([self.sweep.slots.size], rows.dtype) if empty is None else empty,
            self.derivative,
        )
        return with_gradient(
            self.sweep.slots.trim(output),
            [rows, *self.extents],
            lambda upstream: [self.transpose(upstream), *self._box_gradients(rows, upstream)],
        )

    def _transpose(self, upstream: tf.Tensor) -> tf.Tensor:
        padded = self.sweep.slots.fill(with_shape(tf.stop_gradient(upstream), [None] * 4))

        def step(block: Block, total: tf.Tensor) -> State:
            shares = tf.gather_nd(padded, block.bins) * block.taps.weights[:, :, None]
            shares = self._keep_winners(shares, block)
            return (accumulator.add(total, _read_rows(block)[:, :, None], shares),)

        total = accumulator.start(tf.zeros([self.num_rows, self.sweep.channels], upstream.dtype))
        (total,) = self.sweep.run(step, (total,), self.derivative)
        return with_gradient(
            accumulator.finish(total, upstream.dtype),
            [upstream, *self.extents],
            lambda rows: [self.apply(rows), *self._box_gradients(rows, upstream)],
        )

    def _keep_winners(self, values: tf.Tensor, block: Block) -> tf.Tensor:
        if self.winners is None:
            return values
        won = tf.equal(block.taps.ranks[:, :, None], tf.gather_nd(self.winners, block.bins))
        return tf.where(won, values, tf.zeros([], values.dtype))

    def _box_gradients(self, rows: tf.Tensor, upstream: tf.Tensor) -> list[tf.Tensor]:
        """The gradients of `sum(upstream * apply(rows))` to `extents`."""

        slots = self.sweep.slots

        def by(field: str, axis: int) -> tf.Tensor:
            if self.derivative[axis] is not None:  # A sample is linear along each axis.
                return tf.zeros([1, slots.size], rows.dtype)
            y, x = self.derivative
            slopes = self._replace(derivative=(y, field) if axis else (field, x)).apply(rows)
            return slots.fill(tf.reduce_sum(upstream * slopes, [1, 2, 3])[None], axis=1)

        return [
            tf.cast(tf.concat([by(field, 0), by(field, 1)], 0), tf.float32)
            for field in ("start", "length")[: len(self.extents)]
        ]


class Maximum:
    """The maximum of each bin's terms. Finding the winners is left until someone needs them."""

    def __init__(
        self, linear: Linear, rows: tf.Tensor, empty: tf.Tensor, check_ranks: Callable[[], Checks]
    ) -> None:
        """`check_ranks` checks that int32 can rank the candidates, which only winners need."""
        self._check_ranks = check_ranks
        self._linear = linear = linear._replace(extents=())
        self._rows = tf.stop_gradient(rows)
        self._best = linear.sweep.fold(
            lambda block: functools.reduce(maximum, self._candidates(block)),
            maximum,
            -math.inf,
            empty,
        )
        self.output = with_gradient(
            linear.sweep.slots.trim(self._best),
            [rows],
            lambda upstream: [linear._replace(winners=self.find_winners()).transpose(upstream)],
        )

    def find_winners(self) -> tf.Tensor:
        """The rank of each bin's first NaN, or else of its first maximum. For every slot."""

        def ranks_of(block: Block) -> tf.Tensor:
            best = tf.gather_nd(self._best, block.bins)
            entrants = zip(self._candidates(block), tf.unstack(block.taps.ranks, 4), strict=False)
            won = [
                tf.cast((value >= best) | is_nan(value), tf.int32) * ranks[:, None]
                for value, ranks in entrants
            ]
            return functools.reduce(tf.maximum, won)

        sweep = self._linear.sweep
        nothing = self._check_ranks().after(tf.zeros([sweep.slots.size], tf.int32))
        return sweep.fold(ranks_of, tf.maximum, 0, nothing)

    def _candidates(self, block: Block) -> list[tf.Tensor]:
        """What competes in each lane: four cells, or one sample."""
        if self._linear.sweep.terms.spec.kind.grid is Grid.CELLS:
            return list(tf.unstack(tf.gather(self._rows, block.taps.rows), 4))
        # Two loops compute each sample, and must agree on its last place.
        products = tf.unstack(rounded(_weighted(self._rows, block)), 4)
        return [functools.reduce(lambda total, part: rounded(total + part), products)]
