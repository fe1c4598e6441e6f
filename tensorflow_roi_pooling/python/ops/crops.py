"""The two crops, and the steps that the detectors' functions in `compat` share with them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.checks import describe
from tensorflow_roi_pooling.python.methods import METHODS, corner_format
from tensorflow_roi_pooling.python.ops import arguments, inputs, tensors
from tensorflow_roi_pooling.python.ops.extract import extract
from tensorflow_roi_pooling.python.ops.public import public
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec

METHOD = "crop_and_resize"


@public()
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
        image: `[N, H, W, C]`, of floats or integers.
        boxes: `[K, 4]`, as `(y1, x1, y2, x2)`. 0 and 1 are the centres of the first and last cells.
            A NaN or infinite coordinate gives NaN for that box.
        box_indices: `[K]`, each box's image. -1 is padding and gives zeros.
        crop_size: `(height, width)` or an int, up to 16384. Outside XLA it may be a tensor whose
            value is known only at run time.
        method: "bilinear" or "nearest".
        extrapolation_value: The output for a sample past the centres of the outermost cells.
        name: A name scope for the ops.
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
    call = (image, boxes, box_indices, crop_size, method, extrapolation_value, dtype)
    return _resize(METHOD, *call, data_format, implementation, validate_boxes, name)


@public()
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
        image: `[N, D, H, W, C]`, of floats or integers.
        boxes: `[K, 6]`, as `(z1, y1, x1, z2, y2, x2)`: the order of the volume's axes. 0 and 1 are
            the centres of the first and last cells.
        crop_size: `(depth, height, width)` or an int.
        method: "trilinear" or "nearest".
        data_format: "channels_last" ("NDHWC") or "channels_first" ("NCDHW").

    Returns:
        `[K, depth, height, width, C]`.
    """
    call = (image, boxes, box_indices, crop_size, method, extrapolation_value, dtype)
    return _resize("crop_and_resize_3d", *call, data_format, implementation, validate_boxes, name)


def _resize(
    op: str,
    image: Any,
    boxes: Any,
    box_indices: Any,
    crop_size: Any,
    method: Any,
    extrapolation_value: Any,
    dtype: Any,
    *options: Any,
) -> tf.Tensor:
    if box_indices is None:
        raise TypeError(f"{op}: box_indices must hold each box's image, got None")
    spec, size = make_spec(
        op,
        crop_size,
        nearest=is_nearest(op, method),
        extrapolation_value=extrapolation_value,
        box_gradients=True,
    )
    given = Boxes(boxes, _as_integers(box_indices))
    return crop(spec, size, [image], given, _output_dtype(op, dtype), *options)


def is_nearest(op: str, method: Any) -> bool:
    linear = "trilinear" if METHODS[op].axes == 3 else "bilinear"
    return arguments.check_choice(op, "method", method, (linear, "nearest")) == "nearest"


def _output_dtype(op: str, value: Any) -> tf.DType:
    try:
        if (dtype := tf.as_dtype(value)) in inputs.FLOAT_DTYPES:
            return dtype
    except TypeError:
        pass
    raise TypeError(f"{op}: dtype must be float16, bfloat16, float32 or float64, got {value!r}")


def make_spec(method: str, crop_size: Any, **options: Any) -> tuple[RoiSpec, tf.Tensor | None]:
    """The checked spec of a crop, and its size if that is known only at run time."""
    axes = METHODS[method].axes
    options["box_format"] = corner_format(axes, y_first=True)
    if tf.is_tensor(value := options.get("extrapolation_value")):
        options["extrapolation_value"] = tensors.known_value(method, "extrapolation_value", value)
    if not tensors.holds_tensor(crop_size):
        return arguments.make_spec(method, _as_integers(crop_size), **options), None
    size = _size_tensor(method, crop_size)
    known = tensors.value_if_known(method, "crop_size", size)
    if known is not None:
        return arguments.make_spec(method, known, **options), None
    if size.dtype != tf.int32:  # Too large a size must not wrap around to a good one.
        size = tf.saturate_cast(size, tf.int32)
    if size.shape.rank == 0:
        size = tf.stack([size] * axes)
    spec = arguments.make_spec(method, 1, **options)
    return spec._replace(output_depth=0, output_height=0, output_width=0), size


def crop(
    spec: RoiSpec,
    size: tf.Tensor | None,
    images: Sequence[Any],
    boxes: Boxes,
    dtype: tf.DType | None,
    data_format: str = "channels_last",
    implementation: str = "auto",
    validate_boxes: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """Crops images of any real dtype. With no `dtype`, floats keep theirs."""
    maps = [tensors.to_tensor(spec.method, "image", image, tf.float32) for image in images]
    for tensor in maps:
        if not tensors.is_real(tensor.dtype):
            raise TypeError(
                f"{spec.method}: image must hold floats or integers, got {tensor.dtype.name}"
            )
    if dtype is None:
        dtype = maps[0].dtype if maps[0].dtype.is_floating else tf.float32
    maps = [_readable(tensor, dtype) for tensor in maps]
    output = extract(
        spec, maps, boxes, data_format, implementation, validate_boxes, name, size=size
    )
    return output if output.dtype is dtype else tf.cast(output, dtype)


def _readable(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Copies an image only if the kernels cannot read it, or would round more than `dtype` does."""
    if image.dtype is dtype or image.dtype in (tf.uint8, tf.float64):
        return image
    return tf.cast(image, tf.float64 if dtype == tf.float64 else tf.float32)


def _size_tensor(method: str, value: Any) -> tf.Tensor:
    is_list = isinstance(value, (list, tuple))
    parts = [
        tensors.to_tensor(method, "crop_size", part, tf.int32)
        for part in (value if is_list else [value])
    ]
    for part in parts:
        if not part.dtype.is_integer:
            raise TypeError(f"{method}: crop_size must hold integers, got {part.dtype.name}")
    if len({part.dtype for part in parts}) > 1:
        parts = [tf.cast(part, tf.int64) for part in parts]
    size = tf.stack(parts) if is_list else parts[0]
    shape = [METHODS[method].axes]
    if size.shape.rank != 0 and not size.shape.is_compatible_with(shape):
        raise ValueError(f"{method}: crop_size must have shape {shape}, got {describe(size.shape)}")
    return size


def _as_integers(value: Any) -> Any:
    """TensorFlow's op takes an array of any whole numbers, such as `np.zeros(count)`."""
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "fiu"
    if is_numbers and value.dtype not in (np.int32, np.int64):
        with np.errstate(invalid="ignore"):
            integers = value.astype(np.int64)
        if np.array_equal(integers, value):
            return integers
    return value
