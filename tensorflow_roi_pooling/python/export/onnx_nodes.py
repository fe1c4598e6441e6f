"""ONNX's own RoiAlign and MaxRoiPool where they mean the same as our ops, and reducing scatters.

tf2onnx converts a TensorFlow graph, so each ONNX node travels through it disguised as a PyFunc
whose token describes it. No optimiser folds a PyFunc, and a model with real ones is refused.

ONNX has no padding or bad boxes, and ONNX Runtime fails on them. So a node is given only the
boxes that read its map, and the others get their zeros or NaN afterwards.
"""

import json
import math
from typing import Any

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.errors import ConversionError, refusal
from tensorflow_roi_pooling.python.export.graphs import Tensors
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.portable.boxes import Regions, place
from tensorflow_roi_pooling.python.portable.extraction import needs_loop, shape_output
from tensorflow_roi_pooling.python.portable.shapes import sizes_of
from tensorflow_roi_pooling.python.spec import RoiSpec

CARRIER_OP = "PyFunc"
SCATTERS = {
    **dict.fromkeys(("ScatterNd", "TensorScatterAdd", "TensorScatterSub"), "add"),
    "TensorScatterMax": "max",
    "TensorScatterMin": "min",
}
"""How each combines the values at a repeated index."""

_MAX_POOLING_CORNER = 2.0**22  # ONNX Runtime turns corners into int32, unchecked.
_MAX_SAMPLES = 2.0**22  # ONNX Runtime tabulates all the samples of a box, in 32 bytes each.


def _has_node(call: RoiCall) -> bool:
    """ONNX's max mode is another function, and its geometry would be float64 for float64 maps."""
    spec = call.spec
    if spec.kind.position_sensitive or spec.kind.axes != 2 or call.maps[0].dtype == tf.float64:
        return False
    if spec.is_maximum:  # TensorRT lacks MaxRoiPool, so it serves only to avoid the loop.
        return spec.kind.grid is Grid.CELLS and needs_loop(call)
    return spec.kind.grid is Grid.SAMPLES


def extract(_: NodeDef, op: raw.RawOp, call: RoiCall) -> tf.Tensor | None:
    """A forward pass with one ONNX node for each map, or None if no node means the same."""
    if op.native is not raw.extract or not _has_node(call):
        return None
    spec, dtype = call.spec, call.maps[0].dtype
    regions = place(call)[1]
    reads, is_nan = _triage(spec, regions)
    corners = tf.transpose(tf.gather(tf.concat([regions.near, regions.far], 0), [1, 0, 3, 2]))
    channels = sizes_of(call.maps[0], 4)[3]
    crop_shape = [channels, spec.output_height, spec.output_width]
    known_shape = [None, *(size if isinstance(size, int) else None for size in crop_shape)]

    # A crop of zeros, a crop of NaN, and then the crops of each map's boxes.
    crops = [tf.broadcast_to(tf.reshape([0.0, math.nan], [2, 1, 1, 1]), [2, *crop_shape])]
    position, last = tf.cast(is_nan, tf.int32), tf.constant(1)
    for number, features in enumerate(call.maps):
        is_here = reads & tf.equal(regions.map_number, number)
        rows = tf.where(is_here)[:, 0]
        planes = tf.transpose(tf.cast(features, tf.float32), [0, 3, 1, 2])
        found = _node(spec, planes, tf.gather(corners, rows), tf.gather(regions.image, rows))
        crops.append(tf.ensure_shape(found, known_shape))
        counted = last + tf.cumsum(tf.cast(is_here, tf.int32))
        position, last = tf.where(is_here, counted, position), counted[-1]
    position = regions.slots.trim(position)
    output = tf.transpose(tf.gather(tf.concat(crops, 0), position), [0, 2, 3, 1])
    output = tf.cast(output, dtype) if dtype.is_floating else output
    return shape_output(spec.output_size, output, call.boxes)


def scatter(node: NodeDef, inputs: Tensors) -> Tensors:
    """Computes one of `SCATTERS` with ScatterElements.

    tf2onnx's ScatterND overwrites at a repeated index. If told to add, it still loses sums in ONNX
    Runtime, whose threads race.
    """
    if node.op == "ScatterNd":
        indices, updates, shape = inputs
        initial = tf.zeros(shape, updates.dtype)
    else:
        initial, indices, updates = inputs
    if not indices.shape.rank or indices.shape[-1] is None:
        raise refusal(node, "ONNX needs to know how many axes its indices address", ConversionError)
    depth = indices.shape[-1] if indices.shape.rank > 1 else 1
    sizes = tf.shape(initial, tf.int64)
    columns = tf.unstack(tf.reshape(tf.cast(indices, tf.int64), [-1, depth]), depth, axis=1)
    position = columns[0]
    for axis in range(1, depth):
        position = position * sizes[axis] + columns[axis]
    length = tf.reduce_prod(sizes[depth:])
    elements = position[:, None] * length + tf.range(length)
    updates = -updates if node.op == "TensorScatterSub" else updates
    flat = [tf.reshape(tensor, [-1]) for tensor in (initial, elements, updates)]
    total = tf.reshape(carry("ScatterElements", {"reduction": SCATTERS[node.op]}, flat), sizes)
    return [tf.ensure_shape(total, graphs.output_shape(node, 0))]


def restore_rank(carrier: tf.Operation) -> None:
    """A PyFunc loses its output's shape when its graph is imported."""
    carrier.outputs[0].set_shape([None] * json.loads(carrier.get_attr("token"))[2])


def unpack(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """tf2onnx's handler for the carrier op."""
    op_type, attributes, _ = json.loads(node.get_attr_str("token"))
    node.attr.clear()
    node.type = op_type
    for key, value in attributes.items():
        node.set_attr(key, value)


def _triage(spec: RoiSpec, regions: Regions) -> tuple[tf.Tensor, tf.Tensor]:
    """Which boxes go to a node, and which give NaN. The rest give zeros."""
    reads = regions.live
    if spec.kind.grid is Grid.CELLS:
        extent = tf.maximum(tf.abs(regions.near), tf.abs(regions.far))
        fits = tf.reduce_max(extent, 0) <= _MAX_POOLING_CORNER
    elif spec.sampling_ratio > 0:
        return reads, regions.bad
    else:
        reads &= tf.reduce_all(regions.length > 0.0, 0)
        bins = tf.constant([[spec.output_height], [spec.output_width]], tf.float32)
        samples = tf.math.ceil(regions.length / bins) * bins
        ample = 2.0 * regions.map_size + bins
        fits = samples[0] * samples[1] <= tf.maximum(ample[0] * ample[1], _MAX_SAMPLES)
    return reads & fits, regions.bad | (reads & ~fits)


def _node(spec: RoiSpec, planes: tf.Tensor, corners: tf.Tensor, images: tf.Tensor) -> tf.Tensor:
    """Pools channels-first maps. Corners are in cells already."""
    if spec.kind.grid is Grid.CELLS:
        inputs = [planes, tf.concat([tf.cast(images[:, None], tf.float32), corners], 1)]
        return carry("MaxRoiPool", {"pooled_shape": spec.output_size}, inputs)
    attributes = {
        "mode": "avg",
        "output_height": spec.output_height,
        "output_width": spec.output_width,
        "sampling_ratio": max(spec.sampling_ratio, 0),
        "coordinate_transformation_mode": "half_pixel" if spec.aligned else "output_half_pixel",
    }
    return carry("RoiAlign", attributes, [planes, corners, images])


def carry(
    op_type: str,
    attributes: dict[str, Any],
    inputs: Tensors,
    dtype: tf.DType | None = None,
    rank: int = 0,
) -> tf.Tensor:
    """An ONNX node, whose output has the dtype and the rank of its first input unless given."""
    token = json.dumps([op_type, attributes, rank or inputs[0].shape.rank])
    return tf.raw_ops.PyFunc(input=inputs, token=token, Tout=[dtype or inputs[0].dtype])[0]
