"""The IoU of rotated boxes by Shapely, in float64."""

import numpy as np


def iou(first, second, clockwise=False):
    """Of boxes whose leading axes broadcast. One that is not finite, or extreme, overlaps none."""
    import shapely  # Here, so that the tests of upright boxes can do without it.

    first, second = np.broadcast_arrays(np.float64(first), np.float64(second))
    counts = _is_real(first) & _is_real(second)
    first, second = first[counts], second[counts]
    a, b = (shapely.polygons(_corners(boxes, first[:, :2], clockwise)) for boxes in (first, second))
    shared = shapely.area(shapely.intersection(a, b))
    areas = np.abs(first[:, 2] * first[:, 3]) + np.abs(second[:, 2] * second[:, 3])
    result = np.zeros(counts.shape)
    result[counts] = np.minimum(shared / (areas - shared), 1)
    return result


def _is_real(boxes):
    sides = np.abs(boxes[..., 2:4])
    return np.isfinite(boxes).all(-1) & ((sides >= 2.0**-60) & (sides <= 2.0**60)).all(-1)


def _corners(boxes, origins, clockwise):
    half = boxes[:, None, 2:4] * [[0.5, 0.5], [-0.5, 0.5], [-0.5, -0.5], [0.5, -0.5]]
    turned = (half[..., 0] + 1j * half[..., 1]) * np.exp(boxes[:, 4:] * (1j if clockwise else -1j))
    return (boxes[:, :2] - origins)[:, None] + np.stack([turned.real, turned.imag], -1)
