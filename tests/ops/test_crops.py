"""`crop_and_resize`, against TensorFlow's CPU op and by the rules that every op here follows."""

import functools
import inspect

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.ops import raw
from tests.support import running

RAMP = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)
WHOLE = np.float32([[0, 0, 1, 1]])
ERRORS = (ValueError, tf.errors.InvalidArgumentError)

every_mode = pytest.mark.parametrize("mode", running.MODES)
both_methods = pytest.mark.parametrize("method", ["bilinear", "nearest"])
both_paths = pytest.mark.parametrize("implementation", ["native", "portable"])


def scene(seed, channels, count=24, size=None):
    """An image, and boxes that are inverted, partly outside, clipped, whole and without area."""
    random = np.random.default_rng(seed)
    height, width = size or random.integers(1, 40, 2)
    image = random.standard_normal((2, height, width, channels)).astype(np.float32)
    boxes = random.uniform(-0.3, 1.3, (count, 4)).astype(np.float32)
    boxes[::2] = boxes[::2].clip(0, 1)
    boxes[:3] = [[0, 0, 1, 1], [0, 0, 0, 0], [2, 0, 3, 1]]
    return image, boxes, random.integers(2, size=count, dtype=np.int32)


def differentiated(crop, size, **options):
    """Gives the crops, and their gradients to the image and the boxes."""
    return running.with_gradient(lambda sources, indices: crop(*sources, indices, size, **options))


def run(device, mode, implementation, function, *arguments):
    launches = int(implementation == "native")
    return tf.nest.flatten(running.run(device, mode, function, *arguments, launches=launches))


def box_by_box(image, boxes, indices, size, **options):
    """TensorFlow's op. Given several boxes, its threads race to add up the image's gradient."""
    pairs = zip(tf.split(boxes, len(boxes)), tf.split(indices, len(boxes)), strict=True)
    return tf.concat([tf.image.crop_and_resize(image, *pair, size, **options) for pair in pairs], 0)


def assert_as_tensorflow(device, mode, implementation, inputs, size, **options):
    image, boxes, indices = inputs
    shape = (len(boxes), *size, image.shape[3])
    upstream = np.random.default_rng(0).standard_normal(shape).astype(np.float32)
    arguments = upstream, [image, boxes], indices
    ours = differentiated(roi.crop_and_resize, size, implementation=implementation, **options)
    theirs = differentiated(box_by_box, size, **options)
    actual = run(device, mode, implementation, ours, *arguments)
    for got, wanted in zip(actual, run("/CPU:0", "eager", None, theirs, *arguments), strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-5 * max(np.nanmax(np.abs(wanted)), 1))


@both_methods
@pytest.mark.parametrize("channels", [1, 3, 4, 8, 67])
def test_random_calls_agree_with_tensorflow(device, channels, method):
    for seed, value in enumerate([0.0, 0.0, 0.0, -2.5, 7.0, np.nan]):
        size = tuple(np.random.default_rng(seed).choice([1, 2, 7, 19], 2).tolist())
        inputs, options = scene(seed, channels), {"method": method, "extrapolation_value": value}
        paths = running.cpu_paths(device)
        with running.cpu_path(paths[seed % len(paths)]):
            assert_as_tensorflow(device, "eager", "native", inputs, size, **options)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_crops_too_large_for_the_cache_agree_with_tensorflow(device, dtype):
    image, *rest = scene(5, 48, size=(30, 41))
    arguments = np.abs(50 * image).astype(dtype), *rest, (44, 45), "bilinear", 3.0
    with tf.device("/CPU:0"):
        expected = tf.image.crop_and_resize(*arguments)
    for path in running.cpu_paths(device):
        with running.cpu_path(path), tf.device(device):
            np.testing.assert_allclose(roi.crop_and_resize(*arguments), expected, 1e-5, 1e-3)


@every_mode
@both_methods
@both_paths
def test_every_mode_agrees_with_tensorflow(device, implementation, method, mode):
    options = {"method": method, "extrapolation_value": 1.5}
    assert_as_tensorflow(device, mode, implementation, scene(1, 3), (5, 8), **options)


@every_mode
@both_paths
def test_a_box_clipped_to_the_image_loses_its_last_row_when_tensorflow_s_does(
    device, implementation, mode
):
    boxes = np.random.default_rng(0).random((500, 4)).astype(np.float32)
    boxes[:, 2:] = 1
    arguments = np.ones((1, 64, 45, 1), np.float32), boxes, np.zeros(500, np.int32)
    with tf.device("/CPU:0"):
        is_lost = tf.image.crop_and_resize(*arguments, (7, 6)).numpy() == 0
    assert 20 < is_lost[:, -1, 0].sum() < 100
    crop = functools.partial(roi.crop_and_resize, crop_size=(7, 6), implementation=implementation)
    np.testing.assert_array_equal(
        run(device, mode, implementation, crop, *arguments)[0] == 0, is_lost
    )


def test_the_signature_starts_as_tensorflow_s():
    def start(function):
        return [(p.name, p.default) for p in inspect.signature(function).parameters.values()][:7]

    assert start(roi.crop_and_resize) == start(tf.image.crop_and_resize)


@pytest.mark.parametrize(
    "dtype", ["uint8", "uint16", "int8", "int16", "int32", "int64", "float16", "float64"]
)
@pytest.mark.parametrize("channels", [3, 37])
def test_every_dtype_of_tensorflow_s(device, dtype, channels):
    image, boxes, indices = scene(2, channels, size=(13, 21))
    image = (np.abs(image) * (70 if dtype == "uint8" else 25)).clip(0, 255).astype(dtype)
    upstream = np.ones((len(boxes), 4, 9, channels), np.float32)

    def with_box_gradient(crop):
        return running.with_gradient(
            lambda b, image: crop(image, b, indices, (4, 9), "bilinear", 3)
        )

    expected = run(
        "/CPU:0", "eager", None, with_box_gradient(tf.image.crop_and_resize), upstream, boxes, image
    )
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            actual = run(
                device,
                "eager",
                "native",
                with_box_gradient(roi.crop_and_resize),
                upstream,
                boxes,
                image,
            )
        for got, wanted in zip(actual, expected, strict=True):
            assert got.dtype == np.float32
            np.testing.assert_allclose(got, wanted, 1e-5, 1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("image_dtype", [tf.uint8, tf.bfloat16, tf.float32])
@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float32, tf.float64])
def test_the_output_has_the_dtype_asked_for(device, image_dtype, dtype):
    with tf.device(device):
        crops = roi.crop_and_resize(tf.cast(RAMP, image_dtype), WHOLE, [0], 1, dtype=dtype)
    assert crops.dtype == dtype
    assert float(crops[0, 0, 0, 0]) == 31.5


@every_mode
@both_paths
def test_uint8_gives_the_values_of_float32(device, implementation, mode):
    crop = functools.partial(roi.crop_and_resize, crop_size=(3, 5), implementation=implementation)
    bytes_, floats = (
        run(device, mode, implementation, crop, image, WHOLE, np.int32([0]))[0]
        for image in (RAMP.astype(np.uint8), RAMP)
    )
    np.testing.assert_allclose(bytes_, floats, 1e-6)


def test_uint8_is_not_copied():
    traced = tf.function(lambda image: roi.crop_and_resize(image, WHOLE, [0], (3, 5)))
    graph = traced.get_concrete_function(tf.TensorSpec([1, None, None, 3], tf.uint8)).graph
    assert [op.type for op in graph.inputs[0].consumers()] == ["TfRoiCrop"]


@pytest.mark.parametrize("channels", [1, 3, 21])
def test_the_ones_of_a_mask_stay_ones(device, channels):
    boxes = np.random.default_rng(0).uniform(0.1, 0.9, (20, 4))
    with tf.device(device):
        crops = roi.crop_and_resize(np.ones((1, 37, 53, channels), bool), boxes, [0] * 20, 9)
    np.testing.assert_array_equal(crops, 1)


def test_nearest_keeps_the_values_of_a_label_map(device):
    with tf.device(device):
        crops = roi.crop_and_resize(8 * (RAMP % 3 == 0), WHOLE, [0], (4, 4), "nearest")
    assert set(np.unique(crops)) == {0, 8}


def test_arrays_as_numpy_makes_them():
    crops = roi.crop_and_resize(np.float64(RAMP), np.float64(WHOLE), np.zeros(1), np.array([2, 2]))
    np.testing.assert_array_equal(np.ravel(crops), np.float32([0, 7, 56, 63]), strict=True)
    assert roi.crop_and_resize(RAMP, [], [], (2, 3)).shape == (0, 2, 3, 1)


@pytest.mark.parametrize("size", [np.ceil([1.5, 2.5]), tf.TensorShape([2, 3]).dims])
def test_sizes_as_numpy_and_tensorflow_1_make_them(size):
    arguments = RAMP, WHOLE, [0], size
    np.testing.assert_allclose(
        roi.crop_and_resize(*arguments), tf.image.crop_and_resize(*arguments)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"method": b"nearest"},
        {"method": np.str_("nearest"), "extrapolation_value": np.float64(2)},
        {"method": None, "extrapolation_value": None},
        {"extrapolation_value": True},
    ],
    ids=str,
)
def test_options_in_every_form_that_tensorflow_takes(options):
    arguments = RAMP, [[-0.2, 0.1, 0.7, 0.8]], [0], (3, 4)
    expected = tf.image.crop_and_resize(*arguments, **options)
    np.testing.assert_allclose(roi.crop_and_resize(*arguments, **options), expected, 1e-6)


def test_channels_first(device):
    image, *rest = scene(3, 5)
    with tf.device(device):
        crops = roi.crop_and_resize(image.transpose(0, 3, 1, 2), *rest, (2, 3), data_format="NCHW")
        expected = roi.crop_and_resize(image, *rest, (2, 3))
    np.testing.assert_array_equal(crops, np.transpose(expected, (0, 3, 1, 2)))


@both_paths
@pytest.mark.parametrize("size_dtype", [tf.int32, pytest.param(tf.int64, marks=pytest.mark.slow)])
def test_a_size_known_only_at_run_time(device, implementation, size_dtype):
    image, boxes, indices = scene(4, 3)

    def derivatives(size):
        sources = [tf.constant(image), tf.constant(boxes)]
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch(sources)
                crops = roi.crop_and_resize(
                    *sources, indices, size, "bilinear", 2.0, implementation=implementation
                )
                loss = tf.nn.l2_loss(crops)
            first = inner.gradient(loss, sources)
            penalty = tf.nn.l2_loss(first[0]) + tf.reduce_sum(first[1])
        return [crops, *first, *outer.gradient(penalty, sources)]

    with tf.device(device):
        traced = tf.function(derivatives, [tf.TensorSpec([2], size_dtype)], autograph=False)
        for size in [(3, 4), (1, 6)]:
            for got, wanted in zip(traced(size), derivatives(size), strict=True):
                np.testing.assert_allclose(got, wanted, 1e-4, 1e-4 * np.abs(wanted).max())


def test_what_is_known_of_a_size_is_in_the_shape():
    traced = tf.function(lambda width: roi.crop_and_resize(RAMP, WHOLE, [0], [3, width]))
    output = traced.get_concrete_function(tf.TensorSpec([], tf.int32)).structured_outputs
    assert output.shape.as_list() == [1, 3, None, 1]


@running.needs_xla
def test_xla_takes_a_size_that_comes_from_a_shape(device):
    def crop(image):
        with tf.GradientTape() as tape:
            tape.watch(image)
            crops = roi.crop_and_resize(image, WHOLE, [0], tf.shape(image)[1:3] // 2)
        return crops, tape.gradient(crops, image)

    with tf.device(device):
        compiled = tf.function(crop, [tf.TensorSpec([1, None, None, 1])], jit_compile=True)
        for got, wanted in zip(compiled(RAMP), crop(tf.constant(RAMP)), strict=True):
            np.testing.assert_array_equal(got, wanted)


@both_paths
@pytest.mark.parametrize(
    "size", [[0, 2], [2, -1], [-3, 2], [2, 16385], [2**32 + 2, 2], [2], [[2, 2]]]
)
def test_a_bad_size_is_refused_at_run_time(device, implementation, size):
    crop = functools.partial(roi.crop_and_resize, RAMP, WHOLE, [0], implementation=implementation)
    traced = tf.function(lambda size: crop(size), [tf.TensorSpec(None, tf.int64)])
    with tf.device(device), pytest.raises(ERRORS, match=r"crop_and_resize: .*_size must"):
        traced(size)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_an_output_that_bypasses_the_cache_has_the_bits_of_a_small_one(dtype):
    image, boxes, indices = scene(8, 176, count=256, size=(9, 11))
    crop = functools.partial(roi.crop_and_resize, np.abs(50 * image).astype(dtype))
    for path in running.cpu_paths("/CPU:0"):
        with tf.device("/CPU:0"), running.cpu_path(path):
            whole = crop(boxes, indices, 7, "bilinear", 2.0).numpy()
            assert whole.nbytes > 8 << 20
            np.testing.assert_array_equal(
                whole[:99], crop(boxes[:99], indices[:99], 7, "bilinear", 2)
            )


def test_a_crop_as_large_as_an_8k_image(device):
    box, size = np.float32([[-1.5, -2, 2.25, 3]]), (4320, 7680)
    arguments = RAMP, box, [0], size
    with tf.device("/CPU:0"):
        expected = tf.image.crop_and_resize(*arguments)
    with tf.device(device), tf.GradientTape() as tape:
        tape.watch(image := tf.constant(RAMP))
        crops = roi.crop_and_resize(image, *arguments[1:])
    assert tf.reduce_max(tf.abs(crops - expected)) < 1e-4
    inside = tf.math.count_nonzero(expected)
    np.testing.assert_allclose(tf.reduce_sum(tape.gradient(crops, image)), inside, 1e-3)


@every_mode
@both_paths
@pytest.mark.parametrize("channels", [1, 8])
def test_padding_bad_boxes_and_overflow(device, channels, implementation, mode):
    boxes = np.float32(
        [[0, 0, 1, 1]] * 2 + [[0, np.nan, 1, 1], [0, 0, np.inf, 1], [-3e38, 0, 3e38, 1]]
    )
    image = np.ones((1, 4, 4, channels), np.float32)
    crop = differentiated(
        roi.crop_and_resize, (2, 2), extrapolation_value=5.0, implementation=implementation
    )
    upstream = np.ones((5, 2, 2, channels), np.float32)
    arguments = upstream, [image, boxes], np.int32([0, -1, 0, 0, 0])
    crops, image_gradient, box_gradient = run(device, mode, implementation, crop, *arguments)
    np.testing.assert_array_equal(
        crops, upstream * np.float32([1, 0, np.nan, np.nan, 5])[:, None, None, None]
    )
    assert image_gradient.sum() == 4 * channels
    np.testing.assert_array_equal(box_gradient, 0)


@both_paths
@pytest.mark.parametrize(
    ("box", "index", "message"),
    [([0, 0, 1, 1], 1, r"image index in row \W*0"), ([0, 0, np.nan, 1], 0, "must be finite")],
)
def test_validate_boxes(device, implementation, box, index, message):
    with tf.device(device), pytest.raises(tf.errors.InvalidArgumentError, match=message):
        roi.crop_and_resize(
            RAMP, [box], [index], 2, implementation=implementation, validate_boxes=True
        )


@both_paths
def test_an_empty_image_gives_the_extrapolation_value(device, implementation):
    with tf.device(device):
        crops = roi.crop_and_resize(
            tf.zeros([1, 0, 3, 2]), WHOLE, [0], 2, "bilinear", 4, implementation=implementation
        )
    np.testing.assert_array_equal(crops, np.full((1, 2, 2, 2), 4))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"image": RAMP * 1j}, TypeError, "image must hold floats, integers or bools, got complex"),
        ({"image": RAMP[0]}, ValueError, r"must have shape \[batch, height, width, channels\]"),
        ({"boxes": WHOLE[None]}, ValueError, r"boxes must have shape \[num_boxes, 4\]"),
        ({"box_indices": None}, TypeError, "box_indices must hold each box's image"),
        ({"box_indices": np.array([0.5])}, TypeError, "box_indices must be int32 or int64"),
        ({"box_indices": [0, 0]}, ValueError, r"box_indices must have shape \[1\]"),
        ({"crop_size": (2, 16385)}, ValueError, "crop_size must be from 1 to 16384, got 16385"),
        ({"crop_size": np.array([2.5, 2])}, TypeError, "crop_size must be a Python integer"),
        ({"crop_size": tf.ones([2])}, TypeError, "crop_size must hold integers"),
        ({"crop_size": tf.ones([3], tf.int32)}, ValueError, r"crop_size must have shape \[2\]"),
        ({"method": "cubic"}, ValueError, "method must be one of 'bilinear', 'nearest'"),
        ({"extrapolation_value": "0"}, TypeError, "extrapolation_value must be a Python number"),
        ({"dtype": tf.uint8}, TypeError, "dtype must be float16"),
    ],
)
def test_wrong_arguments(change, error, message):
    arguments = {"image": RAMP, "boxes": WHOLE, "box_indices": [0], "crop_size": 2} | change
    with pytest.raises(error, match=f"crop_and_resize: .*{message}"):
        roi.crop_and_resize(**arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"T": tf.float16}, "T must be float for these features"),
        ({"method": "roi_pooling"}, "features must be floats"),
        ({"output_size": [tf.constant([2, 2])]}, "an output_size input needs"),
        ({"output_height": 0, "output_width": 0}, "output_size must be from 1"),
        ({"method": "roi_align", "image_meta": [tf.ones([1, 6])]}, "roi_align: .*image_meta"),
        ({"sample_offset": np.nan}, "sample_offset must be finite"),
        ({"sampling_ratio_x": 257}, "sampling_ratio_x must be from 0 to 256"),
    ],
)
def test_the_raw_op_checks_its_attributes(change, message):
    inputs = {"features": [np.uint8(RAMP)], "boxes": WHOLE, "output_size": []}
    inputs |= {"box_indices": [], "box_mask": [], "levels": [], "image_meta": []}
    attributes = {
        "T": tf.float32,
        "method": "crop_and_resize",
        "output_height": 2,
        "output_width": 2,
    }
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        LIBRARY.ops.tf_roi_crop(**inputs | attributes | change)


def test_higher_derivatives_agree_with_the_portable_path(device):
    image, boxes, indices = scene(5, 2, count=8, size=(6, 7))

    def derivatives(implementation):
        sources = [tf.constant(image), tf.constant(boxes)]
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch(sources)
                crops = roi.crop_and_resize(
                    *sources, indices, 3, "bilinear", 2.0, implementation=implementation
                )
                loss = tf.reduce_sum(tf.sin(crops))
            penalty = tf.add_n([tf.nn.l2_loss(each) for each in inner.gradient(loss, sources)])
        return outer.gradient(penalty, sources)

    with tf.device(device):
        for got, wanted in zip(derivatives("native"), derivatives("portable"), strict=True):
            np.testing.assert_allclose(got, wanted, 1e-4, 1e-4 * np.abs(wanted).max())


def test_forward_mode_leaves_out_the_extrapolation_value(device):
    image, boxes, indices = scene(6, 2)
    with tf.device(device):
        image = tf.constant(image)
        with tf.autodiff.ForwardAccumulator(image, image) as accumulator:
            crops = roi.crop_and_resize(image, boxes, indices, 3, extrapolation_value=9.0)
        expected = roi.crop_and_resize(image, boxes, indices, 3)
    np.testing.assert_allclose(accumulator.jvp(crops), expected, 1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_vectorized_map_with_a_size_known_at_run_time(device, dtype):
    images = np.stack([RAMP, 2 * RAMP, 3 * RAMP]).astype(dtype)

    @tf.function(input_signature=[tf.TensorSpec([2], tf.int32)])
    def mapped(size):
        crop = functools.partial(roi.crop_and_resize, boxes=WHOLE, box_indices=[0], crop_size=size)
        return tf.vectorized_map(crop, tf.constant(images), fallback_to_while_loop=False)

    with tf.device(device):
        np.testing.assert_array_equal(mapped([2, 2]), images[:, :, ::7, ::7])


@pytest.mark.parametrize("channels", [3, 32])
def test_gradients_have_the_same_bits_each_time(device, channels):
    image, boxes, indices = scene(7, channels, count=300, size=(30, 40))
    upstream = np.random.default_rng(0).standard_normal((300, 9, 9, channels)).astype(np.float32)
    crop, results = differentiated(roi.crop_and_resize, (9, 9)), set()
    for path in running.cpu_paths(device) * 3:
        with running.cpu_path(path):
            arrays = run(device, "eager", "native", crop, upstream, [image, boxes], indices)
        results.add(b"".join(each.tobytes() for each in arrays))
    assert len(results) == 1


def test_boxes_that_no_tape_watches_cost_no_gradient(monkeypatch):
    image, boxes = tf.Variable(RAMP), tf.constant(WHOLE)
    monkeypatch.setattr(raw, "box_grad", lambda *_: pytest.fail("computed"))
    with tf.GradientTape() as tape:
        crops = roi.crop_and_resize(image, boxes, [0], 2)
    assert tf.reduce_sum(tape.gradient(crops, image)) == 4
