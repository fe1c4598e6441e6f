"""The Keras layer of `nms`. Files store its name and keywords, as they do the RoI layers'."""

from typing import Any

from tensorflow_roi_pooling.python.layers import symbolic
from tensorflow_roi_pooling.python.layers.base import FunctionLayer, register
from tensorflow_roi_pooling.python.nms import api
from tensorflow_roi_pooling.python.nms.call import Detections


@register
class NMS(FunctionLayer):
    """`nms` as a layer: `NMS(100, score_threshold=0.05)(boxes, scores)`.

    Scores keep their dtype under mixed precision, since narrowing them would change their order.

    Args:
        max_output_size: The rows of each image's result.
        **kwargs: The function's keywords, with its defaults. Also those of every layer.
    """

    _function = api.nms

    def __init__(self, max_output_size: int, **kwargs: Any) -> None:
        super().__init__(max_output_size=max_output_size, **kwargs)
        api.check_options(**self._keywords())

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
        return api.nms(
            boxes, scores, classes=classes, box_mask=box_mask, **self._keywords() | given
        )

    def compute_output_shape(self, boxes_shape: Any, scores_shape: Any) -> Any:
        """The five shapes, as `Detections`."""
        inputs = (symbolic.from_shapes(shape, "float32") for shape in (boxes_shape, scores_shape))
        return Detections(*(output.shape for output in self.compute_output_spec(*inputs)))
