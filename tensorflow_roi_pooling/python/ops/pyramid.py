"""Puts a pyramid's maps and strides in order, finest first, however they are held.

A dict's own order means little: a decoder may fill one coarsest first, and a loaded SavedModel
shuffles it in each process.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe
from tensorflow_roi_pooling.python.limits import MAX_MAPS, Real
from tensorflow_roi_pooling.python.ops import arguments, tensors


def arrange(
    method: str, features: Any, strides: Any, data_format: Any
) -> tuple[Sequence[Any], tuple[Any, ...]]:
    """Returns the maps and their strides, of which there are equally many."""
    if type(features) is not list and isinstance(features, Mapping):
        if isinstance(strides, Mapping):
            features, strides = _by_key(method, features, strides)
        else:
            features = _by_size(method, features, arguments.is_channels_first(method, data_format))
    maps, values = list_maps(method, features, "list or dict"), list_strides(method, strides)
    if len(values) != len(maps):
        raise ValueError(
            f"{method}: strides must have one entry for each of the {len(maps)} maps, "
            f"got {list(values)}"
        )
    return maps, values


def list_maps(method: str, features: Any, forms: str = "list") -> Sequence[Any]:
    if not isinstance(features, (list, tuple)):
        got = type(features).__name__
        raise TypeError(f"{method}: features must be a {forms} of maps, got {got}")
    if not 1 <= len(features) <= MAX_MAPS:
        raise ValueError(f"{method}: features must hold 1 to {MAX_MAPS} maps, got {len(features)}")
    return features


def list_strides(method: str, strides: Any) -> tuple[Any, ...]:
    """A list's strides as they are, or a dict's in increasing order."""
    if isinstance(strides, (list, tuple)):
        return tuple(strides)
    if isinstance(strides, Mapping):
        return tuple(strides_by_key(method, strides).values())
    if isinstance(values := tensors.to_plain(method, "strides", strides), tuple):
        return values
    raise TypeError(f"{method}: strides must be a list or dict of numbers, got {strides!r}")


def strides_by_key(method: str, strides: Mapping[Any, Any]) -> dict[str, float]:
    """In increasing order. Keys become strings, as they do in a saved Keras model."""
    given = tensors.to_plain(method, "strides", list(strides.values()))
    values = [arguments.check_real(method, "strides", stride, Real.POSITIVE) for stride in given]
    return {key: stride for stride, key in sorted(zip(values, map(str, strides), strict=True))}


def _by_key(
    method: str, features: Mapping[Any, Any], strides: Mapping[Any, Any]
) -> tuple[list[Any], list[float]]:
    maps = {str(key): value for key, value in features.items()}
    in_order = strides_by_key(method, strides)
    if maps.keys() != in_order.keys() or not len(maps) == len(features) == len(strides):
        raise ValueError(
            f"{method}: features and strides must have the same keys, "
            f"got {list(features)} and {list(strides)}"
        )
    return [maps[key] for key in in_order], list(in_order.values())


def _by_size(method: str, features: Mapping[Any, Any], channels_first: bool) -> list[Any]:
    maps = {
        key: tensors.to_tensor(method, "features", value, tf.float32)
        for key, value in features.items()
    }
    if any(tensor.shape.rank != 4 for tensor in maps.values()):
        return list(maps.values())
    shapes = {key: tensor.shape.as_list() for key, tensor in maps.items()}
    axes = (2, 3) if channels_first else (1, 2)
    known = [axis for axis in axes if all(shape[axis] is not None for shape in shapes.values())]
    if not known:
        return [maps[key] for key in _by_number(list(maps)) or maps]
    sizes = {key: [shape[axis] for axis in known] for key, shape in shapes.items()}

    order = sorted(maps, key=sizes.__getitem__, reverse=True)
    if all(sizes[a] != sizes[b] for a, b in itertools.pairwise(order)):
        return [maps[key] for key in order]
    # Coarse maps of a small image can be equally large. Then only keys or order can tell.
    for candidate in (_by_number(list(maps)), list(maps)):
        if [sizes[key] for key in candidate] == [sizes[key] for key in order]:
            return [maps[key] for key in candidate]
    raise ValueError(
        f"{method}: features of equal sizes have no order, got "
        + ", ".join(f"{key!r}: {describe(shape)}" for key, shape in shapes.items())
        + ". Give strides as a dict with the same keys"
    )


def _by_number(keys: Sequence[Any]) -> list[Any]:
    """Keys such as "P2" and "P10" in the order of their numbers, or nothing if one has none."""
    numbers = {key: [int(digits) for digits in re.findall(r"\d+", str(key))] for key in keys}
    return sorted(keys, key=numbers.__getitem__) if all(numbers.values()) else []
