"""Calls of signatures: from the inputs that a user gives, or with inputs that are made up."""

import itertools
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.export.saved_model import Model

Samples: TypeAlias = (
    str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any] | Callable[[], Iterable[Any]]
)
Specs = dict[str, tf.TensorSpec]


class Sample(NamedTuple):
    signature: str
    inputs: dict[str, np.ndarray]


def read(given: Samples, model: Model, what: str) -> Iterator[Sample]:
    """Gives each sample to every signature that has its inputs. `what` is the option's name.

    A file is read and the first sample is checked at once, so that a mistake costs no conversion.
    """
    specs = _specs(model)
    samples = (call for item in _items(given, what) for call in _calls(item, specs, what))
    if (first := next(samples, None)) is None:
        raise ExportError(f"{what} holds no samples")
    return itertools.chain([first], samples)


def make_up(model: Model) -> Iterator[Sample]:
    """Inputs for each signature, with each unknown size at 1 and at more.

    A signature does not say which sizes must agree, or whether an integer is an index or a size. So
    this gives every combination of `_fill_shape`'s sizes, with integers of 0 and of 1, and the
    model rejects some.
    A signature that takes a string gets none, since that could name a file to write.
    """
    random = np.random.default_rng(0)
    for name, specs in _specs(model).items():
        if any(x.dtype == tf.string or x.shape.rank is None for x in specs.values()):
            continue
        integers = (0, 1) if any(x.dtype.is_integer for x in specs.values()) else (0,)
        combinations = itertools.product((1, 2), (1, 64), (1, 2), (1, 8))
        fits = (tuple(_fill_shape(x, *sizes) for x in specs.values()) for sizes in combinations)
        # Zeros come first. As sizes they make an output empty, and LiteRT's Python cannot read an
        # output whose size depends on a value once it has shrunk to nothing.
        for integer, shapes in itertools.product(integers, dict.fromkeys(fits)):
            inputs = {
                key: _make_up_array(random, shape, spec.dtype, integer)
                for (key, spec), shape in zip(specs.items(), shapes, strict=True)
            }
            yield Sample(name, inputs)


def _fill_shape(
    spec: tf.TensorSpec, images: int, side: int, rows: int, columns: int
) -> tuple[int, ...]:
    """Unknown sizes become `images` and `side` from rank 4 up, and else `rows` and `columns`."""
    first, other = (images, side) if spec.shape.rank >= 4 else (rows, columns)
    sizes = enumerate(spec.shape.as_list())
    return tuple((other if axis else first) if size is None else size for axis, size in sizes)


def _make_up_array(
    random: np.random.Generator, shape: tuple[int, ...], dtype: tf.DType, integer: int
) -> np.ndarray:
    """Floats are valid as scales and as boxes: positive, in order, with an image index of 0."""
    if not dtype.is_floating:
        return np.full(shape, integer or dtype.is_bool, dtype.as_numpy_dtype)
    values = random.uniform(0.1, 1, shape)
    if len(shape) in (2, 3):
        values.sort()
    if len(shape) == 2 and shape[1] > 4:
        values[:, 0] = 0
    return np.asarray(values, dtype.as_numpy_dtype)


def _specs(model: Model) -> dict[str, Specs]:
    return {
        name: {
            key: tf.TensorSpec(x.tensor_shape, x.dtype) for key, x in sorted(each.inputs.items())
        }
        for name, each in model.signatures.items()
    }


def _items(given: Samples, what: str) -> Iterable[Any]:
    if isinstance(given, (str, os.PathLike)):
        try:
            with open(given, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                return [dict(arrays)]
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            raise ExportError(f"{what}: {given} is not a readable .npz file: {error}") from error
    items = given() if callable(given) else given
    if isinstance(items, (Mapping, np.ndarray, tf.Tensor)):
        return [items]
    if not isinstance(items, Iterable):
        raise ExportError(f"{what} must be a .npz file, a dict or an iterable, got {items!r}")
    return items


def _calls(item: Any, specs: Mapping[str, Specs], what: str) -> Iterator[Sample]:
    if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
        specs, item = {name: each for name, each in specs.items() if name == item[0]}, item[1]
    matches = {name: named for name, each in specs.items() if (named := _name(item, each))}
    if not matches:
        got = f"has {', '.join(sorted(item))}" if isinstance(item, Mapping) else "has no names"
        taken = "; ".join(f"{name} takes {', '.join(sorted(each))}" for name, each in specs.items())
        raise ExportError(f"a sample of {what} {got}, but {taken or 'no such signature is there'}")
    for name, named in matches.items():
        arrays = {key: _convert(value, specs[name][key], key, what) for key, value in named.items()}
        yield from (Sample(name, inputs) for inputs in _split(arrays, specs[name], what))


def _name(item: Any, specs: Specs) -> dict[str, Any] | None:
    """A signature keeps no order, so arrays in a list are told apart by their shapes."""
    if isinstance(item, Mapping):
        named = {str(key).removesuffix(":0"): value for key, value in item.items()} | dict(item)
        return {key: named[key] for key in specs} if set(specs) <= set(named) else None
    arrays = item if isinstance(item, (list, tuple)) else [item]
    if len(arrays) != len(specs):
        return None
    if len(specs) == 1:
        return dict(zip(specs, arrays, strict=True))
    with blaming("a sample holds something that is not an array"):
        fits = [[key for key, x in specs.items() if _fits(x, np.shape(array))] for array in arrays]
    if sorted(fits) != [[key] for key in sorted(specs)]:
        return None
    return {key: array for (key,), array in zip(fits, arrays, strict=True)}


def _convert(value: Any, spec: tf.TensorSpec, key: str, what: str) -> np.ndarray:
    with blaming(f"{what}: the input {key} is not an array"):
        array, dtype = np.asarray(value), spec.dtype
    if dtype == tf.string:
        return array
    if array.dtype.kind in "biufV":  # bfloat16 is a V.
        with np.errstate(all="ignore"):
            # A copy, since a generator may refill one array while earlier samples are held.
            converted = np.array(array, dtype.as_numpy_dtype, order="C")
        if dtype.is_floating or np.array_equal(converted, array):
            return converted
    raise ExportError(f"{what}: the input {key} must hold {dtype.name}, got {array.dtype}")


def _fits(spec: tf.TensorSpec, shape: tuple[int, ...]) -> bool:
    return bool(spec.shape.is_compatible_with(shape))


def _split(arrays: dict[str, np.ndarray], specs: Specs, what: str) -> list[dict[str, np.ndarray]]:
    """The arrays are one call, a stack of calls, or a batch for a model that takes one."""
    if all(_fits(specs[key], array.shape) for key, array in arrays.items()):
        return [arrays]
    (count, *others) = {array.shape[:1] for array in arrays.values()}
    for leading in () if others or not count else ((), (1,)):
        shapes = {key: (*leading, *array.shape[1:]) for key, array in arrays.items()}
        if all(_fits(specs[key], shape) for key, shape in shapes.items()):
            return [
                {key: array[number, ...].reshape(shapes[key]) for key, array in arrays.items()}
                for number in range(count[0])
            ]
    key = next(key for key, array in arrays.items() if not _fits(specs[key], array.shape))
    raise ExportError(
        f"{what}: the input {key} must have shape {specs[key].shape}, got {arrays[key].shape}. "
        "For several samples, stack every input along a new first axis"
    )
