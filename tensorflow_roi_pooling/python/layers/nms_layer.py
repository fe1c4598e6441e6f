"""The layers of suppression and of IoU. Files store their names and keywords."""

from collections.abc import Callable
from typing import Any, ClassVar

from tensorflow_roi_pooling.python.layers.base import FunctionLayer, register
from tensorflow_roi_pooling.python.nms import api, pairs
from tensorflow_roi_pooling.python.nms.call import Detections


@register
class NMS(FunctionLayer):
    """`nms` as a layer: `NMS(100, score_threshold=0.05)(boxes, scores)`.

    Scores keep their dtype under mixed precision, since narrowing them would change their order.

    Args:
        max_output_size: The rows of each image's result.
        **kwargs: The function's keywords, with its defaults. Also those of every layer.
    """

    _function: ClassVar[Callable[..., Detections]] = api.nms

    def __init__(self, max_output_size: int, **kwargs: Any) -> None:
        super().__init__(max_output_size=max_output_size, **kwargs)
        api.check_options(type(self)._function.__name__, **self._keywords())

    def call(
        self,
        boxes: Any,
        scores: Any,
        classes: Any = None,
        box_mask: Any = None,
        iou_threshold: Any = None,
        score_threshold: Any = None,
    ) -> Detections:
        """The thresholds, which may be tensors, override the layer's own."""
        overrides = {"iou_threshold": iou_threshold, "score_threshold": score_threshold}
        given = {name: value for name, value in overrides.items() if value is not None}
        return type(self)._function(
            boxes, scores, classes=classes, box_mask=box_mask, **self._keywords() | given
        )

    def compute_output_shape(self, boxes_shape: Any, scores_shape: Any) -> Any:
        """The five shapes, as `Detections`."""
        return self._shapes_for(boxes_shape, scores_shape)


@register
class NMSRotated(NMS):
    """`nms_rotated` as a layer, which is made and called as `NMS` is."""

    _function = api.nms_rotated


@register
class RotatedIoU(FunctionLayer):
    """`rotated_iou` as a layer: `RotatedIoU()(first, second)`."""

    _function = pairs.rotated_iou

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        pairs.check_options(**self._keywords())

    def call(self, first: Any, second: Any) -> Any:
        return pairs.rotated_iou(first, second, **self._keywords())

    def compute_output_shape(self, first_shape: Any, second_shape: Any) -> Any:
        return self._shapes_for(first_shape, second_shape)
