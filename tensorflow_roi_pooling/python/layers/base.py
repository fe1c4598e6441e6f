"""What the layers share: their keywords, their dtypes and their output shapes."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.call import PER_BOX_FIELDS
from tensorflow_roi_pooling.python.layers import symbolic
from tensorflow_roi_pooling.python.methods import METHODS
from tensorflow_roi_pooling.python.ops import arguments, precision, pyramid, scaling, tensors

# The arguments of a function that go to its layer's call, or that every Keras layer has.
_NOT_STORED = (
    *("features", "image", "masks", "boxes", "first", "second", "scores", "classes"),
    *(*PER_BOX_FIELDS, "name", "dtype"),
)

register = keras.saving.register_keras_serializable("tensorflow_roi_pooling")


class FunctionLayer(keras.layers.Layer):
    """Calls one function with stored keywords, each of which is also an attribute."""

    _function: ClassVar[Callable[..., Any]]

    def __init__(self, *, name: str | None = None, **kwargs: Any) -> None:
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(
                f"{type(self).__name__} needs Keras's 'tensorflow' backend, got "
                f"{keras.backend.backend()!r}. Set KERAS_BACKEND=tensorflow before importing Keras."
            )
        method = type(self)._function.__name__
        keywords = {
            keyword: _for_config(method, keyword, kwargs.pop(keyword, parameter.default))
            for keyword, parameter in inspect.signature(type(self)._function).parameters.items()
            if keyword not in _NOT_STORED
        }
        super().__init__(name=name or _unique_name(method), **kwargs)
        self.autocast = False  # Keras would narrow the boxes along with the other inputs.
        private.allow_lists_as_arguments(self)  # Boxes may be nested lists.
        self._keyword_names = tuple(keywords)
        for keyword, value in keywords.items():
            setattr(self, keyword, value)

    def compute_output_spec(self, *args: Any, **kwargs: Any) -> Any:
        return symbolic.infer_outputs(self.call, args, kwargs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._keywords()}

    def _keywords(self) -> dict[str, Any]:
        return {keyword: getattr(self, keyword) for keyword in self._keyword_names}

    def _shapes_for(self, *shapes: Any) -> Any:
        """The outputs' shapes, for float32 inputs."""
        outputs = self.compute_output_spec(*(symbolic.from_shapes(x, "float32") for x in shapes))
        return tf.nest.map_structure(lambda output: output.shape, outputs)


class RoILayer(FunctionLayer):
    """The layer of an RoI function.

    Args:
        output_size: An int, or one for each axis.
        **kwargs: The function's keywords, with its defaults, except that `data_format` follows
            `keras.config.image_data_format()`. Also those of every layer, such as `name`.
    """

    def __init__(self, output_size: Any, **kwargs: Any) -> None:
        kind = METHODS[method := type(self)._function.__name__]
        if kwargs.get("data_format") is None:
            kwargs["data_format"] = keras.config.image_data_format()
        size = tensors.to_plain(method, kind.size_name, output_size)
        kwargs[kind.size_name] = (size,) * kind.axes if isinstance(size, int) else size
        # Files from before release 0.3 lack this key, and may feed their layers 16-bit geometry.
        takes_16_bits = kwargs.pop("takes_16_bits", private.keras_is_loading())
        super().__init__(**kwargs)
        self._takes_16_bits, keywords = takes_16_bits, self._keywords()
        keywords.pop("image_size", None)
        if "strides" in keywords:
            keywords["strides"] = pyramid.list_strides(method, keywords["strides"])
        arguments.check(method, keywords.pop(kind.size_name), keywords)

    def call(
        self,
        features: Any,
        boxes: Any,
        box_indices: Any = None,
        box_mask: Any = None,
        spatial_scale: Any = None,
    ) -> Any:
        """Takes every form that the function takes. `spatial_scale` overrides the layer's own."""
        overrides = {"box_indices": box_indices, "box_mask": box_mask}
        return self._extract(features, boxes, **overrides, spatial_scale=spatial_scale)

    def compute_output_shape(
        self, features_shape: Any, boxes_shape: Any, box_indices_shape: Any = None
    ) -> Any:
        """The output's shape as a tuple, or with `return_argmax` a pair of them."""
        outputs = self.compute_output_spec(
            symbolic.from_shapes(features_shape, self.compute_dtype),
            symbolic.from_shapes(boxes_shape, "float32"),
            symbolic.from_shapes(box_indices_shape, "int32"),
            # Relative boxes on a pyramid need one, but no shape depends on it.
            **({"image_size": (1, 1)} if "image_size" in self._keyword_names else {}),
        )
        return tf.nest.map_structure(lambda output: output.shape, outputs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "takes_16_bits": self._takes_16_bits}

    def _extract(self, features: Any, boxes: Any, **overrides: Any) -> Any:
        if "dtype" not in overrides:
            features = tf.nest.map_structure(self._to_compute_dtype, features)
        given = {name: value for name, value in overrides.items() if value is not None}
        given["boxes"] = boxes
        given = precision.widened(given) if self._takes_16_bits else given
        return type(self)._function(features, **self._keywords() | given)

    def _to_compute_dtype(self, value: Any) -> Any:
        if tf.is_tensor(value) and tf.as_dtype(value.dtype).is_floating:
            return tf.cast(value, self.compute_dtype)
        return value


def _for_config(method: str, keyword: str, value: Any) -> Any:
    """A keyword's value in the plain form that a file can hold."""
    if value is inspect.Parameter.empty:
        raise TypeError(f"{method}: the layer needs {keyword}")
    if keyword == "strides" and isinstance(value, Mapping):
        return pyramid.strides_by_key(method, value)
    if keyword in ("spatial_scale", "image_size") and tensors.holds_tensor(value):
        raise TypeError(
            f"{method}: a layer's own {keyword} must be numbers, got {value!r}. "
            "A tensor goes to the layer's call."
        )
    if keyword == "image_size" and value is not None:
        scaling.check_image_size(method, value)
    return tensors.to_plain(method, keyword, value)


def _unique_name(method: str) -> str:
    """roi_align, roi_align_1 and so on, where Keras would write ro_i_align."""
    earlier = keras.backend.get_uid(method) - 1
    return f"{method}_{earlier}" if earlier else method
