"""Fixes the sizes of a model's inputs, as if it had been traced with them."""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import tensorflow as tf

from tensorflow_roi_pooling.python.export import graphs, shape_inference
from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.saved_model import Model

Shapes: TypeAlias = Mapping[str, Iterable[int | None]]


def fix_shapes(model: Model, given: Shapes) -> None:
    """Changes each signature that has one of the inputs. The model's other methods stay general."""
    if not isinstance(given, Mapping):
        raise ExportError(f"shapes must be a dict from inputs' names to their sizes, got {given!r}")
    inputs = [pair for each in model.signatures.values() for pair in each.inputs.items()]
    fed, changed = _input_shapes(model), set()
    for name, sizes in given.items():
        shape = _read_shape(name, sizes)
        if not (tensors := {x.name for key, x in inputs if name in (key, f"{key}:0")}):
            names = ", ".join(sorted({key for key, _ in inputs})) or "none"
            raise ExportError(f"a shape is given for {name!r}, but the model's inputs are {names}")
        fed.update({tensor: _merged(name, fed[tensor], shape) for tensor in tensors})
        changed |= tensors

    signatures = [
        each
        for each in model.signatures.values()
        if any(info.name in changed for info in each.inputs.values())
    ]
    try:
        _record(model, signatures, fed)
    except ValueError as error:
        raise ExportError(f"the model cannot run on the given shapes: {error}") from error

    # `tf.saved_model.load` checks a signature's arguments against what the object graph says.
    graph, functions = model.meta.graph_def, model.meta.object_graph_def.concrete_functions
    for each in signatures:
        outputs = [name for info in each.outputs.values() for name in _tensors_of(info)]
        for node in graphs.needed_top_level(graph, outputs):
            for callee in (x.name for x in graphs.called_functions(node) if x.name in functions):
                _, keywords = functions[callee].canonicalized_input_signature.tuple_value.values
                for key, value in keywords.dict_value.fields.items():
                    if key in each.inputs and value.HasField("tensor_spec_value"):
                        value.tensor_spec_value.shape.CopyFrom(each.inputs[key].tensor_shape)


def infer(model: Model) -> dict[str, tf.TensorSpec]:
    """Records what follows from the inputs' shapes as they are. Describes each top-level tensor."""
    return _record(model, model.signatures.values(), _input_shapes(model))


def as_option(shape: tf.TensorShape) -> str:
    """As `--shape` takes it."""
    return ",".join("?" if size is None else str(size) for size in shape)


def _input_shapes(model: Model) -> dict[str, tf.TensorShape]:
    infos = (info for each in model.signatures.values() for info in each.inputs.values())
    return {info.name: tf.TensorShape(info.tensor_shape) for info in infos}


def _record(
    model: Model, signatures: Iterable[Any], fed: Mapping[str, tf.TensorShape]
) -> dict[str, tf.TensorSpec]:
    infos = [x for each in signatures for x in (*each.inputs.values(), *each.outputs.values())]
    tensors = {name for info in infos for name in _tensors_of(info)}
    wrappers = model.meta.object_graph_def.concrete_functions
    specs = shape_inference.record(model.meta.graph_def, fed, tensors, in_place=wrappers)
    for info in infos:
        if info.name in specs:
            info.tensor_shape.CopyFrom(specs[info.name].shape.as_proto())
    return specs


def _tensors_of(info: Any) -> list[str]:
    """A ragged tensor has several."""
    return [x.name for x in (info, *info.composite_tensor.components) if x.name]


def _read_shape(name: str, sizes: Any) -> tf.TensorShape:
    try:
        return tf.TensorShape([None if x is None or x == -1 else operator.index(x) for x in sizes])
    except (TypeError, ValueError) as error:
        raise ExportError(
            f"the shape of {name} must be a list of sizes, with None or -1 for one that stays "
            f"unknown, got {sizes!r}"
        ) from error


def _merged(name: str, known: tf.TensorShape, given: tf.TensorShape) -> tf.TensorShape:
    if known.is_compatible_with(given):
        return known.merge_with(given)
    start = f"the input {name} has shape [{as_option(known)}], and cannot take [{as_option(given)}]"
    if known.rank != given.rank:
        raise ExportError(f"{start}: it needs {known.rank} sizes, got {given.rank}")
    axis = next(
        n for n in range(known.rank) if not known[: n + 1].is_compatible_with(given[: n + 1])
    )
    raise ExportError(f"{start}: the model was saved with axis {axis} fixed at {known[axis]}")
