"""The recipes and differences of docs/migration.md, against torchvision itself."""

import itertools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.support import oracle

RNG = np.random.default_rng(0)
MAPS = [RNG.normal(size=(1, 8, side, side + side // 2)).astype(np.float32) for side in (32, 16)]
BOXES = np.float32([[0, 10.3, 20.6, 90.1, 101.7], [0, 3.2, 5.9, 170.4, 115.2]])
ONE_MAP = {"output_size": 2, "spatial_scale": 0.25}
PYRAMID = {"output_size": 2, "sampling_ratio": 2, "strides": [4, 8]}
ONE_BIN = {"output_size": 1}
LOWEST = np.finfo(np.float32).min

SAME = {
    name: (name, MAPS[0], BOXES, ONE_MAP)
    for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool")
} | {"pyramid": ("multi_scale_roi_align", MAPS, BOXES, PYRAMID)}


def random_call(name, channels, **kwargs):
    """Boxes of all sizes, many of them across the border of the map."""
    features = RNG.normal(size=(2, channels, 23, 37)).astype(np.float32)
    near = RNG.uniform(-10, (140, 85), (30, 2))
    far = near + np.exp(RNG.uniform(0, 5, (30, 2)))
    if name == "ps_roi_pool":  # It leaves out the last row and column.
        near, far = (np.clip(corner, 0, (130, 75)) for corner in (near, far))
    boxes = np.float32(np.column_stack([np.arange(30) % 2, near, far]))
    return name, features, boxes, {"output_size": (3, 2), "spatial_scale": 0.25, **kwargs}


RANDOM = {
    f"{name}-{channels}": random_call(name, channels)
    for name, channels in [
        ("roi_pool", 3),
        ("roi_pool", 37),
        ("ps_roi_pool", 18),
        ("ps_roi_align", 18),
    ]
} | {
    f"roi_align-{channels}-{ratio}-{aligned}": random_call(
        "roi_align", channels, sampling_ratio=ratio, aligned=aligned
    )
    for channels, ratio, aligned in itertools.product((1, 3, 37), (0, 1, 2), (False, True))
}
SAME |= RANDOM


def on_square(name, cells, box, **kwargs):
    features = np.float32(cells).reshape(1, 1, 2, 2)
    return name, features, np.float32([[0, *box]]), {**ONE_BIN, **kwargs}


# A call, torchvision's result, and ours.
DIFFERENT = {
    "nan": (on_square("roi_pool", [np.nan, 1, 2, 3], [0, 0, 1, 1]), 3, np.nan),
    "minus_inf": (on_square("roi_pool", [-np.inf] * 4, [0, 0, 1, 1]), LOWEST, -np.inf),
    "last_row": (on_square("ps_roi_pool", [1, 2, 3, 4], [0, 0, 2, 2]), 1, 2.5),
    "no_samples": (on_square("ps_roi_align", [1, 2, 3, 4], [1, 1, 1, 1]), np.nan, 0),
    "weight_0": (on_square("roi_align", [1, np.inf, 3, 4], [0, 0, 1, 1], aligned=True), np.nan, 1),
    "inverted": (
        ("multi_scale_roi_align", [*map(np.ones_like, MAPS)], BOXES[:1, [0, 3, 2, 1, 4]], PYRAMID),
        0,
        1,
    ),
}


@pytest.fixture(scope="module")
def answers():
    python = os.environ.get("TF_ROI_TORCH_PYTHON", sys.executable)
    calls = SAME | {key: call for key, (call, _, _) in DIFFERENT.items()}
    plain = {
        key: (name, [tensor.tolist() for tensor in features], boxes.tolist(), kwargs)
        for key, (name, features, boxes, kwargs) in calls.items()
    }
    script = Path(__file__).with_name("run_torchvision.py")
    return pickle.loads(subprocess.check_output([python, script], input=pickle.dumps(plain)))


def run_recipe(recipes, name, features, boxes, kwargs):
    return getattr(recipes, f"torchvision_{name}")(features, boxes, **kwargs)


@pytest.mark.parametrize("key", SAME)
def test_recipe_gives_the_same_values_and_gradients(answers, recipes, key):
    name, features, boxes, kwargs = SAME[key]
    features = tf.nest.map_structure(tf.Variable, features)
    with tf.GradientTape() as tape:
        output = run_recipe(recipes, name, features, boxes, kwargs)
    gradients = tape.gradient(output, tf.nest.flatten(features), output)
    their_output, their_gradients = answers[key]
    for actual, expected in zip(
        [output, *gradients], [their_output, *their_gradients], strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)


@pytest.mark.parametrize("key", RANDOM)
def test_the_oracle_agrees(answers, key):
    name, features, boxes, kwargs = RANDOM[key]
    output, (gradient,) = answers[key]
    features, output, gradient = (np.moveaxis(each, 1, 3) for each in (features, output, gradient))
    results = oracle.evaluate(name.replace("pool", "pooling"), features, boxes, output, **kwargs)
    np.testing.assert_allclose(results.output, output, 1e-4, 1e-4)
    np.testing.assert_allclose(results.grad_maps[0], gradient, 1e-4, 1e-4)


@pytest.mark.parametrize("key", DIFFERENT)
def test_stated_difference(answers, recipes, key):
    call, theirs, ours = DIFFERENT[key]
    np.testing.assert_allclose(answers[key][0], theirs, 1e-6)
    np.testing.assert_allclose(run_recipe(recipes, *call), ours, 1e-6)
