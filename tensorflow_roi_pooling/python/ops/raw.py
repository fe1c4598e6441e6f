"""Calls the raw ops with a `RoiSpec` for their attributes, and reads one back from an op."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.checks import dims
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

OPTIONAL_INPUT_TYPES = ("Tindices", "Tmask", "Tlevels", "Tmeta")
"""The attributes that say whether a node has box_indices, box_mask, levels and image_meta."""

_MAX_UINT16_CELLS = 65535
# XLA needs the maps' shapes when it compiles. A stock op says so in REGISTER_XLA_OP, which a
# library cannot use, so each node says it instead.
_SHAPES_ARE_CONSTANT = tf.compat.v1.AttrValue(list={"s": [b"feature_shapes"]})
_SIZE_IS_CONSTANT = tf.compat.v1.AttrValue(list={"s": [b"output_size"]})
_ANYWHERE = contextlib.nullcontext()


class Regions(NamedTuple):
    """What all the raw ops of one call share, and a method that runs each of them."""

    spec: RoiSpec
    boxes: tf.Tensor
    # Each of these is empty, or holds one tensor.
    box_indices: Sequence[tf.Tensor] = ()
    box_mask: Sequence[tf.Tensor] = ()
    levels: Sequence[tf.Tensor] = ()
    image_meta: Sequence[tf.Tensor] = ()

    @classmethod
    def of(cls, spec: RoiSpec, boxes: Boxes) -> "Regions":
        return cls(spec, boxes[0], *[() if value is None else (value,) for value in boxes[1:]])

    def as_boxes(self) -> Boxes:
        return Boxes(self.boxes, *[values[0] if values else None for values in self[2:]])

    def optional_inputs(self) -> list[tf.Tensor]:
        return [*self.box_indices, *self.box_mask, *self.levels, *self.image_meta]

    # Arguments go by position, as keywords would cost an eager call several microseconds.

    def extract(
        self, maps: Sequence[tf.Tensor], validate: bool = False, size: tf.Tensor | None = None
    ) -> tf.Tensor:
        """The forward pass. `size` is the output's, if the spec leaves that to run time."""
        is_uint8 = maps[0].dtype is tf.uint8 and self.spec.kind.reads_bytes
        with _unclustered(validate):
            if size is None and not is_uint8:
                return LIBRARY.ops.tf_roi_extract(maps, *self[1:], *self.spec, validate)
            sizes = [] if size is None else [size]
            dtype = tf.float32 if is_uint8 else maps[0].dtype
            output = LIBRARY.ops.tf_roi_crop(maps, *self[1:], sizes, dtype, *self.spec, validate)
        if sizes and tf.is_symbolic_tensor(output):
            private.set_attribute(output.op, "_XlaCompileTimeConstantInputs", _SIZE_IS_CONSTANT)
        return output

    def extract_with_winners(
        self, maps: Sequence[tf.Tensor], dtype: tf.DType, validate: bool = False
    ) -> Sequence[tf.Tensor]:
        """The forward pass of a maximum, and what each output chose."""
        with _unclustered(validate):
            return LIBRARY.ops.tf_roi_extract_with_winners(
                maps, *self[1:], *self.spec, dtype, validate
            )

    def select(self, maps: Sequence[tf.Tensor], winners: tf.Tensor) -> tf.Tensor:
        """The forward pass of a maximum with its winners given, which is linear."""
        return LIBRARY.ops.tf_roi_select(maps, *self[1:], winners, *self.spec)

    def feature_grad(
        self, map_shapes: Sequence[Any], grad: tf.Tensor, winners: Sequence[tf.Tensor]
    ) -> list[tf.Tensor]:
        """The gradient to the maps. `winners` holds one tensor for a maximum, else none."""
        grads = LIBRARY.ops.tf_roi_feature_grad(map_shapes, *self[1:], grad, winners, *self.spec)
        if tf.is_symbolic_tensor(grads[0]):
            private.set_attribute(
                grads[0].op, "_XlaCompileTimeConstantInputs", _SHAPES_ARE_CONSTANT
            )
        return list(grads)

    def box_grad(self, maps: Sequence[tf.Tensor], grad: tf.Tensor) -> tf.Tensor:
        """The gradient to the boxes."""
        return LIBRARY.ops.tf_roi_box_grad(maps, *self[1:], grad, *self.spec)


class Operands(NamedTuple):
    """A raw op's inputs by role. Each op takes maps or their shapes, its regions, and the rest."""

    regions: Regions
    maps: list[tf.Tensor]
    rest: list[tf.Tensor]


def sort_operands(
    spec: RoiSpec, num_maps: int, optional_counts: Sequence[int], inputs: Sequence[tf.Tensor]
) -> Operands:
    """`optional_counts` are the lengths of `OPTIONAL_INPUT_TYPES`."""
    boxes, *rest = inputs[num_maps:]
    optional = [[rest.pop(0) for _ in range(count)] for count in optional_counts]
    return Operands(Regions(spec, boxes, *optional), list(inputs[:num_maps]), rest)


def read_operands(op: tf.Operation, inputs: Sequence[tf.Tensor]) -> Operands:
    """Sorts `inputs`, which are those of `op` or stand in for them."""
    spec = RoiSpec.from_attributes({field: op.get_attr(field) for field in RoiSpec._fields})
    counts = [len(op.get_attr(name)) for name in OPTIONAL_INPUT_TYPES]
    return sort_operands(spec, op.get_attr("N"), counts, inputs)


def winner_dtype(spec: RoiSpec, maps: Sequence[tf.Tensor]) -> tf.DType:
    """The cheapest dtype for winners that only the gradient reads.

    Never int32, which TensorFlow moves to host memory between eager ops and between functions.
    """
    match spec.kind.grid, dims(maps[0]):
        case Grid.CELLS, (_, int(height), int(width), _) if height * width <= _MAX_UINT16_CELLS:
            return tf.uint16
    return tf.uint32


def _unclustered(validate: bool) -> contextlib.AbstractContextManager[Any]:
    """Keeps an op that must raise on a bad box out of XLA's automatic clusters, where it cannot."""
    if validate and not tf.executing_eagerly():
        return tf.xla.experimental.jit_scope(compile_ops=False)
    return _ANYWHERE
