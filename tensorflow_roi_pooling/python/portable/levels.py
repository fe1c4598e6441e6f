"""Which map of a pyramid each box takes."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.methods import Levels
from tensorflow_roi_pooling.python.portable.arithmetic import divide, rounded, square_root
from tensorflow_roi_pooling.python.spec import RoiSpec

# The least float32 whose logarithm to base 2 rounds to 1 and not to 0: just over sqrt(2).
_PAST_HALF_AN_OCTAVE = float.fromhex("0x1.6a09e8p0")


def assign_levels(call: RoiCall) -> tf.Tensor:
    """The int32 level of each absolute box, in the boxes' shape, and -1 for padding."""
    spec, rows = call.spec, rounded(tf.stop_gradient(call.boxes))
    if spec.kind.is_rotated:
        sides = rows[..., -3:-1]
    else:
        near, far = map(rounded, spec.format.layout.corners(rows[..., -4:-2], rows[..., -2:]))
        sides = far - near
    levels = choose_maps(spec, len(spec.strides), sides[..., 0] * sides[..., 1])
    if call.box_indices is not None:
        levels = tf.where(tf.equal(call.box_indices, -1), -1, levels)
    elif not rows.shape[-1:].is_fully_defined() or rows.shape[-1] > spec.kind.columns:
        has_column = tf.shape(rows, tf.int32)[-1] > spec.kind.columns
        levels = tf.where(has_column & tf.equal(rows[..., 0], -1.0), -1, levels)
    return levels if call.box_mask is None else tf.where(call.box_mask, levels, -1)


def choose_maps(spec: RoiSpec, num_maps: int, area: tf.Tensor, image_meta: Any = None) -> tf.Tensor:
    """The int32 position in the pyramid of each box, given its area, by the method's `Levels`."""
    if spec.kind.levels is Levels.BY_SIZE_IN_IMAGE:
        return _by_size_in_image(num_maps, area, image_meta)
    chosen, is_exact = tf.zeros_like(area, tf.int32), spec.kind.levels is Levels.BY_EXACT_SIZE
    for stride in spec.map_strides(num_maps)[1:] if spec.kind.pyramid else ():
        least = _least_area(stride, spec.canonical_size, spec.canonical_level, is_exact)
        chosen += tf.cast(area >= least, tf.int32)
    return chosen


def _by_size_in_image(num_maps: int, area: tf.Tensor, image_meta: tf.Tensor) -> tf.Tensor:
    # The padding serves an empty batch, which has no first row.
    size = tf.concat([tf.reshape(tf.stop_gradient(image_meta), [-1]), tf.ones([6])], 0)[4:6]
    unit = divide(tf.constant(224.0), square_root(rounded(size[0] * size[1])))
    root = divide(square_root(rounded(tf.stop_gradient(area))), unit)
    least = np.ldexp(np.float32(_PAST_HALF_AN_OCTAVE), np.arange(1, num_maps) - 3)
    return tf.reduce_sum(tf.cast(tf.reshape(root, [-1, 1]) >= least, tf.int32), 1)


@functools.lru_cache(maxsize=256)
def _least_area(
    stride: float, canonical_size: float, canonical_level: int, is_exact: bool
) -> float:
    """The least float32 area that reaches a map of `stride`, by bisection.

    Comparing with it spares the graph a logarithm, whose last place differs between devices.
    `is_exact` is for `Levels.BY_EXACT_SIZE`.
    """

    def area_of(bits: int) -> np.float32:
        return np.int32(bits).view(np.float32)

    level = np.float32(math.log2(np.float32(stride)))
    below, reaching = 0, 0x7F800000  # The bits of zero and of infinity.
    while reaching - below > 1:
        middle = (below + reaching) // 2
        with np.errstate(all="ignore"):
            ratio = np.sqrt(area_of(middle)) / np.float32(canonical_size)
        if is_exact:
            log = np.float32(math.log(ratio) if ratio > 0 else -math.inf)
            reached = np.floor(log / np.float32(math.log(2))) + canonical_level
        else:
            octaves = np.float32(math.log2(ratio) if ratio > 0 else -math.inf)
            reached = (np.float32(canonical_level) + octaves) + np.float32(1e-6)
        if reached >= level:
            reaching = middle
        else:
            below = middle
    # Devices flush subnormal numbers, and zero area must stay on the finest map.
    return float(max(area_of(reaching), np.finfo(np.float32).tiny))
