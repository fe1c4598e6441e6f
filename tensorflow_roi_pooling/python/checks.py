"""Conditions on sizes, which raise at once where the sizes are known, and else when a graph runs.

A size or a condition is a Python value if it is known, a tensor if it will be, and None if it is
left to the kernels.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import tensorflow as tf

AnySize: TypeAlias = int | tf.Tensor | None
Condition: TypeAlias = bool | tf.Tensor | None
Dims: TypeAlias = tuple[int | None, ...]

_MAX_RANK = 5


def dims(tensor: tf.Tensor) -> Dims | None:
    """The static shape, or None if even the rank is unknown."""
    shape = tensor.shape
    return None if shape.rank is None else tuple(shape.as_list())


def describe(shape: Iterable[Any]) -> str:
    """Writes a shape of known rank as the kernels' messages do."""
    return "[" + ", ".join(map(_describe_piece, shape)) + "]"


def listed(sizes: Iterable[Any]) -> list[Any]:
    """As `describe`, in pieces for `Checks.require`, so that a size may be a tensor."""
    return ["[", *[piece for size in sizes for piece in (", ", size)][1:], "]"]


def same(a: AnySize, b: AnySize) -> Condition:
    """In a plain `tf.Graph`, `==` would compare the Python objects."""
    return _compare(operator.eq, tf.equal, a, b)


def differ(a: AnySize, b: AnySize) -> Condition:
    return _compare(operator.ne, tf.not_equal, a, b)


def at_most(a: AnySize, b: AnySize) -> Condition:
    return _compare(operator.le, tf.less_equal, a, b)


def all_of(*conditions: Condition) -> Condition:
    return _combine(conditions, False, tf.logical_and)


def any_of(*conditions: Condition) -> Condition:
    return _combine(conditions, True, tf.logical_or)


class Shape:
    """A tensor's shape, or with `without_last` all of it but the last axis."""

    def __init__(self, tensor: tf.Tensor, at_run_time: bool, without_last: bool = False) -> None:
        self._tensor, self._at_run_time = tensor, at_run_time
        self._end = -1 if without_last else None
        known = dims(tensor)
        self.known = None if known is None else known[: self._end]

    @functools.cached_property
    def sizes(self) -> tf.Tensor:
        sizes = tf.shape(self._tensor, tf.int32)
        return sizes if self._end is None else sizes[: self._end]

    @functools.cached_property
    def rank(self) -> AnySize:
        if self.known is not None:
            return len(self.known)
        return tf.size(self.sizes, tf.int32) if self._at_run_time else None

    def __getitem__(self, axis: int) -> AnySize:
        """The size of an axis, or 0 if there is no such axis."""
        if self.known is not None and axis >= len(self.known):
            return 0
        if self.known is not None and self.known[axis] is not None:
            return self.known[axis]
        return self._run_time_sizes[axis] if self._at_run_time else None

    @functools.cached_property
    def _run_time_sizes(self) -> list[tf.Tensor]:
        if self.known is not None:
            return list(tf.unstack(self.sizes, len(self.known)))
        return list(tf.unstack(tf.pad(self.sizes, [[0, _MAX_RANK]])[:_MAX_RANK], _MAX_RANK))


class Checks:
    """One call's checks, in order. With `at_run_time`, unknown sizes become assertions."""

    def __init__(self, method: str, at_run_time: bool) -> None:
        self._method, self._at_run_time = method, at_run_time
        self._last: list[tf.Operation] = []
        self._pending: list[tf.Tensor] = []

    def shape(self, tensor: tf.Tensor, without_last: bool = False) -> Shape:
        return Shape(tensor, self._at_run_time, without_last)

    def require(self, condition: Condition, *message: Any) -> None:
        """`message` is text, numbers, tensors and `Shape`s, to be joined without spaces."""
        if condition is None or condition is True:
            return
        if condition is False:
            raise ValueError(f"{self._method}: " + "".join(map(_describe_piece, message)))
        # A string op would keep XLA from compiling the graph, so Assert joins the pieces itself.
        data: list[Any] = [f"{self._method}: "]
        for piece in message:
            if isinstance(piece, Shape) and (piece.known is None or None in piece.known):
                piece = piece.sizes
            if tf.is_tensor(piece):
                data += [piece, ""]
            else:
                data[-1] += _describe_piece(piece)
        data = [piece for piece in data if tf.is_tensor(piece) or piece]
        with tf.control_dependencies(self._last):
            # tf.debugging.Assert would wrap the op in a conditional, which converters keep.
            assertion = tf.raw_ops.Assert(condition=condition, data=data, summarize=8)
        self._last = [] if assertion is None else [assertion]
        self._pending.append(condition)

    def passed(self) -> Condition:
        """Whether all has held, for XLA and converters, which drop assertions."""
        return all_of(*self._pending)

    def after(self, value: Any) -> Any:
        """Returns a nest of tensors and Nones, for ops that must wait for the assertions."""
        if not self._last:
            return value
        with tf.control_dependencies(self._last):
            return tf.nest.map_structure(lambda x: None if x is None else tf.identity(x), value)


def _describe_piece(piece: Any) -> str:
    if isinstance(piece, Shape):
        return "?" if piece.known is None else describe(piece.known)
    return "?" if piece is None or tf.is_tensor(piece) else str(piece)


def _compare(
    now: Callable[..., bool], later: Callable[..., Any], a: AnySize, b: AnySize
) -> Condition:
    if a is None or b is None:
        return None
    if type(a) is int and type(b) is int:
        return now(a, b)
    return later(tf.convert_to_tensor(a, getattr(b, "dtype", None)), b)


def _combine(conditions: Iterable[Condition], decisive: bool, op: Callable[..., Any]) -> Condition:
    undecided = [condition for condition in conditions if condition is not (not decisive)]
    for outcome in (decisive, None):
        if any(condition is outcome for condition in undecided):
            return outcome
    return functools.reduce(op, undecided) if undecided else not decisive
