"""Checks ops and gradients under TensorFlow's process-wide flags, which the caller sets."""

import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.ops import scenes
from tests.support import running


def shapes_are_int64(device):
    assert tf.shape([1]).dtype == tf.int64
    scene, boxes = scenes.grouped("multilevel", [4, 4])
    for path in [("native", "graph"), ("auto", "xla"), ("portable", "graph")]:
        scene.check_call(device, path, scene.call, boxes.reshape(2, 4, 4))
    for form in (list(boxes.reshape(2, 4, 4)), tf.ragged.constant(boxes.reshape(2, 4, 4).tolist())):
        scene.check_call(device, ("native", "graph"), scene.call, form)

    scene = scenes.make("pooling", num_boxes=2, channels=1)

    def jacobian(maps, boxes, scale):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output = scene.call(maps, boxes, spatial_scale=scale)
        return tape.jacobian(output, maps[0])

    result = running.run(device, "graph", jacobian, scene.maps, scene.boxes, np.float32(0.5))
    scenes.assert_close(np.tensordot(scene.upstream, result, 4), scene.expected.grad_maps[0])


def xla_clusters_by_itself(device):
    scene = scenes.make("align")
    bad = scene.boxes.copy()
    bad[3, 2] = np.nan
    for implementation in ("native", "portable"):

        @tf.function
        def call(features, boxes, implementation=implementation):
            options = {"validate_boxes": True, "implementation": implementation}
            return (
                tf.tanh(scene.call([tf.tanh(features) * 2], boxes * [1, 2, 2, 2, 2], **options) * 3)
                + 1
            )

        for _ in range(4):  # A cluster is compiled only once it has run a few times.
            with tf.device(device), pytest.raises(tf.errors.InvalidArgumentError, match="finite"):
                call(tf.constant(scene.maps[0]), tf.constant(bad))
            with tf.device(device):
                assert np.isfinite(call(tf.constant(scene.maps[0]), tf.constant(scene.boxes))).all()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2])
