"""Calls that reach the corners of the kernels, with what the oracle expects of them."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

from tests.cuda.calls import DTYPES, Call, on_each_kernel
from tests.support import oracle
from tests.support.tolerances import assert_close

_PYRAMID = {"strides": [1, 2, 4], "canonical_size": 12, "canonical_level": 1}
VARIANTS = {
    "pooling": ("roi_pooling", {}),
    "align": ("roi_align", {}),
    "one_sample": ("roi_align", {"sampling_ratio": 1}),
    "align_max": ("roi_align", {"mode": "max", "sampling_ratio": 2}),
    "multilevel": ("multilevel_roi_align", {**_PYRAMID, "sampling_ratio": 2, "aligned": False}),
    "multilevel_pooling": ("multilevel_roi_pooling", _PYRAMID),
    "rotated": ("roi_align_rotated", {}),
    "multilevel_rotated": ("multilevel_roi_align_rotated", {**_PYRAMID, "sampling_ratio": 2}),
    "ps_pooling": ("ps_roi_pooling", {}),
    "ps_align": ("ps_roi_align", {"sampling_ratio": 2}),
    "precise": ("precise_roi_pooling", {}),
    "align_3d": ("roi_align_3d", {"sampling_ratio": 2}),
    "adaptive_3d": ("roi_align_3d", {"aligned": False}),
}


class Shape(NamedTuple):
    """`copies` of each box make tiles busy enough to be cut, at no cost to the oracle."""

    dtype: str
    map_shape: tuple
    output_size: tuple
    copies: int
    shift: int = 0
    depth: tuple = (3, 2)
    """A volume's slices, and its bins along them."""

    def sizes(self, op):
        """The shape of the map and the bins of a box, for `op`."""
        slices, bins = [[size] * op.endswith("3d") for size in self.depth]
        return (self.map_shape[0], *slices, *self.map_shape[1:]), (*bins, *self.output_size)


SHAPES = {
    "tiny": Shape("float32", (2, 5, 7, 4), (2, 3), 1, depth=(1, 1)),
    "usual": Shape("float32", (2, 21, 30, 136), (7, 6), 12),
    "half": Shape("float16", (2, 21, 30, 72), (3, 5), 12),
    "bfloat": Shape("bfloat16", (2, 21, 30, 8), (3, 5), 12, depth=(21, 5)),
    "double": Shape("float64", (2, 21, 30, 6), (3, 5), 12),
    "unaligned": Shape("float16", (2, 21, 30, 8), (3, 5), 12, shift=1),
    "odd_channels": Shape("float32", (3, 18, 19, 67), (3, 5), 12),
    "many_boxes": Shape("float32", (2, 18, 35, 3), (2, 3), 300),
    "many_bins": Shape("float32", (1, 18, 35, 3), (11, 35), 3),
    "large_bins": Shape("float32", (1, 70, 90, 4), (1, 2), 3),
    "one_column": Shape("bfloat16", (2, 150, 1, 1), (5, 2), 12),
    "many_slices": Shape("float32", (3, 3, 5, 4), (1, 2), 12, depth=(700, 9)),
}


def _boxes(random, op, batch, sides):
    """Random boxes, then zero, covering, outsize, inverted, padding and bad ones."""
    size = np.array(sides[::-1])
    centers = random.uniform(-0.05, 1.05, (10, len(size))) * size
    sides = np.exp(random.uniform(np.log(0.5), np.log(size + 1), centers.shape))
    special = np.repeat([[0, 0], [0, 1], [-1.3, 1.7], [0.5, 0]], len(size), 1) * np.tile(size, 2)
    special[3, len(size) :] = 1
    corners = np.vstack([np.hstack([centers - sides / 2, centers + sides / 2]), special, special])
    if op.endswith("rotated"):
        near, far = corners[:, :2], corners[:, 2:]
        corners = np.hstack([(near + far) / 2, far - near, random.uniform(-4, 4, (len(near), 1))])
    boxes = np.column_stack([random.integers(batch, size=len(corners)), corners])
    boxes[-3, 0], boxes[-2, 0], boxes[-1, 2] = -1, batch, np.nan
    return boxes.astype(np.float32)


@functools.cache
def make(variant, shape):
    """The call, its upstream gradient, and the oracle's results."""
    op, kwargs = VARIANTS[variant]
    pools = op in ("roi_pooling", "multilevel_roi_pooling")
    dtype, _, _, copies, shift, _ = SHAPES[shape]
    (batch, *sides, channels), output_size = SHAPES[shape].sizes(op)
    random = np.random.default_rng(0)
    if op.startswith("ps_"):
        channels = (channels % 5 + 1) * int(np.prod(output_size))
    maps = []
    for stride in kwargs.get("strides", [1]):
        values = random.standard_normal((batch, *(-(-side // stride) for side in sides), channels))
        if pools:
            values = np.trunc(2 * values)  # Many ties.
            values[:, :3, :3, 0] = -np.inf
        if kwargs.get("mode") != "max":
            values.flat[random.integers(values.size, size=3)] = np.nan, np.inf, -np.inf
        maps.append(values.astype(DTYPES[dtype]))
    boxes = _boxes(random, op, batch, sides)
    source = random.permutation(len(boxes) * copies) % len(boxes)
    kwargs = {**kwargs, "output_size": output_size}
    call = Call(op, kwargs, maps, boxes[source], shift, pools and channels % 3 == 0)

    def evaluate(upstream):
        return oracle.evaluate(
            op, maps if "strides" in kwargs else maps[0], boxes, upstream, **kwargs
        )

    upstream = random.standard_normal(call.output_shape).astype(DTYPES[dtype])
    upstream.flat[random.integers(upstream.size)] = np.nan
    if kwargs.get("mode") == "max":
        upstream[evaluate(None).margin[source] < 1e-5] = 0  # Rounding could pick the winner.
    summed = np.zeros((len(boxes), *upstream.shape[1:]))
    np.add.at(summed, source, upstream.astype(np.float64))
    expected = evaluate(summed)
    return (
        call,
        upstream,
        expected._replace(output=expected.output[source], argmax=expected.argmax[source]),
    )


def check_bytes(call, dtype):
    """Holds each kernel's output for maps of uint8 or bool to its output for those in float32."""
    random = np.random.default_rng(1)
    maps = [random.integers(-99, 256, each.shape).clip(0).astype(np.uint8) for each in call.maps]
    floats = [np.float32(each if dtype == "uint8" else each != 0) for each in maps]
    expected = on_each_kernel("forward", "own", dataclasses.replace(call, maps=floats).forward)
    forward = dataclasses.replace(call, maps=[each.view(dtype) for each in maps]).forward
    for kernel, (output, _) in on_each_kernel("forward", "own", forward).items():
        assert_close(output, expected[kernel][0])
