"""The loop over the terms of all bins, for the ops whose bins may have any number of them.

The terms are laid end to end and cut into blocks with a fixed number of lanes, one term to a lane.
So shapes are static, as XLA needs; memory is one block's; and a huge bin costs its own terms and
slows no other. A bin may span blocks, and an empty one takes a single idle lane.

Most runtimes copy what a step adds to. So a block is a fixed share of that, which makes the number
of steps independent of the number of boxes, and the time linear in it. An output is also made in
parts of a few boxes, so that a step copies little more than it computes.
"""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.portable import accumulator
from tensorflow_roi_pooling.python.portable.shapes import Size, product, unravel, with_shape
from tensorflow_roi_pooling.python.portable.slots import Slots
from tensorflow_roi_pooling.python.portable.steps import Combine, State, Step
from tensorflow_roi_pooling.python.portable.terms import (
    FIRST_RANK,
    Derivative,
    Geometry,
    Terms,
    by_axis,
)

DISTINCT_BINS = "add_to_distinct_bins"
"""Names the scatters whose indices repeat only where the result is thrown away."""

_BINS_PER_LANE = 16
_FEWEST_ELEMENTS = 2**16
_CACHED_ELEMENTS = 2**21


class _Block(NamedTuple):
    step: Step
    bins: tf.Tensor
    """int64 [lanes, 3]: the box, row and column of the lane's bin."""
    term: tf.Tensor
    """How many terms of the same bin come before this one."""
    ends_bin: tf.Tensor


def choose_lanes(rows: tf.Tensor, channels: int) -> tf.Tensor:
    """The lanes for an accumulator of `rows`. With few channels, geometry takes the most memory."""
    fewest = min(max(_FEWEST_ELEMENTS // channels, 64), 2048)
    lanes = rows // (_BINS_PER_LANE + 256 // channels)
    if tf.executing_eagerly():  # Nothing is copied, so a block may stay in the cache.
        lanes = tf.minimum(lanes, _CACHED_ELEMENTS // channels)
    return tf.maximum(lanes, fewest)


class Sweep(NamedTuple):
    """Runs over the terms of all boxes. Outputs have a row for every slot."""

    terms: Terms
    slots: Slots
    channels: Size

    def run(
        self, step: Callable[..., State], state: State, derivative: Derivative, rows: Size = 0
    ) -> State:
        """Returns the state after `state = step(each, *state)` for each step.

        The state may be an accumulator of `rows`.
        """
        boxes, lanes = (tf.constant(0), self.slots.num_boxes), self._lanes(rows)
        return self._loop(lambda x, *state: step(x.step, *state), state, derivative, boxes, lanes)

    def fold(
        self,
        values_of: Callable[[Step], tf.Tensor],
        combine: Combine,
        neutral: float,
        empty: tf.Tensor,
        derivative: Derivative = (),
    ) -> tf.Tensor:
        """Combines the values [lanes, channels] of each bin's terms.

        `empty` is the result, for each box, of a bin with no term. It is 0 if the box has terms.
        """
        slots, crop, lanes = self.slots, [*self.terms.output_size, self.channels], self._lanes()
        # Enough boxes for two blocks, whatever their terms, since a part's last block is not full.
        size = tf.minimum(2 * tf.size(lanes, tf.int32) // self.terms.spec.bins + 1, slots.size)
        numbers, blank = tf.range(size), tf.zeros([size + 1, *crop], empty.dtype)
        nothing = tf.fill([1, self.channels], tf.constant(neutral, empty.dtype))
        spare = tf.cast(tf.stack([size, 0, 0]), tf.int64)

        def add_part(done: tf.Tensor, output: tf.Tensor) -> State:
            first = done * size
            origin = tf.cast(tf.stack([first, 0, 0]), tf.int64)

            def step(block: _Block, part: tf.Tensor, carry: tf.Tensor) -> State:
                values = tf.concat([nothing, carry, values_of(block.step)], 0)
                totals = _scan(values, block.term, combine)[2:]
                # Each bin gets one addition, to zero. Unlike an update, that can be vectorised.
                targets = tf.where(block.ends_bin[:, None], block.bins - origin, spare)
                return accumulator.add(part, targets, totals, DISTINCT_BINS), totals[-1:]

            state, end = (accumulator.start(blank), nothing), first + size
            part, _ = self._loop(step, state, derivative, (first, end), lanes)
            part = accumulator.finish(part, empty.dtype)[:-1]
            targets = tf.minimum(first + numbers, slots.num_boxes)[:, None]
            return done + 1, _like(output, accumulator.add(output, targets, part, DISTINCT_BINS))

        # ONNX Runtime skips a broadcast that only takes a known size from 1 to 0.
        per_box = empty[:, None, None, None] if blank.shape[-1] != 0 else blank[:1]
        output = accumulator.start(tf.broadcast_to(per_box, [slots.size, *crop]))
        # The loop counts parts, not boxes: XLA drops a loop from 0 to 1 in steps of over 1.
        parts = (slots.num_boxes + size - 1) // size
        _, output = tf.while_loop(
            lambda done, _: done < parts, add_part, (tf.constant(0), output), parallel_iterations=1
        )
        return accumulator.finish(output, empty.dtype)

    def _lanes(self, rows: Size = 0) -> tf.Tensor:
        """Numbers one lane more than a block has, to see where the next starts."""
        bins = tf.cast(self.slots.size, tf.int64) * self.terms.spec.bins
        channels = max(self.channels, 1) if isinstance(self.channels, int) else 256
        most = tf.minimum(tf.maximum(bins, tf.cast(rows, tf.int64)), tf.int32.max)
        return tf.range(choose_lanes(tf.cast(most, tf.int32), channels) + 1)

    def _loop(
        self,
        step: Callable[..., State],
        state: State,
        derivative: Derivative,
        boxes: tuple[tf.Tensor, Size],
        lanes: tf.Tensor,
    ) -> State:
        """Visits the boxes from the first of `boxes` up to the second."""

        def body(cursor: State, state: State) -> tuple[State, State]:
            block, cursor = self._block(cursor, boxes[1], lanes, derivative)
            return cursor, tuple(map(_like, state, step(block, *state)))

        zero = tf.constant(0)
        return tf.while_loop(
            lambda cursor, _: cursor[0] < self.slots.num_boxes,
            body,
            ((boxes[0], zero, zero), state),
            parallel_iterations=1,
        )[1]

    def _block(
        self, cursor: State, end: Size, lane: tf.Tensor, derivative: Derivative
    ) -> tuple[_Block, State]:
        """The block at `cursor`, which is a box, a bin and a term, and the next block's cursor."""
        first_box, first_bin, done = cursor
        terms, spec, size = self.terms, self.terms.spec, tf.size(lane, tf.int32)
        box, spare = first_box + (first_bin + lane) // spec.bins, self.slots.num_boxes
        box = tf.where(box < tf.minimum(end, spare), box, spare)
        bin_number = (first_bin + lane) % spec.bins
        bin_yx = tf.stack(unravel(bin_number, terms.output_size))
        by_axes = tf.stack(unravel(bin_number, spec.output_size)) if spec.kind.axes > 2 else bin_yx
        geometry = terms.describe(_select(terms.boxes, box), by_axes)
        counts = tf.unstack(tf.cast(geometry["count"], tf.int32), spec.kind.axes)
        count = product(counts)

        skipped = tf.where(tf.equal(lane, 0), done, 0)
        taken = tf.minimum(tf.maximum(count, 1) - skipped, size)
        limit = tf.cast(size, tf.int64)
        ends = tf.cast(tf.minimum(tf.cumsum(tf.cast(taken, tf.int64)), limit), tf.int32)
        changes = tf.scatter_nd(ends[:, None], tf.ones_like(ends), [size + 1])
        owner = tf.cumsum(changes[:-1])
        term = lane - tf.gather(tf.pad(ends, [[1, 0]])[:-1] - skipped, owner)
        cursor = (tf.gather(box, owner[-1]), tf.gather(bin_number, owner[-1]), term[-1])

        owner, term = owner[:-1], term[:-1]
        box, count = tf.gather(box, owner), tf.gather(count, owner)
        bins = tf.concat([box[None], tf.gather(bin_yx, owner, axis=1)], 0)
        bins = with_shape(tf.cast(tf.transpose(bins), tf.int64), [None, 3])
        geometry, grid = (
            _select(geometry, owner),
            [tf.maximum(tf.gather(x, owner), 1) for x in counts],
        )
        term_yx = tf.cast(tf.stack(unravel(term, grid)), tf.float32)
        taps = terms.cross(*by_axis(terms.cells(geometry, term_yx, count > 0, derivative)))

        def ranks() -> list[tf.Tensor]:
            order = [term] * 4
            if spec.kind.grid is Grid.CELLS:
                first_row = tf.cast(geometry["first_row"][0], terms.row_dtype)
                order = [tf.cast(row - first_row, tf.int32) for row in taps.rows]
            return [tf.where(count > 0, FIRST_RANK - each, 0)[:, None] for each in order]

        def pick(per_bin: tf.Tensor) -> tf.Tensor:
            strides = tf.constant([spec.bins, spec.output_width, 1], tf.int64)
            count = tf.cast(self.slots.size, tf.int64) * spec.bins
            by_bin = tf.reshape(per_bin, [count, tf.cast(self.channels, tf.int64)])
            return tf.gather(by_bin, tf.reduce_sum(bins * strides, 1))

        step = Step(taps, ranks, pick)
        return _Block(step, bins, term, tf.equal(term + 1, count)), cursor


def _like(old: tf.Tensor, new: tf.Tensor) -> tf.Tensor:
    """Keeps the shape of a loop's variable."""
    return new if tf.executing_eagerly() else tf.ensure_shape(new, old.shape)


def _select(pairs: Geometry, indices: tf.Tensor) -> Geometry:
    return {name: tf.gather(pair, indices, axis=1) for name, pair in pairs.items()}


def _scan(values: tf.Tensor, term: tf.Tensor, combine: Combine) -> tf.Tensor:
    """Gives each lane the total of its bin so far, by doubling.

    `values` has the neutral value, the last block's last total, and then the lanes. TensorFlow's
    segment ops would be shorter, but their maximum loses NaN and minus infinity.
    """
    row = tf.range(tf.size(term, tf.int32) + 2)
    reach = tf.concat([[0, 0], tf.minimum(term, row[1:-1])], 0)
    longest = tf.reduce_max(reach)

    def double(shift: tf.Tensor, totals: tf.Tensor) -> State:
        earlier = tf.gather(totals, tf.where(reach >= shift, row - shift, 0))
        return shift * 2, tf.ensure_shape(combine(earlier, totals), values.shape)

    return tf.while_loop(
        lambda shift, _: shift <= longest, double, (tf.constant(1), values), parallel_iterations=1
    )[1]
