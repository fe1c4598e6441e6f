"""The gradients of the raw ops, which are closed under differentiation.

An average is linear in the maps, so TfRoiExtract and TfRoiFeatureGrad are each other's gradient.
Given its winners a maximum is linear too, with TfRoiSelect in the place of TfRoiExtract. A crop
is linear once its extrapolation value is 0.
"""

from collections.abc import Sequence

import tensorflow as tf

from tensorflow_roi_pooling.python import portable, private
from tensorflow_roi_pooling.python.ops import raw

Gradients = list[tf.Tensor | None]


@tf.RegisterGradient("TfRoiExtract")
@tf.RegisterGradient("TfRoiCrop")
def _extract_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    regions, maps, sizes = raw.read_operands(op, op.inputs)
    map_grads: Sequence[tf.Tensor | None] = [None] * len(maps)
    if maps[0].dtype.is_floating and any(_is_wanted(op, index) for index in range(len(maps))):
        winners = []
        if regions.spec.is_maximum:
            with private.unrecorded():
                dtype = raw.winner_dtype(regions.spec, maps)
                winners.append(regions.extract_with_winners(maps, dtype)[1])
        map_grads = _map_gradients(regions, maps, grad, winners)
    box_grad = _box_gradient(op, regions, maps, grad)
    return [*_in_input_order(regions, map_grads, box_grad), *[None] * len(sizes)]


@tf.RegisterGradient("TfRoiExtractWithWinners")
def _extract_with_winners_gradient(op: tf.Operation, grad: tf.Tensor, _: object) -> Gradients:
    regions, maps, _ = raw.read_operands(op, op.inputs)
    return _in_input_order(regions, _map_gradients(regions, maps, grad, [op.outputs[1]]), None)


@tf.RegisterGradient("TfRoiSelect")
def _select_gradient(op: tf.Operation, grad: tf.Tensor) -> Gradients:
    regions, maps, winners = raw.read_operands(op, op.inputs)
    return [*_in_input_order(regions, _map_gradients(regions, maps, grad, winners), None), None]


@tf.RegisterGradient("TfRoiFeatureGrad")
def _feature_grad_gradient(op: tf.Operation, *upstream: tf.Tensor) -> Gradients:
    regions, map_shapes, (grad, *winners) = raw.read_operands(op, op.inputs)
    maps = [
        tf.zeros(shape, grad.dtype) if tensor is None else tensor
        for tensor, shape in zip(upstream, map_shapes, strict=True)
    ]
    # The sum of upstream * feature_grad(grad) equals that of grad * extract(upstream).
    linear = regions._replace(spec=regions.spec._replace(extrapolation_value=0.0))
    box_grad = _box_gradient(op, linear, maps, grad)
    if winners:
        grad_grad = regions.select(maps, *winners)
    else:
        grad_grad = linear.extract(maps, size=_run_time_size(regions, grad))
    no_winner_grad = [None] * len(winners)
    return [*_in_input_order(regions, [None] * len(maps), box_grad), grad_grad, *no_winner_grad]


@tf.RegisterGradient("TfRoiBoxGrad")
def _box_grad_gradient(op: tf.Operation, upstream: tf.Tensor) -> Gradients:
    """Differentiates the portable path twice: no kernel has the mixed derivatives of a box."""
    regions, maps, (grad,) = raw.read_operands(op, op.inputs)
    # Nearest has the box gradient of bilinear.
    spec = regions.spec._replace(box_gradients=True, nearest=False)
    size = _run_time_size(regions, grad)
    # Copies, so that a tensor which fills two roles gets a gradient for each.
    sources = [tf.identity(tensor) for tensor in (*maps, regions.boxes, grad)]
    *maps, boxes, grad = sources
    with tf.GradientTape(watch_accessed_variables=False) as outer:
        outer.watch(sources)
        with tf.GradientTape(watch_accessed_variables=False) as inner:
            inner.watch(boxes)
            watched = regions._replace(boxes=boxes).as_boxes()
            output = portable.Extraction(spec, maps, watched, output_size=size).output()
        box_grad = inner.gradient(output, boxes, grad)
    zero = tf.UnconnectedGradients.ZERO
    results = outer.gradient(box_grad, sources, upstream, unconnected_gradients=zero)
    *map_grads, box_grad_grad, grad_grad = map(tf.convert_to_tensor, results)
    return [*_in_input_order(regions, map_grads, box_grad_grad), grad_grad]


def _is_wanted(op: tf.Operation, input_index: int) -> bool:
    """An eager tape says which gradients it will not use. A graph prunes them later."""
    return input_index not in private.unwanted_gradients(op)


def _run_time_size(regions: raw.Regions, grad: tf.Tensor) -> tf.Tensor | None:
    return None if regions.spec.bins else tf.shape(grad, tf.int32)[-1 - regions.spec.kind.axes : -1]


def _map_gradients(
    regions: raw.Regions, maps: Sequence[tf.Tensor], grad: tf.Tensor, winners: Sequence[tf.Tensor]
) -> list[tf.Tensor]:
    # tf.shape gives a constant for a static shape, so the graph need not keep the maps.
    return regions.feature_grad([tf.shape(tensor, tf.int32) for tensor in maps], grad, winners)


def _box_gradient(
    op: tf.Operation, regions: raw.Regions, maps: Sequence[tf.Tensor], grad: tf.Tensor
) -> tf.Tensor | None:
    if regions.spec.box_gradients and _is_wanted(op, len(maps)):
        return regions.box_grad([tf.cast(tensor, grad.dtype) for tensor in maps], grad)
    return None


def _in_input_order(
    regions: raw.Regions, map_grads: Sequence[tf.Tensor | None], box_grad: tf.Tensor | None
) -> Gradients:
    return [*map_grads, box_grad, *[None] * len(regions.optional_inputs())]
