"""What a node computes: in stock ops, or for TensorFlow's crops also in this library's."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python import portable
from tensorflow_roi_pooling.python.export import calls, graphs, stock
from tensorflow_roi_pooling.python.export.calls import RoiNode, Tensors, dtypes_of
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.private import find_op_def

OWN_OPS = {
    "TfRoiExtract": ("output",),
    "TfRoiCrop": ("output",),
    "TfRoiExtractWithWinners": ("output", "winners"),
    "TfRoiSelect": ("output",),
    "TfRoiFeatureGrad": ("grad_features",),
    "TfRoiBoxGrad": ("grad_boxes",),
    "KitTimeTwo": ("y",),
    "KitZeroOut": ("y",),
}
"""This distribution's ops and their outputs. Each is one tensor, but the last may be a list."""

ALL_OPS = (*OWN_OPS, *stock.CROP_OPS)


def output_names(node: NodeDef) -> tuple[str, ...]:
    return OWN_OPS.get(node.op) or tuple(arg.name for arg in find_op_def(node.op).output_arg)


def input_dtypes(node: NodeDef) -> list[tf.DType]:
    if node.op in OWN_OPS:
        return calls.input_dtypes(node) if node.op in _PASSES else dtypes_of(node, "T")
    definition = find_op_def(node.op)
    attributes = {**{each.name: each.default_value for each in definition.attr}, **node.attr}
    return [tf.as_dtype(arg.type or attributes[arg.type_attr].type) for arg in definition.input_arg]


@dataclasses.dataclass(frozen=True)
class Portable:
    """Computes the nodes of `ALL_OPS` in stock ops, for one kind of runtime."""

    xla: bool
    assertions: bool
    """Without them bad boxes give NaN, as they do in XLA."""
    on_loop: Callable[[RoiNode], None] = lambda call: None
    """Is told of a call that needs the loop."""

    def __call__(self, node: NodeDef, inputs: Tensors) -> Tensors:
        if node.op in stock.CROP_OPS:
            call = stock.read_call(node, inputs)
            return stock.like_stock(node, _PASSES[call.op](self, call))
        if node.op in _PASSES:
            return _PASSES[node.op](self, calls.read_call(node, inputs))
        (x,) = inputs
        if node.op == "KitTimeTwo":
            return [x + x]
        flat = tf.reshape(x, [-1])
        return [tf.reshape(tf.concat([flat[:1], tf.zeros_like(flat[1:])], 0), tf.shape(x))]

    def extraction(self, call: RoiNode) -> portable.Extraction:
        if portable.needs_loop(call.spec, call.maps, call.boxes):
            self.on_loop(call)
        attributes = call.node.attr
        validate = self.assertions and "validate_boxes" in attributes
        validate = validate and attributes["validate_boxes"].b
        return portable.Extraction(
            call.spec, call.maps, call.boxes, validate, call.output_size, self.xla
        )


def natively(node: NodeDef, inputs: Tensors) -> Tensors:
    """Computes a node of `stock.CROP_OPS` on the kernels."""
    call = stock.read_call(node, inputs)
    regions = raw.Regions.of(call.spec, call.boxes)
    if call.op == "TfRoiCrop":
        outputs = [regions.extract(call.maps, size=call.output_size)]
    elif call.op == "TfRoiFeatureGrad":
        outputs = regions.feature_grad(call.maps, call.rest[0], [])
    else:
        outputs = [regions.box_grad(call.maps, call.rest[0])]
    return stock.like_stock(node, outputs)


def _extract(path: Portable, call: RoiNode) -> Tensors:
    return [path.extraction(call).output()]


def _extract_with_winners(path: Portable, call: RoiNode) -> Tensors:
    output, winners = path.extraction(call).output_and_winners()
    (dtype,) = dtypes_of(call.node, "Twinners") or [tf.int32]
    return [output, tf.cast(winners, dtype)]


def _linear(path: Portable, call: RoiNode, winners: Tensors) -> tf.Tensor:
    extraction = path.extraction(call)
    if not winners:
        return extraction.output()
    codes = tf.cast(winners[0], tf.int32)
    if winners[0].dtype == tf.uint16:
        codes = tf.where(tf.equal(codes, tf.uint16.max), -1, codes)
    return extraction.select(codes)


def _feature_grad(path: Portable, call: RoiNode) -> Tensors:
    grad, *winners = call.rest
    # The gradient of a linear map is the same everywhere. These zeros are never computed.
    maps = [
        tf.ensure_shape(tf.zeros(shape, grad.dtype), graphs.output_shape(call.node, position))
        for position, shape in enumerate(call.maps)
    ]
    with tf.GradientTape() as tape:
        tape.watch(maps)
        output = _linear(path, call._replace(maps=maps), winners)
    return list(tape.gradient(output, maps, grad))


def _box_grad(path: Portable, call: RoiNode) -> Tensors:
    with tf.GradientTape() as tape:
        tape.watch(call.boxes.coordinates)
        output = _linear(path, call._replace(spec=call.spec._replace(box_gradients=True)), [])
    return [tf.convert_to_tensor(tape.gradient(output, call.boxes.coordinates, call.rest[0]))]


_PASSES: dict[str, Callable[[Portable, RoiNode], Tensors]] = {
    "TfRoiExtract": _extract,
    "TfRoiCrop": _extract,
    "TfRoiExtractWithWinners": _extract_with_winners,
    "TfRoiSelect": lambda path, call: [_linear(path, call, call.rest)],
    "TfRoiFeatureGrad": _feature_grad,
    "TfRoiBoxGrad": _box_grad,
}
