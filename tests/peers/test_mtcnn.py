"""A trained face detector finds the same faces under `roi.enable()`."""

from unittest import mock

import matplotlib.cbook
import mtcnn
import numpy as np
import pytest
import skimage

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.ops import api


def grace_hopper():
    return skimage.io.imread(matplotlib.cbook.get_sample_data("grace_hopper.jpg", False))


# Public-domain portraits, from NASA and the US Navy.
PHOTOGRAPHS = {
    "astronaut": skimage.data.astronaut,
    "grace_hopper": grace_hopper,
    "face_at_the_edge": lambda: skimage.data.astronaut()[:175, :270],
    "two_faces": lambda: np.hstack([skimage.data.astronaut(), grace_hopper()[:512]]),
}


@pytest.mark.parametrize("name", PHOTOGRAPHS)
def test_the_same_faces(monkeypatch, name):
    detector, image = mtcnn.MTCNN(), PHOTOGRAPHS[name]()
    expected = detector.detect_faces(image)
    monkeypatch.setattr(api, "crop", ours := mock.Mock(wraps=api.crop))
    with roi.enable():
        actual = detector.detect_faces(image)
    assert ours.call_count == 2
    assert len(expected) >= (2 if name == "two_faces" else 1)
    for got, wanted in zip(actual, expected, strict=True):
        assert got.pop("confidence") == pytest.approx(wanted.pop("confidence"), abs=1e-5)
        assert got == wanted
