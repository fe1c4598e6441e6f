"""The gradients of the raw ops, which are closed under differentiation.

An average is linear in the maps, so TfRoiExtract and TfRoiFeatureGrad are each other's gradient.
Given its winners a maximum is linear too, with TfRoiSelect in the place of TfRoiExtract. A crop
is linear once its extrapolation value is 0.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python import portable, private
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.ops import native, raw

Gradients = dict[str, Any]
"""By the field of `RoiCall` that each belongs to."""


def _gradient_of(op_type: str) -> Callable[[Callable[..., Gradients]], Callable[..., Gradients]]:
    """Registers a function of an op, its call, the fields that need a gradient, and upstream."""
    raw_op = raw.RAW_OPS[op_type]

    def register(function: Callable[..., Gradients]) -> Callable[..., Gradients]:
        @tf.RegisterGradient(op_type)
        def in_input_order(op: tf.Operation, *upstream: tf.Tensor) -> list[tf.Tensor | None]:
            attributes, unwanted = raw_op.attributes_of(op), private.unwanted_gradients(op)
            fields = [field for field, _ in raw_op.input_roles(attributes)]
            wanted = {field for index, field in enumerate(fields) if index not in unwanted}
            grads = function(op, raw_op.read(attributes, op.inputs), wanted, *upstream)
            queues = {field: iter(tf.nest.flatten(value)) for field, value in grads.items()}
            return [next(queues[field]) if field in queues else None for field in fields]

        return function

    return register


@_gradient_of("TfRoiExtract")
@_gradient_of("TfRoiCrop")
@_gradient_of("TfRoiExtractWithWinners")
@_gradient_of("TfRoiSelect")
def _forward(op: tf.Operation, call: RoiCall, wanted: set[str], *upstream: tf.Tensor) -> Gradients:
    call, grads = call._replace(grad=upstream[0], validate_boxes=False), {}
    if "maps" in wanted and call.maps[0].dtype.is_floating:
        winners = call.winners
        # Saved winners would reach a loop's gradient through a list, which for their dtypes lies
        # on the host. Finding them again is faster.
        if len(upstream) == 2 and (call.winner_dtype == tf.int32 or not private.in_loop_gradient()):
            winners = op.outputs[1]
        if winners is None and call.spec.is_maximum:
            with private.unrecorded():
                winners = native.with_cheapest_winners(call)[1]
        # tf.shape gives a constant for a static shape, so the graph need not keep the maps.
        shapes = [tf.shape(tensor, tf.int32) for tensor in call.maps]
        grads["maps"] = raw.feature_grad(call._replace(map_shapes=shapes, winners=winners))
    return grads | _to_boxes(call, wanted)


@_gradient_of("TfRoiFeatureGrad")
def _feature_grad(_: Any, call: RoiCall, wanted: set[str], *upstream: tf.Tensor) -> Gradients:
    maps = [
        tf.zeros(shape, call.grad.dtype) if tensor is None else tensor
        for tensor, shape in zip(upstream, call.map_shapes, strict=True)
    ]
    # The sum of upstream * feature_grad(grad) equals that of grad * extract(upstream).
    spec = call.spec._replace(extrapolation_value=0.0)
    call = call._replace(spec=spec, maps=maps, output_size=call.run_time_size)
    linear = raw.extract if call.winners is None else raw.select
    return {"grad": linear(call), **_to_boxes(call, wanted)}


@_gradient_of("TfRoiBoxGrad")
def _box_grad(_: Any, call: RoiCall, wanted: set[str], upstream: tf.Tensor) -> Gradients:
    """Differentiates the portable path twice: no kernel has the mixed derivatives of a box."""
    # Copies, so that a tensor which fills two roles gets a gradient for each.
    sources = {"maps": call.maps, "boxes": call.boxes, "grad": call.grad}
    sources = tf.nest.map_structure(tf.identity, sources)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(sources)
        box_grad = portable.box_grad(call._replace(**sources))
    grads = tape.gradient(box_grad, sources, upstream, tf.UnconnectedGradients.ZERO)
    return dict(tf.nest.map_structure(tf.convert_to_tensor, grads))


def _to_boxes(call: RoiCall, wanted: set[str]) -> Gradients:
    if not call.spec.box_gradients or "boxes" not in wanted:
        return {}
    maps = [tf.cast(tensor, call.grad.dtype) for tensor in call.maps]
    return {"boxes": raw.box_grad(call._replace(maps=maps))}
