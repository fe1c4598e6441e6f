"""The loop over the terms of all bins.

The terms are laid end to end and cut into blocks with a fixed number of lanes, one term to a lane.
So shapes are static, as XLA needs; memory is one block's; and a huge bin costs its own terms and
slows no other. A bin may span blocks, and an empty one takes a single idle lane.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable import accumulator
from tensorflow_roi_pooling.python.portable.shapes import Size
from tensorflow_roi_pooling.python.portable.slots import Slots
from tensorflow_roi_pooling.python.portable.terms import Derivative, Taps, Terms, select

MAX_LANES = 32768
"""Keeps the running sums of a block, at most the square of this, within int32."""

Combine = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
State = tuple[tf.Tensor, ...]
LanePolicy = Callable[[int | None, int | None], int]
"""Chooses the lanes of a block from the number of bins and of channels, where those are known."""


class Block(NamedTuple):
    """One step's work: a term for each lane."""

    bins: tf.Tensor
    """int64 [lanes, 3]: the box, row and column of the lane's bin."""
    term: tf.Tensor
    """How many terms of the same bin come before this one."""
    ends_bin: tf.Tensor
    taps: Taps


def default_lanes(bins: int | None, channels: int | None) -> int:
    """Enough lanes to hide the cost of launching ops, and a small share of a large output."""
    in_cache = min(max(2**18 // max(channels or 256, 1), 64), 2048)
    return min(max(in_cache, (bins or 0) // 64), MAX_LANES)


class Sweep(NamedTuple):
    """Runs over the terms of all boxes. Outputs have a row for every slot."""

    terms: Terms
    slots: Slots
    channels: Size
    lanes: int

    def run(
        self, step: Callable[..., State], state: State, derivative: Derivative = (None, None)
    ) -> State:
        """Returns the state after `state = step(block, *state)` for each block."""

        def body(cursor: State, state: State) -> tuple[State, State]:
            block, cursor = self._block(cursor, derivative)
            return cursor, tuple(
                new if tf.executing_eagerly() else tf.ensure_shape(new, old.shape)
                for new, old in zip(step(block, *state), state, strict=True)
            )

        zero = tf.constant(0)
        # Scattering no channels is an error.
        end = self.slots.num_boxes * tf.minimum(self.channels, 1)
        return tf.while_loop(
            lambda cursor, _: cursor[0] < end,
            body,
            ((zero, zero, zero), state),
            parallel_iterations=1,
        )[1]

    def fold(
        self,
        values_of: Callable[[Block], tf.Tensor],
        combine: Combine,
        neutral: float,
        empty: tf.Tensor,
        derivative: Derivative = (None, None),
    ) -> tf.Tensor:
        """Combines the values [lanes, channels] of each bin's terms.

        `empty` is the result, for each box, of a bin with no term. It is 0 if the box has terms.
        """
        spec = self.terms.spec
        shape = [self.slots.size, spec.output_height, spec.output_width, self.channels]
        nothing = tf.fill([1, self.channels], tf.constant(neutral, empty.dtype))
        spare = tf.cast(tf.stack([self.slots.num_boxes, 0, 0]), tf.int64)

        def step(block: Block, output: tf.Tensor, carry: tf.Tensor) -> State:
            values = tf.concat([nothing, carry, values_of(block)], 0)
            totals = _scan(values, block.term, combine)[2:]
            # Each bin gets one addition, to zero. Unlike an update, that can be vectorised.
            targets = tf.where(block.ends_bin[:, None], block.bins, spare)
            return accumulator.add(output, targets, totals), totals[-1:]

        output = accumulator.start(tf.broadcast_to(empty[:, None, None, None], shape))
        return accumulator.finish(self.run(step, (output, nothing), derivative)[0], empty.dtype)

    def _block(self, cursor: State, derivative: Derivative) -> tuple[Block, State]:
        """The block at `cursor`, which is a box, a bin and a term, and the next block's cursor."""
        first_box, first_bin, done = cursor
        spec = self.terms.spec
        bins_per_box = spec.bins
        # One lane more than the block has, to see where the next starts. No more bins can fit.
        size = self.lanes + 1
        lane = tf.range(size)
        box = tf.minimum(first_box + (first_bin + lane) // bins_per_box, self.slots.num_boxes)
        bin_number = (first_bin + lane) % bins_per_box
        bin_yx = tf.stack([bin_number // spec.output_width, bin_number % spec.output_width])
        geometry = self.terms.describe(box, bin_yx)
        rows, columns = tf.unstack(tf.cast(geometry["count"], tf.int32), 2)
        count = rows * columns

        skipped = tf.where(tf.equal(lane, 0), done, 0)
        taken = tf.minimum(tf.maximum(count, 1) - skipped, size)
        ends = tf.cumsum(taken)
        changes = tf.scatter_nd(tf.minimum(ends, size)[:, None], tf.ones_like(ends), [size + 1])
        owner = tf.cumsum(changes[:size])
        term = lane - tf.gather(ends - taken - skipped, owner)
        cursor = (tf.gather(box, owner[-1]), tf.gather(bin_number, owner[-1]), term[-1])

        owner, term = owner[:-1], term[:-1]
        box, count = tf.gather(box, owner), tf.gather(count, owner)
        bins = tf.concat([box[None], tf.gather(bin_yx, owner, axis=1)], 0)
        block = Block(
            bins=tf.cast(tf.transpose(bins), tf.int64),
            term=term,
            ends_bin=tf.equal(term + 1, count),
            taps=self.terms.taps(select(geometry, owner), box, term, count > 0, derivative),
        )
        return block, cursor


def _scan(values: tf.Tensor, term: tf.Tensor, combine: Combine) -> tf.Tensor:
    """Gives each lane the total of its bin so far, by doubling.

    `values` has the neutral value, the last block's last total, and then the lanes. TensorFlow's
    segment ops would be shorter, but their maximum loses NaN and minus infinity.
    """
    row = tf.range(term.shape[0] + 2)
    reach = tf.concat([[0, 0], tf.minimum(term, row[1:-1])], 0)
    longest = tf.reduce_max(reach)

    def double(shift: tf.Tensor, totals: tf.Tensor) -> State:
        earlier = tf.gather(totals, tf.where(reach >= shift, row - shift, 0))
        return shift * 2, tf.ensure_shape(combine(earlier, totals), values.shape)

    return tf.while_loop(
        lambda shift, _: shift <= longest, double, (tf.constant(1), values), parallel_iterations=1
    )[1]
