"""`paste_masks` against cases worked by hand and against its definition in float64."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.nms import scenes
from tests.support import paste_cases, running

pytestmark = pytest.mark.parametrize("implementation", scenes.IMPLEMENTATIONS)

MASKS = np.float32(np.random.default_rng(0).random((2, 3, 4, 5)))
BOXES = np.float32(np.random.default_rng(1).integers([0, 0, 5, 4], [4, 3, 16, 8], (2, 3, 4)))
SIZE = (8, 16)
EXPECTED = np.float32(paste_cases.paste(MASKS, BOXES, SIZE))


@pytest.fixture
def paste(device, implementation):
    def run(masks, boxes, size=SIZE, mode="eager", threshold=None, **keywords):
        options = {"threshold": threshold, "implementation": implementation, **keywords}
        call = functools.partial(roi.paste_masks, image_size=size, **options)
        is_empty = np.size(boxes) == 0 or np.prod(size) == 0
        return scenes.run(device, mode, "any" if is_empty else implementation, call, masks, boxes)

    return run


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, np.float32(expected), 0, 1e-5, strict=True)


@pytest.mark.parametrize("mode", running.MODES)
def test_a_case_worked_by_hand(paste, mode):
    """The columns read the mask at -0.75, -0.25, 0.25 and so on, and the rows at -1, 0 and 1."""
    arguments = np.float32([[[1, 0.5]]]), np.float32([[1, 1, 5, 2]]), (3, 7), mode
    line = [0.25, 0.75, 0.875, 0.625, 0.375, 0.125, 0]
    expected = np.float32([[[0] * 7, line, [0] * 7]])
    np.testing.assert_array_equal(paste(*arguments), expected, strict=True)
    np.testing.assert_array_equal(paste(*arguments, 0.625), expected >= 0.625, strict=True)


def test_random_masks(paste):
    for seed in range(40):
        arguments = paste_cases.draw(seed, 300 if seed < 4 else 70)
        values = paste(*arguments)
        assert_close(values, paste_cases.paste(*arguments))
        np.testing.assert_array_equal(paste(*arguments, threshold=0.5), values >= 0.5, strict=True)


@pytest.mark.parametrize("mode", running.MODES)
def test_every_mode_has_the_kernels_bits_on_any_numbers(paste, mode):
    for seed in range(40 if mode == "eager" else 4):
        arguments = paste_cases.draw(seed, odd=True)
        for threshold in (None, 0):
            with tf.device("/CPU:0"):
                expected = roi.paste_masks(*arguments, threshold=threshold)
            np.testing.assert_array_equal(paste(*arguments, mode, threshold), expected)


def test_a_large_call_that_threads_share(paste):
    masks, boxes = MASKS[0], BOXES[0] * 90 - 20
    assert_close(paste(masks, boxes, (700, 1301)), paste_cases.paste(masks, boxes, (700, 1301)))


@pytest.mark.parametrize("box_format", ["yxyx", "xywh", "center_yxhw", "rel_xyxy", "rel_yxyx"])
def test_box_formats(paste, box_format):
    boxes = BOXES / np.float32([16, 8, 16, 8]) if "rel" in box_format else BOXES
    near, far = np.split(
        boxes[..., [1, 0, 3, 2]] if box_format.endswith(("yx", "hw")) else boxes, 2, -1
    )
    pairs = {"xywh": (near, far - near), "center_yxhw": ((near + far) / 2, far - near)}
    boxes = np.concatenate(pairs.get(box_format, (near, far)), -1)
    assert_close(paste(MASKS, boxes, box_format=box_format), EXPECTED)


def test_padding_and_bad_boxes(paste):
    boxes = np.float32([[1, 1, 5, 5], [3, 1, 3, 5], [np.nan] * 4, [1, 1, np.inf, 5]])
    arguments, is_real = (np.ones([4, 2, 2], np.float32), boxes), [True, True, False, True]
    values = paste(*arguments, box_mask=is_real)
    assert values[0].any() and not values[1:3].any() and np.isnan(values[3]).all()
    found = paste(*arguments, threshold=0, box_mask=is_real)
    assert found[0].all() and not found[1:].any()


def test_a_nan_in_a_mask_reaches_only_the_pixels_that_read_it(paste):
    values = paste(np.float32([[[np.nan, 1, 1]]]), np.float32([[2, 0, 5, 1]]), (1, 6))
    np.testing.assert_array_equal(values[0, 0], [0, 0, np.nan, 1, 1, 0])


@pytest.mark.parametrize("mode", running.MODES)
@pytest.mark.parametrize(
    "sizes", [(0, 2, 2, 3, 3), (2, 0, 2, 3, 3), (2, 2, 0, 3, 3), (2, 2, 2, 0, 3)], ids=str
)
def test_sizes_of_zero(paste, sizes, mode):
    found = paste(np.ones(sizes[:3], np.float32), BOXES[0, : sizes[0]], sizes[3:], mode, 0)
    np.testing.assert_array_equal(found, np.zeros((sizes[0], *sizes[3:]), bool), strict=True)


def test_one_trace_serves_every_size_and_threshold(device, implementation):
    @tf.function(input_signature=[tf.TensorSpec([2]), tf.TensorSpec([])], autograph=False)
    def call(size, threshold):
        options = {"threshold": threshold, "box_format": "rel_xyxy"}
        return roi.paste_masks(MASKS, BOXES / 16, size, **options, implementation=implementation)

    with tf.device(device):
        for side, threshold in [(16, 0.3), (32, 0.6)]:
            expected = paste_cases.paste(MASKS, BOXES * side / 16, (side, side)) >= threshold
            np.testing.assert_array_equal(call([side, side], threshold), expected)
        for size in ([4, -1], [4.5, 4], [np.nan, 4], [2.0**25, 0]):
            with pytest.raises(tf.errors.InvalidArgumentError, match="image_size must be"):
                call(size, 0.5)


@running.needs_xla
def test_xla_takes_a_size_that_is_an_argument_unless_it_is_bad(device, implementation):
    def call(size):
        return roi.paste_masks(MASKS, BOXES, size, implementation=implementation)

    found = scenes.run(device, "xla", implementation, call, np.float32(SIZE))
    np.testing.assert_array_equal(found, EXPECTED >= 0.5)
    with pytest.raises(tf.errors.InvalidArgumentError):
        scenes.run(device, "xla", implementation, call, np.float32([8.5, 16]))


@running.needs_xla
@pytest.mark.parametrize("axis", [0, 1, 2], ids=["masks", "rows", "columns"])
def test_xla_with_a_size_that_depends_on_data(device, implementation, axis):
    def call(masks, boxes, chosen):
        masks = tf.gather(masks, tf.where(chosen)[:, 0], axis=axis)
        boxes = boxes if axis else tf.boolean_mask(boxes, chosen)
        return roi.paste_masks(masks, boxes, SIZE, threshold=None, implementation=implementation)

    chosen = np.arange(MASKS.shape[1 + axis]) != 1
    found = scenes.run(device, "xla", implementation, call, MASKS[0], BOXES[0], chosen)
    masks, boxes = np.compress(chosen, MASKS[0], axis), BOXES[0] if axis else BOXES[0, chosen]
    assert_close(found, paste_cases.paste(masks, boxes, SIZE))


@pytest.mark.parametrize("mode", running.MODES)
def test_the_floats_have_gradients(device, implementation, mode):
    rng = np.random.default_rng(0)
    sources = [MASKS, np.float32(BOXES + rng.random(BOXES.shape))]
    sources[1][0, 0], upstream = 0, np.float32(rng.normal(size=EXPECTED.shape))

    def call(sources):
        return roi.paste_masks(*sources, SIZE, threshold=None, implementation=implementation)

    _, grads = scenes.run(
        device, mode, implementation, running.with_gradient(call), upstream, sources
    )
    for position, grad in enumerate(grads):
        step = rng.normal(size=grad.shape)
        step[0, 0] = 0
        moved = (
            [x + sign * 1e-7 * step if n == position else x for n, x in enumerate(sources)]
            for sign in (1, -1)
        )
        ahead, behind = (np.vdot(paste_cases.paste(*each, SIZE), upstream) for each in moved)
        np.testing.assert_allclose(np.vdot(grad, step), (ahead - behind) / 2e-7, 1e-4)
        assert not grad[0, 0].any()


@pytest.mark.parametrize(
    "keywords",
    [
        {"masks": np.float64(MASKS), "boxes": np.int64(BOXES)},
        {"masks": tf.Variable(MASKS), "boxes": BOXES.tolist()},
        {"image_size": tf.TensorShape(SIZE), "box_format": "XYXY"},
        {"image_size": np.float32(SIZE), "threshold": np.float64(0.5)},
        {"image_size": [tf.constant(8, tf.int64), 16.0], "threshold": tf.Variable(0.5)},
        {"image_size": tf.Variable(SIZE), "box_mask": np.ones([2, 3], bool)},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_inputs_as_users_hold_them(implementation, keywords):
    arguments = {"masks": MASKS, "boxes": BOXES, "image_size": SIZE} | keywords
    found = roi.paste_masks(**arguments, implementation=implementation)
    np.testing.assert_array_equal(found, EXPECTED >= 0.5, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16])
def test_masks_of_other_dtypes(paste, dtype):
    masks = MASKS.round().astype(dtype)
    assert_close(paste(masks, BOXES), paste_cases.paste(masks, BOXES, SIZE))


def test_empty_lists_and_what_a_graph_knows(implementation):
    assert roi.paste_masks([], [], SIZE, box_mask=[], implementation=implementation).shape == (
        0,
        *SIZE,
    )
    with tf.Graph().as_default():
        masks = tf.compat.v1.placeholder(tf.float32, [2, None, 28, 28])
        boxes = tf.compat.v1.placeholder(tf.float32, [2, None, 4])
        found = roi.paste_masks(masks, boxes, SIZE, name="images", implementation=implementation)
    assert (found.name, found.shape.as_list()) == ("images:0", [2, None, *SIZE])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        (
            {"masks": MASKS[0, 0]},
            ValueError,
            r"masks must have shape \[K, h, w\] or .* got \[4, 5\]",
        ),
        (
            {"masks": MASKS[0, ..., None], "boxes": BOXES[0]},
            ValueError,
            "boxes must have 4 columns and a row for each",
        ),
        ({"boxes": BOXES[:, :1]}, ValueError, r"boxes .* masks \[2, 3, 4, 5\], got \[2, 1, 4\]"),
        ({"boxes": np.ones([2, 3, 5])}, ValueError, "boxes must have 4 columns"),
        ({"boxes": np.float16(BOXES)}, TypeError, "boxes must have 32 bits or more"),
        ({"masks": [[["a"]]]}, TypeError, "masks must hold numbers"),
        ({"image_size": 8}, ValueError, r"image_size must be \(height, width\)"),
        ({"image_size": (8, 8, 3)}, ValueError, "image_size must be"),
        ({"image_size": (8, -1)}, ValueError, "image_size must be"),
        ({"image_size": (8, 7.5)}, ValueError, "image_size must be"),
        ({"image_size": (8, None)}, TypeError, "image_size must be"),
        ({"image_size": np.float16(SIZE)}, TypeError, "image_size must have 32 bits or more"),
        ({"threshold": np.nan}, ValueError, "threshold must be finite"),
        ({"threshold": tf.ones([2])}, ValueError, r"threshold must have shape \[\]"),
        ({"box_mask": [True] * 3}, ValueError, r"box_mask must have shape \[2, 3\]"),
        ({"box_format": "xyzxyz"}, ValueError, "box_format must be one of"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(implementation, keywords, error, message):
    arguments = {"masks": MASKS, "boxes": BOXES, "image_size": SIZE} | keywords
    with pytest.raises(error, match=f"^paste_masks: {message}"):
        roi.paste_masks(**arguments, implementation=implementation)


@pytest.mark.parametrize("name", ["boxes", "box_mask"])
def test_a_wrong_size_that_only_run_time_knows(device, implementation, name):
    """A size of 1 must not be broadcast."""
    arrays = {"masks": MASKS[0], "boxes": BOXES[0], "box_mask": np.ones(3, bool)}

    def call(arrays):
        return roi.paste_masks(**arrays, image_size=SIZE, implementation=implementation)

    with pytest.raises(tf.errors.InvalidArgumentError, match="box_mask must"):
        scenes.run(device, "graph", implementation, call, arrays | {name: arrays[name][:1]})
