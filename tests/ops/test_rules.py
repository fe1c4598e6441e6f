"""Python and C++ each state the rules on shapes once, and say the same of the same input."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.support import running

MAP, BOXES = (2, 6, 7, 12), (3, 5)
PLAIN = "boxes must have shape [num_boxes, 5], [num_boxes, 4] or [batch, boxes_per_image, 4], got "
BAD_INDEX = (
    "the image index in row 1 of boxes must be a whole number in [0, 2), or -1 for padding, got "
)
DTYPES = {"boxes": "f4", "box_indices": "i8", "box_mask": "?", "levels": "i4"}


def case(message, op="roi_align", maps=(MAP,), boxes=BOXES, size=(3, 2), **rest):
    """`maps`, `boxes` and the tensors among `rest` are shapes."""
    shapes = {"boxes": boxes, **{name: rest.pop(name) for name in DTYPES if name in rest}}
    if op == "multilevel_roi_align":
        rest["strides"] = [4, 8][: len(maps)]
    return pytest.param(op, maps, shapes, {"output_size": size, **rest}, message, id=message[:70])


def pyramid(message, *maps, **rest):
    return case(message, "multilevel_roi_align", maps, **rest)


CASES = [
    case(
        "features must have shape [batch, height, width, channels], got [6, 7, 12]", maps=[MAP[1:]]
    ),
    pyramid(
        "features must all have shape [2, height, width, 12], got [1, 3, 3, 12]", MAP, (1, 3, 3, 12)
    ),
    pyramid(
        "features must all have shape [2, height, width, 12], got [2, 3, 3, 5]", MAP, (2, 3, 3, 5)
    ),
    pyramid(
        "features must go from the finest map to the coarsest, got one of 3 x 8 after one of "
        "6 x 7. List them in that order, or give features and strides as dicts with the same keys",
        MAP,
        (2, 3, 8, 12),
    ),
    case(
        "features must have a multiple of output height * width = 6 channels, got 13",
        "ps_roi_align",
        [(2, 6, 7, 13)],
    ),
    case(PLAIN + "[3, 3]", boxes=(3, 3)),
    case(PLAIN + "[4]", boxes=(4,)),
    case(PLAIN + "[2, 3, 5]", boxes=(2, 3, 5)),
    case(PLAIN + "[2, 1, 3, 4]", boxes=(2, 1, 3, 4)),
    case(
        "boxes must have shape [num_boxes, 6], [num_boxes, 5] or [batch, boxes_per_image, 5], "
        "got [3, 4]",
        "roi_align_rotated",
        boxes=(3, 4),
    ),
    case("boxes must have one entry for each of the 2 images, got 3", boxes=(3, 1, 4)),
    case(
        "boxes of shape [3, 4] need box_indices unless the batch is 1, got a batch of 2",
        boxes=(3, 4),
    ),
    case(
        "boxes of shape [3, 4] need box_indices unless the batch is 1, got a batch of 0",
        maps=[(0, 6, 7, 12)],
        boxes=(3, 4),
    ),
    case(
        "boxes must have shape [num_boxes, 4] when box_indices is given, got [3, 5]",
        box_indices=(3,),
    ),
    case(
        "box_indices must have shape [3], one for each box, got [2]", boxes=(3, 4), box_indices=(2,)
    ),
    case("box_mask must have shape [3], one for each box, got [3, 1]", box_mask=(3, 1)),
    case(
        "box_mask must have shape [2, 3], one for each box, got [2, 1]",
        boxes=(2, 3, 4),
        box_mask=(2, 1),
    ),
    pyramid(
        "levels must have shape [2, 3], one for each box, got [6]",
        MAP,
        boxes=(2, 3, 4),
        levels=(6,),
    ),
    case(
        "the height of features must be from 0 to 16777216, got 16777217",
        maps=[(1, 2**24 + 1, 1, 0)],
    ),
    case(
        "the width of features must be from 0 to 16777216, got 16777217",
        maps=[(1, 1, 2**24 + 1, 0)],
    ),
    case(
        "the batch size must be from 0 to 2147418112, got 2147418113",
        maps=[(2**31 - 65535, 0, 1, 1)],
    ),
    case(
        "the number of channels must be from 0 to 2147418112, got 2147418113",
        maps=[(1, 0, 1, 2**31 - 65535)],
    ),
    case(
        "features must have at most 2^56 elements, got [0, 16777216, 16777216, 512]",
        maps=[(0, 2**24, 2**24, 512)],
    ),
    case(
        "the output must have at most 2^56 elements, got [9, 4096, 4096, 1073741824]",
        maps=[(1, 0, 1, 2**30)],
        boxes=(9, 4),
        size=4096,
    ),
]

# An implementation, whether shapes are known at trace time, and whether XLA compiles.
PATHS = [
    pytest.param("native", None, False, id="eager"),
    pytest.param("native", True, False, id="traced"),
    pytest.param("native", False, False, id="kernel"),
    pytest.param("native", False, True, id="xla", marks=running.needs_xla),
    pytest.param("portable", None, False, id="portable-eager"),
    pytest.param("portable", False, False, id="portable-graph"),
]


def words(text):
    """An assertion puts brackets around each piece of its message, and no commas in a shape."""
    return " ".join(re.findall(r"[^\s\[\],]+", text.replace("] [.", ".")))


@pytest.mark.parametrize(("implementation", "shapes_known", "jit_compile"), PATHS)
@pytest.mark.parametrize(("op", "maps", "shapes", "options", "message"), CASES)
def test_every_path_refuses_in_the_same_words(
    op, maps, shapes, options, message, implementation, shapes_known, jit_compile, device
):
    def call(maps, tensors):
        features = maps if "strides" in options else maps[0]
        return getattr(roi, op)(features, **tensors, **options, implementation=implementation)

    with tf.device(device):
        maps = [tf.zeros(shape) for shape in maps]
        arguments = maps, {name: tf.zeros(s, np.dtype(DTYPES[name])) for name, s in shapes.items()}
        if shapes_known is not None:
            unknown = tf.nest.map_structure(lambda x: tf.TensorSpec(None, x.dtype), arguments)
            signature = None if shapes_known else unknown
            call = tf.function(call, signature, autograph=False, jit_compile=jit_compile)
        kind = tf.errors.InvalidArgumentError if shapes_known is False else ValueError
        with pytest.raises(kind) as refusal:
            call(*arguments)
    if (implementation, shapes_known) == ("portable", False):
        assert words(f"{op}: {message}") in words(refusal.value.message)
    else:
        assert f"{op}: {message}" in str(refusal.value)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (0, 2, BAD_INDEX + "2"),
        (0, 0.5, BAD_INDEX + "0.5"),
        (3, np.inf, "the coordinates in row 1 of boxes must be finite, got inf"),
    ],
)
@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_validate_boxes_in_the_same_words(implementation, column, value, message, device):
    boxes = np.ones(BOXES, np.float32)
    boxes[1:, column] = value
    with tf.device(device), pytest.raises(tf.errors.InvalidArgumentError) as refusal:
        roi.roi_align(tf.zeros(MAP), boxes, 2, validate_boxes=True, implementation=implementation)
    assert words(f"roi_align: {message}") in words(refusal.value.message.replace("] [)", ")"))


def test_the_portable_argmax_has_the_limit_of_the_kernels():
    """Apart from the others, since the kernels check it only for an output that is not empty."""
    features = tf.zeros([1, 2**16, 2**16, 0])
    with pytest.raises(ValueError, match="int32 argmax, must be from 0 to 2147483647"):
        roi.roi_pooling(features, [], 1, return_argmax=True, implementation="portable")
