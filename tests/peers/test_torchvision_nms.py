"""The recipes for torchvision's suppressions, against torchvision itself, index for index."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.nms import scenes


def random_call(seed):
    """Odd seeds have classes. Others have equal scores, whose order `batched_nms` leaves open."""
    rng, has_classes = np.random.default_rng(seed), seed % 2 == 1
    count = int(rng.choice([1, 40, 900, 3000]))
    boxes = scenes.make_boxes(rng, count, whole=seed % 4 < 2).reshape(count, 2, 2)
    scores = scenes.make_scores(rng, count, distinct=has_classes)
    classes = rng.integers(5, size=count) if has_classes else None
    return (
        np.sort(boxes, 1).reshape(count, 4) + 9,
        scores,
        classes,
        [0, 0.25, 0.5, 0.75][seed // 4 % 4],
    )


CALLS = [random_call(seed) for seed in range(48)]
BOX, INVERTED, APART = [0.0, 0, 2, 2], [2.0, 2, 0, 0], [5.0, 5, 6, 6]
# A call, torchvision's result, and ours.
DIFFERENT = {
    "inverted": (([BOX, INVERTED], [2.0, 1], None, 0.5), [0, 1], [0]),
    "nan": (([BOX, APART], [1.0, np.nan], None, 0.5), [1, 0], [0]),
    "minus_inf": (([BOX, APART], [1.0, -np.inf], None, 0.5), [0, 1], [0]),
}


@pytest.fixture(scope="module")
def answers():
    python = os.environ.get("TF_ROI_TORCH_PYTHON", sys.executable)
    calls = [*CALLS, *(call for call, _, _ in DIFFERENT.values())]
    plain = [[np.asarray(part).tolist() for part in call] for call in calls]
    script = Path(__file__).with_name("run_torchvision_nms.py")
    results = pickle.loads(subprocess.check_output([python, script], input=pickle.dumps(plain)))
    return dict(zip([*range(len(CALLS)), *DIFFERENT], results, strict=True))


def run_recipe(recipes, boxes, scores, classes, threshold):
    if classes is None:
        return recipes.torchvision_nms(boxes, scores, threshold).numpy().tolist()
    return recipes.torchvision_batched_nms(boxes, scores, classes, threshold).numpy().tolist()


@pytest.mark.parametrize("seed", range(len(CALLS)))
def test_recipe_keeps_the_same_boxes(answers, recipes, seed):
    assert run_recipe(recipes, *CALLS[seed]) == answers[seed]


@pytest.mark.parametrize("key", DIFFERENT)
def test_stated_difference(answers, recipes, key):
    call, theirs, ours = DIFFERENT[key]
    assert (answers[key], run_recipe(recipes, *call)) == (theirs, ours)
