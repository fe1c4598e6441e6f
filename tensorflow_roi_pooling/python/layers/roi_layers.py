"""One Keras layer for each RoI function, whose keywords it takes.

`.keras` files store the registered names and the keywords: never rename one, and give a new
keyword a default.
"""

from typing import Any

from tensorflow_roi_pooling.python.layers.base import RoILayer, register
from tensorflow_roi_pooling.python.ops import api


@register
class RoIPooling(RoILayer):
    """`roi_pooling` as a layer: `RoIPooling(7, spatial_scale=1 / 16)(features, boxes)`."""

    _function = api.roi_pooling


@register
class RoIAlign(RoILayer):
    """`roi_align` as a layer: `RoIAlign(7, spatial_scale=1 / 16)(features, boxes)`."""

    _function = api.roi_align


@register
class RoIAlign3D(RoILayer):
    """`roi_align_3d` as a layer: `RoIAlign3D(7, spatial_scale=(1, 0.25, 0.25))(volumes, boxes)`."""

    _function = api.roi_align_3d


@register
class PreciseRoIPooling(RoILayer):
    """`precise_roi_pooling` as a layer: `PreciseRoIPooling(7)(features, boxes)`."""

    _function = api.precise_roi_pooling


@register
class RoIAlignRotated(RoILayer):
    """`roi_align_rotated` as a layer: `RoIAlignRotated(7)(features, boxes)`."""

    _function = api.roi_align_rotated


@register
class PSRoIPooling(RoILayer):
    """`ps_roi_pooling` as a layer: `PSRoIPooling(7, spatial_scale=1 / 16)(features, boxes)`."""

    _function = api.ps_roi_pooling


@register
class PSRoIAlign(RoILayer):
    """`ps_roi_align` as a layer: `PSRoIAlign(7, spatial_scale=1 / 16)(features, boxes)`."""

    _function = api.ps_roi_align


class _PyramidLayer(RoILayer):
    def call(  # type: ignore[override]
        self,
        features: Any,
        boxes: Any,
        box_indices: Any = None,
        image_size: Any = None,
        box_mask: Any = None,
        levels: Any = None,
    ) -> Any:
        """Pools `boxes` from a list or dict of maps. `image_size` overrides the layer's own."""
        overrides = {"box_indices": box_indices, "box_mask": box_mask, "levels": levels}
        return self._extract(features, boxes, **overrides, image_size=image_size)


@register
class MultilevelRoIAlign(_PyramidLayer):
    """`multilevel_roi_align` as a layer: `MultilevelRoIAlign(7, strides=[4, 8])(maps, boxes)`."""

    _function = api.multilevel_roi_align


@register
class MultilevelRoIPooling(_PyramidLayer):
    """`multilevel_roi_pooling` as a layer, which is called as `MultilevelRoIAlign` is."""

    _function = api.multilevel_roi_pooling


@register
class MultilevelRoIAlignRotated(_PyramidLayer):
    """`multilevel_roi_align_rotated` as a layer, which is called as `MultilevelRoIAlign` is."""

    _function = api.multilevel_roi_align_rotated


@register
class CropAndResize(RoILayer):
    """`crop_and_resize` as a layer: `CropAndResize((24, 24))(image, boxes, box_indices)`.

    The output has the layer's compute dtype.
    """

    _function = api.crop_and_resize

    def __init__(self, crop_size: Any, *args: Any, **kwargs: Any) -> None:
        """`args` are the function's `method` and `extrapolation_value`."""
        named = dict(zip(("method", "extrapolation_value")[: len(args)], args, strict=True))
        super().__init__(crop_size, **named, **kwargs)

    def call(self, image: Any, boxes: Any, box_indices: Any) -> Any:  # type: ignore[override]
        return self._extract(image, boxes, box_indices=box_indices, dtype=self.compute_dtype)

    def compute_output_shape(
        self, image_shape: Any, boxes_shape: Any, box_indices_shape: Any = (None,)
    ) -> Any:
        """Keras matches these names to those of `call`."""
        return super().compute_output_shape(image_shape, boxes_shape, box_indices_shape)


@register
class CropAndResize3D(CropAndResize):
    """`crop_and_resize_3d` as a layer: `CropAndResize3D(24)(volumes, boxes, box_indices)`."""

    _function = api.crop_and_resize_3d
