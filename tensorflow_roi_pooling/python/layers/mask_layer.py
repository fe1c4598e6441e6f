"""The layer of `paste_masks`. Files store its name and keywords."""

from typing import Any

from tensorflow_roi_pooling.python.layers.base import FunctionLayer, register
from tensorflow_roi_pooling.python.masks import api


@register
class PasteMasks(FunctionLayer):
    """`paste_masks` as a layer: `PasteMasks((800, 1333))(masks, boxes)`.

    Args:
        image_size: (height, width), or None if each call gives it.
        **kwargs: The function's keywords, with its defaults. Also those of every layer.
    """

    _function = api.paste_masks

    def __init__(self, image_size: Any = None, **kwargs: Any) -> None:
        super().__init__(image_size=image_size, **kwargs)
        keywords = self._keywords()
        if (size := keywords.pop("image_size")) is not None:
            api.check_size(size)
        api.check_options(**keywords)

    def call(self, masks: Any, boxes: Any, box_mask: Any = None, image_size: Any = None) -> Any:
        """`image_size`, which may be a tensor, overrides the layer's own."""
        given = {} if image_size is None else {"image_size": image_size}
        return api.paste_masks(masks, boxes, box_mask=box_mask, **self._keywords() | given)

    def compute_output_shape(self, masks_shape: Any, boxes_shape: Any) -> Any:
        if self.image_size is None:
            return (*masks_shape[:-2], None, None)
        return self._shapes_for(masks_shape, boxes_shape)
