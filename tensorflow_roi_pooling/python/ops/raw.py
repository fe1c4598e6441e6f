"""The raw ops: a function that runs each on a `RoiCall`, and the table that describes them."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python import portable, private
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.methods import METHOD_WITH_IMAGE_META
from tensorflow_roi_pooling.python.spec import RoiSpec

# Arguments go by position, as keywords would cost an eager call several microseconds.


def extract(call: RoiCall) -> tf.Tensor:
    """The forward pass."""
    maps, spec, validate, dtype = call.maps, call.spec, call.validate_boxes, call.maps[0].dtype
    has_bytes = dtype is tf.uint8 or dtype is tf.bool
    if call.output_size is None and not has_bytes:
        return LIBRARY.ops.tf_roi_extract(maps, *_box_inputs(call), *spec, validate)
    size, dtype = _listed(call.output_size), tf.float32 if has_bytes else dtype
    output = LIBRARY.ops.tf_roi_crop(maps, *_box_inputs(call), size, dtype, *spec, validate)
    if size:
        private.mark_as_xla_constant(output, "output_size")
    return output


def extract_with_winners(call: RoiCall) -> Sequence[tf.Tensor]:
    """The forward pass of a maximum, and what each output chose."""
    return LIBRARY.ops.tf_roi_extract_with_winners(
        call.maps, *_box_inputs(call), *call.spec, call.winner_dtype, call.validate_boxes
    )


def select(call: RoiCall) -> tf.Tensor:
    """The forward pass of a maximum with its winners given, which is linear."""
    return LIBRARY.ops.tf_roi_select(call.maps, *_box_inputs(call), call.winners, *call.spec)


def feature_grad(call: RoiCall) -> list[tf.Tensor]:
    """The gradient to the maps."""
    grads = LIBRARY.ops.tf_roi_feature_grad(
        call.map_shapes, *_box_inputs(call), call.grad, _listed(call.winners), *call.spec
    )
    private.mark_as_xla_constant(grads[0], "feature_shapes")
    return list(grads)


def box_grad(call: RoiCall) -> tf.Tensor:
    """The gradient to the boxes."""
    return LIBRARY.ops.tf_roi_box_grad(call.maps, *_box_inputs(call), call.grad, *call.spec)


def _listed(tensor: tf.Tensor | None) -> tuple[tf.Tensor, ...]:
    """An optional input is a list of at most one tensor."""
    return () if tensor is None else (tensor,)


def _box_inputs(call: RoiCall) -> tuple[Any, ...]:
    indices, mask, levels, meta = call.box_indices, call.box_mask, call.levels, call.image_meta
    if indices is None and mask is None and levels is None and meta is None:
        return call.boxes, (), (), (), ()
    return call.boxes, _listed(indices), _listed(mask), _listed(levels), _listed(meta)


def unclustered(call: RoiCall) -> contextlib.AbstractContextManager[Any]:
    """A scope that keeps an op out of XLA's automatic clusters, if it must raise on a bad box."""
    if call.validate_boxes and not tf.executing_eagerly():
        return tf.xla.experimental.jit_scope(compile_ops=False)
    return contextlib.nullcontext()


class RawOp(NamedTuple):
    """How a node holds a `RoiCall`, and what computes its outputs: a tensor, or a sequence."""

    native: Callable[[RoiCall], Any]
    portable: Callable[[RoiCall, bool], Any]
    """Also takes whether XLA may get the graph."""
    inputs: Mapping[str, str | tf.DType]
    """In order, the field that each input fills, and its dtype or the attribute that holds that."""
    outputs: tuple[str, ...] = ("output",)
    own_attributes: Mapping[str, str] = {}
    """The field that each further attribute fills."""
    sums_channels: bool = False

    @property
    def attribute_names(self) -> set[str]:
        dtypes = (source for source in self.inputs.values() if isinstance(source, str))
        return {"N", "T", *RoiSpec._fields, *dtypes, *self.own_attributes}

    def attributes_of(self, op: tf.Operation) -> dict[str, Any]:
        return {name: op.get_attr(name) for name in self.attribute_names}

    def input_roles(self, attributes: Mapping[str, Any]) -> list[tuple[str, tf.DType]]:
        """The field and the dtype of each tensor that a node with these attributes takes."""
        roles = []
        for field, source in self.inputs.items():
            dtypes = attributes.get(source, []) if isinstance(source, str) else source
            repeats = attributes["N"] if field in _PER_MAP else 1
            roles += [(field, dtype) for dtype in tf.nest.flatten(dtypes) * repeats]
        return roles

    def read(self, attributes: Mapping[str, Any], inputs: Sequence[tf.Tensor]) -> RoiCall:
        """The call of a node. An attribute that it lacks has its default."""
        fields: dict[str, Any] = {field: [] for field in _PER_MAP}
        for (field, _), tensor in zip(self.input_roles(attributes), inputs, strict=True):
            fields[field] = [*fields[field], tensor] if field in _PER_MAP else tensor
        for name in self.own_attributes.keys() & attributes.keys():
            fields[self.own_attributes[name]] = attributes[name]
        options = {name: attributes[name] for name in RoiSpec._fields if name in attributes}
        if "image_meta" in fields:
            options["method"] = METHOD_WITH_IMAGE_META
        return RoiCall(RoiSpec.from_attributes(options), **fields)


_PER_MAP = ("maps", "map_shapes")
_BOXES = {
    "boxes": tf.float32,
    "box_indices": "Tindices",
    "box_mask": "Tmask",
    "levels": "Tlevels",
    "image_meta": "Tmeta",
}
_VALIDATES = {"validate_boxes": "validate_boxes"}

RAW_OPS = {
    "TfRoiExtract": RawOp(
        extract, portable.extract, {"maps": "T", **_BOXES}, own_attributes=_VALIDATES
    ),
    "TfRoiCrop": RawOp(
        extract,
        portable.extract,
        {"maps": "Tfeatures", **_BOXES, "output_size": "Tsize"},
        own_attributes=_VALIDATES,
    ),
    "TfRoiExtractWithWinners": RawOp(
        extract_with_winners,
        portable.extract_with_winners,
        {"maps": "T", **_BOXES},
        ("output", "winners"),
        {"Twinners": "winner_dtype", **_VALIDATES},
    ),
    "TfRoiSelect": RawOp(select, portable.extract, {"maps": "T", **_BOXES, "winners": "Twinners"}),
    "TfRoiFeatureGrad": RawOp(
        feature_grad,
        portable.feature_grad,
        {"map_shapes": tf.int32, **_BOXES, "grad": "T", "winners": "Twinners"},
        ("grad_features",),
    ),
    "TfRoiBoxGrad": RawOp(
        box_grad,
        portable.box_grad,
        {"maps": "T", **_BOXES, "grad": "T"},
        ("grad_boxes",),
        sums_channels=True,
    ),
}
