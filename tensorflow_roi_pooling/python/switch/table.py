"""Where each library's crops and suppressions are caught."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from tensorflow_roi_pooling import compat
from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.switch.libraries import (
    keras_hub,
    matterport,
    model_garden,
    object_detection,
    tensorflow,
)


class Switch(NamedTuple):
    module: str
    name: str
    """Of a function, or of a class and its method."""
    stand_in: Callable[..., Any]
    written_with: Mapping[str, set[float | str]] = {}
    """For code that projects copy and edit: the numbers and settings in each function's source."""


def _same_names(module: str, *stand_ins: Callable[..., Any]) -> list[Switch]:
    return [Switch(module, stand_in.__name__, stand_in) for stand_in in stand_ins]


_GENERATOR = "official.vision.modeling.layers.detection_generator"
_LIMITS = {"IMAGES_PER_GPU", "BATCH_SIZE", "DETECTION_MAX_INSTANCES"}
_REFINING = {"BBOX_STD_DEV", "DETECTION_MIN_CONFIDENCE", "DETECTION_NMS_THRESHOLD"}

SWITCHES = (
    # `tf.image` and its aliases are copies that a later import renews. All of them call these.
    *_same_names(
        private.IMAGE_KERNELS_MODULE,
        tensorflow.crop_and_resize,
        tensorflow.non_max_suppression_v3,
        tensorflow.non_max_suppression_v5,
        tensorflow.combined_non_max_suppression,
    ),
    *_same_names(private.IMAGE_FUNCTIONS_MODULE, tensorflow.non_max_suppression_padded_v2),
    *_same_names(
        "official.vision.ops.spatial_transform_ops",
        compat.model_garden.multilevel_crop_and_resize,
        model_garden.crop_mask_in_target_box,
    ),
    *_same_names("official.vision.ops.nms", model_garden.sorted_non_max_suppression_padded),
    Switch(_GENERATOR, "_generate_detections_v1", model_garden.generate_detections_v1),
    Switch(_GENERATOR, "_generate_detections_v2_class_aware", model_garden.generate_detections_v2),
    *_same_names(
        "object_detection.utils.spatial_transform_ops",
        *(getattr(compat.object_detection, name) for name in compat.object_detection.__all__),
    ),
    *_same_names(
        "object_detection.core.post_processing",
        object_detection.partitioned_non_max_suppression_padded,
        object_detection.batch_multiclass_non_max_suppression,
    ),
    Switch(
        matterport.MODULE,
        "PyramidROIAlign.call",
        matterport.pool,
        {"PyramidROIAlign.call": {0, 1, 2, 4, 5, 6, 224, 100000}},
    ),
    Switch(
        matterport.MODULE,
        "ProposalLayer.call",
        matterport.propose,
        {"ProposalLayer.call": {0, 1, 2, 4, "IMAGES_PER_GPU", "PRE_NMS_LIMIT", "RPN_BBOX_STD_DEV"}},
    ),
    Switch(
        matterport.MODULE,
        "DetectionLayer.call",
        matterport.detect,
        {
            "DetectionLayer.call": {0, 1, 2, 3, 6, *_LIMITS},
            "refine_detections_graph": {0, 1, "DETECTION_MAX_INSTANCES", *_REFINING},
        },
    ),
    *_same_names("keras_hub.src.layers.modeling.non_max_supression", keras_hub.non_max_suppression),
    *_same_names("keras_hub.src.models.sam3.roi_align", keras_hub.roi_align),
)
