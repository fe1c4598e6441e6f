"""Calls the raw ops with a `RoiSpec` for their attributes, and reads one back from an op."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.ops import shapes
from tensorflow_roi_pooling.python.spec import RoiSpec

_MAX_UINT16_CELLS = 65535
# XLA needs the maps' shapes when it compiles. A stock op says so in REGISTER_XLA_OP, which a
# library cannot use, so each node says it instead.
_SHAPES_ARE_CONSTANT = tf.compat.v1.AttrValue(list={"s": [b"feature_shapes"]})


class Regions(NamedTuple):
    """What all the raw ops of one call share. Each method runs one of them."""

    spec: RoiSpec
    boxes: tf.Tensor
    box_indices: list[tf.Tensor]
    """Empty, or one tensor."""

    # Arguments go by position, as keywords would cost an eager call several microseconds.

    def extract(self, maps: Sequence[tf.Tensor], validate: bool = False) -> tf.Tensor:
        """The forward pass."""
        return LIBRARY.ops.tf_roi_extract(
            maps, self.boxes, self.box_indices, [], [], *self.spec, validate
        )

    def extract_with_winners(
        self, maps: Sequence[tf.Tensor], dtype: tf.DType, validate: bool = False
    ) -> Sequence[tf.Tensor]:
        """The forward pass of a maximum, and what each output chose."""
        return LIBRARY.ops.tf_roi_extract_with_winners(
            maps, self.boxes, self.box_indices, [], [], *self.spec, dtype, validate
        )

    def select(self, maps: Sequence[tf.Tensor], winners: tf.Tensor) -> tf.Tensor:
        """The forward pass of a maximum with its winners given, which is linear."""
        return LIBRARY.ops.tf_roi_select(
            maps, self.boxes, self.box_indices, [], [], winners, *self.spec
        )

    def feature_grad(
        self, map_shapes: Sequence[Any], grad: tf.Tensor, winners: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        """The gradient to the maps. `winners` holds one tensor for a maximum, else none."""
        grads = LIBRARY.ops.tf_roi_feature_grad(
            map_shapes, self.boxes, self.box_indices, [], [], grad, winners, *self.spec
        )
        if tf.is_symbolic_tensor(grads[0]):
            grads[0].op._set_attr("_XlaCompileTimeConstantInputs", _SHAPES_ARE_CONSTANT)
        return list(grads)

    def box_grad(self, maps: Sequence[tf.Tensor], grad: tf.Tensor) -> tf.Tensor:
        """The gradient to the boxes."""
        return LIBRARY.ops.tf_roi_box_grad(
            maps, self.boxes, self.box_indices, [], [], grad, *self.spec
        )


class Operands(NamedTuple):
    """A raw op's inputs by role. Each op takes maps or their shapes, boxes, indices, the rest."""

    regions: Regions
    maps: list[tf.Tensor]
    rest: list[tf.Tensor]


def read_operands(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> Operands:
    """Sorts `inputs`, which are those of `op` or stand in for them."""
    values = (op.get_attr(field) for field in RoiSpec._fields)
    spec = RoiSpec._make(value.decode() if isinstance(value, bytes) else value for value in values)
    num_maps = op.get_attr("N")
    end = num_maps + 1 + len(op.get_attr("Tindices"))
    regions = Regions(spec, inputs[num_maps], list(inputs[num_maps + 1 : end]))
    return Operands(regions, list(inputs[:num_maps]), list(inputs[end:]))


def is_maximum(spec: RoiSpec) -> bool:
    """Whether the op takes a maximum, so that its derivatives need winners."""
    has_mode = spec.method in ("roi_align", "multilevel_roi_align")
    return spec.method == "roi_pooling" or (has_mode and spec.mode == "max")


def winner_dtype(spec: RoiSpec, maps: Sequence[tf.Tensor]) -> tf.DType:
    """The cheapest dtype for winners that only the gradient reads.

    Never int32, which TensorFlow moves to host memory between eager ops and between functions.
    """
    match spec.method, shapes.dims(maps[0]):
        case "roi_pooling", (_, int(height), int(width), _) if height * width <= _MAX_UINT16_CELLS:
            return tf.uint16
    return tf.uint32
