"""matterport's Mask R-CNN before and after `roi.enable()`."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks.detectors import detector, matterport
from benchmarks.detectors.libraries import load
from tests.peers import comparing
from tests.switch import scenes


@pytest.fixture(scope="module")
def built():
    return matterport.mask_rcnn(128, 2, small=True)


@pytest.mark.parametrize("least", [0, 0.5, 0.75, 2])
def test_the_detection_layer(built, least, monkeypatch):
    """With equal scores, scores equal to the least confidence, and a window."""
    layer, random = built.model.get_layer("mrcnn_detection"), np.random.default_rng(0)
    monkeypatch.setattr(layer.config, "DETECTION_MIN_CONFIDENCE", least)
    boxes, scores = scenes.candidates(0, classes=5, levels=4)
    deltas = np.float32(random.normal(size=(*scores.shape, 4)))
    meta = matterport.image_meta(layer.config)
    meta[1, 7:11] = 20, 0, 100, 128
    inputs = (boxes[:, :, 0] / 100, scores, deltas, meta)
    comparing.assert_same(*comparing.before_and_after(lambda *x: layer(list(x)), *inputs))


def test_the_proposal_layer(built):
    layer, random = built.model.get_layer("ROI"), np.random.default_rng(0)
    anchors, scores = scenes.candidates(0, count=7000, classes=2, levels=1000)
    inputs = (scores, np.float32(random.normal(size=(2, 7000, 4))), anchors[:, :, 0] / 95)
    comparing.assert_same(*comparing.before_and_after(lambda *x: layer(list(x)), *inputs))


def without_masks_at_the_edge(outputs):
    """TensorFlow's crop keeps or loses the last row of a box that ends at 1, by one rounding."""
    is_inside = tf.reduce_max(outputs["boxes"], 2) < 1.0
    assert np.sum(is_inside & (outputs["classes"] > 0)) >= 5
    return outputs | {"masks": outputs["masks"][is_inside]}


@pytest.mark.parametrize("xla", [False, True])
def test_a_whole_detector(built, xla):
    results = comparing.before_and_after(built.detect, *built.inputs.values(), xla=xla)
    comparing.assert_same_detections(*map(without_masks_at_the_edge, results))


def test_in_a_session_as_it_ships(built):
    inputs = [tensor.numpy() for tensor in built.inputs.values()]
    weights, expected = built.model.get_weights(), built.model(inputs)[0].numpy()
    with roi.enable(), tf.Graph().as_default() as graph, tf.compat.v1.Session():
        model = matterport.build("inference", 128, 2, small=True).keras_model
        model.set_weights(weights)
        actual = model.predict(inputs)[0]
    assert roi.stock_ops(graph) == {}
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_its_losses_and_gradients(built):
    network, random = matterport.build("training", 128, 2, small=True), np.random.default_rng(0)
    model, config, library = network.keras_model, network.config, load("mrcnn.model")
    for layer in built.model.layers:
        if layer.weights:
            model.get_layer(layer.name).set_weights(layer.get_weights())
    boxes = np.int32([128 * detector.random_objects(random) + [0, 0, 1, 1] for _ in range(2)])
    classes = random.integers(1, 5, boxes.shape[:2], np.int32)
    targets = [
        library.build_rpn_targets(None, network.anchors, *x, config)
        for x in zip(classes, boxes, strict=True)
    ]
    matches, deltas = map(np.stack, zip(*targets, strict=True))
    masks = random.random((2, 56, 56, detector.OBJECTS)) < 0.5
    images, meta, _ = built.inputs.values()
    inputs = [images, meta, matches[..., None], deltas, classes, np.float32(boxes), masks]

    def losses():
        outputs = dict(zip(model.output_names, model(inputs), strict=True))
        return {name: outputs[name] for name in outputs if name.endswith("_loss")}

    comparing.assert_same_training(
        *comparing.before_and_after(
            lambda: comparing.with_gradients(losses, lambda: model.trainable_variables)
        )
    )
