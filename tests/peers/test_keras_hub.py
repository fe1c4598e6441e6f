"""KerasHub before and after `roi.enable()`."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks.detectors.libraries import load
from tests.peers import comparing
from tests.support import running
from tests.switch import scenes


@pytest.mark.parametrize("levels", [None, 8])
@pytest.mark.parametrize(("box_format", "threshold"), [("xyxy", 0.5), ("center_xywh", 0.99)])
def test_its_suppression_layer(levels, box_format, threshold):
    layer = load("keras_hub").layers.NonMaxSuppression(box_format, False, 0.4, threshold, 60)
    boxes, scores = scenes.candidates(0, count=700, levels=levels)
    _, after = comparing.before_and_after(layer, boxes[:, :, 0], scores, xla=True)
    # In a graph, the original loses some boxes that it keeps eagerly.
    comparing.assert_same(layer(boxes[:, :, 0], scores), after, 1e-6)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("reach", [0, 40])
@pytest.mark.parametrize("mode", ["eager", "xla"])
def test_sam_3_s_roi_align(aligned, reach, mode):
    """With boxes on the map, and with one that is far off it."""
    module, random = (
        load("keras_hub.src.models.sam3.sam3_geometry_encoder"),
        np.random.default_rng(0),
    )
    boxes = scenes.candidates(0, count=6)[0][0, :, 0] + [-3, -4, 2, reach]
    rois = np.float32(np.hstack([np.arange(6)[:, None] % 2, boxes]))
    maps, upstream = (random.random(x, np.float32) for x in [(2, 27, 27, 3), (6, 3, 3, 3)])
    align = running.with_gradient(lambda x: module.roi_align(*x, (3, 3), 27, 27, 3, 0.25, aligned))
    before = align(upstream, [tf.constant(maps), tf.constant(rois)])
    with roi.enable():
        after = running.run("/CPU:0", mode, align, upstream, [maps, rois])
        graph = tf.function(align).get_concrete_function(upstream, [maps, rois]).graph
    assert "TfRoiExtract" in str(graph.as_graph_def())
    comparing.assert_same(before, after, 1e-4)
