"""matterport's Mask R-CNN, in its COCO configuration. It needs TF_USE_LEGACY_KERAS=1."""

import tempfile
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from benchmarks.detectors import detector
from benchmarks.detectors.detector import ClassLayer, Detector, Tensors
from benchmarks.detectors.libraries import load


def build(mode: str, side: int, images: int, small: bool) -> Any:
    """A `MaskRCNN`, for "training" or "inference"."""
    config = load("pixellib.instance.config").Config(
        BACKBONE=_small_backbone if small else "resnet101",
        NUM_CLASSES=5 if small else 81,
        class_names=[],
        IMAGES_PER_GPU=images,
        IMAGE_MAX_DIM=side,
        IMAGE_MIN_DIM=side,
        DETECTION_MIN_CONFIDENCE=0.7,
        IMAGE_RESIZE_MODE="square",
        GPU_COUNT=1,
    )
    config.NAME = "random"
    if small:
        config.TOP_DOWN_PYRAMID_SIZE, config.FPN_CLASSIF_FC_LAYERS_SIZE = 16, 64
        config.POST_NMS_ROIS_INFERENCE = config.POST_NMS_ROIS_TRAINING = 200
        config.DETECTION_MAX_INSTANCES = config.TRAIN_ROIS_PER_IMAGE = 30
        config.COMPUTE_BACKBONE_SHAPE = lambda shape: [
            shape[:2] // stride for stride in config.BACKBONE_STRIDES
        ]
    tf_keras.utils.set_random_seed(0)
    return load("mrcnn.model").MaskRCNN(mode, config, tempfile.gettempdir())


def image_meta(config: Any) -> np.ndarray:
    """Of images that fill their frames."""
    shape, classes = config.IMAGE_SHAPE, np.ones(config.NUM_CLASSES)
    meta = load("mrcnn.model").compose_image_meta(0, shape, shape, (0, 0, *shape[:2]), 1, classes)
    return np.tile(meta.astype(np.float32), (config.BATCH_SIZE, 1))


def mask_rcnn(side: int, images: int, small: bool = False) -> Detector:
    network = build("inference", side, images, small)
    model, config = network.keras_model, network.config

    def detect(images: tf.Tensor, image_meta: tf.Tensor, anchors: tf.Tensor) -> Tensors:
        rows, _, _, masks, *_ = model([images, image_meta, anchors], training=False)
        boxes, classes, scores = rows[..., :4], rows[..., 4], rows[..., 5]
        count = tf.reduce_sum(tf.cast(classes > 0, tf.int32), 1)
        found = {"boxes": boxes, "classes": classes, "scores": scores, "count": count}
        return found | {"masks": masks}

    inputs = {
        "images": detector.random_images(images, side),
        "image_meta": tf.constant(image_meta(config)),
        "anchors": tf.constant([network.get_anchors(config.IMAGE_SHAPE)] * images, tf.float32),
    }
    class_layer = model.get_layer("mrcnn_class_logits").layer
    threshold = config.DETECTION_MIN_CONFIDENCE
    scores = ClassLayer(lambda layer: layer is class_layer, config.NUM_CLASSES, threshold)
    return detector.condition(Detector(model, detect, inputs), scores, {})


def _small_backbone(image: Any, **_: Any) -> list[Any]:
    stages = [image]
    for stage in range(5):
        layer = tf_keras.layers.Conv2D(16, 3, 2, "same", activation="relu", name=f"stage{stage}")
        stages.append(layer(stages[-1]))
    return stages[1:]
