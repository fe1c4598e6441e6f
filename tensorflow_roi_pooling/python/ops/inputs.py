"""Turns every accepted form of features and boxes into the tensors that the raw ops take."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python import rules
from tensorflow_roi_pooling.python.call import PER_BOX_FIELDS, RoiCall
from tensorflow_roi_pooling.python.checks import AnySize, Checks, describe, dims, same
from tensorflow_roi_pooling.python.methods import METHODS, Grid
from tensorflow_roi_pooling.python.ops import precision
from tensorflow_roi_pooling.python.ops.tensors import FLOAT_DTYPES, is_real, to_tensor, with_layout
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.spec import RoiSpec

_INDEX_DTYPES = (tf.int32, tf.int64)

# For each argument with a value for each box: its dtypes in words, a test of them, and the dtype
# of Python's own numbers.
_PER_BOX = {
    "box_indices": ("int32 or int64", _INDEX_DTYPES.__contains__, tf.int64),
    "levels": ("int32 or int64", _INDEX_DTYPES.__contains__, tf.int64),
    "box_mask": ("bool", lambda dtype: dtype.is_bool, tf.bool),
    "labels": ("floats or integers", is_real, tf.float32),
}


class _DenseBoxes(NamedTuple):
    """Boxes as one dense tensor. The other fields are set if they came as a list or ragged."""

    coordinates: tf.Tensor
    indices: tf.Tensor | None = None
    row_splits: tf.Tensor | None = None


def convert_maps(method: str, features: Sequence[Any], dtype: tf.DType | None) -> list[tf.Tensor]:
    """Returns the maps as tensors of one dtype that the kernels read. `dtype` is the output's."""
    maps, dtypes = list(features), FLOAT_DTYPES if dtype is None else (dtype, tf.float64)
    first: Any = None
    for number, value in enumerate(maps):
        if not isinstance(value, tf.Tensor) or (own := value.dtype) not in dtypes:
            maps[number] = _convert_map(method, value, dtypes)
            own = maps[number].dtype
        first = first or own
        if own is not first and own != first:
            raise TypeError(
                f"{method}: features must all have one dtype, got {first.name} and {own.name}"
            )
    return maps


def _convert_map(method: str, value: Any, dtypes: Sequence[tf.DType]) -> tf.Tensor:
    """Copies a map only if the kernels cannot read it, or would round more than the output does."""
    tensor = to_tensor(method, "features", value, tf.float32)
    if tensor.dtype in dtypes:
        return tensor
    kind = METHODS[method]
    if kind.reads_bytes and (tensor.dtype is tf.uint8 or tensor.dtype is tf.bool):
        return tensor
    if kind.grid is not Grid.POINTS:
        expected = "be float16, bfloat16, float32 or float64"
        expected += ", or uint8 or bool" if kind.reads_bytes else ""
    elif is_real(tensor.dtype):
        return tf.cast(tensor, tf.float64 if dtypes[0] is tf.float64 else tf.float32)
    else:
        expected = "hold floats, integers or bools"
    raise TypeError(f"{method}: features must {expected}, got {tensor.dtype.name}")


def to_channels_last(spec: RoiSpec, maps: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    checks = Checks(spec.method, at_run_time=True)
    for tensor in maps:
        rules.check_map_rank(checks, checks.shape(tensor), ["channels", *spec.kind.axis_names])
    order = [0, *range(2, spec.kind.axes + 2), 1]
    return [tf.transpose(tensor, order) for tensor in checks.after(maps)]


def convert_boxes(given: RoiCall) -> tuple[RoiCall, tf.Tensor | None]:
    """Converts a call's boxes as the user gave them. Also returns ragged boxes' row splits."""
    spec, method = given.spec, given.spec.method
    checks = Checks(method, at_run_time=True)
    boxes, labels = _split_dict(method, given.boxes)
    is_ragged = isinstance(boxes, tf.RaggedTensor)
    if is_ragged or _is_list_of_matrices(boxes):
        if given.box_indices is not None:
            raise ValueError(
                f"{method}: box_indices must be None when boxes are grouped by image, "
                f"got {type(given.box_indices).__name__}"
            )
        rows = (_from_ragged if is_ragged else _from_list)(checks, spec, boxes)
        if given.maps:
            rules.check_groups(
                checks, _count_groups(rows.row_splits), checks.shape(given.maps[0])[0]
            )
    else:
        rows = _DenseBoxes(_from_dense(spec, boxes, has_indices=given.box_indices is not None))

    fields: dict[str, Any] = {"box_indices": rows.indices}
    for name in PER_BOX_FIELDS:
        if (value := getattr(given, name)) is not None:
            fields[name] = _per_box(checks, method, name, value, rows)
    if labels is not None:
        labels = _per_box(checks, method, "labels", labels, rows)
        fields["box_mask"] = _mask_padding(checks, labels, fields.get("box_mask"), rows.coordinates)
    call = given._replace(boxes=checks.after(rows.coordinates), **fields)
    return call, rows.row_splits if is_ragged else None


def _split_dict(method: str, boxes: Any) -> tuple[Any, Any]:
    """The boxes and labels of Keras's dict."""
    if not isinstance(boxes, Mapping):
        return boxes, None
    if "boxes" not in boxes:
        raise ValueError(f"{method}: a dict of boxes must have the key 'boxes', got {list(boxes)}")
    return boxes["boxes"], boxes.get("labels")


def _mask_padding(
    checks: Checks, labels: tf.Tensor, mask: tf.Tensor | None, coordinates: tf.Tensor
) -> tf.Tensor:
    """The mask, less the boxes whose label is -1."""
    shape = dims(labels)
    if shape and len(shape) == coordinates.shape.rank and shape[-1] == 1:
        labels = labels[..., 0]
    rules.check_per_box(checks, "labels", labels, coordinates)
    is_labelled = tf.not_equal(tf.cast(labels, tf.float32), -1.0)
    if mask is None:
        return is_labelled
    rules.check_per_box(checks, "box_mask", mask, coordinates)  # Or it might broadcast.
    return tf.logical_and(checks.after(mask), is_labelled)


def to_coordinates(method: str, boxes: Any, name: str = "boxes") -> tf.Tensor:
    tensor = to_tensor(method, name, boxes, tf.float32)
    if tensor.dtype is tf.float32:
        return tensor
    precision.refuse_16_bits(method, name, tensor)
    if not is_real(tensor.dtype):
        raise TypeError(f"{method}: {name} must hold floats or integers, got {tensor.dtype.name}")
    return tf.cast(tensor, tf.float32)


def to_box_mask(method: str, value: Any) -> tf.Tensor:
    mask = to_tensor(method, "box_mask", value, tf.bool)
    if not (mask.dtype.is_bool or mask.shape.num_elements() == 0):  # An empty array is float.
        raise TypeError(f"{method}: box_mask must be bool, got {mask.dtype.name}")
    return tf.cast(mask, tf.bool)


def _from_dense(spec: RoiSpec, boxes: Any, has_indices: bool) -> tf.Tensor:
    """An array made of empty lists lacks the axes inside them, which this puts back."""
    tensor, columns = to_coordinates(spec.method, boxes), spec.kind.columns
    match dims(tensor):
        case (0,) | (0, 0):
            return tf.reshape(tensor, [0, columns if has_indices else columns + 1])
        case (int(batch), 0) | (int(batch), 0, 0):
            return tf.reshape(tensor, [batch, 0, columns])
    return tensor


def _is_list_of_matrices(boxes: Any) -> bool:
    """Tells one tensor or array for each image from a nested list that spells one tensor."""
    if not isinstance(boxes, (list, tuple)):
        return False
    shapes = (tf.TensorShape(item.shape) for item in boxes if hasattr(item, "shape"))
    return any(shape.rank not in (0, 1) or shape.num_elements() == 0 for shape in shapes)


def _from_list(checks: Checks, spec: RoiSpec, boxes: Sequence[Any]) -> _DenseBoxes:
    columns = spec.kind.columns
    groups, lengths = [], []
    for image, item in enumerate(boxes):
        group = to_coordinates(spec.method, item)
        if dims(group) in ((0,), (0, 0)):
            group = tf.reshape(group, [0, columns])
        groups.append(with_layout(spec.method, f"boxes[{image}]", group, ("num_boxes", columns)))
        lengths.append(checks.shape(groups[-1])[0])
    indices = [tf.fill([n], tf.constant(image, tf.int64)) for image, n in enumerate(lengths)]
    return _DenseBoxes(tf.concat(groups, 0), tf.concat(indices, 0), _splits(lengths))


def _from_ragged(checks: Checks, spec: RoiSpec, boxes: tf.RaggedTensor) -> _DenseBoxes:
    columns = spec.kind.columns
    expected = f"ragged boxes must have shape [batch, None, {columns}], got "
    got = describe(boxes.shape) if boxes.shape.rank else None
    values = to_coordinates(spec.method, boxes.flat_values)
    if boxes.shape.rank == 2:  # As tf.ragged.constant([[], []]) is, which holds no boxes.
        checks.require(same(checks.shape(values)[0], 0), expected, got)
        values = tf.reshape(checks.after(values), [0, columns])
    else:
        checks.require(boxes.shape.is_compatible_with([None, None, columns]), expected, got)
        if boxes.ragged_rank == 2:  # As tf.ragged.constant makes them by default.
            values = _whole_rows(checks, values, boxes.values.row_splits, columns, expected)
        values = tf.ensure_shape(values, [None, columns])
    # Not value_rowids(), whose shape depends on data, which XLA cannot compile.
    splits = boxes.row_splits
    rows = tf.range(tf.shape(values, splits.dtype)[0])
    indices = tf.searchsorted(splits, rows, side="right", out_type=tf.int64) - 1
    return _DenseBoxes(values, indices, splits)


def _whole_rows(
    checks: Checks, numbers: tf.Tensor, splits: tf.Tensor, columns: int, expected: str
) -> tf.Tensor:
    """[boxes, columns]. Where assertions are dropped, a row of another length becomes NaN."""
    starts, lengths = splits[:-1], splits[1:] - splits[:-1]
    is_whole = tf.equal(lengths, columns)
    checks.require(tf.reduce_all(is_whole), expected, "rows of lengths ", lengths)
    positions = starts[:, None] + tf.range(1, columns + 1, dtype=splits.dtype)
    positions *= tf.cast(is_whole, splits.dtype)[:, None]
    return tf.gather_nd(tf.concat([[math.nan], numbers], 0), positions[:, :, None])


def _per_box(checks: Checks, method: str, name: str, value: Any, rows: _DenseBoxes) -> tf.Tensor:
    """Converts an argument with a value for each box: flat, or grouped as the boxes are."""
    expected, is_allowed, list_dtype = _PER_BOX[name]

    def convert(part: Any) -> tf.Tensor:
        tensor = to_tensor(method, name, part, list_dtype)
        if is_allowed(tensor.dtype):
            return tensor
        # An array made of empty lists is float, whatever it was meant to be.
        if 0 in (tensor.shape.num_elements(), rows.coordinates.shape.num_elements()):
            return tf.cast(tensor, list_dtype)
        raise TypeError(f"{method}: {name} must be {expected}, got {tensor.dtype.name}")

    if rows.indices is None:
        return convert(value)
    if isinstance(value, tf.RaggedTensor):
        _check_same_groups(checks, name, value.row_splits, rows)
        return convert(value.flat_values)
    if isinstance(value, (list, tuple)) and any(map(_is_group, value)):
        groups = [convert(part) for part in value]
        _check_same_groups(checks, name, _splits([checks.shape(g)[0] for g in groups]), rows)
        is_uniform = len({group.dtype for group in groups}) == 1
        return tf.concat(groups if is_uniform else [tf.cast(g, list_dtype) for g in groups], 0)
    return convert(value)


def _is_group(item: Any) -> bool:
    if hasattr(item, "shape"):
        return bool(tf.TensorShape(item.shape).rank != 0)
    return isinstance(item, (list, tuple))


def _splits(lengths: Sequence[AnySize]) -> tf.Tensor:
    return tf.cumsum(tf.stack([0, *lengths]))


def _count_groups(splits: tf.Tensor) -> AnySize:
    return sizes_of(splits, 1)[0] - 1


def _check_same_groups(checks: Checks, name: str, splits: tf.Tensor, rows: _DenseBoxes) -> None:
    splits, wanted = tf.cast(splits, tf.int64), tf.cast(rows.row_splits, tf.int64)
    groups, wanted_groups = _count_groups(splits), _count_groups(wanted)
    checks.require(
        same(groups, wanted_groups),
        *(f"{name} must have one entry for each of the ", wanted_groups, " images, got ", groups),
    )
    checks.require(
        tf.reduce_all(tf.equal(checks.after(splits), wanted)),
        *(f"{name} must be grouped as boxes are, with row splits ", wanted, ", got ", splits),
    )
