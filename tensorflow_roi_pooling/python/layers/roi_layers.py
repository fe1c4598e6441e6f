"""One Keras layer for each RoI function.

`.keras` files store the registered names and the keywords: never rename one, and give a new
keyword a default.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tensorflow_roi_pooling.python.layers.base import RoILayer
from tensorflow_roi_pooling.python.ops import api, arguments, pyramid

_register = keras.saving.register_keras_serializable("tensorflow_roi_pooling")


@_register
class RoIPooling(RoILayer):
    """`roi_pooling` as a layer: `RoIPooling(7, spatial_scale=1 / 16)(features, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.roi_pooling

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        return_argmax: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, {"spatial_scale": spatial_scale}, **kwargs)
        self._store(
            return_argmax=arguments.check_flag("roi_pooling", "return_argmax", return_argmax)
        )


@_register
class RoIAlign(RoILayer):
    """`roi_align` as a layer: `RoIAlign(7, spatial_scale=1 / 16)(features, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.roi_align

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        mode: str = "avg",
        box_gradients: bool = False,
        **kwargs: Any,
    ) -> None:
        options = {
            "spatial_scale": spatial_scale,
            "sampling_ratio": sampling_ratio,
            "aligned": aligned,
            "mode": mode,
            "box_gradients": box_gradients,
        }
        super().__init__(output_size, options, **kwargs)


@_register
class RoIAlign3D(RoILayer):
    """`roi_align_3d` as a layer: `RoIAlign3D(7, spatial_scale=(1, 0.25, 0.25))(volumes, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.roi_align_3d

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        box_gradients: bool = False,
        box_format: str = "xyzxyz",
        **kwargs: Any,
    ) -> None:
        options = {
            "spatial_scale": spatial_scale,
            "sampling_ratio": sampling_ratio,
            "aligned": aligned,
            "box_gradients": box_gradients,
        }
        super().__init__(output_size, options, box_format=box_format, **kwargs)


@_register
class PreciseRoIPooling(RoILayer):
    """`precise_roi_pooling` as a layer: `PreciseRoIPooling(7)(features, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.precise_roi_pooling

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        box_gradients: bool = True,
        **kwargs: Any,
    ) -> None:
        options = {"spatial_scale": spatial_scale, "box_gradients": box_gradients}
        super().__init__(output_size, options, **kwargs)


@_register
class MultilevelRoIAlign(RoILayer):
    """`multilevel_roi_align` as a layer: `MultilevelRoIAlign(7, strides=[4, 8])([p2, p3], boxes)`.

    It takes the function's keywords, but `box_indices`, `box_mask` and `levels` go to the call. So
    may `image_size`, where it varies.
    """

    _function = api.multilevel_roi_align

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        strides: api.Strides,
        canonical_size: float = 224,
        canonical_level: int = 4,
        sampling_ratio: int = 0,
        aligned: bool = True,
        mode: str = "avg",
        box_gradients: bool = False,
        image_size: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        method = "multilevel_roi_align"
        options = {
            "strides": pyramid.list_strides(method, strides),
            "canonical_size": canonical_size,
            "canonical_level": canonical_level,
            "sampling_ratio": sampling_ratio,
            "aligned": aligned,
            "mode": mode,
            "box_gradients": box_gradients,
        }
        super().__init__(output_size, options, **kwargs)
        if isinstance(strides, Mapping):
            self.strides = pyramid.strides_by_key(method, strides)
        self._store(
            image_size=None if image_size is None else _fixed_image_size(method, image_size)
        )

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
        return self._extract(
            features,
            boxes,
            box_indices=box_indices,
            image_size=image_size,
            box_mask=box_mask,
            levels=levels,
        )

    def _infer_from_shapes(self, *tensors: Any) -> Any:
        return self.compute_output_spec(*tensors, image_size=(1, 1))  # No shape depends on it.


@_register
class RoIAlignRotated(RoILayer):
    """`roi_align_rotated` as a layer: `RoIAlignRotated(7)(features, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.roi_align_rotated

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: int = 0,
        aligned: bool = True,
        clockwise: bool = False,
        **kwargs: Any,
    ) -> None:
        options = {
            "spatial_scale": spatial_scale,
            "sampling_ratio": sampling_ratio,
            "aligned": aligned,
            "clockwise": clockwise,
        }
        super().__init__(output_size, options, **kwargs)


@_register
class PSRoIPooling(RoILayer):
    """`ps_roi_pooling` as a layer: `PSRoIPooling(7, spatial_scale=1 / 16)(features, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.ps_roi_pooling

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_size, {"spatial_scale": spatial_scale}, **kwargs)


@_register
class PSRoIAlign(RoILayer):
    """`ps_roi_align` as a layer: `PSRoIAlign(7, spatial_scale=1 / 16)(features, boxes)`.

    It takes the function's keywords, but `box_indices` and `box_mask` go to the call.
    """

    _function = api.ps_roi_align

    def __init__(
        self,
        output_size: api.OutputSize,
        *,
        spatial_scale: float | Sequence[float] = 1.0,
        sampling_ratio: int = 0,
        **kwargs: Any,
    ) -> None:
        options = {"spatial_scale": spatial_scale, "sampling_ratio": sampling_ratio}
        super().__init__(output_size, options, **kwargs)


def _fixed_image_size(method: str, image_size: Any) -> tuple[float, float]:
    try:
        height, width = map(float, image_size)
    except (TypeError, ValueError):
        raise TypeError(
            f"{method}: image_size must be (height, width) in numbers, got {image_size!r}. "
            "A tensor goes to the layer's call."
        ) from None
    return height, width
