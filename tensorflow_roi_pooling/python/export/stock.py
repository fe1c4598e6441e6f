"""Reads TensorFlow's own CropAndResize and its gradients as calls of this library's crop."""

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.calls import RoiNode, Tensors, dtypes_of
from tensorflow_roi_pooling.python.private import find_op_def
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

CROP_OPS = {
    "CropAndResize": "TfRoiCrop",
    "CropAndResizeGradImage": "TfRoiFeatureGrad",
    "CropAndResizeGradBoxes": "TfRoiBoxGrad",
}
"""Each one's counterpart."""


def read_call(node: NodeDef, inputs: Tensors) -> RoiNode:
    named = dict(zip((arg.name for arg in find_op_def(node.op).input_arg), inputs, strict=True))
    is_forward = node.op == "CropAndResize"
    size = (graphs.output_shape(node, 0) if is_forward else inputs[0].shape).with_rank(4)[1:3]
    rest = [named["crop_size"]] * (not all(size)) if is_forward else [named["grads"]]
    image = named["image" if "image" in named else "image_size"]
    if "image" in named and not (is_forward and image.dtype == tf.uint8):
        image = tf.cast(image, tf.float32)  # As TensorFlow's kernels do with each cell.
    height, width = size if all(size) else (0, 0)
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
    return RoiNode(
        CROP_OPS[node.op], node, spec, [image], Boxes(named["boxes"], named["box_ind"]), rest
    )


def like_stock(node: NodeDef, outputs: Tensors) -> Tensors:
    """The gradient to the image has the image's dtype, and the others are float32."""
    is_to_image = node.op == "CropAndResizeGradImage"
    return [tf.cast(outputs[0], dtypes_of(node, "T")[0] if is_to_image else tf.float32)]
