"""Checks the arguments of an RoI function that are not tensors, by the limits in `spec.OPTIONS`."""

import collections
import functools
import itertools
import numbers
from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python import limits
from tensorflow_roi_pooling.python.checks import describe
from tensorflow_roi_pooling.python.limits import MAX_BINS, MAX_MAPS, Between, OneOf, Real
from tensorflow_roi_pooling.python.methods import BOX_FORMATS, METHODS, Grid, corner_format
from tensorflow_roi_pooling.python.ops import tensors
from tensorflow_roi_pooling.python.spec import OPTIONS, RoiSpec

IMPLEMENTATIONS = ("auto", "native", "portable")
_IS_CHANNELS_FIRST = {"channels_last": False, "NHWC": False, "channels_first": True, "NCHW": True}
_VOLUME_IS_CHANNELS_FIRST = _IS_CHANNELS_FIRST | {"NDHWC": False, "NCDHW": True}
_LOWEST = {
    Real.FINITE: (-limits.FLOAT32_LARGEST, "finite"),
    Real.POSITIVE: (limits.FLOAT32_TINIEST, "finite and positive"),
    Real.POSITIVE_OR_ZERO: (0.0, "finite and not negative"),
}

# Eager TensorFlow keeps a kernel, of about 46 kB, for each set of attributes that it has ever run.
# So only this many crop sizes and scales of each method become attributes, and the rest inputs.
_MOST_VARIANTS = 32
_VARIANTS: dict[str, set[Any]] = collections.defaultdict(set)


class Settings(NamedTuple):
    """A call's checked keywords: the spec, and those that only Python reads."""

    spec: RoiSpec
    channels_first: bool
    implementation: str
    validate_boxes: bool
    return_argmax: bool
    dtype: tf.DType | None
    """The output's, if the caller chose one."""
    is_one_op: bool
    """Whether a raw op does all that the keywords ask for."""
    is_one_of_many: bool
    """Whether the crop size or the scale came after `_MOST_VARIANTS` others."""
    output_size: tf.Tensor | None = None
    """Set if the spec leaves it to run time."""
    spatial_scale: Any = None
    """Set if the spec leaves it out, so that `scaling` must apply it to the boxes."""


def check(method: str, output_size: Any, keywords: dict[str, Any]) -> Settings:
    """Checks a call's keywords as the user gave them, or finds them checked by an earlier call.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.
    """
    is_several = isinstance(output_size, tuple) and len(output_size) > 1
    sizes = output_size if is_several else (output_size,)
    try:
        settings = _check_hashable(method, tuple(keywords), *keywords.values(), *sizes)
    except TypeError:  # Lists, arrays and tensors have no hash.
        settings = None
    settings = settings or _check_any(method, output_size, keywords)
    if not (settings.is_one_of_many and tf.executing_eagerly()):
        return settings
    if settings.spec.kind.grid is Grid.POINTS:
        return _with_inputs(settings, tf.constant(settings.spec.output_size, tf.int32), None)
    return _with_inputs(settings, None, settings.spec.scales)


def _check_any(method: str, output_size: Any, keywords: dict[str, Any]) -> Settings:
    kind, scale, size = METHODS[method], None, None
    if tensors.holds_tensor(keywords.get("spatial_scale")):
        scale, keywords = keywords["spatial_scale"], keywords | {"spatial_scale": 1.0}
    if kind.grid is Grid.POINTS:
        output_size, size = _crop_size(method, output_size)
    sizes = tensors.to_plain(method, kind.size_name, output_size)
    sizes = sizes if isinstance(sizes, tuple) and len(sizes) > 1 else (sizes,)
    values = [tensors.to_plain(method, name, value) for name, value in keywords.items()]
    return _with_inputs(_check_hashable(method, tuple(keywords), *values, *sizes), size, scale)


def _with_inputs(settings: Settings, size: tf.Tensor | None, scale: Any) -> Settings:
    """Takes the size or the scale from outside the spec, unless it is None."""
    if size is not None:
        spec = settings.spec._replace(output_depth=0, output_height=0, output_width=0)
        settings = settings._replace(spec=spec, output_size=size, is_one_of_many=False)
    if scale is not None:
        spec = settings.spec._replace(spatial_scale=1.0, spatial_scale_x=0.0, spatial_scale_z=0.0)
        settings = settings._replace(
            spec=spec, spatial_scale=scale, is_one_op=False, is_one_of_many=False
        )
    return settings


# Typed, or 2.0 and True would pass as the 2 and 1 of an earlier call.
@functools.lru_cache(maxsize=256, typed=True)
def _check_hashable(method: str, names: tuple[str, ...], *values: Any) -> Settings:
    """`values` are those of the keywords in `names`, and then one size or each axis's."""
    if tensors.holds_tensor(values):  # In TensorFlow 1 it has a hash, but its value may change.
        raise TypeError(f"{method}: a tensor cannot be cached")
    kind, sizes = METHODS[method], tensors.to_plain(method, "output_size", values[len(names) :])
    given = sizes if len(sizes) > 1 else sizes[0]
    sizes = sizes * kind.axes if isinstance(given, int) else sizes
    if len(sizes) != kind.axes:
        expected = f"an integer or ({', '.join(kind.axis_names)})"
        raise TypeError(f"{method}: {kind.size_name} must be {expected}, got {given!r}")

    options = {name: tensors.to_plain(method, name, values[at]) for at, name in enumerate(names)}
    dtype = _check_dtype(method, options.pop("dtype")) if "dtype" in options else None
    channels_first = is_channels_first(method, options.pop("data_format", "channels_last"))
    implementation = options.pop("implementation", "auto")
    check_choice(method, "implementation", implementation, IMPLEMENTATIONS)
    validate = check_flag(method, "validate_boxes", options.pop("validate_boxes", False))
    return_argmax = check_flag(method, "return_argmax", options.pop("return_argmax", False))
    spec = _check_spec(method, sizes, options)
    variant = spec.output_size if spec.kind.grid is Grid.POINTS else spec.scales
    return Settings(
        spec,
        channels_first,
        implementation,
        validate,
        return_argmax,
        dtype,
        is_one_op=not (channels_first or implementation == "portable" or spec.needs_image_size),
        is_one_of_many=is_one_of_many(method, variant),
    )


def is_one_of_many(method: str, variant: Any) -> bool:
    """Whether `variant` came after `_MOST_VARIANTS` other values of the method's attribute."""
    if len(known := _VARIANTS[method]) < _MOST_VARIANTS:
        known.add(variant)
    return variant not in known


def _check_spec(method: str, sizes: tuple[Any, ...], options: dict[str, Any]) -> RoiSpec:
    kind, fields = METHODS[method], dict[str, Any]()
    if kind.grid is Grid.POINTS:
        fields["box_format"] = corner_format(kind.axes, y_first=True)
    for name, value in options.items():
        if name in _KEYWORD_CHECKS:
            fields |= _KEYWORD_CHECKS[name](method, value)
        else:
            fields[name] = _check_option(method, name, value)
    for axis, size in zip(kind.axis_names, sizes, strict=True):
        fields[f"output_{axis}"] = check_integer(method, kind.size_name, size, 1, kind.max_size)
    spec = RoiSpec(method, **fields)
    check_integer(method, f"the product of {kind.size_name}", spec.bins, 1, MAX_BINS)
    if spec.box_gradients and spec.mode != "avg":
        raise ValueError(f"{method}: box_gradients needs mode 'avg', got {spec.mode!r}")
    return spec


def _check_option(method: str, name: str, value: Any) -> Any:
    option = OPTIONS[name]
    if isinstance(option.limit, Between):
        return check_integer(method, name, value, *option.limit)
    if isinstance(option.limit, OneOf):
        return check_choice(method, name, value, option.limit.names)
    if option.type is bool:
        return check_flag(method, name, value)
    return check_real(method, name, value, option.limit)


def check_choice(method: str, name: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{method}: {name} must be one of {listed}, got {value!r}")


def check_box_format(method: str, value: Any, axes: Collection[int]) -> str:
    plain = tensors.to_plain(method, "box_format", value)
    formats = [name for name, each in BOX_FORMATS.items() if each.axes in axes]
    lowered = plain.lower() if isinstance(plain, str) else plain
    return check_choice(method, "box_format", lowered, formats)


def check_integer(method: str, name: str, value: Any, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{method}: {name} must be a Python integer, got {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{method}: {name} must be from {low} to {high}, got {value}")
    return int(value)


def check_real(method: str, name: str, value: Any, limit: Real | None) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)):
        raise TypeError(f"{method}: {name} must be a Python number, got {value!r}")
    lowest, words = _LOWEST[limit or Real.FINITE]
    if limit is not None and not lowest <= cast(float, value) <= limits.FLOAT32_LARGEST:
        raise ValueError(f"{method}: {name} must be {words} in float32, got {value}")
    return float(value)


def check_flag(method: str, name: str, value: Any) -> bool:
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    raise TypeError(f"{method}: {name} must be True or False, got {value!r}")


def _check_dtype(method: str, value: Any) -> tf.DType:
    try:
        if (dtype := tf.as_dtype(value)) in tensors.FLOAT_DTYPES:
            return dtype
    except TypeError:
        pass
    raise TypeError(f"{method}: dtype must be float16, bfloat16, float32 or float64, got {value!r}")


def is_channels_first(method: str, data_format: Any) -> bool:
    """Whether `data_format`, which must be a known one, puts channels before rows."""
    formats = _VOLUME_IS_CHANNELS_FIRST if METHODS[method].axes == 3 else _IS_CHANNELS_FIRST
    return formats[check_choice(method, "data_format", data_format, formats)]


def check_scales(method: str, has_one_for_each_axis: bool, value: Any) -> None:
    """Checks a `spatial_scale` that is not one number."""
    if METHODS[method].is_rotated:
        raise ValueError(
            f"{method}: spatial_scale must be one number, as a rotated box scaled by two is no "
            f"rectangle, got {value!r}"
        )
    if not has_one_for_each_axis:
        names = ", ".join(f"scale_{axis}" for axis in "zyx"[-METHODS[method].axes :])
        raise TypeError(f"{method}: spatial_scale must be a number or ({names}), got {value!r}")


def _crop_size(method: str, value: Any) -> tuple[Any, tf.Tensor | None]:
    """A crop's size and None, or else a size of 1 and the int32 one that only run time knows."""
    if not tensors.holds_tensor(value):
        return tensors.as_integers(value), None
    name, axes = METHODS[method].size_name, METHODS[method].axes
    is_list = isinstance(value, (list, tuple))
    parts = [tensors.to_tensor(method, name, x, tf.int32) for x in (value if is_list else [value])]
    for part in parts:
        if not part.dtype.is_integer:
            raise TypeError(f"{method}: {name} must hold integers, got {part.dtype.name}")
    if len({part.dtype for part in parts}) > 1:
        parts = [tf.cast(part, tf.int64) for part in parts]
    size = tf.stack(parts) if is_list else parts[0]
    if size.shape.rank != 0 and not size.shape.is_compatible_with([axes]):
        raise ValueError(f"{method}: {name} must have shape [{axes}], got {describe(size.shape)}")
    if (known := tensors.value_if_known(method, name, size)) is not None:
        return known, None
    if size.dtype != tf.int32:  # Too large a size must not wrap around to a good one.
        size = tf.saturate_cast(size, tf.int32)
    return 1, tf.stack([size] * axes) if size.shape.rank == 0 else size


def _spatial_scale(method: str, value: Any) -> dict[str, Any]:
    if isinstance(value, tuple):
        check_scales(method, len(value) == METHODS[method].axes, value)
    parts = value if isinstance(value, tuple) else (value, value)
    scales = [_check_option(method, "spatial_scale", part) for part in parts]
    y = scales[-2]
    z, x = (0.0 if scale == y else scale for scale in (scales[0], scales[-1]))
    return {"spatial_scale": y, "spatial_scale_x": x, "spatial_scale_z": z}


def _strides(method: str, value: tuple[Any, ...]) -> dict[str, Any]:
    if not 1 <= len(value) <= MAX_MAPS:
        raise ValueError(f"{method}: strides must hold 1 to {MAX_MAPS} numbers, got {list(value)}")
    strides = tuple(check_real(method, "strides", stride, Real.POSITIVE) for stride in value)
    if any(np.float32(a) >= np.float32(b) for a, b in itertools.pairwise(strides)):
        raise ValueError(f"{method}: strides must increase, finest first, got {list(value)}")
    return {"strides": strides}


def _box_format(method: str, value: Any) -> dict[str, Any]:
    if METHODS[method].is_rotated and str(value).lower() != "xyxy":
        raise ValueError(
            f"{method}: box_format must be left at its default, as rotated boxes are always "
            f"(cx, cy, w, h, angle), got {value!r}"
        )
    return {"box_format": check_box_format(method, value, [METHODS[method].axes])}


def _interpolation(method: str, value: Any) -> dict[str, Any]:
    linear = "trilinear" if METHODS[method].axes == 3 else "bilinear"
    chosen = check_choice(method, "method", linear if value is None else value, (linear, "nearest"))
    return {"nearest": chosen == "nearest"}


def _extrapolation_value(method: str, value: Any) -> dict[str, Any]:
    """TensorFlow's crop takes None for the default, and a bool as a number."""
    number = float(value or 0) if value is None or isinstance(value, bool) else value
    return {"extrapolation_value": _check_option(method, "extrapolation_value", number)}


# The keywords that need more than the limit of an option. Each function gives fields of the spec.
_KEYWORD_CHECKS = {
    "spatial_scale": _spatial_scale,
    "strides": _strides,
    "box_format": _box_format,
    "method": _interpolation,
    "extrapolation_value": _extrapolation_value,
}
