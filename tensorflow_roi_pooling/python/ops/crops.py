"""The two public crops, which have the signature of TensorFlow's."""

from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.python.ops import tensors
from tensorflow_roi_pooling.python.ops.extract import extract
from tensorflow_roi_pooling.python.ops.public import public


@public(features="image")
def crop_and_resize(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
    *,
    dtype: Any = tf.float32,
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
) -> tf.Tensor:
    """Resamples each box of an image, as `tf.image.crop_and_resize` does on the CPU.

    The first and last samples lie on the box's corners, and an inverted box is mirrored. Both the
    image and the boxes get a gradient.

    Args:
        image: `[N, H, W, C]`, of floats, integers or bools.
        boxes: `[K, 4]`, as `(y1, x1, y2, x2)`. 0 and 1 are the centres of the first and last cells.
            A NaN or infinite coordinate gives NaN for that box.
        box_indices: `[K]`, each box's image. -1 is padding and gives zeros.
        crop_size: `(height, width)` or an int, up to 16384. Outside XLA it may be a tensor whose
            value is known only at run time.
        method: "bilinear" or "nearest".
        extrapolation_value: The output for a sample past the centres of the outermost cells.
        name: In a graph, the name of the output, and the scope of the ops that make it.
        dtype: The output's: float16, bfloat16, float32 or float64.
        data_format: "channels_last" ("NHWC") or "channels_first" ("NCHW"), for the image and the
            output.
        implementation: "native" (compiled kernels), "portable" (stock TensorFlow ops), or "auto",
            which is native wherever that is loaded.
        validate_boxes: Whether a bad image index or coordinate raises `InvalidArgumentError` on
            every device, outside XLA. It makes a GPU wait.

    Returns:
        `[K, height, width, C]`.
    """
    return _crop("crop_and_resize", **locals() | {"image": [image]})


@public(features="image")
def crop_and_resize_3d(
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: str = "trilinear",
    extrapolation_value: float = 0.0,
    name: str | None = None,
    *,
    dtype: Any = tf.float32,
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
) -> tf.Tensor:
    """Resamples each box of a volume: `crop_and_resize` on three axes.

    The arguments that are not listed here are that function's.

    Args:
        image: `[N, D, H, W, C]`, of floats, integers or bools.
        boxes: `[K, 6]`, as `(z1, y1, x1, z2, y2, x2)`: the order of the volume's axes. 0 and 1 are
            the centres of the first and last cells.
        crop_size: `(depth, height, width)` or an int.
        method: "trilinear" or "nearest".
        data_format: "channels_last" ("NDHWC") or "channels_first" ("NCDHW").

    Returns:
        `[K, depth, height, width, C]`.
    """
    return _crop("crop_and_resize_3d", **locals())


def _crop(op: str, image: Any, boxes: Any, box_indices: Any, crop_size: Any, **rest: Any) -> Any:
    if box_indices is None:
        raise TypeError(f"{op}: box_indices must hold each box's image, got None")
    indices = tensors.as_integers(box_indices)
    return extract(op, image, boxes, crop_size, indices, box_gradients=True, **rest)
