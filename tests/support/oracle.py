"""The RoI ops in plain NumPy: float32 geometry, float64 sums, and no code from the library.

`forward(op, features, boxes, output_size, **kwargs)` and `backward(op, features, boxes,
grad_output, output_size, **kwargs)` take the public functions' names and arithmetic keywords,
channels-last features, and `[K, 5]` xyxy boxes (`[K, 6]` if rotated, `[K, 7]` xyzxyz in a volume).
Every sample is visited, so an adaptive box must be of modest size.

Each bin is reduced to a list of samples, and each sample to the cells it reads and their weights.
"""

import functools
import math
import operator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

f32 = np.float32


class Samples(NamedTuple):
    """A bin's samples in row-major order: flat indices and weights, both `[samples, cells]`."""

    cells: np.ndarray
    weights: np.ndarray


class Results(NamedTuple):
    output: np.ndarray
    argmax: np.ndarray
    grad_maps: list
    margin: np.ndarray
    """For mode "max", each winner's lead over the best sample that reads something else."""


def forward(op, features, boxes, output_size, **kwargs):
    """The float64 output, `[K, ph, pw, C]`."""
    return evaluate(op, features, boxes, None, output_size, **kwargs).output


def argmax(features, boxes, output_size, **kwargs):
    """The argmax of roi_pooling."""
    return evaluate("roi_pooling", features, boxes, None, output_size, **kwargs).argmax


def backward(op, features, boxes, grad_output, output_size, **kwargs):
    """The float64 gradient to the features: an array, or for a pyramid a list."""
    grads = evaluate(op, features, boxes, grad_output, output_size, **kwargs).grad_maps
    return grads if op.startswith("multilevel_") else grads[0]


def evaluate(op, features, boxes, grad_output, output_size, **kwargs):
    """All the `Results` in one pass. Without `grad_output` the gradients are zero."""
    maps = features if op.startswith("multilevel_") else [features]
    op = op.removeprefix("multilevel_")
    maps = [np.asarray(tensor).astype(np.float64) for tensor in maps]
    grads = [np.zeros(tensor.shape) for tensor in maps]
    boxes = np.asarray(boxes, f32)
    batch, *_, channels = maps[0].shape
    axes = maps[0].ndim - 2
    counts = tuple(np.broadcast_to(output_size, axes))
    is_max = op == "roi_pooling" or kwargs.get("mode") == "max"
    step = math.prod(counts) if op.startswith("ps_") else 1
    output = np.zeros((len(boxes), *counts, channels // step))
    winners = np.full(output.shape, -1, np.int32)
    margin = np.full(output.shape, np.inf)

    for k, (image, *box) in enumerate(boxes):
        if image == -1:
            continue
        if image not in range(batch) or not np.all(np.isfinite(box)):
            output[k] = np.nan
            continue
        level, scale = _level_and_scale(k, box, kwargs)
        box[: 2 * axes] *= np.tile(np.broadcast_to(scale, axes)[::-1], 2)
        sizes = maps[level].shape[1:-1]
        plane = maps[level][int(image)].reshape(math.prod(sizes), channels)
        grad_plane = grads[level][int(image)].reshape(plane.shape)
        for number, (place, sample) in enumerate(_bins(op, box, counts, kwargs)):
            at = (k, *place)
            cells, weights = sample(*sizes) if plane.size else (np.empty(0), None)
            if not len(cells):
                continue
            read = np.arange(number % step, channels, step)
            with np.errstate(invalid="ignore"):
                values = _weigh(weights[..., None], plane[cells[..., None], read]).sum(axis=1)
                best = values.argmax(axis=0)  # The first NaN, or else the first largest.
                output[at] = values.max(axis=0) if is_max else values.mean(axis=0)
                if kwargs.get("mode") == "max":
                    reads = np.concatenate([cells * (weights != 0), weights], axis=1)
                    is_rival = np.any(reads[:, None] != reads[best], axis=2)
                    margin[at] = output[at] - np.where(is_rival, values, -np.inf).max(0)
            winners[at] = cells[best, 0]
            if grad_output is None:
                continue
            grad = np.asarray(grad_output[at]).astype(np.float64)
            if is_max:
                spread = _weigh(weights[best], grad[:, None])
                np.add.at(grad_plane, (cells[best], read[:, None]), spread)
            else:
                touched, position = np.unique(cells.ravel(), return_inverse=True)
                share = np.bincount(position, weights.ravel()) / len(cells)
                grad_plane[touched[:, None], read] += _weigh(share[:, None], grad)
    return Results(output, winners, grads, margin)


def _weigh(weights, values):
    """A weight of 0 gives 0, also for a NaN or infinite value."""
    return weights * np.where(weights == 0, 0, values)


def level_of(box, strides, canonical_size=224, canonical_level=4, **_):
    """The index of the map of an xyxy box, or of a rotated one."""
    width, height = box[2:4] if len(box) == 5 else (box[2] - box[0], box[3] - box[1])
    area = f32(width) * f32(height)
    if not area > 0:
        return 0
    reach = (f32(canonical_level) + np.log2(np.sqrt(area) / f32(canonical_size))) + f32(1e-6)
    return sum(int(f32(np.log2(stride)) <= reach) for stride in strides[1:])


def _level_and_scale(row, box, kwargs):
    if "strides" not in kwargs:
        return 0, f32(kwargs.get("spatial_scale", 1))
    index = kwargs["levels"][row] if "levels" in kwargs else level_of(box, **kwargs)
    return index, f32(1 / kwargs["strides"][index])


def _bins(op, box, counts, kwargs):
    """Yields each bin's position, and a function from the map's size to its `Samples`."""
    aligned = kwargs.get("aligned", True)
    ratio = kwargs.get("sampling_ratio", 0)
    offset = f32(0.5 if aligned else 0)
    axes = len(counts)
    edges = list(zip(box[:axes][::-1], box[axes : 2 * axes][::-1], counts, strict=True))
    if op == "precise_roi_pooling":
        parts = [_spans(*edge) for edge in edges]
        sample = _integral
    elif op.endswith("pooling"):
        extra = op == "roi_pooling"
        parts = [_cell_ranges(start, end, extra, bins) for start, end, bins in edges]
        sample = _whole_cells
    elif op == "roi_align_rotated":
        sides = [(side if aligned else max(side, f32(1)), bins) for _, side, bins in edges]
        parts = [_positions(-side / f32(2), side, bins, ratio) for side, bins in sides]
        angle = float(-box[4] if kwargs.get("clockwise") else box[4])
        cos, sin = f32(np.cos(angle)), f32(np.sin(angle))

        def sample(v, u, *size):
            v, u = v[:, None], u[None, :]
            y = (v * cos - u * sin) + (box[1] - offset)
            x = (v * sin + u * cos) + (box[0] - offset)
            return _interpolate([y, x], size)
    else:
        floor = f32(-np.inf if aligned else 1)
        shifted = [(start - offset, end - offset, bins) for start, end, bins in edges]
        parts = [_positions(a, max(b - a, floor), bins, ratio) for a, b, bins in shifted]

        def sample(*arguments):
            return _interpolate(np.meshgrid(*arguments[:axes], indexing="ij"), arguments[axes:])

    for place in np.ndindex(counts):
        yield place, functools.partial(sample, *map(operator.getitem, parts, place))


def _cell_ranges(start, end, extra, bins):
    start, end = (f32(np.copysign(np.floor(abs(float(v)) + 0.5), v)) for v in (start, end))
    size = max((end - start) + f32(extra), f32(1)) / f32(bins)
    return [
        (start + np.floor(f32(i) * size), start + np.ceil(f32(i + 1) * size)) for i in range(bins)
    ]


def _whole_cells(row_range, column_range, height, width):
    rows = np.arange(*np.clip(row_range, 0, height).astype(int))
    columns = np.arange(*np.clip(column_range, 0, width).astype(int))
    cells = (rows[:, None] * width + columns).reshape(-1, 1)
    return Samples(cells, np.ones(cells.shape))


def _spans(start, end, bins):
    size = (end - start) / f32(bins)
    starts = start + np.arange(bins, dtype=f32) * size
    has_area = np.finfo(f32).tiny <= size < np.inf
    return [(float(low), float(low + size)) if has_area else None for low in starts]


def _integral(row_span, column_span, height, width):
    """One sample, which reads every cell near the bin."""
    rows, down = _mean_of_hats(row_span, height)
    columns, across = _mean_of_hats(column_span, width)
    cells = (rows[:, None] * width + columns).reshape(1, -1)
    return Samples(cells[: cells.size], np.outer(down, across).reshape(1, -1))


@functools.lru_cache(maxsize=256)
def _mean_of_hats(span, size):
    """Cells, and the mean of each one's hat function across `span`, in exact arithmetic."""
    if span is None:
        return np.zeros(0, int), np.zeros(0)
    low, high = map(Fraction, span)
    cells = range(max(math.floor(low), 0), min(math.ceil(high) + 1, size))

    def integral(t):
        t = Fraction(min(max(t, -1), 1))
        return t - t * abs(t) / 2

    def mean(cell):
        if high == low:
            return max(1 - abs(low - cell), 0)
        return (integral(high - cell) - integral(low - cell)) / (high - low)

    return np.array(cells, int), np.array([float(mean(cell)) for cell in cells])


def _positions(start, length, bins, ratio):
    size = length / f32(bins)
    count = ratio or (int(np.ceil(size)) if size >= np.finfo(f32).tiny else 0)
    steps = (np.arange(count, dtype=f32) + f32(0.5)) * size / f32(max(count, 1))
    return [(start + f32(i) * size) + steps for i in range(bins)]


def _interpolate(coordinates, sizes):
    """Samples at the given positions on each axis, each of which reads two cells along each."""
    cells, weights = np.zeros((coordinates[0].size, 1), int), np.ones((coordinates[0].size, 1))
    for positions, size in zip(map(np.ravel, coordinates), sizes, strict=True):
        inside = (positions >= -1) & (positions <= size)
        clamped = np.where(inside, np.clip(positions, 0, size - 1), 0).astype(np.float64)
        low = np.floor(clamped).astype(int)
        t = clamped - low
        pair = np.stack([low, np.minimum(low + 1, size - 1)], 1)
        shares = np.stack([1 - t, t], 1) * inside[:, None]
        shape = len(cells), 2 * cells.shape[1]
        cells = (cells[:, :, None] * size + pair[:, None]).reshape(shape)
        weights = (weights[:, :, None] * shares[:, None]).reshape(shape)
    return Samples(cells, weights)
