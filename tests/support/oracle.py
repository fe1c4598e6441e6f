"""The RoI ops in plain NumPy: float32 geometry, float64 sums, and no code from the library.

`forward(op, features, boxes, output_size, **kwargs)` and `backward(op, features, boxes,
grad_output, output_size, **kwargs)` take the public functions' names and arithmetic keywords,
channels-last features, and `[K, 5]` xyxy boxes (`[K, 6]` if rotated). Every sample is visited, so
an adaptive box must be of modest size.

Each bin is reduced to a list of samples, and each sample to the cells it reads and their weights.
"""

import functools
import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

f32 = np.float32


class Samples(NamedTuple):
    """A bin's samples in row-major order: `y * W + x` and weights, both `[samples, cells]`."""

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
    return grads if op == "multilevel_roi_align" else grads[0]


def evaluate(op, features, boxes, grad_output, output_size, **kwargs):
    """All the `Results` in one pass. Without `grad_output` the gradients are zero."""
    maps = features if op == "multilevel_roi_align" else [features]
    maps = [np.asarray(tensor).astype(np.float64) for tensor in maps]
    grads = [np.zeros(tensor.shape) for tensor in maps]
    boxes = np.asarray(boxes, f32)
    ph, pw = np.broadcast_to(output_size, 2)
    batch, _, _, channels = maps[0].shape
    is_max = op == "roi_pooling" or kwargs.get("mode") == "max"
    step = ph * pw if op.startswith("ps_") else 1
    output = np.zeros((len(boxes), ph, pw, channels // step))
    winners = np.full(output.shape, -1, np.int32)
    margin = np.full(output.shape, np.inf)

    for k, (image, *box) in enumerate(boxes):
        if image == -1:
            continue
        if image not in range(batch) or not np.all(np.isfinite(box)):
            output[k] = np.nan
            continue
        level, (scale_y, scale_x) = _level_and_scale(k, box, kwargs)
        scales = [scale_x, scale_y] * 2
        _, height, width, _ = maps[level].shape
        plane = maps[level][int(image)].reshape(height * width, channels)
        grad_plane = grads[level][int(image)].reshape(height * width, channels)
        bins = _bins(op, [*np.multiply(box[:4], scales), *box[4:]], ph, pw, kwargs)
        for (i, j), sample in bins:
            cells, weights = sample(height, width) if plane.size else (np.empty(0), None)
            if not len(cells):
                continue
            read = np.arange((i * pw + j) % step, channels, step)
            with np.errstate(invalid="ignore"):
                values = _weigh(weights[..., None], plane[cells[..., None], read]).sum(axis=1)
                best = values.argmax(axis=0)  # The first NaN, or else the first largest.
                output[k, i, j] = values.max(axis=0) if is_max else values.mean(axis=0)
                if kwargs.get("mode") == "max":
                    reads = np.concatenate([cells * (weights != 0), weights], axis=1)
                    is_rival = np.any(reads[:, None] != reads[best], axis=2)
                    margin[k, i, j] = output[k, i, j] - np.where(is_rival, values, -np.inf).max(0)
            winners[k, i, j] = cells[best, 0]
            if grad_output is None:
                continue
            grad = np.asarray(grad_output[k, i, j]).astype(np.float64)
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
    """The index of an xyxy box's map."""
    area = f32(box[2] - box[0]) * f32(box[3] - box[1])
    if not area > 0:
        return 0
    reach = (f32(canonical_level) + np.log2(np.sqrt(area) / f32(canonical_size))) + f32(1e-6)
    return sum(int(f32(np.log2(stride)) <= reach) for stride in strides[1:])


def _level_and_scale(row, box, kwargs):
    if "strides" not in kwargs:
        return 0, np.broadcast_to(f32(kwargs.get("spatial_scale", 1)), 2)
    index = kwargs["levels"][row] if "levels" in kwargs else level_of(box, **kwargs)
    return index, [f32(1 / kwargs["strides"][index])] * 2


def _bins(op, box, ph, pw, kwargs):
    """Yields each bin's position, and a function from the map's size to its `Samples`."""
    aligned = kwargs.get("aligned", True)
    ratio = kwargs.get("sampling_ratio", 0)
    offset = f32(0.5 if aligned else 0)
    if op == "precise_roi_pooling":
        rows, columns = _spans(box[1], box[3], ph), _spans(box[0], box[2], pw)
        sample = _integral
    elif op.endswith("pooling"):
        extra = op == "roi_pooling"
        rows = _cell_ranges(box[1], box[3], extra, ph)
        columns = _cell_ranges(box[0], box[2], extra, pw)
        sample = _whole_cells
    elif op == "roi_align_rotated":
        width, height = (side if aligned else max(side, f32(1)) for side in box[2:4])
        rows = _positions(-height / f32(2), height, ph, ratio)
        columns = _positions(-width / f32(2), width, pw, ratio)
        angle = float(-box[4] if kwargs.get("clockwise") else box[4])
        cos, sin = f32(np.cos(angle)), f32(np.sin(angle))

        def sample(v, u, *size):
            v, u = v[:, None], u[None, :]
            y = (v * cos - u * sin) + (box[1] - offset)
            x = (v * sin + u * cos) + (box[0] - offset)
            return _bilinear(y, x, *size)
    else:
        left, top, right, bottom = (value - offset for value in box)
        floor = -np.inf if aligned else 1
        rows = _positions(top, max(bottom - top, f32(floor)), ph, ratio)
        columns = _positions(left, max(right - left, f32(floor)), pw, ratio)

        def sample(y, x, *size):
            return _bilinear(*np.meshgrid(y, x, indexing="ij"), *size)

    for i, j in np.ndindex(ph, pw):
        yield (i, j), lambda *size, i=i, j=j: sample(rows[i], columns[j], *size)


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
    count = ratio if ratio > 0 else max(int(np.ceil(size)), 0)
    steps = (np.arange(count, dtype=f32) + f32(0.5)) * size / f32(max(count, 1))
    return [(start + f32(i) * size) + steps for i in range(bins)]


def _bilinear(y, x, height, width):
    def axis(positions, size):
        positions = positions.ravel()
        inside = (positions >= -1) & (positions <= size)
        clamped = np.where(inside, np.clip(positions, 0, size - 1), 0).astype(np.float64)
        low = np.floor(clamped).astype(int)
        t = clamped - low
        cells = np.stack([low, np.minimum(low + 1, size - 1)], 1)
        return cells, np.stack([1 - t, t], 1) * inside[:, None]

    (rows, row_weights), (columns, column_weights) = axis(y, height), axis(x, width)
    cells = rows[:, :, None] * width + columns[:, None, :]
    weights = row_weights[:, :, None] * column_weights[:, None, :]
    return Samples(cells.reshape(-1, 4), weights.reshape(-1, 4))
