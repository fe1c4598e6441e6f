"""Seeded calls of the raw suppression that reach every branch of its kernels."""

import ml_dtypes
import numpy as np

DTYPES = [np.float32, np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
_ODD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42]


def draw(seed, most_scores, shape_of_box="upright"):
    """The boxes, the scores, max_output_size and the other inputs by name."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    images, classes = pick(1, 2, 3), pick(1, 1, 3, 32)
    count = int(most_scores ** random.uniform(0.4, 1)) // classes
    shape = (images, count, classes)
    # From a few crowds, which keep little, to boxes all over, which keep most.
    centers = random.uniform(0, 400, (pick(1, 5, 60, 5000), 2 + (shape_of_box == "volume")))
    box_shape = (images, count, pick(1, classes))
    near = centers[random.integers(len(centers), size=box_shape)]
    near += random.normal(0, pick(0, 1, 4), near.shape)
    sides = random.uniform(10, pick(10, 14, 40), near.shape)
    box_format = pick("xyxy", "yxyx", "xywh", "center_xywh")
    box_format = {"volume": "zyxzyx", "rotated": "xyxy"}.get(shape_of_box, box_format)
    boxes = np.concatenate([near, sides if "wh" in box_format else near + sides], axis=-1)
    if shape_of_box == "rotated":
        angles = random.normal(pick(0, 1), pick(0, 0.1, 9), (*box_shape, 1))
        boxes = np.concatenate([near, sides, angles], axis=-1)
    boxes = boxes.round() if pick(False, True) else boxes
    scores = random.uniform(pick(0, -0.5), 1, shape)
    scores = pick(scores, scores.round(1), np.sort(scores, axis=1), np.full(shape, 0.5))
    scores[..., 0] += pick(0, 0, 1)
    for values in (boxes, scores):
        is_odd = random.random(values.shape) < pick(0, 0.02)
        values[is_odd] = random.choice(_ODD, np.count_nonzero(is_odd))
    options = {
        "iou_threshold": pick(0.5, 0.5, 0.7, 0.3, 0.25, 0, 1, -1, np.nan),
        "score_threshold": pick(-np.inf, -np.inf, 0.1, 0.5, 0.95),
        "box_format": box_format,
    }
    if shape_of_box == "rotated":
        options |= {"rotated": True, "clockwise": pick(False, True)}
    labels = random.integers(-1, pick(1, 4, 90), shape[:2]).astype(pick(np.int32, np.int64))
    rarer = {
        "classes": labels if classes == 1 else None,
        "mask": random.random((images, count, pick(1, classes))) < 0.8,
        "soft_sigma": pick(0.5, 0.02, 0.0),
        "max_per_class": pick(0, 1, 3, 40, 1100),
        "union_epsilon": 30.0,
    }
    options |= {k: value for k, value in rarer.items() if value is not None and pick(0, 0, 1)}
    kept = pick(0, 1, 7, 100, 100, 1300, 2500)
    return np.float32(boxes), scores.astype(pick(*DTYPES)), kept, options
