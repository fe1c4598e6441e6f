"""What a node computes: in stock ops, or for TensorFlow's own ops also in this library's.

Nodes are read from their protos alone, so that exporting needs no native library.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.export import builtin_nms, graphs, stock, suppression
from tensorflow_roi_pooling.python.export.errors import refuse_later_release
from tensorflow_roi_pooling.python.export.graphs import Tensors
from tensorflow_roi_pooling.python.masks import native as native_masks
from tensorflow_roi_pooling.python.masks import portable as portable_masks
from tensorflow_roi_pooling.python.methods import BOX_FORMATS, METHODS
from tensorflow_roi_pooling.python.nms import native as native_nms
from tensorflow_roi_pooling.python.nms import pairs
from tensorflow_roi_pooling.python.nms import portable as portable_nms
from tensorflow_roi_pooling.python.ops.raw import RAW_OPS, RawOp
from tensorflow_roi_pooling.python.private import find_op_def


def _zero_out(x: tf.Tensor) -> tf.Tensor:
    flat = tf.reshape(x, [-1])
    return tf.reshape(tf.concat([flat[:1], tf.zeros_like(flat[1:])], 0), tf.shape(x))


class _PlainOp(NamedTuple):
    """An op with one output."""

    compute: Callable[..., tf.Tensor]
    """Takes the inputs, the attributes that the node has, and whether XLA may run the result."""
    inputs: tuple[tf.DType | None, ...]
    """None stands for the attribute T."""
    attributes: tuple[str, ...]
    output: str


_PLAIN_OPS = {
    "KitTimeTwo": _PlainOp(lambda x, *_, xla: x + x, (None,), ("T",), "y"),
    "KitZeroOut": _PlainOp(lambda x, *_, xla: _zero_out(x), (None,), ("T",), "y"),
    pairs.OP: _PlainOp(
        lambda *x, xla: pairs.portable(*x), (tf.float32,) * 2, ("clockwise",), "iou"
    ),
    native_masks.OP: _PlainOp(portable_masks.paste, (tf.float32,) * 4, ("T",), "images"),
}

OWN_OPS = (*RAW_OPS, native_nms.OP, *_PLAIN_OPS)
STOCK_OPS = (*stock.CROP_OPS, *suppression.STOCK_OPS)
ALL_OPS = (*OWN_OPS, *stock.CROP_OPS, suppression.COMBINED)
"""What every format replaces. Only TFLite's own suppression of one class differs from ours."""


def describe(node: NodeDef) -> tuple[list[tf.DType], tuple[str, ...]]:
    """The dtypes of a node's inputs, and the names of its outputs. The last may be a list."""
    attributes = graphs.attributes_of(node)
    if op := RAW_OPS.get(node.op):
        return [dtype for _, dtype in op.input_roles(attributes)], op.outputs
    if node.op == native_nms.OP:
        return list(native_nms.input_dtypes(attributes).values()), native_nms.OUTPUTS
    if plain := _PLAIN_OPS.get(node.op):
        return [dtype or attributes["T"] for dtype in plain.inputs], (plain.output,)
    names = tuple(arg.name for arg in find_op_def(node.op).output_arg)
    return graphs.dtypes_of(node, "input_arg"), names


def output_names(node: NodeDef, count: int) -> list[str]:
    """What a function calls the `count` tensors that a node gives."""
    if node.op not in OWN_OPS:
        outputs = graphs.arguments_of(node, "output_arg").items()
        return [f"{node.name}:{name}:{n}" for name, dtypes in outputs for n in range(len(dtypes))]
    _, (*singles, last) = describe(node)
    listed = (f"{last}:{position}" for position in range(count - len(singles)))
    return [f"{node.name}:{name}" for name in (*(f"{name}:0" for name in singles), *listed)]


@dataclasses.dataclass(frozen=True)
class Portable:
    """Computes the nodes of `OWN_OPS` and `STOCK_OPS` in stock ops, for one kind of runtime."""

    xla: bool
    assertions: bool
    """Without them bad boxes give NaN, as they do in XLA."""
    keep: builtin_nms.Keep | None = None
    """The runtime's own suppression, if it is to be used."""
    intercept: Callable[[NodeDef, RawOp, RoiCall], tf.Tensor | None] = lambda *_: None
    """May give a call's output in another way, or refuse the call with a ValueError."""

    def __call__(self, node: NodeDef, inputs: Tensors) -> Tensors:
        if plain := _PLAIN_OPS.get(node.op):
            given = graphs.attributes_of(node)
            refuse_later_release(
                [f"attribute {x}" for x in sorted(given.keys() - plain.attributes)]
            )
            return [
                plain.compute(
                    *inputs, *(given[x] for x in plain.attributes if x in given), xla=self.xla
                )
            ]
        if node.op in suppression.OPS:
            run = self.keep and functools.partial(builtin_nms.suppress, keep=self.keep)
            return suppression.compute(node, inputs, run or portable_nms.suppress)
        if node.op in stock.CROP_OPS:
            return stock.like_stock(node, self._run(node, *stock.read_call(node, inputs)))
        return self._run(node, *_read_call(node, inputs))

    def _run(self, node: NodeDef, op: RawOp, call: RoiCall) -> Tensors:
        # The gradient to the maps takes their shapes from these zeros, and never computes them.
        maps = call.maps or [
            tf.ensure_shape(tf.zeros(shape, call.grad.dtype), graphs.output_shape(node, position))
            for position, shape in enumerate(call.map_shapes)
        ]
        call = call._replace(maps=maps, validate_boxes=call.validate_boxes and self.assertions)
        output = self.intercept(node, op, call)
        return tf.nest.flatten(op.portable(call, self.xla) if output is None else output)


def natively(node: NodeDef, inputs: Tensors) -> Tensors:
    """Computes a node of `STOCK_OPS` on the kernels."""
    if node.op in suppression.OPS:
        return suppression.compute(node, inputs, native_nms.suppress)
    op, call = stock.read_call(node, inputs)
    return stock.like_stock(node, tf.nest.flatten(op.native(call)))


def upper_bound(node: NodeDef, inputs: Tensors) -> Tensors:
    """`tf.searchsorted`, which finds the images of ragged boxes, and which the converters lack."""
    (splits, values), dtype = inputs, graphs.attributes_of(node)["out_type"]
    is_passed = tf.expand_dims(splits, 1) <= tf.expand_dims(values, 2)
    return [tf.cast(tf.reduce_sum(tf.cast(is_passed, tf.int32), 2), dtype)]


def _read_call(node: NodeDef, inputs: Tensors) -> tuple[RawOp, RoiCall]:
    """Raises ValueError for a node that a later release of this library wrote."""
    op, attributes = RAW_OPS[node.op], graphs.attributes_of(node)
    unknown = [f"attribute {name}" for name in sorted(attributes.keys() - op.attribute_names)]
    call = op.read(attributes, inputs)
    for name, table in (("method", METHODS), ("box_format", BOX_FORMATS)):
        if getattr(call.spec, name) not in table:
            unknown.append(f"{name} {getattr(call.spec, name)}")
    refuse_later_release(unknown)
    return op, call
