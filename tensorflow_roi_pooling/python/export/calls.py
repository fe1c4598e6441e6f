"""Reads an RoI node from its proto alone, so that exporting needs no native library."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.methods import BOX_FORMATS, METHODS
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

Tensors = Sequence[tf.Tensor]

_ATTRIBUTES = {
    *RoiSpec._fields,
    *raw.OPTIONAL_INPUT_TYPES,
    *("N", "T", "Tfeatures", "Tsize", "Twinners", "validate_boxes"),
}


class RoiNode(NamedTuple):
    """What a node computes, as one of the raw ops, and its inputs by role."""

    op: str
    node: NodeDef
    spec: RoiSpec
    maps: list[tf.Tensor]
    boxes: Boxes
    rest: list[tf.Tensor]

    @property
    def output_size(self) -> tf.Tensor | None:
        """If the spec leaves that to run time."""
        if self.spec.bins:
            return None
        if self.op == "TfRoiCrop":
            return self.rest[0]
        return tf.shape(self.rest[0], tf.int32)[-1 - self.spec.kind.axes : -1]


def read_call(node: NodeDef, inputs: Tensors) -> RoiNode:
    """Raises ValueError for a node that a later release of this library wrote."""
    values = {name: _value(node.attr[name]) for name in RoiSpec._fields if name in node.attr}
    spec = RoiSpec.from_attributes(values)
    unknown = [
        f"attribute {name}" for name in node.attr if name[0] != "_" and name not in _ATTRIBUTES
    ]
    for name, table in (("method", METHODS), ("box_format", BOX_FORMATS)):
        if getattr(spec, name) not in table:
            unknown.append(f"{name} {getattr(spec, name)}")
    if unknown:
        raise ValueError(f"its {unknown[0]} needs a later release of tensorflow_roi_pooling")
    counts = [len(dtypes_of(node, name)) for name in raw.OPTIONAL_INPUT_TYPES]
    regions, maps, rest = raw.sort_operands(spec, node.attr["N"].i, counts, inputs)
    return RoiNode(node.op, node, spec, maps, regions.as_boxes(), rest)


def input_dtypes(node: NodeDef) -> list[tf.DType]:
    dtype = dtypes_of(node, "T")
    maps = [tf.int32] if node.op == "TfRoiFeatureGrad" else dtypes_of(node, "Tfeatures") or dtype
    grad = dtype if node.op.endswith("Grad") else []
    winners = dtypes_of(node, "Twinners") if node.op != "TfRoiExtractWithWinners" else []
    optional = [dtype for name in raw.OPTIONAL_INPUT_TYPES for dtype in dtypes_of(node, name)]
    size = dtypes_of(node, "Tsize")
    return [*maps * node.attr["N"].i, tf.float32, *optional, *grad, *winners, *size]


def dtypes_of(node: NodeDef, name: str) -> list[tf.DType]:
    """An attribute that is a type or a list of types, or is absent."""
    if name not in node.attr:
        return []
    attribute = node.attr[name]
    codes = [attribute.type] if attribute.HasField("type") else attribute.list.type
    return [tf.as_dtype(code) for code in codes]


def _value(attribute: Any) -> Any:
    field = attribute.WhichOneof("value")
    return attribute.list.f if field in ("list", None) else getattr(attribute, field)
