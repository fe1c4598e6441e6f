"""The Object Detection API's Mask R-CNN on ResNet-50.

It needs TF_USE_LEGACY_KERAS=1 and PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python.
"""

from typing import Any

import tensorflow as tf
import tf_keras
from google.protobuf import json_format

from benchmarks.detectors import detector
from benchmarks.detectors.detector import ClassLayer, Detector, Tensors
from benchmarks.detectors.libraries import load

_OUTPUTS = {
    "detection_boxes": "boxes",
    "detection_scores": "scores",
    "detection_classes": "classes",
    "num_detections": "count",
    "detection_masks": "masks",
}
_THRESHOLD = 0.05


def build(side: int, small: bool, is_training: bool, **settings: Any) -> Any:
    """The model keeps the functions that it is built with, so build it under `roi.enable()`."""
    weights = {
        "regularizer": {"l2_regularizer": {"weight": 0.0}},
        "initializer": {"variance_scaling_initializer": {}},
    }
    most = 20 if small else 100
    config = {
        "number_of_stages": 3,
        "num_classes": 4 if small else 90,
        "image_resizer": {"fixed_shape_resizer": {"height": side, "width": side}},
        "feature_extractor": {"type": "faster_rcnn_resnet50_keras"},
        "first_stage_anchor_generator": {
            "grid_anchor_generator": {
                "scales": [side / 1024 * scale for scale in (0.25, 0.5, 1, 2)],
                "aspect_ratios": [0.5, 1, 2],
            }
        },
        "first_stage_box_predictor_conv_hyperparams": {"op": "CONV", **weights},
        "first_stage_box_predictor_depth": 16 if small else 512,
        "first_stage_max_proposals": 32 if small else 300,
        "second_stage_batch_size": 16 if small else 64,
        "initial_crop_size": 4 if small else 14,
        "maxpool_kernel_size": 2,
        "maxpool_stride": 2,
        "second_stage_box_predictor": {
            "mask_rcnn_box_predictor": {
                "fc_hyperparams": {"op": "FC", **weights},
                "conv_hyperparams": {"op": "CONV", **weights},
                "predict_instance_masks": True,
                "mask_prediction_conv_depth": 8 if small else 256,
                "mask_height": 6 if small else 15,
                "mask_width": 6 if small else 15,
            }
        },
        "second_stage_post_processing": {
            "batch_non_max_suppression": {
                "score_threshold": _THRESHOLD,
                "iou_threshold": 0.6,
                "max_detections_per_class": most,
                "max_total_detections": most,
            },
            "score_converter": "SOFTMAX",
        },
    }
    message = load("object_detection.protos.model_pb2").DetectionModel()
    json_format.ParseDict({"faster_rcnn": config | settings}, message)
    tf_keras.utils.set_random_seed(0)
    return load("object_detection.builders.model_builder").build(message, is_training, False)


def mask_rcnn(side: int, images: int, small: bool = False, **settings: Any) -> Detector:
    model = build(side, small, is_training=False, **settings)

    def detect(images: tf.Tensor) -> Tensors:
        prepared, shapes = model.preprocess(images)
        outputs = model.postprocess(model.predict(prepared, shapes), shapes)
        return {ours: outputs[theirs] for theirs, ours in _OUTPUTS.items()}

    inputs = {"images": 128 + 48 * detector.random_images(images, side)}
    scores = ClassLayer(
        lambda layer: layer.name == "ClassPredictor_dense", model.num_classes + 1, _THRESHOLD
    )
    return detector.condition(Detector(model, detect, inputs), scores, {})
