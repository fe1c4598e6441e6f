"""Reads TensorFlow's own CropAndResize and its gradients as calls of this library's crop."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.calls import Call, Tensors, dtypes_of
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

CROP_OPS = {
    "CropAndResize": "TfRoiCrop",
    "CropAndResizeGradImage": "TfRoiFeatureGrad",
    "CropAndResizeGradBoxes": "TfRoiBoxGrad",
}
"""Each one's counterpart."""


def read_call(node: NodeDef, inputs: Tensors) -> Call:
    size: Sequence[int | None]
    if node.op == "CropAndResize":
        image, boxes, indices, size_input = inputs
        size = graphs.output_shape(node, 0).with_rank(4)[1:3]
        rest = [] if all(size) else [size_input]
    else:
        if node.op == "CropAndResizeGradImage":
            grad, boxes, indices, image = inputs  # Only the image's shape.
        else:
            grad, image, boxes, indices = inputs
        size, rest = grad.shape.with_rank(4)[1:3], [grad]
    if node.op != "CropAndResizeGradImage" and (node.op, image.dtype) != (
        "CropAndResize",
        tf.uint8,
    ):
        image = tf.cast(image, tf.float32)  # As TensorFlow's kernels do with each cell.
    height, width = (side or 0 for side in (size if all(size) else (0, 0)))
    value = node.attr["extrapolation_value"].f if "extrapolation_value" in node.attr else 0.0
    spec = RoiSpec(
        "crop_and_resize",
        height,
        width,
        "yxyx",
        box_gradients=True,
        nearest="method" in node.attr and node.attr["method"].s == b"nearest",
        extrapolation_value=value,
    )
    return Call(CROP_OPS[node.op], node, spec, [image], Boxes(boxes, indices), rest)


def like_stock(node: NodeDef, outputs: Tensors) -> Tensors:
    """The gradient to the image has the image's dtype, and the others are float32."""
    is_to_image = node.op == "CropAndResizeGradImage"
    return [tf.cast(outputs[0], dtypes_of(node, "T")[0] if is_to_image else tf.float32)]
