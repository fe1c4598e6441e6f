"""A box is pooled from the right map however the pyramid is held, or else the call is refused."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_mode, every_path
from tests.support import oracle, running

STRIDES = {"P2": 4, "P3": 8, "P4": 16, "P5": 32}
SQUARES = np.float32([[0, 0, side, side] for side in (60, 120, 240, 480)])
REFUSED = (ValueError, tf.errors.InvalidArgumentError)


def filled(stride, side=512):
    """A map that holds its own stride."""
    return np.full((1, *[-(-side // stride)] * 2, 1), stride, np.float32)


COARSEST_FIRST = {key: filled(STRIDES[key]) for key in reversed(STRIDES)}


def strides_read(features, strides, boxes=SQUARES, **kwargs):
    output = roi.multilevel_roi_align(features, boxes, 1, strides=strides, **kwargs)
    return tf.reshape(output, [-1])


def assert_reads(actual, strides):
    np.testing.assert_allclose(actual, strides, 1e-5)


def test_dicts_in_every_order():
    for keys in itertools.permutations(STRIDES):
        features = {key: COARSEST_FIRST[key] for key in keys}
        for strides in (STRIDES, {key: STRIDES[key] for key in keys[::-1]}, [4, 8, 16, 32]):
            assert_reads(strides_read(features, strides), [4, 8, 16, 32])


@every_path
def test_dicts_are_matched_by_key_whatever_is_known_of_sizes(path, device):
    call = functools.partial(strides_read, strides=STRIDES, implementation=path[0])
    read = running.run(device, path[1], call, COARSEST_FIRST, launches=path[0] == "native")
    assert_reads(read, [4, 8, 16, 32])


def test_sizes_are_read_in_the_data_format_and_as_far_as_they_are_known():
    planes = {key: np.moveaxis(value[:, :1], 3, 1) for key, value in COARSEST_FIRST.items()}
    thin = SQUARES[:1] * np.float32([1, 1, 1, 0.01])
    assert_reads(strides_read(planes, [4, 8, 16, 32], thin, data_format="NCHW"), [4])
    specs = {k: tf.TensorSpec([None, None, v.shape[2], 1]) for k, v in COARSEST_FIRST.items()}
    function = tf.function(lambda features: strides_read(features, [4, 8, 16, 32]), [specs])
    assert_reads(function(COARSEST_FIRST), [4, 8, 16, 32])


def test_maps_of_equal_size_go_by_the_numbers_in_their_keys():
    strides, boxes = [256, 512, 1024], np.float32([[0, 0, 9, 9]] * 3)
    maps = {"P10": filled(1024), "P9": filled(512), "P8": filled(256)}
    assert_reads(strides_read(maps, strides, boxes, levels=[0, 1, 2]), strides)
    named = dict(zip(["top", "middle", "bottom"], maps.values(), strict=True))
    with pytest.raises(ValueError, match=r"equal sizes have no order.*strides as a dict"):
        strides_read(named, strides, boxes)
    in_order = dict(reversed(named.items()))
    assert_reads(strides_read(in_order, strides, boxes, levels=[0, 1, 2]), strides)


def test_the_outputs_of_a_loaded_saved_model(tmp_path):
    backbone = tf.Module()
    backbone.call = tf.function(lambda: tf.nest.map_structure(tf.constant, COARSEST_FIRST), [])
    tf.saved_model.save(backbone, tmp_path, backbone.call)
    features = tf.saved_model.load(tmp_path).signatures["serving_default"]()
    for strides in (STRIDES, [4, 8, 16, 32]):
        assert_reads(strides_read(features, strides), [4, 8, 16, 32])


def test_other_keys_are_refused():
    for keys in (["P2", "P3", "P4", "P6"], ["P2", "P3", "P4"], [2, 3, 4, 5]):
        with pytest.raises(ValueError, match=r"must have the same keys, got \['P5', 'P4'"):
            strides_read(COARSEST_FIRST, dict(zip(keys, STRIDES.values(), strict=False)))


@every_path
def test_maps_that_grow_are_refused(path):
    call = functools.partial(strides_read, strides=[4, 8, 16, 32], implementation=path[0])
    swapped = dict(zip(STRIDES, COARSEST_FIRST.values(), strict=True))
    calls = [(call, list(COARSEST_FIRST.values()))]
    calls += [(functools.partial(call, strides=STRIDES), swapped)]
    unnumbered = dict(zip("abcd", COARSEST_FIRST.values(), strict=True))
    calls += [(call, unnumbered)] * (path[1] == "graph")  # Where no size is known.
    for function, features in calls:
        with pytest.raises(REFUSED, match=r"got one of 32 x 32 after one of 16 x 16\. List them"):
            running.run("/CPU:0", path[1], function, features)


def test_maps_that_grow_give_nan_where_assertions_are_dropped():
    call = functools.partial(strides_read, strides=[4, 8], implementation="portable")
    function = tf.function(call, [[tf.TensorSpec([1, None, None, 1])] * 2], jit_compile=True)
    assert np.isnan(function([filled(8), filled(4)])).all()


@every_path
@pytest.mark.parametrize("strides", [(3, 6, 12), (1.5, 2, 11)], ids=str)
def test_any_increasing_strides(strides, path, device):
    scene = scenes.make("multilevel", num_boxes=24)
    scene = scene.replace(kwargs={**scene.kwargs, "strides": strides, "canonical_size": 8})
    assert len({oracle.level_of(box[1:], **scene.kwargs) for box in scene.boxes}) == 3
    scene.check_call(device, path, scene.call, scene.boxes)


@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_a_box_reaches_a_map_at_exactly_its_threshold(implementation):
    strides = [7, 14, 28]
    boxes = np.float32([[0, 0, side, side] for side in (0, 195.99, 196, 391.99, 392, 500)])
    expected = [0, 0, 1, 1, 2, 2]
    assert roi.assign_levels(boxes, strides=strides).numpy().tolist() == expected
    maps = list(map(filled, strides))
    read = strides_read(maps, strides, boxes, sampling_ratio=1, implementation=implementation)
    assert_reads(read, np.take(strides, expected))


def test_equal_boxes_on_different_maps():
    read = strides_read(COARSEST_FIRST, STRIDES, SQUARES[[0, 0, 0]], levels=[3, 1, -1])
    assert_reads(read, [32, 8, 0])


def with_levels(scene, dtype):
    """The scene with levels that ignore size, of which one is padding, and those levels."""
    levels = (np.arange(len(scene.boxes)) % 3).astype(dtype)
    boxes = scene.boxes.copy()
    boxes[4, 0] = levels[4] = -1
    return scene.replace(boxes=boxes, kwargs={**scene.kwargs, "levels": levels}), levels


@every_path
@pytest.mark.parametrize(
    ("variant", "dtype"),
    [
        ("multilevel", "i4"),
        ("multilevel_max", "i8"),
        ("multilevel_pooling", "i4"),
        ("multilevel_rotated", "i8"),
    ],
)
def test_levels(variant, dtype, path, device):
    given, boxes = scenes.grouped(variant, [6, 6])
    scene, levels = with_levels(given, dtype)

    def call(maps, boxes, levels, **kwargs):
        return given.call(maps, boxes, levels=levels, **kwargs)

    scene.check_call(device, path, call, given.boxes, levels)
    scene.check_call(device, path, call, boxes.reshape(2, 6, -1), levels.reshape(2, 6))


@every_path
@pytest.mark.parametrize("level", [3, -2, 2**32])
def test_a_bad_level_is_like_a_bad_image_index(level, path, device):
    scene = scenes.make("multilevel", num_boxes=3)
    implementation, mode = path

    def run(**kwargs):
        def call(maps, boxes, levels):
            return scene.call(maps, boxes, levels=levels, implementation=implementation, **kwargs)

        arguments = (scene.maps, scene.boxes, np.int64([0, level, 2]))
        return running.run(device, mode, call, *arguments, launches=0)

    refused = pytest.raises(tf.errors.InvalidArgumentError, match=rf"level in row \W*1\D.*{level}")
    if mode != "xla":
        with refused:
            run(validate_boxes=True)
    if mode != "xla" and implementation == "native" and not running.is_gpu(device):
        with pytest.raises(tf.errors.InvalidArgumentError, match="row 1 of levels"):
            run()
    else:
        assert np.isnan(run()).all(axis=(1, 2, 3)).tolist() == [False, True, False]


def test_box_gradients_and_jacobians_follow_the_levels(device):
    given = scenes.make("multilevel", "float64", num_boxes=6, channels=1, output_size=(1, 2))
    scene, levels = with_levels(given, "i8")
    with tf.device(device):
        boxes, maps = tf.constant(given.boxes), list(map(tf.constant, scene.maps))
        with tf.GradientTape(persistent=True) as tape:
            tape.watch([boxes, maps])
            output = given.call(maps, boxes, levels=levels, box_gradients=True)
            each = [
                roi.roi_align(features, boxes, (1, 2), spatial_scale=2**-m / 2, box_gradients=True)
                * (levels == m)[:, None, None, None]
                for m, features in enumerate(maps)
            ]
        scenes.assert_close(tape.gradient(output, boxes), tape.gradient(each, boxes))
        jacobian = tape.jacobian(output, maps[1])
    scenes.assert_close(np.tensordot(scene.upstream, jacobian, 4), scene.expected.grad_maps[1])


@every_mode
def test_assign_levels_gives_what_the_op_would_choose(mode, device):
    scene = scenes.make("multilevel", num_boxes=60)
    boxes, mask = scene.boxes.copy(), np.arange(60) != 9
    boxes[3, 0], boxes[5, 1:], boxes[7, 1:] = -1, (9, 1, 2, 30), (30, 30, 2, 2)
    expected = [oracle.level_of(box[1:], **scene.kwargs) for box in boxes]
    expected[3] = expected[9] = -1

    def call(maps, boxes, mask):
        levels = roi.assign_levels(boxes, box_mask=mask, **scene.kwargs)
        return (
            levels,
            scene.call(maps, boxes, levels=levels),
            scene.call(maps, boxes, box_mask=mask),
        )

    levels, by_level, by_size = running.run(device, mode, call, scene.maps, boxes, mask)
    assert (levels.dtype, levels.tolist()) == (np.int32, expected)
    np.testing.assert_array_equal(by_level, by_size)


def test_assign_levels_takes_every_form_and_levels_takes_its_results():
    assign = functools.partial(roi.assign_levels, strides=STRIDES)
    maps = [np.concatenate([filled(stride)] * 2) for stride in STRIDES.values()]
    ragged = tf.RaggedTensor.from_row_lengths(SQUARES, [1, 3])
    for boxes, expected in [
        (SQUARES.reshape(2, 2, 4), [[0, 1], [2, 3]]),
        (ragged, [[0], [1, 2, 3]]),
        ([SQUARES[:3], SQUARES[3:]], [0, 1, 2, 3]),
        ({"boxes": ragged, "labels": [[5], [-1, 5, 5]]}, [[0], [-1, 2, 3]]),
        ([], []),
    ]:
        levels = assign(boxes)
        assert (
            levels.to_list()
            if boxes is ragged or isinstance(boxes, dict)
            else levels.numpy().tolist()
        ) == expected
        output = roi.multilevel_roi_align(maps, boxes, 1, strides=STRIDES, levels=levels)
        read = np.take([4, 8, 16, 32, 0], tf.nest.flatten(expected))
        assert_reads(np.ravel(getattr(output, "values", output)), read)
    assert assign(SQUARES, box_indices=[0, 5, -1, 0]).numpy().tolist() == [0, 1, -1, 3]
    relative = assign(SQUARES / [800, 400, 800, 400], box_format="rel_xywh", image_size=(400, 800))
    assert relative.numpy().tolist() == [0, 1, 2, 3]
    with pytest.raises(ValueError, match=r"boxes must have shape .* got \[4, 3\]"):
        assign(SQUARES[:, 1:])


@every_path
def test_pooling_by_hand(path, device):
    """The small box is cells 1 to 3 of the fine map, and the large one all of the coarse map."""
    maps = {
        "fine": np.arange(64.0).reshape(1, 8, 8, 1),
        "coarse": -np.arange(16.0).reshape(1, 4, 4, 1),
    }
    options = {"strides": {"coarse": 16, "fine": 8}, "canonical_size": 40, "return_argmax": True}

    def call(maps, boxes):
        return roi.multilevel_roi_pooling(maps, boxes, (1, 2), implementation=path[0], **options)

    boxes = np.float32([[8, 8, 24, 24], [0, 0, 48, 48]])
    output, argmax = running.run(device, path[1], call, maps, boxes, launches=path[0] == "native")
    assert output.ravel().tolist() == [26, 27, 0, -2]
    assert argmax.ravel().tolist() == [26, 27, 0, 2]


TURNED = np.float32(
    [
        [256, 256, 30, 120, 0.3],
        [256, 256, 240, 60, 2],
        [256, 256, 240, 240, -1],
        [256, 256, 448, 448, 0],
        [256, 256, 480, 2, 0],  # Long, but of little area.
        [256, 256, -200, 300, 0],
    ]
)


@every_path
def test_a_rotated_box_s_level_comes_from_its_sides(path, device):
    def call(maps, boxes):
        options = {"strides": STRIDES, "sampling_ratio": 1, "implementation": path[0]}
        return tf.reshape(roi.multilevel_roi_align_rotated(maps, boxes, 1, **options), [-1])

    read = running.run(device, path[1], call, COARSEST_FIRST, TURNED, launches=path[0] == "native")
    assert_reads(read, [4, 8, 16, 32, 4, 4])


@every_mode
def test_assign_levels_of_rotated_boxes(mode, device):
    assign = functools.partial(roi.assign_levels, strides=STRIDES, rotated=True)
    with_images = np.column_stack([np.float32([0, 0, -1, 0, 0, 0]), TURNED])
    at_minus_one = TURNED * np.float32([0, 1, 1, 1, 1]) - np.float32([1, 0, 0, 0, 0])
    for boxes, expected in [
        (at_minus_one, [0, 1, 2, 3, 0, 0]),  # The first of five columns is no image index.
        (with_images, [0, 1, -1, 3, 0, 0]),
        (TURNED.reshape(2, 3, 5), [[0, 1, 2], [3, 0, 0]]),
    ]:
        assert running.run(device, mode, assign, boxes, launches=0).tolist() == expected
    with pytest.raises(ValueError, match=r"assign_levels: boxes must have shape .* got \[4, 4\]"):
        assign(SQUARES)
