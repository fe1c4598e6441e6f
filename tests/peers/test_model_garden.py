"""`compat.model_garden` against Model Garden itself."""

import importlib.metadata
import runpy
import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.compat import model_garden
from tests.support import running


@pytest.fixture
def original(monkeypatch):
    """Loads the one file, as the package imports much that is not installed."""
    for unused in ("tf_keras", "official.vision.ops.box_ops"):
        monkeypatch.setitem(sys.modules, unused, mock.MagicMock())
    package = importlib.metadata.distribution("tf-models-official")
    path = package.locate_file("official/vision/ops/spatial_transform_ops.py")
    return runpy.run_path(str(path))["multilevel_crop_and_resize"]


@pytest.mark.parametrize("image_size", [(512, 640), (500, 333)])
def test_the_extractor(original, image_size):
    """On boxes that are thin, empty and partly outside, and maps that are rounded up."""
    random = np.random.default_rng(0)
    shapes = {str(n): (2, *(-(-np.array(image_size) // 2**n)), 3) for n in (5, 4, 3, 2)}
    features = {key: np.float32(random.normal(size=shape)) for key, shape in shapes.items()}
    sizes = np.geomspace(1, 700, 60).reshape(2, 30, 1) * random.uniform(0.1, 1.5, (2, 30, 2))
    corners = random.uniform(-0.05, 1, sizes.shape) * image_size
    boxes = np.float32(np.concatenate([corners, corners + sizes], axis=2))
    boxes[:, 0] = 0
    upstream = np.float32(random.normal(size=(2, 30, 7, 7, 3)))

    def results(extract):
        function = running.with_gradient(lambda sources: extract(*sources))
        arrays = running.run("/CPU:0", "eager", function, upstream, [features, boxes])
        return tf.nest.flatten(arrays)

    ours = results(model_garden.multilevel_crop_and_resize)
    for actual, expected in zip(ours, results(original), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-3)
