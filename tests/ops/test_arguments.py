"""A wrong argument gets an error that names the op, the argument, what was due and what came."""

import re

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_op
from tests.support import running


def refused(scene, *parts, kind=(TypeError, ValueError)):
    pattern = ".*".join(map(re.escape, (f"{scene.op}: ", *parts)))
    return pytest.raises(kind, match=pattern)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("output_size", 0, "from 1 to 4096, got 0"),
        ("output_size", (3, 4097), "from 1 to 4096, got 4097"),
        ("output_size", 2.0, "(height, width), got 2.0"),
        ("output_size", (2, 2, 2), "(height, width), got (2, 2, 2)"),
        ("output_size", (2, [2]), "integer, got (2,)"),
        ("output_size", True, "integer, got True"),
        ("box_format", "xxyy", "got 'xxyy'"),
        ("box_format", None, "got None"),
        ("data_format", "NWHC", "'channels_last', 'NHWC', 'channels_first', 'NCHW', got 'NWHC'"),
        ("implementation", "cuda", "'auto', 'native', 'portable', got 'cuda'"),
        ("validate_boxes", "no", "True or False, got 'no'"),
        ("name", 3, "string, got 3"),
    ],
)
@every_op
def test_shared_keywords(variant, name, value, expected):
    scene = scenes.make(variant)
    if variant == "align_3d":
        value = (2, *value) if isinstance(value, tuple) else value
        expected = expected.replace("(height", "(depth, height").replace(
            "got (2, 2", "got (2, 2, 2"
        )
        expected = expected.replace("'NCHW', ", "'NCHW', 'NDHWC', 'NCDHW', ")
    with refused(scene, name, expected):
        scene.call(scene.maps, scene.boxes, **{name: value})


@pytest.mark.parametrize(
    ("variant", "name", "value", "expected"),
    [
        ("pooling", "spatial_scale", 0, "positive in float32, got 0"),
        ("rotated", "spatial_scale", float("nan"), "got nan"),
        ("ps_pooling", "spatial_scale", 1e39, "got 1e+39"),
        ("ps_pooling", "spatial_scale", 10**400, "finite"),
        ("align", "spatial_scale", np.ones(1), "a number or (scale_y, scale_x)"),
        ("align", "spatial_scale", (1, -1), "positive in float32, got -1"),
        ("rotated", "spatial_scale", (1, 2), "must be one number"),
        ("pooling", "return_argmax", 1, "True or False, got 1"),
        ("align", "sampling_ratio", 257, "from -1 to 256, got 257"),
        ("multilevel", "sampling_ratio", 257, "from -1 to 256, got 257"),
        ("rotated", "sampling_ratio", -2, "from -1 to 256, got -2"),
        ("ps_align", "sampling_ratio", 2.0, "integer, got 2.0"),
        ("align", "aligned", None, "True or False, got None"),
        ("align", "mode", "sum", "'avg', 'max', got 'sum'"),
        ("align_max", "box_gradients", True, "needs mode 'avg', got 'max'"),
        ("rotated", "box_format", "xywh", "(cx, cy, w, h, angle), got 'xywh'"),
        ("multilevel", "strides", 4, "list or dict of numbers, got 4"),
        ("multilevel", "strides", [2, 4], "each of the 3 maps, got [2, 4]"),
        ("multilevel", "strides", [0, 6, 12], "positive in float32, got 0"),
        ("multilevel", "strides", [2, "4", 8], "number, got '4'"),
        ("multilevel", "strides", [8, 4, 2], "finest first, got [8, 4, 2]"),
        ("multilevel", "strides", [2, 4, 4], "must increase, finest first, got [2, 4, 4]"),
        ("multilevel", "canonical_size", -1, "got -1"),
        ("multilevel", "canonical_level", 4.5, "integer, got 4.5"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_own_keywords(variant, name, value, expected):
    scene = scenes.make(variant)
    scene.call(scene.maps, scene.boxes)  # A good call must not let a bad one through the cache.
    with refused(scene, name, expected):
        scene.call(scene.maps, scene.boxes, **{name: value})


def test_numpy_scalars_are_numbers():
    scene = scenes.make("align_legacy")
    kwargs = {"spatial_scale": np.float32(0.5), "sampling_ratio": np.int64(2), "aligned": np.False_}
    output = scene.call(scene.maps, scene.boxes, output_size=np.array([3, 2]), **kwargs)
    scene.check_output(output.numpy())


@pytest.mark.parametrize("size", [None, 32, (32, 0), (32, float("inf")), ("a", "b")], ids=str)
def test_relative_boxes_on_a_pyramid_need_an_image_size(size):
    scene = scenes.make("multilevel")
    with refused(scene, "image_size must be (height, width)"):
        scene.call(scene.maps, scene.boxes, box_format="rel_xyxy", image_size=size)


def test_wrong_pyramids():
    scene = scenes.make("multilevel")
    first, second, third = scene.maps
    for features, strides, expected in [
        (first, [2], "must be a list or dict of maps"),
        ([], [], "must hold 1 to 8 maps, got 0"),
        ([first] * 9, [2**m for m in range(9)], "must hold 1 to 8 maps, got 9"),
        ([first, second.astype("f8")], [2, 4], "must all have one dtype, got float32 and float64"),
        ([first, third[:1]], [2, 4], "must all have shape [2, height, width, 5], got [1, 3, 4, 5]"),
        ([first, third[..., :2]], [2, 4], "must all have shape [2, height, width, 5]"),
    ]:
        with refused(scene, f"features {expected}"):
            tensors = tf.nest.map_structure(tf.constant, (features, scene.boxes))
            roi.multilevel_roi_align(*tensors, 2, strides=strides)


@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
@every_op
def test_wrong_dtypes(variant, convert):
    scene = scenes.make(variant)
    scene = scene.replace(maps=list(map(convert, scene.maps)), boxes=convert(scene.boxes))
    boxes, indices = scene.boxes[:, 1:], scene.boxes[:, 0]
    for dtype in ("int32", "complex64"):
        with refused(scene, "features must be float16", f"got {dtype}"):
            scene.call([convert(np.array(tensor, dtype)) for tensor in scene.maps], scene.boxes)
    with refused(scene, "features must be a tensor", "got NoneType"):
        scene.call([None] * len(scene.maps), scene.boxes)
    with refused(scene, "boxes must hold floats or integers, got bool"):
        scene.call(scene.maps, scene.boxes > 0)
    with refused(scene, "boxes must be a tensor", "rectangular"):
        scene.call(scene.maps, [[0, 1, 1, 2, 2], [0, 1]])
    for wrong in (indices, np.add(indices, 0.5).tolist()):
        with refused(scene, "box_indices must be int32 or int64, got float32"):
            scene.call(scene.maps, boxes, box_indices=wrong)


def test_groups_of_boxes_must_match_the_batch():
    scene = scenes.make("align")
    boxes = scene.boxes[:, 1:]
    for groups in ([boxes], tf.RaggedTensor.from_row_lengths(boxes, [12])):
        with refused(scene, "one entry for each of the 2 images, got 1"):
            scene.call(scene.maps, groups)
        with refused(
            scene, "one entry for each of the", "2", "got", "1", kind=tf.errors.InvalidArgumentError
        ):
            running.run("/CPU:0", "graph", scene.call, scene.maps, groups)
        with refused(scene, "box_indices must be None"):
            scene.call(scene.maps, groups, box_indices=[0] * 12)
    with refused(scene, "boxes[1] must have shape [num_boxes, 4], got [12, 5]"):
        scene.call(scene.maps, [boxes, scene.boxes])
    with refused(scene, "[batch, None, 4], got [2, ?, 5]"):
        scene.call(scene.maps, tf.RaggedTensor.from_row_lengths(scene.boxes, [6, 6]))
    with refused(scene, "[batch, None, 4]", "3 5", kind=tf.errors.InvalidArgumentError):
        scene.call(scene.maps, tf.ragged.constant([[[1.0, 1, 2]], [[1, 1, 2, 2, 2]]]))
