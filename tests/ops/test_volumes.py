"""The two ops for volumes, against SciPy and against 2-D ops applied axis by axis.

The contract suite covers the rest of `roi_align_3d`.
"""

import functools

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.spec import RoiSpec
from tests.ops import scenes
from tests.ops.scenes import every_dtype, every_path
from tests.support import crop_oracle, running

ERRORS = (TypeError, ValueError, tf.errors.InvalidArgumentError)
both_methods = pytest.mark.parametrize("method", ["trilinear", "nearest"])
each_implementation = pytest.mark.parametrize("implementation", ["native", "portable"])


def axis_by_axis(pool, volumes, images, starts, ends, size):
    """pool(maps, images, yxyx boxes, size) on height and width, and then on depth.

    `starts` and `ends` are z, y, x. On the second call's other axis a box spans 0 to 1 of one cell.
    """
    batch, depth, height, width, channels = volumes.shape
    planes = volumes.transpose(0, 2, 3, 1, 4).reshape(batch, height, width, -1)
    pooled = pool(planes, images, np.hstack([starts[:, 1:], ends[:, 1:]]), size[1:]).numpy()
    lines = pooled.reshape(len(images), -1, depth, channels).transpose(0, 2, 1, 3)
    spans = np.hstack([starts[:, :1], 0 * starts[:, :1], ends[:, :1], 0 * ends[:, :1] + 1])
    lines = lines.reshape(len(images), depth, 1, -1)
    pooled = pool(lines, np.arange(len(images), dtype=np.int32), spans, (size[0], 1)).numpy()
    return pooled.reshape(len(images), *size, channels)


@pytest.mark.parametrize("options", [{}, {"sampling_ratio": 2, "aligned": False}], ids=str)
def test_align_is_the_2d_op_axis_by_axis(options, device):
    scene = scenes.make("align_3d", depth=6)
    call = functools.partial(scene.call, **options)
    output = running.run(device, "eager", call, scene.maps, scene.boxes)

    def pool(maps, images, boxes, size):
        return roi.roi_align(maps, boxes, size, box_indices=images, box_format="yxyx", **options)

    starts, ends = (
        scene.boxes[:, c] * np.float32([0.25, 0.5, 0.5]) for c in ([3, 2, 1], [6, 5, 4])
    )
    images = scene.boxes[:, 0].astype(np.int32)
    scenes.assert_close(output, axis_by_axis(pool, scene.maps[0], images, starts, ends, (2, 3, 2)))


def test_align_averages_scipy_s_samples(device):
    volume = np.random.default_rng(0).standard_normal((6, 7, 8))
    align = functools.partial(roi.roi_align_3d, output_size=(2, 3, 1), sampling_ratio=2)
    box = np.float32([[1.5, 0.75, 2, 7, 6.75, 5.5]])
    output = running.run(device, "eager", align, volume[None, ..., None], box)
    spans = [(2, 5.5, 4), (0.75, 6.75, 6), (1.5, 7, 2)]
    positions = [a + (np.arange(n) + 0.5) / n * (b - a) - 0.5 for a, b, n in spans]
    samples = ndimage.map_coordinates(volume, np.meshgrid(*positions, indexing="ij"), order=1)
    scenes.assert_close(output[0, ..., 0], samples.reshape(2, 2, 3, 2, 1, 2).mean((1, 3, 5)))


@every_path
@pytest.mark.parametrize("convert", [tuple, tf.constant])
def test_boxes_in_the_order_of_the_axes_with_a_scale_for_each(convert, path, device):
    scene = scenes.make("align_3d").replace(kwargs={"spatial_scale": (0.2, 0.45, 0.6)})

    def call(maps, boxes, **kwargs):
        scale = convert(scene.kwargs["spatial_scale"])
        return scene.call(maps, boxes, box_format="ZYXZYX", spatial_scale=scale, **kwargs)

    scene.check_call(device, path, call, scene.boxes[:, [0, 3, 2, 1, 6, 5, 4]])


@each_implementation
def test_the_box_gradient_is_in_the_format_of_the_boxes(implementation, device):
    scene, order = scenes.make("align_3d"), [0, 3, 2, 1, 6, 5, 4]

    def gradient(boxes, **kwargs):
        def call(boxes, maps):
            return scene.call(maps, boxes, box_gradients=True, aligned=False, **kwargs)

        both = running.with_gradient(call)
        return running.run(device, "eager", both, scene.upstream, boxes, scene.maps, launches=0)[1]

    actual = gradient(scene.boxes[:, order], box_format="zyxzyx", implementation=implementation)
    scenes.assert_close(actual[:, order], gradient(scene.boxes))


@pytest.mark.parametrize(("depth", "bins"), [(0, 2), (1, 3), (200, 1), (9, 70)])
@pytest.mark.parametrize("channels", [1, 8])
def test_depths(depth, bins, channels, device):
    scene = scenes.make("align_3d", depth=max(depth, 1), channels=channels, num_boxes=5)
    scene = scene.replace(maps=[scene.maps[0][:, :depth]], output_size=(bins, 2, 2))
    scene.check(*scene.run(device, launches=0))


def crop_inputs(channels=3, dtype="float32", seed=0, sides=(5, 9, 7)):
    """Volumes, and boxes that are inverted, partly outside, clipped, whole and without volume."""
    random = np.random.default_rng(seed)
    volumes = random.standard_normal((2, *sides, channels))
    boxes = random.uniform(-0.2, 1.2, (16, 6)).astype(np.float32)
    boxes[::2] = boxes[::2].clip(0, 1)
    boxes[:3] = [[0, 0, 0, 1, 1, 1], [0] * 6, [2, 0, 0, 3, 1, 1]]
    images = random.integers(2, size=16, dtype=np.int32)
    return volumes.astype(tf.as_dtype(dtype).as_numpy_dtype), boxes, images


def check_crop(device, path, inputs, size, method="trilinear", value=0.0, crop_size=None):
    """The output and both gradients, against the oracle."""
    volumes, boxes, images = inputs
    random = np.random.default_rng(1)
    upstream = random.standard_normal((len(boxes), *size, volumes.shape[-1])).astype(volumes.dtype)
    options = {"nearest": method == "nearest", "extrapolation_value": value}
    rows = np.column_stack([images, boxes])
    expected = crop_oracle.evaluate(crop_oracle.CROP_3D, [volumes], rows, upstream, size, **options)

    def crop(sources, images, size=size):
        options = {"dtype": volumes.dtype, "implementation": path[0]}
        return roi.crop_and_resize_3d(*sources, images, size, method, value, **options)

    arguments = (upstream, [volumes, boxes], images, *([] if crop_size is None else [crop_size]))
    launches = 3 * (path[0] == "native" and volumes.size > 0)
    output, (to_volumes, to_boxes) = running.run(
        device, path[1], running.with_gradient(crop), *arguments, launches=launches
    )
    scenes.assert_close(output, expected.output)
    scenes.assert_close(to_volumes, expected.grad_maps[0])
    scenes.assert_close(to_boxes, expected.grad_boxes[:, 1:])


@every_path
@both_methods
def test_the_crop_on_every_path(method, path, device):
    volumes, boxes, images = crop_inputs()
    images[5], boxes[5, 0], boxes[6, 3], boxes[7, 5] = -1, np.nan, np.inf, np.nan
    check_crop(device, path, (volumes, boxes, images), (4, 3, 5), method, -2.5)


@every_dtype
@pytest.mark.parametrize("channels", [1, 4, 19, 64])
def test_the_crop_in_every_dtype(channels, dtype, device):
    for seed, path in enumerate(running.cpu_paths(device)):
        size = tuple(np.roll([1, 6, 3], seed + channels).tolist())
        with running.cpu_path(path):
            inputs = crop_inputs(channels, dtype, seed)
            check_crop(device, ("native", "eager"), inputs, size, value=float(channels % 2))


@each_implementation
def test_a_crop_size_known_only_at_run_time(implementation, device):
    size = (2, 4, 3)
    check_crop(device, (implementation, "graph"), crop_inputs(), size, crop_size=np.int32(size))


@both_methods
def test_the_crop_is_tensorflow_s_axis_by_axis(method, device):
    volumes, boxes, images = crop_inputs(channels=5)
    crop = functools.partial(roi.crop_and_resize_3d, crop_size=(7, 4, 6), method=method)
    output = running.run(device, "eager", crop, volumes, boxes, images)

    def pool(maps, images, boxes, size):
        with tf.device("/CPU:0"):
            return tf.image.crop_and_resize(maps, boxes, images, size, method.replace("tri", "bi"))

    expected = axis_by_axis(pool, volumes, images, boxes[:, :3], boxes[:, 3:], (7, 4, 6))
    scenes.assert_close(output, expected)


@each_implementation
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
@pytest.mark.parametrize("channels", [1, 20])
def test_a_crop_of_integers_channels_first(channels, dtype, implementation, device):
    volumes, boxes, images = crop_inputs(channels)
    volumes = (volumes * 40 + 128).clip(0, 255).astype(dtype)
    options = {"extrapolation_value": 7, "data_format": "NCDHW", "implementation": implementation}
    crop = functools.partial(roi.crop_and_resize_3d, crop_size=3, **options)
    output = running.run(
        device, "eager", crop, np.moveaxis(volumes, -1, 1), boxes, images, launches=0
    )
    rows = np.column_stack([images, boxes])
    expected = crop_oracle.evaluate(crop_oracle.CROP_3D, [volumes], rows, None, 3, **options)
    assert output.dtype == np.float32
    scenes.assert_close(np.moveaxis(output, 1, -1), expected.output)


@each_implementation
@pytest.mark.parametrize("sides", [(0, 3, 3), (3, 0, 3), (3, 3, 0)])
def test_a_crop_of_no_cells_is_the_extrapolation_value(sides, implementation, device):
    options = {"crop_size": 2, "extrapolation_value": 4, "implementation": implementation}
    crop = functools.partial(roi.crop_and_resize_3d, **options)
    assert (running.run(device, "eager", crop, *crop_inputs(sides=sides), launches=0) == 4).all()


VOLUME, BOX = np.zeros((1, 4, 4, 4, 2), np.float32), np.float32([[0, 0, 0, 1, 1, 1]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": VOLUME[0]}, r"\[batch, depth, height, width, channels\], got \[4, 4, 4, 2\]"),
        ({"features": VOLUME[0], "data_format": "NCDHW"}, r"\[batch, channels, depth, height"),
        ({"boxes": BOX[:, :4]}, r"\[num_boxes, 7\], \[num_boxes, 6\] or"),
        ({"output_size": (2, 2)}, r"an integer or \(depth, height, width\), got \(2, 2\)"),
        ({"output_size": 1024}, "the product of output_size must be from 1 to 268435456"),
        ({"spatial_scale": (1, 2)}, r"a number or \(scale_z, scale_y, scale_x\)"),
        ({"spatial_scale": (0, 1, 1)}, "spatial_scale must be finite and positive"),
        ({"box_format": "xyxy"}, "box_format must be one of 'xyzxyz', 'zyxzyx', got 'xyxy'"),
        ({"features": np.zeros((1, 2**24 + 1, 0, 1, 1))}, "the depth of features must be from 0"),
        ({"features": np.zeros((1, 2**16, 2**16, 0, 1))}, "batch x depth x height of features"),
    ],
)
@each_implementation
def test_wrong_arguments(changes, message, implementation):
    arguments = {"features": VOLUME, "boxes": BOX, "output_size": 2, **changes}
    with pytest.raises(ERRORS, match=f"roi_align_3d: .*{message}"):
        roi.roi_align_3d(**arguments, implementation=implementation)


@pytest.mark.parametrize(
    ("fields", "shape", "message"),
    [
        ({"box_format": "xyxy"}, VOLUME.shape, "box_format must have 3 axes, got 'xyxy'"),
        ({"method": "roi_align"}, VOLUME.shape, "box_format must have 2 axes, got 'xyzxyz'"),
        ({"output_depth": 0}, VOLUME.shape, "output_size must be from 1 to 4096, got 0"),
        ({"spatial_scale_z": -1.0}, VOLUME.shape, "spatial_scale_z must be finite and positive"),
        ({"mode": "max"}, VOLUME.shape, "mode 'max' is not implemented"),
        ({}, (1, 4, 4, 2), r"\[batch, depth, height, width, channels\], got \[1, 4, 4, 2\]"),
        ({}, (1, 2**16, 2**16, 0, 1), "batch x depth x height of features must be from 0"),
    ],
)
def test_the_raw_op_checks_for_itself(fields, shape, message):
    spec = RoiSpec("roi_align_3d", 2, 2, "xyzxyz", output_depth=2)._replace(**fields)
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        raw.extract(RoiCall(spec, [tf.zeros(shape)], tf.constant(BOX)))


def test_wrong_arguments_of_the_crop():
    for size, method, message in [
        (2, "bilinear", "method must be one of 'trilinear', 'nearest'"),
        (tf.constant([2, 2]), "nearest", r"crop_size must have shape \[3\], got \[2\]"),
    ]:
        with pytest.raises(ValueError, match=f"crop_and_resize_3d: {message}"):
            roi.crop_and_resize_3d(VOLUME, BOX, [0], size, method)
