"""Checks the arguments of an RoI op that are not tensors, and gathers them in a `RoiSpec`."""

import functools
import itertools
import numbers
import operator
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.methods import BOX_FORMATS, METHODS, Grid
from tensorflow_roi_pooling.python.ops import tensors
from tensorflow_roi_pooling.python.spec import RoiSpec

MAX_OUTPUT_SIZE = 4096
MAX_CROP_SIZE = 16384
MAX_BINS = MAX_CROP_SIZE**2
MAX_SAMPLING_RATIO = 256
MAX_MAPS = 8
MAX_CANONICAL_LEVEL = 64
IMPLEMENTATIONS = ("auto", "native", "portable")

_IS_CHANNELS_FIRST = {"channels_last": False, "NHWC": False, "channels_first": True, "NCHW": True}
_VOLUME_IS_CHANNELS_FIRST = _IS_CHANNELS_FIRST | {"NDHWC": False, "NCDHW": True}
_TINIEST, _LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def make_spec(method: str, output_size: Any, **options: Any) -> RoiSpec:
    """Returns the checked spec of a call. `options` are its keywords, as the user gave them.

    A `spatial_scale` that holds a tensor is no part of the spec: `scaling` applies it to the boxes.

    Raises:
        TypeError, ValueError: An argument is wrong. The message names it.
    """
    sizes = _split_output_size(method, output_size)
    scale = options.get("spatial_scale")
    if scale is not None and type(scale) is not float:
        if tensors.holds_tensor(scale):
            del options["spatial_scale"]
        elif isinstance(scale, list):
            options["spatial_scale"] = tuple(scale)
    try:
        return _cached_spec(method, *sizes, **options)
    except TypeError:
        pass  # Perhaps an unhashable value, for which the checks have the better message.
    return _checked_spec(method, *sizes, **options)


def check_choice(method: str, name: str, value: Any, choices: Collection[str]) -> str:
    """Returns `value`, which must be one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    listed = ", ".join(map(repr, choices))
    raise ValueError(f"{method}: {name} must be one of {listed}, got {value!r}")


def check_flag(method: str, name: str, value: Any) -> bool:
    """Returns `value`, which must be a bool."""
    if isinstance(value, (bool, np.bool_)):
        return bool(value)
    raise TypeError(f"{method}: {name} must be True or False, got {value!r}")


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


def positive(method: str, name: str, value: Any) -> float:
    """Returns `value`, which must be a number that is finite and positive in float32."""
    if isinstance(value, bool) or not isinstance(value, (int, float, numbers.Real)):
        raise TypeError(f"{method}: {name} must be a Python number, got {value!r}")
    number: Any = value.item() if isinstance(value, np.generic) else value
    if not _TINIEST <= number <= _LARGEST:
        raise ValueError(f"{method}: {name} must be finite and positive in float32, got {value}")
    return float(value)


def _split_output_size(method: str, output_size: Any) -> tuple[Any, ...]:
    kind = METHODS[method]
    if type(output_size) is int:
        return (output_size,) * kind.axes
    if tensors.holds_tensor(output_size):
        output_size = _known_sizes(method, output_size)
    if isinstance(output_size, np.ndarray):
        output_size = output_size.tolist()
    if isinstance(output_size, (int, np.integer, tf.compat.v1.Dimension)):
        return (output_size,) * kind.axes
    try:
        sizes = tuple(itertools.islice(output_size, kind.axes + 1))
    except (TypeError, ValueError):
        sizes = ()
    if len(sizes) != kind.axes:
        expected = f"an integer or ({', '.join(kind.axis_names)})"
        raise TypeError(f"{method}: {kind.size_name} must be {expected}, got {output_size!r}")
    return sizes


def _known_sizes(method: str, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_known_sizes(method, part) for part in value]
    return tensors.known_value(method, "output_size", value) if tf.is_tensor(value) else value


def check_integer(method: str, name: str, value: Any, low: int, high: int) -> int:
    value = tf.compat.dimension_value(value)  # An item of a shape, in TensorFlow 1.
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise TypeError(f"{method}: {name} must be a Python integer, got {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{method}: {name} must be from {low} to {high}, got {value}")
    return operator.index(value)


def _number(method: str, name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{method}: {name} must be a Python number, got {value!r}")
    return float(value)


def _finite(method: str, name: str, value: Any) -> float:
    number = _number(method, name, value)
    if not abs(number) <= _LARGEST:
        raise ValueError(f"{method}: {name} must be finite, got {value}")
    return number


def _scales(method: str, value: Any) -> dict[str, float]:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, (list, tuple)):
        return {"spatial_scale": positive(method, "spatial_scale", value)}
    check_scales(method, len(value) == METHODS[method].axes, value)
    scales = [positive(method, "spatial_scale", part) for part in value]
    y = scales[-2]
    z, x = (0.0 if scale == y else scale for scale in (scales[0], scales[-1]))
    return {"spatial_scale": y, "spatial_scale_x": x, "spatial_scale_z": z}


def _strides(method: str, name: str, value: tuple[Any, ...]) -> tuple[float, ...]:
    if not 1 <= len(value) <= MAX_MAPS:
        raise ValueError(f"{method}: {name} must hold 1 to {MAX_MAPS} numbers, got {list(value)}")
    strides = tuple(positive(method, name, stride) for stride in value)
    if any(np.float32(a) >= np.float32(b) for a, b in itertools.pairwise(strides)):
        raise ValueError(f"{method}: {name} must increase, finest first, got {list(value)}")
    return strides


def _box_format(method: str, name: str, value: Any) -> str:
    lowered = value.lower() if isinstance(value, str) else value
    if METHODS[method].is_rotated and lowered != "xyxy":
        raise ValueError(
            f"{method}: {name} must be left at its default, as rotated boxes are always "
            f"(cx, cy, w, h, angle), got {value!r}"
        )
    formats = [key for key, each in BOX_FORMATS.items() if each.axes == METHODS[method].axes]
    return check_choice(method, name, lowered, formats)


_CHECKS: dict[str, Callable[[str, str, Any], Any]] = {
    "box_format": _box_format,
    "sampling_ratio": functools.partial(check_integer, low=-1, high=MAX_SAMPLING_RATIO),
    "aligned": check_flag,
    "mode": functools.partial(check_choice, choices=("avg", "max")),
    "clockwise": check_flag,
    "strides": _strides,
    "canonical_size": positive,
    "canonical_level": functools.partial(
        check_integer, low=-MAX_CANONICAL_LEVEL, high=MAX_CANONICAL_LEVEL
    ),
    "box_gradients": check_flag,
    "nearest": check_flag,
    "extrapolation_value": _number,
    "align_corners": check_flag,
    "sample_offset": _finite,
    "sampling_ratio_x": functools.partial(check_integer, low=0, high=MAX_SAMPLING_RATIO),
}


def _checked_spec(method: str, *sizes: Any, **options: Any) -> RoiSpec:
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if name == "spatial_scale":
            fields |= _scales(method, value)
        else:
            fields[name] = _CHECKS[name](method, name, value)
    limit = MAX_CROP_SIZE if METHODS[method].grid is Grid.POINTS else MAX_OUTPUT_SIZE
    for name, size in zip(METHODS[method].axis_names, sizes, strict=True):
        fields[f"output_{name}"] = check_integer(method, METHODS[method].size_name, size, 1, limit)
    spec = RoiSpec(method, **fields)
    check_integer(method, f"the product of {METHODS[method].size_name}", spec.bins, 1, MAX_BINS)
    if spec.box_gradients and spec.mode != "avg":
        raise ValueError(f"{method}: box_gradients needs mode 'avg', got {spec.mode!r}")
    return spec


# Typed, or 2.0 and True would pass as the 2 and 1 of an earlier call.
_cached_spec = functools.lru_cache(maxsize=256, typed=True)(_checked_spec)
