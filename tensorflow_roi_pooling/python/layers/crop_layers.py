"""The Keras layers of the two crops.

`.keras` files store their registered names and keywords: never rename one, and give a new keyword a
default.
"""

from typing import Any

import keras

from tensorflow_roi_pooling.python.layers.base import FunctionLayer
from tensorflow_roi_pooling.python.ops import arguments, crops


@keras.saving.register_keras_serializable("tensorflow_roi_pooling")
class CropAndResize(FunctionLayer):
    """`crop_and_resize` as a layer: `CropAndResize((24, 24))(image, boxes, box_indices)`.

    It takes the function's keywords. The output has the layer's compute dtype.
    """

    _function = crops.crop_and_resize

    def __init__(
        self,
        crop_size: Any,
        method: str = "bilinear",
        extrapolation_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        op = type(self)._function.__name__
        spec = arguments.make_spec(
            op,
            crop_size,
            nearest=crops.is_nearest(op, method),
            extrapolation_value=extrapolation_value,
        )
        self._store(
            crop_size=spec.output_size,
            method=method,
            extrapolation_value=spec.extrapolation_value,
        )

    def call(self, image: Any, boxes: Any, box_indices: Any) -> Any:
        self._warn_if_narrowed(boxes)
        return type(self)._function(
            image, boxes, box_indices, dtype=self.compute_dtype, **self._options()
        )

    def compute_output_shape(
        self, image_shape: Any, boxes_shape: Any, box_indices_shape: Any = (None,)
    ) -> Any:
        """Keras matches these names to those of `call`."""
        return super().compute_output_shape(image_shape, boxes_shape, box_indices_shape)


@keras.saving.register_keras_serializable("tensorflow_roi_pooling")
class CropAndResize3D(CropAndResize):
    """`crop_and_resize_3d` as a layer: `CropAndResize3D(24)(volumes, boxes, box_indices)`."""

    _function = crops.crop_and_resize_3d

    def __init__(
        self,
        crop_size: Any,
        method: str = "trilinear",
        extrapolation_value: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(crop_size, method, extrapolation_value, **kwargs)
