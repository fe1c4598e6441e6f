import pytest

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.switch import switching
from tests.ops.conftest import _forbid_fallback

__all__ = ["_forbid_fallback"]


@pytest.fixture(autouse=True)
def _start_afresh(monkeypatch):
    monkeypatch.setattr(switching, "_warned", set())
    yield
    roi.disable()
