"""Runs the package on a TensorFlow that has moved every private name."""

import pkgutil
import sys

import numpy as np
import pytest
import tensorflow as tf

resolve_name = pkgutil.resolve_name
pkgutil.resolve_name = lambda name: resolve_name(f"{name}_moved")

with pytest.warns(RuntimeWarning, match=r"cannot find tensorflow\.\S+ .* so a maximum finds"):
    import tensorflow_roi_pooling as roi
    from tests.ops import scenes

assert "tensorflow_roi_pooling.python.export" not in sys.modules

scene = scenes.make("pooling", num_boxes=2, channels=1)
for path in [("native", "eager"), ("native", "graph"), ("auto", "xla"), ("portable", "eager")]:
    scene.check_call("/CPU:0", path, scene.call, scene.boxes)

features = tf.constant(scene.maps[0])
with tf.GradientTape() as tape:
    tape.watch(features)
    output = scene.call([features], scene.boxes)
jacobian = tape.jacobian(output, features)
scenes.assert_close(np.tensordot(scene.upstream, jacobian, 4), scene.expected.grad_maps[0])

with pytest.raises(ImportError, match=r"export_model needs tensorflow\.\S+, which TensorFlow"):
    roi.export_model("source", "target")
