"""`rotated_iou` by hand, and against Shapely on the pairs that break others."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.nms import scenes
from tests.nms.scenes import IMPLEMENTATIONS
from tests.support import rotated_oracle, running

pytestmark = pytest.mark.parametrize("implementation", IMPLEMENTATIONS)

KINDS = ("any", "equal", "nearly_equal", "swapped", "sliding", "touching", "nested", "crossing")


def iou(device, implementation, first, second, mode="eager", **keywords):
    call = functools.partial(roi.rotated_iou, implementation=implementation, **keywords)
    arrays = (np.float32(first), np.float32(second))
    is_empty = 0 in (*arrays[0].shape, *arrays[1].shape)
    return scenes.run(device, mode, "any" if is_empty else implementation, call, *arrays)


def paired(device, implementation, first, second, **keywords):
    return iou(device, implementation, first[:, None], second[:, None], **keywords)[:, 0, 0]


def make_pairs(kind, most_aspect, distance=0, count=2000):
    """float32 [count, 5] twice. Half of the first boxes lie along an axis, or nearly."""
    rng = np.random.default_rng(KINDS.index(kind))

    def slight(*shape):
        return rng.normal(size=(count, *shape)) * 10 ** rng.uniform(-8, -1, (count, *shape))

    long = 10 ** rng.uniform(0, 3, count)
    sides = rng.permuted(np.stack([long, long / most_aspect ** rng.random(count)], 1), axis=1)
    square = rng.integers(-4, 5, count) * np.pi / 2 + slight() * rng.integers(2, size=count)
    angles = np.where(rng.random(count) < 0.5, square, rng.uniform(-7, 7, count))
    first = np.column_stack([distance + slight(2), sides, angles])
    first = np.float64(np.float32(first))
    second, shift = first.copy(), np.zeros((count, 2))  # In the first's own sides.
    if kind == "any":
        second[:, 2:] *= rng.uniform(0.3, 2, (count, 3))
        shift = rng.uniform(-1, 1, (count, 2))
    elif kind == "nearly_equal":
        second[:, 2:4] *= 1 + slight(2)
        second[:, 4] += slight()
        shift = slight(2)
    elif kind == "swapped":
        second[:, 2:4] = sides[:, ::-1]
        second[:, 4] += rng.choice([-3, -1, 1], count) * np.pi / 2
    elif kind == "sliding":
        second[:, 4] += slight() / most_aspect**0.5 + rng.integers(2, size=count) * np.pi
        shift = rng.uniform(-1, 1, (count, 2)) * rng.integers(2, size=(count, 2))
    elif kind == "touching":
        shift = rng.permuted(np.stack([np.ones(count), rng.integers(-2, 3, count) / 2], 1), axis=1)
    elif kind == "nested":
        second[:, 2:4] *= (share := rng.uniform(0.01, 1, (count, 2)))
        shift = (1 - share) / 2 * rng.integers(-1, 2, (count, 2))
    elif kind == "crossing":
        second[:, 4] += rng.uniform(-2, 2, count)
    moved = ((shift * sides) @ [1, 1j]) * np.exp(-1j * first[:, 4])
    second[:, :2] += np.stack([moved.real, moved.imag], 1)
    return np.float32(first), np.float32(second)


@pytest.mark.parametrize("mode", running.MODES)
def test_cases_worked_by_hand(device, implementation, mode):
    first = [[1, 1, 2**0.5, 2**0.5, np.pi / 4], [0, 0, 8, 2, 0.5]]
    second = [[1, 1, 2, 2, 0], [2, -1, 8, 2, 0.5]]
    for clockwise, expected in [(False, [0.5, 0.5283]), (True, [0.5, 0.0356])]:
        found = iou(device, implementation, first, second, mode, clockwise=clockwise)
        np.testing.assert_allclose(np.diagonal(found), expected, atol=5e-5)


@pytest.mark.parametrize("distance", [0, 10_000])
@pytest.mark.parametrize("thin", [False, True], ids=["stout", "thin"])
@pytest.mark.parametrize("kind", KINDS)
def test_against_shapely(device, implementation, kind, thin, distance):
    aspect = {"native": 1e6, "portable": 1e4}[implementation] if thin else 10
    first, second = make_pairs(kind, aspect, distance)
    found = paired(device, implementation, first, second)
    tolerance = 1e-3 if thin and implementation == "portable" else 1e-5
    np.testing.assert_allclose(found, rotated_oracle.iou(first, second), 0, tolerance)
    assert ((found >= 0) & (found <= 1)).all()
    np.testing.assert_array_equal(found, paired(device, implementation, second, first))
    assert kind != "equal" or (found == 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_moving_turning_or_mirroring_both_changes_nothing(device, implementation, kind):
    pairs, rng = np.float64(make_pairs(kind, 10)), np.random.default_rng(0)
    before = paired(device, implementation, *pairs)
    mirrored = paired(device, implementation, *pairs * [1, -1, 1, 1, 1], clockwise=True)
    np.testing.assert_allclose(mirrored, before, 0, 1e-5)
    turns = rng.uniform(-4, 4, len(before))
    centers = (pairs[..., :2] + rng.uniform(-9, 9, 2)) @ [1, 1j] * np.exp(-1j * turns)
    pairs[..., 0], pairs[..., 1], pairs[..., 4] = centers.real, centers.imag, pairs[..., 4] + turns
    np.testing.assert_allclose(paired(device, implementation, *pairs), before, 0, 1e-4)


def test_boxes_apart_share_exactly_nothing(device, implementation):
    """Or a threshold of 0 would remove one."""
    first, second = make_pairs("any", 10)
    is_apart = rotated_oracle.iou(first * [1, 1, 1.001, 1.001, 1], second) == 0
    assert is_apart.sum() > 100
    assert not paired(device, implementation, first, second)[is_apart].any()


def test_bad_boxes_overlap_nothing_and_a_side_has_no_sign(device, implementation):
    box = np.float32([1, 2, 4, 3, 0.5])
    bad = [np.where(np.arange(5) == n, x, box) for n in range(5) for x in (np.nan, np.inf, -np.inf)]
    bad += [box * [1, 1, x, 1, 1] for x in (0, 1e-30, 1e30)] + [np.zeros(5)]
    assert not iou(device, implementation, bad, [box, *bad]).any()
    far = [[3e38, -3e38, 4, 3, 1e30], [-3e38, 3e38, 4, 3, 0], box * [1, 1, -1, 1, 1]]
    np.testing.assert_array_equal(iou(device, implementation, far, [*far[:2], box]), np.eye(3))


@pytest.mark.parametrize("mode", running.MODES)
@pytest.mark.parametrize(
    "shapes",
    [
        ((70,), (33,)),
        ((2, 3, 4), (2, 3, 5)),
        ((9,), (2, 4)),
        ((2, 1, 3), (4, 2)),
        ((0,), (3,)),
        ((2, 3), (1, 0)),
    ],
    ids=str,
)
def test_leading_axes_broadcast(device, implementation, shapes, mode):
    rng = np.random.default_rng(0)
    first, second = (np.float32(rng.uniform(1, 6, (*shape, 5))) for shape in shapes)
    expected = rotated_oracle.iou(first[..., None, :], second[..., None, :, :])
    found = iou(device, implementation, first, second, mode)
    np.testing.assert_allclose(found, np.float32(expected), 0, 1e-5, strict=True)


def test_every_cpu_path_has_the_same_bits(device, implementation):
    first, second = (boxes[:300] for boxes in make_pairs("any", 100))
    expected = iou(device, implementation, first, second)
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            np.testing.assert_array_equal(iou(device, implementation, first, second), expected)


@running.needs_xla
def test_xla_with_counts_that_depend_on_data(device, implementation):
    def call(first, second):
        chosen = (tf.boolean_mask(boxes, boxes[:, 4] > 3) for boxes in (first, second))
        return roi.rotated_iou(*chosen, implementation=implementation)

    first, second = np.float32(np.random.default_rng(0).uniform(1, 6, (2, 12, 5)))
    expected = rotated_oracle.iou(first[first[:, 4] > 3, None], second[second[:, 4] > 3])
    found = scenes.run(device, "xla", implementation, call, first, second)
    np.testing.assert_allclose(found, np.float32(expected), 0, 1e-5, strict=True)


def test_inputs_as_users_hold_them_and_no_gradient(implementation):
    call = functools.partial(roi.rotated_iou, implementation=implementation)
    boxes = tf.Variable(np.float64([[0, 0, 4, 2, 0]]))
    with tf.GradientTape() as tape:
        found = call(boxes, [[0, 0, 2, 2, 0]], clockwise=np.True_)
    assert found.numpy().tolist() == [[0.5]]
    assert tape.gradient(found, boxes) is None
    assert (call(boxes, []).shape, call([[], []], boxes).shape) == ((1, 0), (2, 0, 1))
    with tf.Graph().as_default():
        unknown = tf.compat.v1.placeholder(tf.float32, [None, None, 5])
        found = call(np.ones([7, 5]), unknown, name="overlaps")
    assert (found.name, found.shape.as_list()) == ("overlaps:0", [None, 7, None])


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"first": np.ones(5)}, ValueError, r"first must have shape \[..., boxes, 5\], got \[5\]"),
        ({"second": np.ones([3, 4])}, ValueError, r"second must have shape .* got \[3, 4\]"),
        (
            {"second": np.ones([3, 1, 5])},
            ValueError,
            "first and second must have leading axes that",
        ),
        ({"first": np.ones([1, 5], np.float16)}, TypeError, "first must have 32 bits or more"),
        ({"second": [["a"] * 5]}, TypeError, "second must hold floats or integers"),
        ({"clockwise": "yes"}, TypeError, "clockwise must be True or False"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(implementation, keywords, error, message):
    arguments = {"first": np.ones([2, 1, 5]), "second": np.ones([1, 5])} | keywords
    with pytest.raises(error, match=f"^rotated_iou: {message}"):
        roi.rotated_iou(**arguments, implementation=implementation)


def test_a_wrong_size_that_only_run_time_knows(device, implementation):
    with pytest.raises(tf.errors.InvalidArgumentError, match="second must have shape"):
        iou(device, implementation, np.ones([2, 5]), np.ones([2, 4]), "graph")
