"""Model Garden before and after `roi.enable()`."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from benchmarks.detectors import model_garden
from benchmarks.detectors.libraries import load
from tests.peers import comparing
from tests.support import running
from tests.switch import scenes


@pytest.mark.parametrize("image_size", [(512, 640), (500, 333)])
def test_the_extractor(image_size):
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

    original = load("official.vision.ops.spatial_transform_ops").multilevel_crop_and_resize
    ours = results(roi.compat.model_garden.multilevel_crop_and_resize)
    for actual, expected in zip(ours, results(original), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-3)


@pytest.mark.parametrize("offset", [0.0, 0.5])
def test_mask_targets(offset):
    """With targets that leave their masks, and the boxes of padding."""
    module, random = load("official.vision.ops.spatial_transform_ops"), np.random.default_rng(0)
    boxes, targets = np.moveaxis(scenes.candidates(0, count=12, columns=2)[0], 2, 0)
    boxes[:, :2], targets[:, 1:3] = 0, 0
    masks = random.random((2, 12, 20, 20), np.float32)
    results = comparing.before_and_after(
        lambda *x: module.crop_mask_in_target_box(*x, 7, offset), masks, boxes, targets
    )
    comparing.assert_same(*results, 1e-4)


@pytest.mark.parametrize("threshold", [0.5, 0.7])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_sorted_boxes(threshold, dtype):
    """With padding, inverted boxes, and more rows than are kept."""
    module = load("official.vision.ops.nms")
    boxes, scores = scenes.candidates(0, count=1100, classes=1)
    boxes, scores = boxes[:, :, 0].astype(dtype), -np.sort(-scores[:, :, 0]).astype(dtype)
    boxes[:, 5::7], boxes[:, 3::9] = 0, boxes[:, 3::9, [2, 1, 0, 3]]
    results = comparing.before_and_after(
        lambda *x: module.sorted_non_max_suppression_padded(*x, 1000, threshold), scores, boxes
    )
    comparing.assert_same(*results)


SCENES = {
    "ties": ({"columns": 4, "levels": 16}, 5000, 0.05, np.float32),
    "ties of shared boxes": ({"levels": 2, "count": 400}, 5000, 0.05, np.float32),
    "a cut": ({}, 8, 0.05, np.float32),
    "few": ({"columns": 4}, 5000, 0.9, np.float32),
    "16 bits": ({"count": 700}, 600, 0.1, np.float16),
}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize("version", ["v2", "agnostic", "v1", "v1 hard", "v1 soft"])
def test_the_detection_generator(scene, version):
    module = load("official.vision.modeling.layers.detection_generator")
    settings, top_k, threshold, dtype = SCENES[scene]
    boxes, scores = (x.astype(dtype) for x in scenes.candidates(2, **settings))
    options = (top_k, threshold, 0.5, 50)

    def generate(boxes, scores):
        if not version.startswith("v1"):
            return module._generate_detections_v2(boxes, scores, *options, version == "agnostic")
        sigma = {"v1": None, "v1 hard": 0.0, "v1 soft": 0.4}[version]
        return module._generate_detections_v1(boxes, scores, {"x": 2 * boxes}, *options, sigma)

    results = comparing.before_and_after(generate, boxes, scores)
    comparing.assert_same(*results, 1e-6 * (version == "v1 soft"))


@pytest.mark.parametrize("build", [model_garden.mask_rcnn, model_garden.retinanet])
@pytest.mark.parametrize(("version", "xla"), [("v2", True), ("batched", False)])
def test_a_whole_detector(build, version, xla):
    detector = build(128, 2, small=True, nms_version=version)
    results = comparing.before_and_after(detector.detect, detector.inputs["images"], xla=xla)
    comparing.assert_same_detections(*results)


def test_mask_rcnn_s_losses_and_gradients():
    task = model_garden.mask_rcnn_task(128, small=True)
    model = model_garden.mask_rcnn(128, 2, small=True).model
    images, labels = model_garden.training_batch(task.task_config.model, 2)
    given = {name: labels[name] for name in ("anchor_boxes", "gt_boxes", "gt_classes", "gt_masks")}

    def losses():
        outputs = model(images, labels["image_info"][:, 1], **given, training=True)
        return task.build_losses(outputs, labels)

    comparing.assert_same_training(
        *comparing.before_and_after(
            lambda: comparing.with_gradients(losses, lambda: model.trainable_variables)
        )
    )
