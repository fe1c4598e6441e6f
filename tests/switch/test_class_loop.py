"""One op gives what a loop over classes and a stable merge give."""

import numpy as np
import pytest

from tensorflow_roi_pooling.python.switch import class_loop
from tests.support import nms_oracle, running
from tests.switch import scenes


def by_a_loop(boxes, scores, rows, top_k, **options):
    """For each image, its (index, class, score) rows."""
    boxes = np.broadcast_to(boxes, (*scores.shape, 4))
    for image_boxes, image_scores in zip(boxes, scores, strict=True):
        found = []
        for label, values in enumerate(image_scores.T):
            best = np.argsort(-values, kind="stable")[:top_k]
            given = image_boxes[None, best, label, None], values[None, best, None]
            kept = nms_oracle.evaluate(*given, rows, **options)
            found += [
                (best[kept.indices[0, row]], label, kept.scores[0, row])
                for row in range(kept.count[0])
            ]
        yield sorted(found, key=lambda row: -row[2])[:rows]


CASES = {
    "own boxes, with ties": ({"columns": 4, "levels": 8}, None, {}),
    "shared boxes": ({}, None, {}),
    "shared boxes, a short tie at the last row": ({"levels": 40}, None, {}),
    "shared boxes, a tie past the spare rows": ({"levels": 1, "count": 600}, None, {}),
    "a cut that changes nothing": ({"count": 2000}, 1500, {}),
    "a cut that leaves too few": ({}, 3, {}),
    "a cut of own boxes": ({"columns": 4, "levels": 8}, 5, {}),
    "one class": ({"classes": 1, "levels": 8}, 100, {}),
    "soft": ({}, 20, {"soft_sigma": 0.3}),
    "a limit for each class": ({"levels": 40}, None, {"max_per_class": 4}),
    "nothing above the threshold": ({}, 10, {"score_threshold": 1.0}),
    "no boxes": ({"count": 0}, None, {}),
}


@pytest.mark.parametrize("mode", ["eager", pytest.param("xla", marks=running.needs_xla)])
@pytest.mark.parametrize("case", CASES)
def test_the_loop_s_result(device, mode, case):
    scene, top_k, options = CASES[case]
    boxes, scores = scenes.candidates(1, **scene)
    options = {"iou_threshold": 0.4, "score_threshold": 0.05} | options

    def suppress(boxes, scores):
        return class_loop.suppress("loop", 30, top_k=top_k, boxes=boxes, scores=scores, **options)

    found = running.run(device, mode, suppress, boxes, scores, launches=0)
    for image, rows in enumerate(by_a_loop(boxes, scores, 30, top_k, **options)):
        assert found.count[image] == len(rows)
        expected = np.array(rows + [(-1, -1, 0)] * (30 - len(rows))).T
        np.testing.assert_array_equal(found.indices[image], expected[0])
        np.testing.assert_array_equal(found.classes[image], expected[1])
        np.testing.assert_allclose(found.scores[image], expected[2], 1e-5)


def test_plain_scores_are_not_listed_class_by_class(monkeypatch):
    monkeypatch.setattr(class_loop, "_of_listed_candidates", None)
    boxes, scores = scenes.candidates(1, count=2000, levels=400)
    options = {"iou_threshold": 0.4, "score_threshold": 0.05, "top_k": 1500}
    found = running.run(
        "/CPU:0",
        "eager",
        lambda boxes, scores: class_loop.suppress("op", 30, boxes=boxes, scores=scores, **options),
        *(boxes, scores),
    )
    assert found.count.tolist() == [30, 30]
