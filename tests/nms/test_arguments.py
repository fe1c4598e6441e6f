"""The forms that `nms` takes, and what it says to those that it does not."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.library import LIBRARY
from tests.nms import scenes
from tests.nms.scenes import IMPLEMENTATIONS

BOXES = np.float32([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]])
SCORES = np.float32([0.9, 0.8, 0.7])


def indices(boxes=BOXES, scores=SCORES, max_output_size=3, **keywords):
    return roi.nms(boxes, scores, max_output_size, **keywords).indices.numpy().tolist()


@pytest.mark.parametrize(
    "keywords",
    [
        {"boxes": BOXES.astype(int).tolist(), "scores": [9, 8, 7]},
        {"boxes": np.float64(BOXES), "scores": np.float64(SCORES)},
        {"boxes": np.int64(BOXES), "scores": SCORES[:, None]},
        {"boxes": tf.Variable(BOXES), "scores": tf.Variable(SCORES)},
        {"max_output_size": np.int64(3), "max_per_class": np.uint8(2)},
        {"max_output_size": tf.Variable(3), "max_per_class": tf.constant(2)},
        {"iou_threshold": np.float64(0.5), "score_threshold": np.array(0), "soft_sigma": 0},
        {"iou_threshold": tf.Variable(0.5), "score_threshold": tf.constant(0.5, tf.float16)},
        {"box_format": "XYXY", "box_mask": [True] * 3},
        {"classes": [4, 4, 2]},
        {"classes": np.float32([4, 4, 2])},
        {"classes": np.uint8([4, 4, 2])},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_inputs_as_users_hold_them(keywords):
    assert indices(**keywords) == [0, 2, -1]


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("label", [-1, -7, 2**31, 2**32, 0.5, np.nan])
def test_a_class_that_is_padding(implementation, label):
    assert indices(classes=np.array([label, 0, 0]), implementation=implementation) == [1, 2, -1]


def test_empty_lists():
    assert indices([], [], classes=[], box_mask=[]) == [-1] * 3
    assert indices(np.array([]), np.array([]), box_mask=np.array([])) == [-1] * 3
    assert indices([[], []], [[], []]) == [[-1] * 3] * 2


def test_one_image_with_a_score_and_a_mask_for_each_class():
    mask = [[False, True], [True, True], [False, False]]
    found = roi.nms(BOXES, np.stack([SCORES] * 2, 1), 3, box_mask=mask)
    assert np.transpose(found[:2]).tolist() == [[0, 1], [1, 0], [-1, -1]]


def test_the_result_goes_straight_into_an_roi_op():
    found = roi.nms(BOXES[None], SCORES[None], 3)
    crops = roi.roi_align(tf.ones([1, 8, 8, 1]), {"boxes": found.boxes, "labels": found.classes}, 1)
    assert crops.numpy().ravel().tolist() == [1, 1, 0]


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
def test_a_graph_knows_the_shapes_and_the_name(implementation):
    with tf.Graph().as_default():
        boxes = tf.compat.v1.placeholder(tf.float32, [None, None, 4])
        scores = tf.compat.v1.placeholder(tf.float32, [None, None, None])
        found = roi.nms(
            boxes, scores, 7, soft_sigma=0.5, name="kept", implementation=implementation
        )
    assert [x.shape.as_list() for x in found] == [*[[None, 7]] * 3, [None, 7, 4], [None]]
    assert [x.name for x in found] == [f"kept:{number}" for number in range(5)]


def test_eager_calls_of_many_sizes_share_kernels(monkeypatch):
    """Eager TensorFlow keeps a kernel for each value of an attribute that it has run."""
    seen, op = set(), LIBRARY.ops.tf_roi_nms
    monkeypatch.setattr(LIBRARY.ops, "tf_roi_nms", lambda *x: seen.add(x[9]) or op(*x))
    for size in range(1, 100):
        assert indices(max_output_size=size) == [0, 2, *[-1] * size][:size]
    assert len(seen) <= 33


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"boxes": BOXES[0]}, ValueError, r"boxes must have shape \[K, 4\], .* got \[4\]"),
        ({"boxes": BOXES[:, :3]}, ValueError, "boxes must have 4 columns, got 3"),
        ({"boxes": BOXES[:2]}, ValueError, "boxes must match the scores of 1 x 3 boxes, got 1 x 2"),
        ({"boxes": BOXES[None]}, ValueError, r"scores must have shape \[N, K\] or .* got \[3\]"),
        (
            {"boxes": np.zeros([1, 3, 2, 4]), "scores": np.zeros([1, 3, 5])},
            ValueError,
            "boxes must be for all classes or for each of 5, got 2",
        ),
        ({"boxes": np.float16(BOXES)}, TypeError, "boxes must have 32 bits or more"),
        ({"boxes": tf.ragged.constant([[[0.0] * 4]])}, TypeError, "boxes must be .* RaggedTensor"),
        ({"scores": np.int32([3, 2, 1])}, TypeError, "scores must hold floats, got int32"),
        ({"classes": [0, 1]}, ValueError, "classes must match the scores"),
        ({"classes": [[0, 1, 2]]}, ValueError, "classes must have a value for each box"),
        ({"classes": ["a"] * 3}, TypeError, "classes must hold numbers"),
        ({"classes": [0] * 3, "scores": np.eye(3)}, ValueError, "classes needs one score for each"),
        ({"box_mask": [True]}, ValueError, "box_mask must match the scores"),
        ({"box_mask": np.ones(3)}, TypeError, "box_mask must be bool, got float64"),
        ({"max_output_size": -1}, ValueError, "max_output_size must be from 0 to"),
        ({"max_output_size": 2.0}, TypeError, "max_output_size must be a Python integer"),
        ({"max_output_size": tf.constant(2.0)}, TypeError, "max_output_size must be an integer"),
        ({"max_per_class": -1}, ValueError, "max_per_class must be from 0 to"),
        ({"iou_threshold": 50}, ValueError, "iou_threshold must be from 0 to 1, got 50"),
        ({"iou_threshold": tf.ones([2])}, ValueError, r"iou_threshold must have shape \[\]"),
        ({"score_threshold": np.nan}, ValueError, "score_threshold must be a number, got nan"),
        ({"score_threshold": None}, TypeError, "score_threshold must be a Python number"),
        ({"soft_sigma": -0.5}, ValueError, "soft_sigma must be finite and not negative"),
        ({"box_format": "corners"}, ValueError, "box_format must be one of"),
        ({"implementation": "cuda"}, ValueError, "implementation must be one of"),
        ({"name": 3}, TypeError, "name must be a string"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments(keywords, error, message):
    with pytest.raises(error, match=f"^nms: {message}"):
        indices(**keywords)


def test_an_unknown_rank_is_refused():
    with pytest.raises(ValueError, match="nms: boxes must have a rank that is known"):
        tf.function(lambda boxes: roi.nms(boxes, SCORES, 3), [tf.TensorSpec(None)])(BOXES)


@pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
@pytest.mark.parametrize("name", ["boxes", "classes", "box_mask"])
def test_a_wrong_size_that_only_run_time_knows(device, implementation, name):
    """A size of 1 must not be broadcast."""
    arrays = {"boxes": BOXES, "scores": SCORES, "classes": np.arange(3), "box_mask": SCORES > 0}

    def call(arrays):
        return roi.nms(**arrays, max_output_size=3, implementation=implementation)

    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{name.removeprefix('box_')} must"):
        scenes.run(device, "graph", implementation, call, arrays | {name: arrays[name][:1]})
