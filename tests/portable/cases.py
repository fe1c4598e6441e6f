"""Small problems for each op, and ways to run them on the portable path."""

from typing import NamedTuple

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.support import oracle

OUTPUT_SIZE = (3, 2)
VARIANTS = {
    "pooling": ("roi_pooling", {"spatial_scale": 0.3}),
    "align": ("roi_align", {"spatial_scale": 0.3}),
    "align_max": ("roi_align", {"spatial_scale": 0.3, "mode": "max", "aligned": False}),
    "align_fixed": ("roi_align", {"spatial_scale": 0.3, "sampling_ratio": 3}),
    "pyramid": ("multilevel_roi_align", {"strides": [4, 8], "canonical_size": 40}),
    "pyramid_pooling": ("multilevel_roi_pooling", {"strides": [4, 8], "canonical_size": 100}),
    "rotated": ("roi_align_rotated", {"spatial_scale": 0.3, "clockwise": True}),
    "pyramid_rotated": ("multilevel_roi_align_rotated", {"strides": [4, 8], "canonical_size": 40}),
    "ps_pooling": ("ps_roi_pooling", {"spatial_scale": 0.3}),
    "ps_align": ("ps_roi_align", {"spatial_scale": 0.3}),
    "max_fixed": ("roi_align", {"spatial_scale": 0.3, "mode": "max", "sampling_ratio": 2}),
    "pyramid_fixed": (
        "multilevel_roi_align",
        {"strides": [4, 8], "canonical_size": 40, "sampling_ratio": 1},
    ),
    "rotated_fixed": ("roi_align_rotated", {"spatial_scale": 0.3, "sampling_ratio": 2}),
    "ps_fixed": ("ps_roi_align", {"spatial_scale": 0.3, "sampling_ratio": 2}),
    "precise": ("precise_roi_pooling", {"spatial_scale": 0.3}),
    "volume": ("roi_align_3d", {"spatial_scale": (0.1, 0.3, 0.2), "output_size": (2, 3, 2)}),
    "volume_fixed": ("roi_align_3d", {"spatial_scale": 0.2, "output_size": 3, "sampling_ratio": 2}),
}


def variants(quick):
    """Every variant as a test parameter, marked slow unless it is in `quick`."""
    return [
        pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in VARIANTS
    ]


class Problem(NamedTuple):
    op: str
    kwargs: dict
    maps: list
    boxes: np.ndarray

    def features(self, maps=None):
        maps = self.maps if maps is None else maps
        return list(maps) if self.op.startswith("multilevel") else maps[0]

    def call(self, maps, boxes, implementation="portable", **extra):
        kwargs = {"output_size": OUTPUT_SIZE, **self.kwargs, **extra}
        function = getattr(roi, self.op)
        return function(self.features(maps), boxes, implementation=implementation, **kwargs)

    def expected(self):
        kwargs = {"output_size": OUTPUT_SIZE, **self.kwargs}
        return oracle.forward(self.op, self.features(), self.boxes, **kwargs)

    def expected_gradients(self, upstream):
        kwargs = {"output_size": OUTPUT_SIZE, **self.kwargs}
        grads = oracle.backward(self.op, self.features(), self.boxes, upstream, **kwargs)
        return grads if isinstance(grads, list) else [grads]


def make(variant, num_boxes=9, dtype=np.float32):
    """Two images, and boxes that lie inside, across the edge and outside."""
    op, kwargs = VARIANTS[variant]
    rng = np.random.default_rng(0)
    sizes = [(11, 14), (6, 7)][: len(kwargs.get("strides", [1]))]
    sizes = [(4, 11, 14)] if op == "roi_align_3d" else sizes
    maps = [rng.standard_normal((2, *size, 12)).astype(dtype) for size in sizes]
    near, sides = (rng.uniform(*span, (num_boxes, len(sizes[0]))) for span in [(-9, 35), (2, 40)])
    columns = [rng.integers(2, size=(num_boxes, 1)), near, near + sides]
    if op.endswith("rotated"):
        columns = [*columns[:2], sides, rng.uniform(-4, 4, (num_boxes, 1))]
    return Problem(op, kwargs, maps, np.hstack(columns).astype(np.float32))


def with_bad_boxes(problem):
    """Adds padding, bad indices and non-finite coordinates between the good boxes."""
    bad = np.repeat(problem.boxes[:1], 8, axis=0)
    bad[:5, 0] = [-1, -1, 2, -2, 0.5]
    bad[[1, 5, 6, 7], [1, 2, 3, -1]] = [np.nan, np.nan, np.inf, -np.inf]
    return problem._replace(boxes=np.vstack([problem.boxes[:2], bad, problem.boxes[2:]]))


def output_and_gradients(call):
    """Wraps `call(maps, boxes)` to take an upstream gradient too, and return the maps' as well."""

    def both(maps, boxes, upstream):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output = call(maps, boxes)
        return output, tape.gradient(output, maps, upstream)

    return both


def check(problem, wrap=lambda function: function, tolerance=1e-5):
    """Compares the output and gradients with the oracle's."""
    expected = problem.expected()
    dtype = problem.maps[0].dtype
    upstream = np.random.default_rng(1).standard_normal(expected.shape).astype(dtype)
    inputs = tf.nest.map_structure(tf.constant, (problem.maps, problem.boxes, upstream))
    output, grads = wrap(output_and_gradients(problem.call))(*inputs)
    wanted = [expected, *problem.expected_gradients(upstream)]
    for actual, right in zip([output, *grads], wanted, strict=True):
        assert (actual.dtype, actual.shape) == (dtype, right.shape)
        np.testing.assert_allclose(tf.cast(actual, tf.float64), right, tolerance, tolerance)
