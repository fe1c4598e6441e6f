"""What each of this distribution's raw ops computes, in stock ops.

A node is read from its proto alone, so exporting works where the native library does not load.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python import portable
from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.methods import BOX_FORMATS, METHODS
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.portable.sweep import LanePolicy, default_lanes
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

Tensors = Sequence[tf.Tensor]

_ROI_ATTRIBUTES = {
    *RoiSpec._fields,
    *raw.OPTIONAL_INPUT_TYPES,
    "N",
    "T",
    "Twinners",
    "validate_boxes",
}


class Call(NamedTuple):
    """An RoI node and its inputs by role."""

    node: NodeDef
    spec: RoiSpec
    maps: list[tf.Tensor]
    boxes: Boxes
    rest: list[tf.Tensor]
    choose_lanes: LanePolicy

    def extraction(self) -> portable.Extraction:
        validate = "validate_boxes" in self.node.attr and self.node.attr["validate_boxes"].b
        return portable.Extraction(self.spec, self.maps, self.boxes, validate, self.choose_lanes)


def read_call(node: NodeDef, inputs: Tensors, choose_lanes: LanePolicy = default_lanes) -> Call:
    """Raises ValueError for a node that a later release of this library wrote."""
    values = {name: _value(node.attr[name]) for name in RoiSpec._fields if name in node.attr}
    spec = RoiSpec.from_attributes(values)
    unknown = [
        f"attribute {name}" for name in node.attr if name[0] != "_" and name not in _ROI_ATTRIBUTES
    ]
    for name, table in (("method", METHODS), ("box_format", BOX_FORMATS)):
        if getattr(spec, name) not in table:
            unknown.append(f"{name} {getattr(spec, name)}")
    if unknown:
        raise ValueError(f"its {unknown[0]} needs a later release of tensorflow_roi_pooling")
    counts = [len(_dtypes(node, name)) for name in raw.OPTIONAL_INPUT_TYPES]
    regions, maps, rest = raw.sort_operands(spec, node.attr["N"].i, counts, inputs)
    return Call(node, spec, maps, regions.as_boxes(), rest, choose_lanes)


def input_dtypes(node: NodeDef) -> list[tf.DType]:
    """The dtypes of the inputs of a node in `OUTPUT_NAMES`."""
    dtype = _dtypes(node, "T")
    if node.op not in _ROI_OPS:
        return dtype
    maps = [tf.int32] if node.op == "TfRoiFeatureGrad" else dtype
    grad = dtype if node.op.endswith("Grad") else []
    winners = _dtypes(node, "Twinners") if node.op in ("TfRoiSelect", "TfRoiFeatureGrad") else []
    per_box = [dtype for name in raw.OPTIONAL_INPUT_TYPES for dtype in _dtypes(node, name)]
    return [*maps * node.attr["N"].i, tf.float32, *per_box, *grad, *winners]


def compute(node: NodeDef, inputs: Tensors, choose_lanes: LanePolicy = default_lanes) -> Tensors:
    """The outputs of a node in `OUTPUT_NAMES`."""
    if node.op in _ROI_OPS:
        return _ROI_OPS[node.op](read_call(node, inputs, choose_lanes))
    (x,) = inputs
    if node.op == "KitTimeTwo":
        return [x + x]
    flat = tf.reshape(x, [-1])
    return [tf.reshape(tf.concat([flat[:1], tf.zeros_like(flat[1:])], 0), tf.shape(x))]


def _value(attribute: Any) -> Any:
    field = attribute.WhichOneof("value")
    return attribute.list.f if field in ("list", None) else getattr(attribute, field)


def _dtypes(node: NodeDef, name: str) -> list[tf.DType]:
    if name not in node.attr:
        return []
    attribute = node.attr[name]
    codes = [attribute.type] if attribute.HasField("type") else attribute.list.type
    return [tf.as_dtype(code) for code in codes]


def _extract_with_winners(call: Call) -> Tensors:
    output, winners = call.extraction().output_and_winners()
    (dtype,) = _dtypes(call.node, "Twinners") or [tf.int32]
    return [output, tf.cast(winners, dtype)]


def _linear(call: Call, winners: Tensors) -> tf.Tensor:
    extraction = call.extraction()
    return extraction.select(tf.cast(winners[0], tf.int32)) if winners else extraction.output()


def _feature_grad(call: Call) -> Tensors:
    grad, *winners = call.rest
    # The gradient of a linear map is the same everywhere. These zeros are never computed.
    maps = [
        tf.ensure_shape(tf.zeros(shape, grad.dtype), graphs.output_shape(call.node, position))
        for position, shape in enumerate(call.maps)
    ]
    with tf.GradientTape() as tape:
        tape.watch(maps)
        output = _linear(call._replace(maps=maps), winners)
    return list(tape.gradient(output, maps, grad))


def _box_grad(call: Call) -> Tensors:
    with tf.GradientTape() as tape:
        tape.watch(call.boxes.coordinates)
        output = _linear(call._replace(spec=call.spec._replace(box_gradients=True)), [])
    return [tape.gradient(output, call.boxes.coordinates, call.rest[0])]


_ROI_OPS: dict[str, Callable[[Call], Tensors]] = {
    "TfRoiExtract": lambda call: [call.extraction().output()],
    "TfRoiExtractWithWinners": _extract_with_winners,
    "TfRoiSelect": lambda call: [_linear(call, call.rest)],
    "TfRoiFeatureGrad": _feature_grad,
    "TfRoiBoxGrad": _box_grad,
}

OUTPUT_NAMES = {
    "TfRoiExtract": ("output",),
    "TfRoiExtractWithWinners": ("output", "winners"),
    "TfRoiSelect": ("output",),
    "TfRoiFeatureGrad": ("grad_features",),
    "TfRoiBoxGrad": ("grad_boxes",),
    "KitTimeTwo": ("y",),
    "KitZeroOut": ("y",),
}
"""The ops that can be replaced. Each output is one tensor, but the last may be a list."""
