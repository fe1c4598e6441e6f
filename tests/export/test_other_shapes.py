"""Exports of `nms` on volumes, `nms_rotated`, `rotated_iou` and `paste_masks`."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.export import models
from tests.nms import scenes
from tests.nms.scenes import Scene
from tests.nms.test_rotated_iou import KINDS, make_pairs
from tests.support import paste_cases, rotated_oracle

every_format = pytest.mark.parametrize("to", models.FORMATS)


def exported(folder, to, serve, arrays, unknown=(), **options):
    """Sizes are unknown in the arrays named, but for a box's columns."""
    shapes = {name: [None] * arrays[name].ndim for name in unknown}
    for name in shapes.keys() & {"boxes", "first", "second"}:
        shapes[name][-1] = arrays[name].shape[-1]
    models.save(folder / "model", serve, models.specs_of(arrays, **shapes))
    return models.load(models.exported(folder / "model", to, **options))


@every_format
@pytest.mark.parametrize(
    ("shape", "soft", "known"),
    [
        ("volume", False, False),
        ("rotated", False, False),
        pytest.param("volume", True, True, marks=pytest.mark.slow),
        pytest.param("rotated", True, True, marks=pytest.mark.slow),
    ],
)
def test_suppression(to, shape, soft, known, tmp_path):
    def make_scene(*sizes):
        rng = np.random.default_rng(sizes)
        arrays = scenes.make_arrays(rng, "shared_boxes", *sizes, soft=soft, odd=True)
        options = {"max_output_size": 30, "iou_threshold": 0.25, "soft_sigma": 0.3 * soft}
        scene = scenes.reshaped(Scene(arrays, options), shape)
        fixed = {"box_format": "zyxzyx"} if shape == "volume" else {"clockwise": True}
        return Scene(scene.arrays, options | fixed)

    def serve(**tensors):
        found = first.function(**tensors, **first.options)
        return {f"kept_{name}": value for name, value in found._asdict().items()}

    first = make_scene(2, 30, 2)
    run = exported(tmp_path, to, serve, first.arrays, () if known else first.arrays)
    for scene in [first] if known else [first, make_scene(1, 1, 1), make_scene(1, 0, 3)]:
        found = run(**scene.arrays)
        scene.check([found[f"kept_{name}"] for name in roi.Detections._fields])


@every_format
@pytest.mark.parametrize("known", [True, False], ids=["known", "unknown"])
def test_rotated_iou(to, known, tmp_path):
    def serve(first, second):
        return {"iou": roi.rotated_iou(first, second)}

    first, second = np.concatenate([make_pairs(x, 1e4, 10_000, 20) for x in KINDS], 1)
    first[0, 0], second[1, 2], first[2, 4] = np.nan, 0, np.inf
    arrays = {"first": first, "second": second.reshape(2, -1, 5)}
    run = exported(tmp_path, to, serve, arrays, () if known else arrays)
    for rows, columns in [(None, None)] if known else [(None, None), (1, 1), (0, 3), (3, 0)]:
        first, second = arrays["first"][:rows], arrays["second"][:, :columns].copy()
        expected = np.float32(rotated_oracle.iou(first[:, None], second[:, None]))
        models.assert_same(run(first=first, second=second), {"iou": expected}, 1e-3)


@every_format
@pytest.mark.parametrize("unknown", ["nothing", "count", "sizes"])
def test_paste_masks(to, unknown, tmp_path):
    def serve(masks, boxes, box_mask, size):
        arguments = (masks, boxes, size if unknown == "sizes" else (23, 31))
        return {
            "values": roi.paste_masks(*arguments, threshold=None, box_mask=box_mask),
            "flags": roi.paste_masks(*arguments, box_format="xywh"),
        }

    def make_arrays(seed, count=None):
        masks, boxes, size = paste_cases.draw(seed, 40, odd=seed > 2)
        arrays = {"masks": masks, "boxes": boxes, "box_mask": np.arange(len(masks)) != 1}
        return {name: x[None, :count] for name, x in arrays.items()} | {"size": np.int32(size)}

    calls, varying = [make_arrays(0)], ("masks", "boxes", "box_mask") * (unknown != "nothing")
    run = exported(tmp_path, to, serve, calls[0], varying)
    if varying:
        calls += map(make_arrays, range(1, 12))
        calls.insert(0 if unknown == "sizes" else 5, make_arrays(0, count=0))
    for arrays in calls:
        models.assert_same(run(**arrays), serve(**arrays))


def test_int8_keeps_the_boxes_in_float(tmp_path):
    rng = np.random.default_rng(0)
    kernel = np.float32(rng.normal(0, 0.2, (3, 3, 2, 2)))

    def serve(features, boxes, scores):
        logits = tf.nn.conv2d(tf.nn.conv2d(features, kernel, 1, "SAME"), kernel, 1, "SAME")
        masks = tf.sigmoid(logits)[..., 0]
        return {
            "images": roi.paste_masks(
                masks, boxes[:, :4], (40, 900), threshold=None, box_format="center_xywh"
            ),
            "iou": roi.rotated_iou(boxes, boxes),
            "kept": roi.nms_rotated(boxes, scores, 6, iou_threshold=0.1).indices,
        }

    def make_arrays():
        boxes = rng.uniform([850, 10, 5, 5, -1], [870, 30, 30, 30, 1], (6, 5))
        arrays = {
            "features": rng.normal(size=(6, 8, 8, 2)),
            "boxes": boxes,
            "scores": rng.random(6),
        }
        return {name: np.float32(x) for name, x in arrays.items()}

    samples = [make_arrays() for _ in range(8)]
    run = exported(tmp_path, "tflite", serve, samples[0], representative_dataset=samples)
    found, expected = run(**samples[0]), serve(**samples[0])
    np.testing.assert_allclose(found.pop("images"), expected.pop("images"), 0, 0.02)
    models.assert_same(found, expected)
