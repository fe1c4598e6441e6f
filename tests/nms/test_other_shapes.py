"""Suppression of volumes and of rotated boxes, against the oracle, index for index."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.nms import scenes
from tests.nms.scenes import FORMS, IMPLEMENTATIONS, Scene
from tests.support.running import needs_xla

pytestmark = pytest.mark.parametrize("implementation", IMPLEMENTATIONS)
every_shape = pytest.mark.parametrize("shape", ["volume", "rotated"])


def kept(device, implementation, boxes, **options):
    arrays = {"boxes": np.float32([boxes]), "scores": np.float32([[3, 2, 1]])}
    scene = Scene(arrays, {"max_output_size": 3, **options})
    return scenes.run_scene(device, "eager", implementation, scene).indices[0].tolist()


def test_volumes_worked_by_hand(device, implementation):
    """All three look the same from above. The IoUs with the first are 3/4 and 1/2."""
    boxes = [[0, 0, 0, 2, 2, depth] for depth in (4, 3, 2)]
    assert kept(device, implementation, boxes, box_format="xyzxyz") == [0, 2, -1]


@pytest.mark.parametrize(("clockwise", "expected"), [(False, [0, 2, -1]), (True, [0, 1, 2])])
def test_rotated_boxes_worked_by_hand(device, implementation, clockwise, expected):
    boxes = [[0, 0, 8, 2, 0.5], [2, -1, 8, 2, 0.5], [0, 0, 8, 2, -0.5]]
    assert kept(device, implementation, boxes, clockwise=clockwise) == expected


@pytest.mark.parametrize("length", [8, 1000])
@pytest.mark.parametrize("angle", [0.3, np.pi / 2, 2.0])
def test_crossing_boxes_at_the_threshold(device, implementation, length, angle):
    """They share a whole parallelogram, which is all that their angle allows."""
    boxes = [[0, 0, length, 1, 0.2], [0, 0, 1, length, 0.2 + np.pi / 2 + angle], [9e3, 0, 1, 1, 0]]
    shared = 1 / np.sin(angle)
    iou = shared / (2 * length - shared)
    assert kept(device, implementation, boxes, iou_threshold=0.999 * iou) == [0, 2, -1]
    assert kept(device, implementation, boxes, iou_threshold=1.001 * iou) == [0, 1, 2]


@every_shape
@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
@pytest.mark.parametrize("form", FORMS)
def test_random_scenes(device, implementation, shape, form, soft):
    for seed in range(20 if implementation == "native" else 2):
        scene = scenes.make_scene(seed, form, soft=soft, most_boxes=40)
        scene = scenes.reshaped(scene, shape, seed)
        scene.check(scenes.run_scene(device, "eager", implementation, scene))


@every_shape
@pytest.mark.parametrize("soft", [False, True], ids=["hard", "soft"])
@pytest.mark.parametrize("mode", ["graph", pytest.param("xla", marks=needs_xla)])
def test_graphs(device, implementation, shape, mode, soft):
    arrays = scenes.make_arrays(
        np.random.default_rng(0), "own_boxes", 2, 30, 2, soft=soft, odd=True
    )
    options = {"max_output_size": 50, "iou_threshold": 0.1, "soft_sigma": 0.5 * soft}
    scene = scenes.reshaped(Scene(arrays, options), shape)
    scene.check(scenes.run_scene(device, mode, implementation, scene))


def test_upright_boxes_given_as_rotated_ones(device, implementation):
    """Whole numbers at no angle are exact, also where an IoU is at the threshold."""
    for seed in range(20 if implementation == "native" else 2):
        rng = np.random.default_rng(seed)
        arrays = scenes.make_arrays(rng, "classes", 2, 60, 1)
        options = {"max_output_size": 60, "iou_threshold": scenes.THRESHOLDS[seed % 6]}
        expected = Scene(arrays, options | {"box_format": "center_xywh"}).expected()
        arrays["boxes"] = np.pad(arrays["boxes"], [[0, 0], [0, 0], [0, 1]])
        found = scenes.run_scene(device, "eager", implementation, Scene(arrays, options))
        np.testing.assert_array_equal(found.indices, expected.indices)


@every_shape
def test_gradients_reach_the_kept_boxes_and_soft_scores(device, implementation, shape):
    arrays = scenes.make_arrays(np.random.default_rng(0), "one_class", 1, 12, 1, soft=True)
    scene = scenes.reshaped(Scene(arrays, {"max_output_size": 9, "soft_sigma": 0.1}), shape)

    def gradients(arrays):
        with tf.GradientTape() as tape:
            tape.watch(arrays)
            found = scene.function(**arrays, **scene.options, implementation=implementation)
        return tape.gradient([found.boxes, found.scores], arrays)

    grads, found = (
        scenes.run(device, "eager", implementation, gradients, scene.arrays),
        scene.expected(),
    )
    expected = {name: np.zeros_like(array) for name, array in scene.arrays.items()}
    expected["boxes"][0, found.indices] = 1
    expected["scores"][0, found.indices] = found.scores / arrays["scores"][0, found.indices]
    assert expected["scores"][0, found.indices].min() < 0.99
    for name, values in expected.items():
        np.testing.assert_allclose(grads[name], values, 1e-5)


def test_the_result_goes_straight_into_an_roi_op(implementation):
    found = roi.nms_rotated([[[4, 4, 3, 2, 1]] * 2], [[1.0, 2]], 2, implementation=implementation)
    regions = {"boxes": found.boxes, "labels": found.classes}
    assert roi.roi_align_rotated(tf.ones([1, 8, 8, 1]), regions, 1).numpy().ravel().tolist() == [
        1,
        0,
    ]


def test_columns_and_errors(implementation):
    options = {"max_output_size": 2, "implementation": implementation}
    assert roi.nms_rotated([], [], **options).boxes.shape == (2, 5)
    assert roi.nms([], [], box_format="xyzxyz", **options).boxes.shape == (2, 6)
    with pytest.raises(ValueError, match=r"^nms_rotated: boxes must have 5 columns, got 4"):
        roi.nms_rotated(np.ones([1, 4]), [1.0], **options)
    with pytest.raises(ValueError, match=r"^nms: boxes must have 6 columns, got 4"):
        roi.nms(np.ones([1, 4]), [1.0], box_format="zyxzyx", **options)
    with pytest.raises(TypeError, match=r"^nms_rotated: clockwise must be True or False"):
        roi.nms_rotated(np.ones([1, 5]), [1.0], clockwise=1, **options)
