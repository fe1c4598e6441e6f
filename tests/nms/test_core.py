"""The CPU kernels, on enough candidates for many rounds, against the oracle."""

import functools
import itertools

import numpy as np
import pytest

from benchmarks import direct
from benchmarks.nms.core import Suppression
from tests.support import nms_cases, nms_oracle


def iou_of(clockwise, one, others):
    """The IoU that `rotated_iou` has, which tests/nms/test_rotated_iou.py holds to Shapely's."""
    call = direct.rotated_iou(one[None, None], others[None], False, clockwise)
    call.run()
    return call.result()[0, 0]


@pytest.mark.parametrize(
    ("shape", "seed"),
    [("upright", seed) for seed in range(120)]
    + [*itertools.product(["volume", "rotated"], range(40))],
)
def test_the_kernels_agree_with_the_oracle(shape, seed):
    boxes, scores, kept, options = nms_cases.draw(seed, 6000, shape)
    if shape == "rotated":
        options.pop("union_epsilon", None)
    call = Suppression(boxes, scores, kept, on_gpu=False, **options)
    call.run()
    actual = nms_oracle.Result(*call.results())
    if options.pop("rotated", False):
        options["iou_of"] = functools.partial(iou_of, options.pop("clockwise"))
    expected = nms_oracle.evaluate(boxes, scores, kept, **options)
    if options.get("soft_sigma"):
        # The two exponentials differ in a last bit, which orders near ties and then what follows.
        differs = (actual.indices != expected.indices) | (actual.classes != expected.classes)
        before = np.cumsum(differs, axis=1) - differs == 0
        tolerance = 1e-2 if scores.itemsize == 2 else 1e-4
        pair = [np.float64(each.scores[before]) for each in (actual, expected)]
        np.testing.assert_allclose(*pair, tolerance, 1e-30)
    else:
        for found, wanted in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(np.float64(found), np.float64(wanted))
