"""Seeded calls of `nms`, and their comparison with the oracle.

Coordinates are small whole numbers and scores take few values, so that equal scores, equal boxes,
empty boxes and an IoU exactly at the threshold are all common.
"""

import functools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.support import nms_oracle, rotated_oracle, running

IMPLEMENTATIONS = ("native", "portable")
FORMS = ("one_class", "classes", "shared_boxes", "own_boxes")
THRESHOLDS = (0.0, 0.25, 1 / 3, 0.5, 0.7, 1.0)
ODD_NUMBERS = (np.nan, np.inf, -np.inf, 3e38, -0.0, 1e-30)


class Scene(NamedTuple):
    """The tensors of a call on a batch, by keyword, and its other keywords."""

    arrays: dict
    options: dict

    @property
    def function(self):
        return roi.nms_rotated if self.arrays["boxes"].shape[-1] == 5 else roi.nms

    def expected(self):
        options = dict(self.options)
        if self.function is roi.nms_rotated:
            clockwise = options.pop("clockwise", False)
            options["iou_of"] = functools.partial(rotated_oracle.iou, clockwise=clockwise)
        boxes, scores = self.arrays["boxes"], self.arrays["scores"]
        mask = self.arrays.get("box_mask")
        return nms_oracle.evaluate(
            boxes if boxes.ndim == 4 else boxes[:, :, None],
            np.atleast_3d(scores),
            classes=self.arrays.get("classes"),
            mask=None if mask is None else np.atleast_3d(mask),
            **options,
        )

    def check(self, found):
        assert_same(found, self.expected(), is_soft=self.options.get("soft_sigma", 0) > 0)


def make_boxes(rng, *shape, whole=True):
    """One in ten is inverted on an axis."""
    near, size = rng.uniform(-2, 6, (*shape, 2)), rng.uniform(0, 7, (*shape, 2))
    size *= np.where(rng.random(size.shape) < 0.1, -1, 1)
    boxes = np.concatenate([near, near + size], -1)
    return np.float32(np.round(boxes) if whole else boxes)


def make_scores(rng, *shape, distinct=False):
    if distinct:
        return np.float32(rng.permutation(np.linspace(0.01, 1, np.prod(shape))).reshape(shape))
    return np.float32(rng.integers(-3, 9, shape) / 8)


def make_pairs():
    """Pairs of overlapping boxes, and the IoU of each."""
    pairs = np.float32(np.random.default_rng(0).uniform([0, 0, 1, 1], [1, 1, 2, 2], (100, 2, 4)))
    low, high = pairs[..., :2], pairs[..., 2:]
    return pairs, nms_oracle.overlap(low[:, 0], high[:, 0], low[:, 1], high[:, 1])


def make_arrays(rng, form, images, count, classes, *, soft=False, odd=False, masked=False):
    """Soft scores get no ties, which the last place of an exponential would decide."""
    per_box = (images, count)
    per_score = per_box if form in ("one_class", "classes") else (*per_box, classes)
    arrays = {
        "boxes": make_boxes(rng, *(per_score if form == "own_boxes" else per_box), whole=not soft),
        "scores": make_scores(rng, *per_score, distinct=soft),
    }
    for array in arrays.values() if odd else ():
        where = rng.random(array.shape) < 0.04
        array[where] = rng.choice(ODD_NUMBERS[: 3 if soft else None], where.sum())
    if form == "classes":
        arrays["classes"] = rng.choice([-1, 0, 1, 7, 2**31 - 1], per_box).astype(np.int32)
    if masked:
        arrays["box_mask"] = rng.random(per_score if rng.random() < 0.5 else per_box) < 0.8
    return arrays


def make_scene(seed, form, *, soft=False, most_boxes=60):
    rng = np.random.default_rng([seed, FORMS.index(form)])
    sizes = rng.integers(1, 4), rng.integers(1, most_boxes), rng.integers(1, 5)
    odd, masked = rng.random(2) < 0.4
    options = {
        "max_output_size": int(rng.choice([1, 5, 20, most_boxes])),
        "iou_threshold": float(rng.choice(THRESHOLDS)),
        "score_threshold": float(rng.choice([-np.inf, 0, 0.25])),
        "max_per_class": [None, None, 1, 4][rng.integers(4)],
        "soft_sigma": float(rng.choice([0.1, 0.5])) if soft else 0.0,
        "box_format": str(rng.choice(["xyxy", "yxyx", "xywh", "center_yxhw", "rel_xyxy"])),
    }
    return Scene(make_arrays(rng, form, *sizes, soft=soft, odd=odd, masked=masked), options)


def reshaped(scene, shape, seed=0):
    """The scene with "volume" or "rotated" boxes.

    Rotated ones get no ties in IoU, which the last place of a float32 would decide.
    """
    rng, boxes, options = np.random.default_rng(seed), scene.arrays["boxes"], dict(scene.options)
    if shape == "volume":
        depths = make_boxes(rng, *boxes.shape[:-1], whole=not options.get("soft_sigma"))[..., ::2]
        boxes = np.insert(boxes, [2, 4], depths, -1)
        options["box_format"] = str(rng.choice(["xyzxyz", "zyxzyx"]))
    else:
        with np.errstate(all="ignore"):
            sides = (boxes[..., 2:] - boxes[..., :2]) * rng.uniform(1, 2, (*boxes.shape[:-1], 2))
            boxes = np.float32(
                np.concatenate([boxes[..., :2], sides, rng.normal(0, 2, sides[..., :1].shape)], -1)
            )
        options.pop("box_format", None)
        options["clockwise"] = bool(rng.integers(2))
    return Scene(scene.arrays | {"boxes": boxes}, options)


def run(device, mode, implementation, function, *arguments, may_replay=False):
    """As `running.run`, where only the kernels must launch anything.

    XLA may replay a compiled function's later calls as a CUDA graph, which the core cannot count.
    """
    launches = int(implementation == "native" and not may_replay)
    return running.run(device, mode, function, *arguments, launches=launches)


def run_scene(device, mode, implementation, scene):
    def suppress(arrays):
        return scene.function(**arrays, **scene.options, implementation=implementation)

    return run(device, mode, implementation, suppress, scene.arrays)


def assert_same(found, expected, is_soft=False):
    for name, actual, wanted in zip(expected._fields, found, expected, strict=True):
        actual = np.asarray(actual)
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype), name
        if name == "scores":
            tolerance = max(2e-5, 2 * float(np.spacing(wanted.dtype.type(1)))) if is_soft else 0
            actual, wanted = np.float64(actual), np.float64(wanted)
            np.testing.assert_allclose(actual, wanted, tolerance, 1e-30 * is_soft, err_msg=name)
        else:
            np.testing.assert_array_equal(actual, wanted, name)


def without_sizes(arrays):
    return {name: tf.TensorSpec([None] * x.ndim, x.dtype, name) for name, x in arrays.items()}
