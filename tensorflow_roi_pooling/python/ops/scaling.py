"""Applies to the boxes the scales that no attribute holds: `image_size`, and a varying scale."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.checks import Checks, dims
from tensorflow_roi_pooling.python.methods import Layout, corner_format
from tensorflow_roi_pooling.python.ops import arguments, precision, tensors
from tensorflow_roi_pooling.python.portable.arithmetic import is_finite
from tensorflow_roi_pooling.python.spec import RoiSpec


def apply(call: RoiCall, spatial_scale: Any, image_size: Any) -> RoiCall:
    """Scales the boxes, which round as they would in the kernels. `spatial_scale` may be None."""
    spec, boxes = call.spec, call.boxes
    if spec.needs_image_size:
        scales = check_image_size(spec.method, image_size)
    elif spatial_scale is None or spec.format.relative:
        return call
    else:
        scales = _spatial_scale(spec, spatial_scale)
    count = (dims(boxes) or [None])[-1]
    if spec.format.layout is not Layout.CORNERS:
        corners = spec.format.layout.corners(boxes[..., -4:-2], boxes[..., -2:])
        boxes = tf.concat(corners if count == 4 else [boxes[..., :-4], *corners], -1)
    corner = scales if spec.format.y_first else scales[::-1]
    # The ones are for an index column and an angle.
    factors = [1.0, *corner, *corner, *[1.0] * spec.kind.is_rotated]
    if count:
        boxes *= tf.stack(factors[-count:])
    else:
        boxes *= tf.stack(factors)[-tf.shape(boxes, tf.int32)[-1] :]
    spec = spec._replace(box_format=corner_format(spec.kind.axes, spec.format.y_first))
    return call._replace(spec=spec, boxes=boxes)


def check_image_size(method: str, value: Any) -> list[tf.Tensor]:
    expected = "image_size must be (height, width)"
    if value is None:
        raise ValueError(f"{method}: {expected} for relative boxes, got None")
    size = _to_float32(method, "image_size", value, expected)
    if not size.shape.is_compatible_with([2]):
        raise ValueError(f"{method}: {expected}, got {value!r}")
    return list(tf.unstack(_positive(method, size, f"{expected}, finite and positive"), 2))


def _spatial_scale(spec: RoiSpec, value: Any) -> list[Any]:
    if not tensors.holds_tensor(value):  # A number for each axis, which `arguments` has checked.
        return list(value)
    scale = _to_float32(spec.method, "spatial_scale", value, "spatial_scale must hold numbers")
    axes = spec.kind.axes
    if not scale.shape.is_compatible_with([]):
        arguments.check_scales(spec.method, scale.shape.is_compatible_with([axes]), value)
    if spec.kind.is_rotated and scale.shape.rank is None:
        scale = tf.reshape(scale, [])
    scale = _positive(spec.method, scale, "spatial_scale must be finite and positive")
    return list(tf.unstack(scale * tf.ones([axes]), axes))


def _to_float32(method: str, name: str, value: Any, expected: str) -> tf.Tensor:
    if isinstance(value, (list, tuple)) and tensors.holds_tensor(value):
        value = [_to_float32(method, name, part, expected) for part in value]
    tensor = tensors.to_tensor(method, name, value, None)
    precision.refuse_16_bits(method, name, tensor)
    if not tensors.is_real(tensor.dtype):
        raise ValueError(f"{method}: {expected}, got {value!r}")
    return tf.cast(tensor, tf.float32)


def _positive(method: str, values: tf.Tensor, expected: str) -> tf.Tensor:
    """Where assertions are dropped, a bad value becomes NaN, as then do the boxes' outputs."""
    known = tf.get_static_value(values)
    values = tf.stop_gradient(values)
    checks = Checks(method, at_run_time=True)
    if known is not None:
        checks.require(bool(np.all(np.isfinite(known) & (known > 0))), expected, ", got ", known)
        return values
    is_good = is_finite(values) & (values > 0.0)
    checks.require(tf.reduce_all(is_good), expected, ", got ", values)
    return tf.where(is_good, checks.after(values), math.nan)
