"""`nms` against cases worked by hand and against the oracle, index for index."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.nms import scenes
from tests.nms.scenes import FORMS, IMPLEMENTATIONS, Scene
from tests.support.running import needs_xla

pytestmark = pytest.mark.parametrize("implementation", IMPLEMENTATIONS)

# The IoUs with the first are 3/4, 1/2 and 0. That of the second with the third is 2/3.
BOXES = np.float32([[0, 0, 4, 4], [0, 0, 4, 3], [0, 0, 4, 2], [5, 5, 6, 6]])
SCORES = np.float32([0.9, 0.8, 0.7, 0.1])


def suppress(device, implementation, *arguments, **keywords):
    def call():
        return roi.nms(*arguments, **keywords, implementation=implementation)

    return scenes.run(device, "eager", implementation, call)


def test_a_case_worked_by_hand(device, implementation):
    found = suppress(device, implementation, BOXES, SCORES, 4)
    assert isinstance(found, roi.Detections)
    assert found.indices.tolist() == [0, 2, 3, -1]  # The removed second box removes nothing.
    assert found.classes.tolist() == [0, 0, 0, -1]
    assert found.count == 3
    np.testing.assert_array_equal(found.scores, np.float32([0.9, 0.7, 0.1, 0]))
    np.testing.assert_array_equal(found.boxes, [*BOXES[[0, 2, 3]], [0] * 4])


def test_soft_scores_worked_by_hand(device, implementation):
    found = suppress(device, implementation, BOXES, SCORES, 4, soft_sigma=0.5, iou_threshold=0.1)
    assert found.indices.tolist() == [0, 2, 1, 3]
    expected = [0.9, 0.7 * np.exp(-1 / 4), 0.8 * np.exp(-9 / 16 - 4 / 9), 0.1]
    np.testing.assert_allclose(found.scores, expected, 1e-6)


def test_ties_go_by_box_and_then_by_class(device, implementation):
    found = suppress(device, implementation, BOXES[[0, 3]], [[0.0, -0.0], [0.0, 0.0]], 4)
    assert (found.indices.tolist(), found.classes.tolist()) == ([0, 0, 1, 1], [0, 1, 0, 1])


@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
@pytest.mark.parametrize("form", FORMS)
def test_random_scenes(device, implementation, form, soft):
    for seed in range(60 if implementation == "native" else 6):
        scene = scenes.make_scene(seed, form, soft=soft)
        scene.check(scenes.run_scene(device, "eager", implementation, scene))


@pytest.mark.parametrize("mode", ["graph", pytest.param("xla", marks=needs_xla)])
@pytest.mark.parametrize("form", FORMS)
def test_one_trace_serves_every_threshold(device, implementation, form, mode):
    """The graph knows no size. A sigma of 0 is hard suppression."""

    def call(arrays, options):
        return roi.nms(**arrays, max_output_size=24, **options, implementation=implementation)

    traced = None
    for seed in range(24):
        rng, soft = np.random.default_rng(seed), seed % 3 == 0
        sizes = (2, 40, 3) if mode == "xla" else rng.integers([4, 40, 5]) + 3 * (seed < 12)
        arrays = scenes.make_arrays(rng, form, *sizes, soft=soft, odd=seed % 2)
        options = {
            "iou_threshold": np.float32(rng.choice([*scenes.THRESHOLDS, -1, 2, np.nan])),
            "score_threshold": np.float32(rng.choice([-np.inf, -np.inf, 0, 0.25, 0.25, np.nan])),
            "max_per_class": np.int32(rng.choice([-1, 2, 3, 99, 99, 99])),
            "soft_sigma": np.float32(0.3 if soft else rng.choice([0, -1, np.nan])),
        }
        specs = [scenes.without_sizes(arrays), scenes.without_sizes(options)]
        traced = traced or tf.function(call, specs, jit_compile=mode == "xla", autograph=False)
        found = scenes.run(device, "eager", "any", traced, arrays, options)
        Scene(arrays, {"max_output_size": 24, **options}).check(found)


@needs_xla
@pytest.mark.parametrize("axis", [0, 1, 2], ids=["images", "boxes", "classes"])
def test_xla_with_a_count_that_depends_on_data(device, implementation, axis):
    """The zeros that XLA pads with would outscore the negative scores."""

    @tf.function(jit_compile=True, autograph=False)
    def call(boxes, scores, chosen):
        boxes, scores = (tf.gather(x, tf.where(chosen)[:, 0], axis=axis) for x in (boxes, scores))
        return roi.nms(boxes, scores, 30, implementation=implementation)

    rng = np.random.default_rng(axis)
    arrays = scenes.make_arrays(rng, "own_boxes", 4, 9, 4)
    arrays["scores"] -= 2
    for turn, share in enumerate((0.5, 1, 0, 0.7)):
        chosen = rng.permutation(np.linspace(0, 0.99, arrays["scores"].shape[axis])) < share
        found = scenes.run(
            device, "eager", implementation, call, *arrays.values(), chosen, may_replay=turn > 0
        )
        left = {name: np.compress(chosen, array, axis) for name, array in arrays.items()}
        Scene(left, {"max_output_size": 30}).check(found)


@pytest.mark.parametrize("mode", ["graph", pytest.param("xla", marks=needs_xla)])
def test_a_size_that_only_run_time_knows(device, implementation, mode):
    arrays = scenes.make_arrays(np.random.default_rng(0), "shared_boxes", 2, 6, 2)

    def call(arrays, size):
        return roi.nms(**arrays, max_output_size=size, implementation=implementation)

    for size in (3, 20):
        found = scenes.run(device, mode, implementation, call, arrays, np.int32(size))
        Scene(arrays, {"max_output_size": size}).check(found)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16, tf.float64], ids=lambda x: x.name)
@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
def test_scores_of_every_float_dtype(device, implementation, dtype, soft):
    rng = np.random.default_rng(0)
    arrays = scenes.make_arrays(rng, "shared_boxes", 2, 20, 2, soft=soft)
    # Only float64 tells these apart, from each other and from the threshold.
    scores = np.float64(arrays["scores"]) + rng.normal(0, 1e-12, (2, 20, 2))
    arrays["scores"] = scores.astype(dtype.as_numpy_dtype)
    options = {"max_output_size": 25, "score_threshold": 0.5, "soft_sigma": 0.5 * soft}
    scene = Scene(arrays, options)
    scene.check(scenes.run_scene(device, "eager", implementation, scene))


@pytest.mark.parametrize("sizes", [(0, 5, 2, 3), (2, 0, 2, 3), (2, 5, 0, 3), (2, 5, 2, 0)], ids=str)
@pytest.mark.parametrize("mode", ["eager", pytest.param("xla", marks=needs_xla)])
def test_sizes_of_zero(device, implementation, sizes, mode):
    arrays = scenes.make_arrays(np.random.default_rng(0), "shared_boxes", *sizes[:3])
    scene = Scene(arrays, {"max_output_size": sizes[3]})

    def call(arrays):
        return roi.nms(**arrays, **scene.options, implementation=implementation)

    scene.check(scenes.run(device, mode, "any", call, arrays))


@pytest.mark.parametrize("arrangement", ["equal_boxes", "apart", "equal_scores", "none_above"])
def test_bad_arrangements(device, implementation, arrangement):
    rng, count = np.random.default_rng(0), 9000
    boxes = scenes.make_boxes(rng, 1, count, whole=False) + np.float32(rng.integers(9, size=4))
    scores = scenes.make_scores(rng, 1, count, distinct=True)
    if arrangement == "equal_boxes":
        boxes[:, 1:-1] = [0, 0, 3, 3]
    elif arrangement == "apart":
        boxes[0] = np.arange(count)[:, None] + [0, 0, 1, 1]
    else:
        scores[:] = 0.5 if arrangement == "equal_scores" else 0
    size = 1500 if implementation == "native" else 20
    scene = Scene(
        {"boxes": boxes, "scores": scores}, {"max_output_size": size, "score_threshold": 0}
    )
    scene.check(scenes.run_scene(device, "eager", implementation, scene))


@pytest.mark.parametrize("mode", ["graph", pytest.param("xla", marks=needs_xla)])
def test_the_last_place_of_an_iou_decides(device, implementation, mode):
    """With each pair's own IoU as the threshold both stay, and one float below it one goes."""

    @tf.function(jit_compile=mode == "xla", autograph=False)
    def count(boxes, threshold):
        return roi.nms(boxes, [2.0, 1], 2, iou_threshold=threshold, implementation=implementation)[
            4
        ]

    for pair, iou in zip(*scenes.make_pairs(), strict=True):
        thresholds = (iou, np.nextafter(iou, np.float32(0)))
        counts = [scenes.run(device, "eager", "any", count, pair, x) for x in thresholds]
        assert counts == [2, 1]


@needs_xla
def test_xla_compiles_once_for_a_slice_that_ends_at_the_count(device, implementation):
    @tf.function(jit_compile=True, autograph=False)
    def kept(boxes, scores):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(scores)
            found = roi.nms(boxes, scores, 3, score_threshold=0.5, implementation=implementation)
        return found.indices[: found.count], tape.gradient(found.scores, scores)

    boxes, programs = tf.constant([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]]), set()
    with tf.device(device):
        for scores, expected in [([1.0, 2, 3], [2, 1]), ([2.0, 1, 0], [0])]:
            indices, gradient = kept(boxes, tf.constant(scores))
            assert indices.numpy().tolist() == expected
            assert set(np.flatnonzero(gradient)) == set(expected)
            programs.add(kept.experimental_get_compiler_ir(boxes, tf.constant(scores))("hlo"))
    assert len(programs) == 1
