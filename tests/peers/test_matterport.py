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


def test_a_whole_detector(built):
    results = comparing.before_and_after(built.detect, *built.inputs.values())
    comparing.assert_same_detections(*map(without_masks_at_the_edge, results))


def test_under_xla(built):
    """XLA rounds the proposals otherwise, so the same holds for their scores."""
    results = comparing.before_and_after(
        lambda *x: built.model(x), *built.inputs.values(), xla=True
    )
    is_inside = tf.reduce_max(results[0][4], 2) < 1.0
    assert np.sum(is_inside) > 100
    compared = [(proposals, scores[is_inside]) for _, scores, _, _, proposals, *_ in results]
    comparing.assert_same(*compared, 1e-4)


@pytest.fixture(scope="module")
def weights(built):
    """By layer. Once a model is built in a session, tf_keras cannot read those of an eager one."""
    return {layer.name: layer.get_weights() for layer in built.model.layers if layer.weights}


def load_weights(model, weights):
    for name, values in weights.items():
        model.get_layer(name).set_weights(values)


def test_in_a_session_as_it_ships(built, weights):
    inputs = [tensor.numpy() for tensor in built.inputs.values()]
    expected = built.model(inputs)[0].numpy()
    with roi.enable(), tf.Graph().as_default() as graph, tf.compat.v1.Session():
        model = matterport.build("inference", 128, 2, small=True).keras_model
        load_weights(model, weights)
        actual = model.predict(inputs)[0]
    assert roi.stock_ops(graph) == {}
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def training_inputs(built, network):
    random, library = np.random.default_rng(0), load("mrcnn.model")
    boxes = np.int32([128 * detector.random_objects(random) + [0, 0, 1, 1] for _ in range(2)])
    classes = random.integers(1, 5, boxes.shape[:2], np.int32)
    np.random.seed(0)  # The library samples anchors with it.
    targets = [
        library.build_rpn_targets(None, network.anchors, *objects, network.config)
        for objects in zip(classes, boxes, strict=True)
    ]
    matches, deltas = map(np.stack, zip(*targets, strict=True))
    masks = random.random((2, 56, 56, detector.OBJECTS)) < 0.5
    images, meta, _ = (tensor.numpy() for tensor in built.inputs.values())
    return [images, meta, matches[..., None], deltas, classes, boxes, masks]


def test_its_losses_and_gradients(built, weights, monkeypatch):
    """In sessions, as the model for training can be built in no other way."""
    monkeypatch.setattr(tf.random, "shuffle", tf.identity)

    def run(is_enabled):
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            network = matterport.build("training", 128, 2, small=True)
            model = network.keras_model
            load_weights(model, weights)
            outputs = zip(model.output_names, model.outputs, strict=True)
            losses = {name: output for name, output in outputs if name.endswith("_loss")}
            gradients = tf.gradients(list(losses.values()), model.trainable_variables)
            assert bool(roi.stock_ops(graph)) != is_enabled
            feed = dict(zip(model.inputs, training_inputs(built, network), strict=True))
            return session.run((losses, gradients), feed)

    before = run(False)
    with roi.enable():
        comparing.assert_same_training(before, run(True))
