"""What the RoI layers share: their config, their dtypes and their output shapes."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.layers import symbolic
from tensorflow_roi_pooling.python.ops import arguments, tensors
from tensorflow_roi_pooling.python.spec import RoiSpec


class FunctionLayer(keras.layers.Layer):
    """Calls one function with stored keywords, each of which is also an attribute.

    Args:
        implementation, validate_boxes: As in the function.
        data_format: As in the function. None follows `keras.config.image_data_format()`.
        **kwargs: Those of every Keras layer, such as `name` and `dtype`.
    """

    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        *,
        data_format: str | None = None,
        implementation: str = "auto",
        validate_boxes: bool = False,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs Keras's 'tensorflow' backend, got "
                f"{keras.backend.backend()!r}. Set KERAS_BACKEND=tensorflow before importing Keras."
            )
        method = type(self)._function.__name__
        super().__init__(name=name or _unique_name(method), **kwargs)
        self.autocast = False  # Keras would narrow the boxes along with the features.
        private.allow_lists_as_arguments(self)  # Boxes may be nested lists.

        if data_format is None:
            data_format = keras.config.image_data_format()
        arguments.is_channels_first(method, data_format)
        arguments.check_choice(method, "implementation", implementation, arguments.IMPLEMENTATIONS)
        self._option_names: tuple[str, ...] = ()
        self._store(
            data_format=data_format,
            implementation=implementation,
            validate_boxes=arguments.check_flag(method, "validate_boxes", validate_boxes),
        )

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return symbolic.infer_outputs(self.call, args, kwargs)

    def compute_output_shape(
        self, features_shape: Any, boxes_shape: Any, box_indices_shape: Any = None
    ) -> Any:
        """The output's shape as a tuple, or with `return_argmax` a pair of them."""
        outputs = self._infer_from_shapes(
            symbolic.from_shapes(features_shape, self.compute_dtype),
            symbolic.from_shapes(boxes_shape, "float32"),
            symbolic.from_shapes(box_indices_shape, "int32"),
        )
        return tf.nest.map_structure(lambda output: output.shape, outputs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._options()}

    def _infer_from_shapes(self, *tensors: Any) -> Any:
        return self.compute_output_spec(*tensors)

    def _store(self, **options: Any) -> None:
        self._option_names += tuple(options)
        for option, value in options.items():
            setattr(self, option, value)

    def _options(self) -> dict[str, Any]:
        return {option: getattr(self, option) for option in self._option_names}

    def _extract(self, features: Any, boxes: Any, **call_options: Any) -> Any:
        self._warn_if_narrowed(boxes)
        features = tf.nest.map_structure(self._to_compute_dtype, features)
        given = {name: value for name, value in call_options.items() if value is not None}
        return type(self)._function(features, boxes, **{**self._options(), **given})

    def _to_compute_dtype(self, value: Any) -> Any:
        if tf.is_tensor(value) and tf.as_dtype(value.dtype).is_floating:
            return tf.cast(value, self.compute_dtype)
        return value

    def _warn_if_narrowed(self, boxes: Any) -> None:
        for part in tf.nest.flatten(boxes.get("boxes") if isinstance(boxes, Mapping) else boxes):
            if tf.is_tensor(part) and part.dtype in (tf.float16, tf.bfloat16):
                warnings.warn(
                    f"{type(self).__name__} got {part.dtype.name} boxes, which have already lost "
                    "precision. Under mixed precision Keras narrows every float input of a layer "
                    "or subclassed model: give autocast=False to those that pass boxes on, and "
                    "dtype='float32' to those that compute them.",
                    RuntimeWarning,
                    stacklevel=2,
                )
                return


class RoILayer(FunctionLayer):
    """The layer of a function that takes every form of boxes.

    Args:
        output_size: An int, or one for each axis.
        spec_options: The function's own keywords, which the table of methods lists.
        box_format: As in the function.
        **kwargs: Those of `FunctionLayer`.
    """

    def __init__(
        self,
        output_size: Any,
        spec_options: dict[str, Any],
        *,
        box_format: str = "xyxy",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        method = type(self)._function.__name__
        if tensors.holds_tensor(scale := spec_options.get("spatial_scale")):
            raise TypeError(
                f"{method}: a layer's own spatial_scale must be numbers, got {scale!r}. "
                "A tensor goes to the layer's call."
            )
        spec = arguments.make_spec(method, output_size, box_format=box_format, **spec_options)
        self._store(
            output_size=spec.output_size,
            **{option: _stored_value(spec, option) for option in spec.kind.options},
            box_format=spec.box_format,
        )

    def call(
        self,
        features: Any,
        boxes: Any,
        box_indices: Any = None,
        box_mask: Any = None,
        spatial_scale: Any = None,
    ) -> Any:
        """Takes every form that the function takes. `spatial_scale` overrides the layer's own."""
        return self._extract(
            features, boxes, box_indices=box_indices, box_mask=box_mask, spatial_scale=spatial_scale
        )


def _stored_value(spec: RoiSpec, option: str) -> Any:
    """A keyword as it was checked, in a form that a config can hold."""
    if option == "spatial_scale" and len(set(spec.scales)) > 1:
        return spec.scales
    if option == "strides":
        return tuple(int(stride) if stride.is_integer() else stride for stride in spec.strides)
    return getattr(spec, option)


def _unique_name(method: str) -> str:
    """roi_align, roi_align_1 and so on, where Keras would write ro_i_align."""
    earlier = keras.backend.get_uid(method) - 1
    return f"{method}_{earlier}" if earlier else method
