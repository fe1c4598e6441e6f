"""Reads TensorFlow's own CropAndResize and its gradients as calls of this library's crop."""

import tensorflow as tf
from tensorflow.compat.v1 import NodeDef

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.export import graphs
from tensorflow_roi_pooling.python.export.graphs import Tensors
from tensorflow_roi_pooling.python.ops.raw import RAW_OPS, RawOp
from tensorflow_roi_pooling.python.spec import RoiSpec

CROP_OPS = {
    "CropAndResize": (RAW_OPS["TfRoiCrop"], ("maps", "boxes", "box_indices", "output_size")),
    "CropAndResizeGradImage": (
        RAW_OPS["TfRoiFeatureGrad"],
        ("grad", "boxes", "box_indices", "map_shapes"),
    ),
    "CropAndResizeGradBoxes": (RAW_OPS["TfRoiBoxGrad"], ("grad", "maps", "boxes", "box_indices")),
}
"""Each one's counterpart, and the field of `RoiCall` that each of its inputs fills."""


def read_call(node: NodeDef, inputs: Tensors) -> tuple[RawOp, RoiCall]:
    (op, roles), attributes = CROP_OPS[node.op], graphs.attributes_of(node)
    fields = {"maps": [], **dict(zip(roles, inputs, strict=True))}
    if "map_shapes" in roles:
        fields["map_shapes"] = [fields["map_shapes"]]
    else:
        # TensorFlow's kernels cast each cell. Only our forward pass reads bytes as they are.
        stays = fields["maps"].dtype == tf.uint8 and "grad" not in roles
        fields["maps"] = [fields["maps"] if stays else tf.cast(fields["maps"], tf.float32)]
    crops = fields["grad"].shape if "grad" in roles else graphs.output_shape(node, 0)
    if all(size := crops.with_rank(4)[1:3]):
        fields.pop("output_size", None)
    height, width = size if all(size) else (0, 0)
    spec = RoiSpec(
        "crop_and_resize",
        height,
        width,
        "yxyx",
        box_gradients=True,
        nearest=attributes["method"] == b"nearest",
        extrapolation_value=attributes.get("extrapolation_value", 0.0),
    )
    return op, RoiCall(spec, **fields)


def like_stock(node: NodeDef, outputs: Tensors) -> Tensors:
    """The gradient to the image has the image's dtype, and the other outputs are float32."""
    return [tf.cast(outputs[0], graphs.dtypes_of(node, "output_arg")[0])]
