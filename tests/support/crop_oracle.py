"""The crops in plain NumPy, as a matrix of weights for each axis, with no code from the library.

`evaluate` takes the name of a row in the table of methods, finite maps, and `[K, 5]` boxes of
image, y1, x1, y2, x2, or for volumes `[K, 7]` ones in the same order. Its keywords
are the raw ops' attributes, and for matterport's method the `image_size`.
"""

from typing import NamedTuple

import numpy as np

CROP = "crop_and_resize"
CROP_3D = "crop_and_resize_3d"
OBJECT_DETECTION = "object_detection.multilevel_roi_align"
MODEL_GARDEN = "model_garden.multilevel_crop_and_resize"
MATTERPORT = "matterport.pyramid_roi_align"

f32 = np.float32


class Results(NamedTuple):
    output: np.ndarray
    grad_maps: list
    grad_boxes: np.ndarray
    is_smooth: np.ndarray
    """False for a box with a sample so near a cell that rounding could change its gradient."""


class _Axis(NamedTuple):
    """Each is `[bins, cells]`."""

    weights: np.ndarray
    slopes: tuple  # The derivatives of bilinear weights to the two corners.
    is_smooth: bool


def evaluate(method, maps, boxes, upstream, output_size, levels=None, **options):
    maps = [np.asarray(tensor).astype(np.float64) for tensor in maps]
    method, rank = CROP if method in (CROP_3D, MATTERPORT) else method, maps[0].ndim - 2
    boxes, bins = np.asarray(boxes, f32), np.broadcast_to(output_size, rank)
    output = np.zeros((len(boxes), *bins, maps[0].shape[-1]))
    upstream = np.zeros(output.shape) if upstream is None else np.asarray(upstream, np.float64)
    results = Results(
        output, [np.zeros(m.shape) for m in maps], np.zeros(boxes.shape), np.ones(len(boxes), bool)
    )
    value = options.get("extrapolation_value", 0.0)
    for k, (image, *box) in enumerate(boxes):
        if image == -1 or (levels is not None and levels[k] == -1):
            continue
        if image not in range(len(maps[0])) or not np.all(np.isfinite(box)):
            output[k] = np.nan
            continue
        level = _level(box, **options) if levels is None else levels[k]
        axes = [(method, axis, box[axis::rank], bins[axis], maps, level) for axis in range(rank)]
        weights = [_axis(*axis, **options).weights for axis in axes]
        # The weight that no cell has goes to the extrapolation value.
        plane = maps[level][int(image)] - value
        output[k] = _apply(weights, plane) + value
        results.grad_maps[level][int(image)] += _apply([each.T for each in weights], upstream[k])
        axes = [_axis(*axis, **options | {"nearest": False, "of_boxes": True}) for axis in axes]
        for column, (corner, moved) in enumerate(np.ndindex(2, rank), 1):
            weights = [axis.weights for axis in axes]
            weights[moved] = axes[moved].slopes[corner]
            results.grad_boxes[k, column] = np.vdot(upstream[k], _apply(weights, plane))
        results.is_smooth[k] = all(axis.is_smooth for axis in axes)
    return results


def _apply(matrices, values):
    for axis, matrix in enumerate(matrices):
        values = np.moveaxis(np.tensordot(matrix, values, (1, axis)), 0, axis)
    return values


def _level(box, strides=(1,), image_size=None, **_):
    area = (box[2] - box[0]) * (box[3] - box[1])
    if not area > 0:
        return 0
    if image_size is not None:
        return int(np.clip(np.round(np.log2(np.sqrt(area * np.prod(image_size)) / 224)) + 2, 0, 3))
    level = np.floor(np.log2(np.sqrt(area) / 224)) + 4 - np.log2(strides[0])
    return int(np.clip(level, 0, len(strides) - 1))


def _positions(first, second, scale, bins, samples, align_corners=False, sample_offset=0.5, **_):
    """In float32, a bin at a time, as for roi_align."""
    count = bins * samples
    if align_corners and count == 1:
        return f32([(first + second) * f32(0.5) * scale])
    step = (second - first) * scale / f32(count - align_corners)
    start = first * scale + (f32(0) if align_corners else step * f32(sample_offset))
    size = step * f32(samples)
    within = np.arange(samples, dtype=f32) * size / f32(samples)
    return np.ravel((start + np.arange(bins, dtype=f32) * size)[:, None] + within)


def _axis(method, axis, corners, bins, maps, level, **options):
    size = maps[level].shape[1 + axis]
    samples = options.get("sampling_ratio", 1)
    samples = options.get("sampling_ratio_x", samples) if axis else samples
    count = bins * samples
    if method == CROP or options.get("align_corners"):
        places = np.arange(count) / (count - 1) if count > 1 else np.array([0.5])
    else:
        places = (np.arange(count) + options.get("sample_offset", 0.5)) / count
    scale = 1 / options["strides"][level] if method == MODEL_GARDEN else size - 1
    first, second = corners
    if method != CROP:
        positions = _positions(first, second, f32(scale), bins, samples, **options)
    elif count > 1:
        step = ((second - first) * f32(scale)) / f32(count - 1)
        if options.get("of_boxes"):  # TensorFlow's gradient to the boxes rounds in its own way.
            step = (second - first) * (f32(scale) / f32(count - 1))
        positions = first * f32(scale) + np.arange(count, dtype=f32) * step
    else:
        positions = f32([0.5 * float(first + second) * scale])
    positions = positions.astype(np.float64)

    low, inside = np.floor(positions), np.ones(count)
    high = low + 1
    if method == CROP:
        high, inside = np.ceil(positions), (positions >= 0) & (positions <= size - 1)
    elif method == MODEL_GARDEN:
        last = maps[0].shape[1 + axis] / 2**level - 1
        low = np.minimum(np.maximum(low, 0), last)
        high = np.minimum(low + 1, last)

    def at(cells):
        return (np.trunc(cells)[:, None] == np.arange(size)) * 1.0 * inside[:, None]

    def by_bin(matrix):
        return matrix.reshape(bins, samples, size).mean(axis=1)

    slope = at(high) - at(low)
    fractions = f32(positions - low)  # It rounds for a position between -1 and 0.
    bilinear = by_bin(at(low) + fractions[:, None] * slope)
    weights = at(np.floor(positions + 0.5)) if options.get("nearest") else bilinear
    slopes = tuple(by_bin(slope * scale * share[:, None]) for share in (1 - places, places))
    is_exact = method == CROP or scale == 0
    is_smooth = is_exact or np.all(np.abs(positions - np.round(positions)) > 1e-4)
    return _Axis(weights, slopes, is_smooth)
