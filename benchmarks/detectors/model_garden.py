"""Model Garden's Mask R-CNN and RetinaNet, in their COCO configurations."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
import tf_keras

from benchmarks.detectors import detector
from benchmarks.detectors.detector import OBJECTS, ClassLayer, Detector, Tensors
from benchmarks.detectors.libraries import load

_OUTPUTS = {
    "detection_boxes": "boxes",
    "detection_scores": "scores",
    "detection_classes": "classes",
    "num_detections": "count",
    "detection_masks": "masks",
}
_BOX_SPREAD = 0.25


def mask_rcnn_task(side: int, small: bool = False, nms_version: str = "v2") -> Any:
    config = load("official.vision.configs.maskrcnn").maskrcnn_resnetfpn_coco().task
    model = _configure(config.model, side, small, nms_version)
    if small:
        model.rpn_head.num_filters = model.mask_head.num_filters = 16
        model.detection_head.num_filters, model.detection_head.fc_dims = 16, 64
        model.roi_generator.num_proposals = model.roi_generator.test_num_proposals = 200
        model.roi_sampler.num_sampled_rois, model.mask_sampler.num_sampled_masks = 64, 16
    return load("official.vision.tasks.maskrcnn").MaskRCNNTask(config)


def mask_rcnn(side: int, images: int, small: bool = False, nms_version: str = "v2") -> Detector:
    task = mask_rcnn_task(side, small, nms_version)
    return _detector(task, images, "detection-scores", is_softmax=True)


def retinanet(side: int, images: int, small: bool = False, nms_version: str = "v2") -> Detector:
    config = load("official.vision.configs.retinanet").retinanet_resnetfpn_coco().task
    model = _configure(config.model, side, small, nms_version)
    if small:
        model.head.num_filters, model.detection_generator.pre_nms_top_k = 16, 500
    task = load("official.vision.tasks.retinanet").RetinaNetTask(config)
    return _detector(task, images, "scores", is_softmax=False)


def _configure(model: Any, side: int, small: bool, nms_version: str) -> Any:
    model.input_size, model.detection_generator.nms_version = [side, side, 3], nms_version
    model.norm_activation.use_sync_bn = False
    if small:
        model.backbone.resnet.model_id, model.backbone.resnet.depth_multiplier = 10, 0.25
        model.decoder.fpn.num_filters, model.num_classes = 16, 5
    return model


def _batched_in_float32() -> Any:
    """Adds the cast that `nms_version="batched"` lacks: its op refuses mixed precision's scores."""
    module = load("official.vision.modeling.layers.detection_generator")
    original = module._generate_detections_batched

    def generate(boxes: tf.Tensor, scores: tf.Tensor, *options: Any) -> Any:
        return original(tf.cast(boxes, tf.float32), tf.cast(scores, tf.float32), *options)

    return mock.patch.object(module, "_generate_detections_batched", generate)


def _detector(task: Any, images: int, class_layer: str, is_softmax: bool) -> Detector:
    tf_keras.utils.set_random_seed(0)
    model, config = task.build_model(), task.task_config.model
    side = config.input_size[0]

    def detect(images: tf.Tensor) -> Tensors:
        sizes = tf.fill([tf.shape(images)[0], 2], float(side))
        with _batched_in_float32():
            outputs = model(images, image_shape=sizes, training=False)
        return {ours: outputs[theirs] for theirs, ours in _OUTPUTS.items() if theirs in outputs}

    threshold = config.detection_generator.pre_nms_score_threshold
    scores = ClassLayer(lambda x: x.name == class_layer, config.num_classes, threshold, is_softmax)
    built = Detector(model, detect, {"images": detector.random_images(images, side)})
    return detector.condition(built, scores, {"rpn-boxes": _BOX_SPREAD, "boxes": _BOX_SPREAD})


def training_batch(config: Any, images: int) -> Any:
    """Random images and objects, labelled by Model Garden's own parser."""
    random, side, anchor = np.random.default_rng(0), config.input_size[0], config.anchor
    parser = load("official.vision.dataloaders.maskrcnn_input").Parser(
        *([side, side], config.min_level, config.max_level),
        *(anchor.num_scales, anchor.aspect_ratios, anchor.anchor_size),
        include_mask=True,
        dtype=tf_keras.mixed_precision.global_policy().compute_dtype,
    )
    examples = []
    for _ in range(images):
        example = {
            "groundtruth_boxes": detector.random_objects(random),
            "image": random.integers(256, size=(side, side, 3), dtype=np.uint8),
            "groundtruth_classes": random.integers(1, config.num_classes, OBJECTS),
            "groundtruth_is_crowd": np.zeros(OBJECTS, bool),
            "groundtruth_instance_masks": np.ones((OBJECTS, side, side), np.float32),
        }
        with tf.device("CPU"):
            examples.append(parser.parse_fn(True)(tf.nest.map_structure(tf.constant, example)))
    return tf.nest.map_structure(lambda *tensors: tf.stack(tensors), *examples)


def training_step(side: int, images: int, small: bool = False) -> Callable[[], Tensors]:
    """Mask R-CNN's own step. The update does its work, but every step sees the same weights."""
    tf_keras.utils.set_random_seed(0)
    task = mask_rcnn_task(side, small)
    model, batch = task.build_model(), training_batch(task.task_config.model, images)
    optimizer = tf_keras.optimizers.SGD(0.0, momentum=0.9)
    optimizer.build(model.trainable_variables)
    if tf_keras.mixed_precision.global_policy().compute_dtype == "float16":
        optimizer = tf_keras.mixed_precision.LossScaleOptimizer(optimizer, False, 128)
    readers = tf.nest.map_structure(_held, batch)

    def step() -> Tensors:
        inputs = tf.nest.map_structure(lambda read: read(), readers)
        return {"loss": task.train_step(inputs, model, optimizer)["loss"]}

    return step


def _held(tensor: tf.Tensor) -> Callable[[], tf.Tensor]:
    """Reads it from a variable, so that XLA does not take it for a constant.

    A variable of int32 would stay on the host, where XLA on a GPU cannot read it.
    """
    dtype = tf.int64 if tensor.dtype == tf.int32 else tensor.dtype
    variable = tf.Variable(tf.cast(tensor, dtype), trainable=False)
    return lambda: tf.cast(variable.read_value(), tensor.dtype)
