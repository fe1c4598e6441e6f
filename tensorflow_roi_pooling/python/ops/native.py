"""The forward pass on the native kernels. It saves winners only if something will read them."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.checks import dims
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec


def can_take_directly(features: Sequence[Any], boxes: Boxes) -> bool:
    """Whether the kernels are loaded, and the call is an eager one with nothing to convert."""
    for value in (*features, boxes.coordinates):
        if not isinstance(value, tf.Tensor):
            return False
    for value in boxes[1:]:
        if value is not None and not isinstance(value, tf.Tensor):
            return False
    return (
        boxes.coordinates.dtype is tf.float32 and LIBRARY.ops is not None and tf.executing_eagerly()
    )


def extract(
    spec: RoiSpec,
    maps: Sequence[tf.Tensor],
    boxes: Boxes,
    validate: bool,
    return_argmax: bool,
    size: tf.Tensor | None = None,
) -> Sequence[tf.Tensor]:
    """Returns the output and, if `return_argmax`, the argmax after it."""
    regions = raw.Regions.of(spec, boxes)
    if size is not None:
        return [regions.extract(maps, validate, size)]
    is_training = private.is_watched(maps)
    if not is_training or spec.box_gradients or not tf.executing_eagerly():
        return _forward(regions, maps, validate, return_argmax, is_training)

    # Left to itself, an eager tape would keep the maps alive, and would fill a tensor of zeros as
    # the gradient of the winners. So it is shown only the output, and a lean backward function.
    with private.unrecorded():
        results = _forward(regions, maps, validate, return_argmax, is_training)
    map_shapes = [dims(tensor) for tensor in maps]
    winners = results[1:]
    private.record(
        "TfRoiExtract",
        results[0],
        maps,
        lambda grad: regions.feature_grad(map_shapes, grad, winners),
    )
    return results


def _forward(
    regions: raw.Regions,
    maps: Sequence[tf.Tensor],
    validate: bool,
    return_argmax: bool,
    is_training: bool,
) -> Sequence[tf.Tensor]:
    if return_argmax:
        return regions.extract_with_winners(maps, tf.int32, validate)
    if is_training and regions.spec.is_maximum:
        return regions.extract_with_winners(maps, raw.winner_dtype(regions.spec, maps), validate)
    return [regions.extract(maps, validate)]
