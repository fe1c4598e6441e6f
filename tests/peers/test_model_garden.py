"""The recipe and differences of docs/migration.md, against Model Garden itself."""

import importlib.metadata
import runpy
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tests.compat.test_tensorflow_recipes import ramp
from tests.support import running


@pytest.fixture
def model_garden(monkeypatch):
    """Loads the one file, as the package imports much that is not installed."""
    for unused in ("tf_keras", "official.vision.ops.box_ops"):
        monkeypatch.setitem(sys.modules, unused, mock.MagicMock())
    package = importlib.metadata.distribution("tf-models-official")
    path = package.locate_file("official/vision/ops/spatial_transform_ops.py")
    return runpy.run_path(str(path))["multilevel_crop_and_resize"]


def test_model_garden(recipes, model_garden):
    rng = np.random.default_rng(0)
    features = {
        str(level): tf.constant(rng.normal(size=(2, 512 >> level, 640 >> level, 3)), tf.float32)
        for level in (2, 3, 4, 5)
    }
    sizes = np.geomspace(8, 500, 20).reshape(2, 10, 1) * [1, 1.2]
    corners = rng.random(sizes.shape) * ([512, 640] - sizes)
    boxes = tf.constant(np.concatenate([corners, corners + sizes], axis=2), tf.float32)
    upstream = tf.constant(rng.normal(size=(2, 10, 7, 7, 3)), tf.float32)
    ours, theirs = (
        tf.nest.flatten(running.with_gradient(function)(upstream, features, boxes))
        for function in (recipes.model_garden_multilevel_crop_and_resize, model_garden)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("rows", "theirs", "ours"),
    [
        ((8, 8), 3, 3.5),
        ((-4, 0), 0.5, 1),
        ((-8, -4), -0.5, 0),
        ((40, 44), 9, 0),
        ((-100, 164), 4, 5),  # On the second map, whose edge Model Garden puts at 9 / 2 - 1.
    ],
    ids=["under_a_cell", "just_before", "far_before", "far_past", "odd_size"],
)
def test_model_garden_differences(recipes, model_garden, rows, theirs, ours):
    features = {"2": ramp(9), "3": ramp(5)}
    boxes = tf.constant([[[rows[0], rows[0], rows[1], rows[1]]]], tf.float32)
    np.testing.assert_allclose(model_garden(features, boxes, 1), theirs, 1e-6)
    actual = recipes.model_garden_multilevel_crop_and_resize(features, boxes, 1)
    np.testing.assert_allclose(actual, ours, 1e-6)
