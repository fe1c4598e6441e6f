"""Gradients to the kept scores and boxes, and `tf.vectorized_map`."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.nms import scenes
from tests.nms.scenes import IMPLEMENTATIONS, Scene
from tests.support.running import needs_xla

pytestmark = pytest.mark.parametrize("implementation", IMPLEMENTATIONS)


def expected_gradients(scene, score_weights, box_weights):
    """Of a weighted sum of the kept scores and boxes. A soft factor is the kept over the given."""
    kept, boxes, scores = scene.expected(), scene.arrays["boxes"], scene.arrays["scores"]
    to_boxes, to_scores = np.zeros_like(boxes), np.zeros_like(scores)
    for image, row in np.argwhere(kept.indices >= 0):
        place = (image, kept.indices[image, row], kept.classes[image, row])
        factor = kept.scores[image, row] / scores[place[: scores.ndim]]
        to_scores[place[: scores.ndim]] += factor * score_weights[image, row]
        to_boxes[place[: boxes.ndim - 1]] += box_weights[image, row]
    return to_boxes, to_scores


def check_gradients(device, mode, implementation, scene, narrow=lambda arrays: arrays):
    rng, size = np.random.default_rng(0), scene.options["max_output_size"]
    images = len(scene.arrays["boxes"])
    weights = [np.float32(rng.normal(size=(images, size, *last))) for last in ((), (4,))]

    def gradients(arrays):
        sources = [arrays["boxes"], arrays["scores"]]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            found = roi.nms(**narrow(arrays), **scene.options, implementation=implementation)
            loss = sum(tf.reduce_sum(x * y) for x, y in zip(found[2:4], weights, strict=True))
        return [tf.convert_to_tensor(x) for x in tape.gradient(loss, sources)]

    found = scenes.run(device, mode, implementation, gradients, scene.arrays)
    for actual, expected in zip(found, expected_gradients(scene, *weights), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("form", "sigma", "mode"),
    [
        *((form, sigma, "eager") for form in scenes.FORMS for sigma in (0, 0.4)),
        ("shared_boxes", 0.4, "graph"),
        pytest.param("own_boxes", 0.4, "xla", marks=needs_xla),
    ],
)
def test_gradients(device, implementation, form, sigma, mode):
    arrays = scenes.make_arrays(np.random.default_rng(0), form, 2, 12, 3, soft=True, masked=True)
    scene = Scene(arrays, {"max_output_size": 16, "soft_sigma": sigma})
    check_gradients(device, mode, implementation, scene)


def test_soft_factors_of_more_than_one_block(device, implementation):
    arrays = scenes.make_arrays(np.random.default_rng(0), "one_class", 1, 140, 1, soft=True)
    scene = Scene(arrays, {"max_output_size": 150, "soft_sigma": 4.0})
    check_gradients(device, "eager", implementation, scene)


@needs_xla
def test_gradients_under_xla_with_a_count_that_depends_on_data(device, implementation):
    arrays = scenes.make_arrays(np.random.default_rng(0), "shared_boxes", 2, 12, 3, soft=True)
    arrays["box_mask"] = np.tile(np.arange(12) % 3 > 0, (2, 1))

    def narrow(arrays):
        rows = tf.where(arrays["box_mask"][0])[:, 0]
        return {name: tf.gather(arrays[name], rows, axis=1) for name in ("boxes", "scores")}

    check_gradients(device, "xla", implementation, Scene(arrays, {"max_output_size": 16}), narrow)


def test_a_soft_score_of_zero_has_its_factor(device, implementation):
    with tf.device(device):
        scores = tf.Variable([1.0, 0.0, np.nan])
        with tf.GradientTape() as tape:
            boxes = [[0, 0, 2, 2], [0, 0, 2, 1], [np.nan] * 4]
            kept = roi.nms(boxes, scores, 3, soft_sigma=0.5, implementation=implementation).scores
        np.testing.assert_allclose(tape.gradient(kept, scores), [1, np.exp(-0.25), 0], 1e-6)


def test_no_boxes_have_an_empty_gradient(device, implementation):
    with tf.device(device):
        sources = [tf.Variable(tf.zeros([0, 4])), tf.Variable(tf.zeros([0]))]
        with tf.GradientTape() as tape:
            found = roi.nms(*sources, 3, soft_sigma=0.5, implementation=implementation)
        assert [x.shape for x in tape.gradient(found[2:4], sources)] == [(0, 4), (0,)]


def test_jacobian_forward_mode_and_second_order(device, implementation):
    def kept(scores):
        boxes = [[0, 0, 2, 2], [0, 0, 2, 1.9], [3, 3, 4, 4]]
        return roi.nms(boxes, scores, 3, implementation=implementation).scores

    with tf.device(device):
        scores = tf.constant([0.5, 0.75, 0.25])
        with tf.GradientTape() as outer, tf.GradientTape(persistent=True) as tape:
            outer.watch(scores)
            tape.watch(scores)
            with tf.autodiff.ForwardAccumulator(scores, tf.constant([1.0, 2, 3])) as forward:
                output = kept(scores)
            cubes = output**3
            with tape.stop_recording():
                slopes = tape.gradient(cubes, scores)
        np.testing.assert_array_equal(
            tape.jacobian(output, scores), [[0, 1, 0], [0, 0, 1], [0] * 3]
        )
        np.testing.assert_array_equal(forward.jvp(output), [2, 3, 0])
        np.testing.assert_allclose(outer.gradient(slopes, scores), [0, 4.5, 1.5], 1e-6)


@pytest.mark.parametrize("varies", ["scores", "iou_threshold"])
def test_vectorized_map(device, implementation, varies):
    rng = np.random.default_rng(0)
    arrays = scenes.make_arrays(rng, "classes", 2, 12, 1)
    values = scenes.make_scores(rng, 3, 2, 12) if varies == "scores" else np.float32([0, 0.1, 1])

    def one(value):
        return roi.nms(**arrays | {varies: value}, max_output_size=9, implementation=implementation)

    def mapped(values):
        return tf.vectorized_map(one, values, fallback_to_while_loop=implementation == "portable")

    found = scenes.run(device, "eager", implementation, mapped, values)
    for number, value in enumerate(values):
        if varies == "scores":
            scene = Scene(arrays | {varies: value}, {"max_output_size": 9})
        else:
            scene = Scene(arrays, {"max_output_size": 9, varies: value})
        scene.check([tensor[number] for tensor in found])
