"""Loads the results recorded from other RoI libraries.

They are not in the repository. If $TF_ROI_CONFORMANCE_DIR is set, they must be there. Otherwise
they are looked for in ../shared/conformance/cases, and tests that need them skip without it.
Those of TensorFlow's detectors lie beside that folder, in `detectors`.
"""

import dataclasses
import json
import os
from pathlib import Path

import numpy as np
import pytest

NUM_CASES = 119
_DEFAULT = Path(__file__).resolve().parents[3] / "shared" / "conformance" / "cases"
_GIVEN = os.environ.get("TF_ROI_CONFORMANCE_DIR")
DIRECTORY = Path(_GIVEN or _DEFAULT)
DETECTORS = DIRECTORY.parent / "detectors"


@dataclasses.dataclass
class Case:
    """One recorded call. `maps` and `grad_maps` are lists, also for the ops that take one map."""

    name: str
    op: str
    kwargs: dict
    maps: list
    boxes: np.ndarray
    output: np.ndarray
    grad_output: np.ndarray | None
    grad_maps: list
    atol: float

    def features(self, maps=None):
        """`maps`, or the case's own, as the op's first argument."""
        maps = self.maps if maps is None else maps
        return list(maps) if self.op == "multilevel_roi_align" else maps[0]

    def check_output(self, output):
        assert tuple(output.shape) == self.output.shape
        if self.op == "roi_pooling":
            np.testing.assert_array_equal(output, self.output, err_msg=self.name)
        else:
            np.testing.assert_allclose(output, self.output, 1e-4, self.atol, err_msg=self.name)

    def check_gradients(self, grad_maps):
        for actual, expected in zip(grad_maps, self.grad_maps, strict=True):
            assert tuple(actual.shape) == expected.shape
            np.testing.assert_allclose(actual, expected, 1e-4, 1e-4, err_msg=self.name)


def names(directory=DIRECTORY):
    """The cases' names, to parametrize a test. Without the folder, one name that `read` reports."""
    return sorted(path.stem for path in directory.glob("*.npz")) or ["absent"]


def read(name, directory=DIRECTORY):
    """A case's arrays. Without any the test skips or, if their folder was given, fails."""
    if not any(directory.glob("*.npz")):
        report = pytest.fail if _GIVEN else pytest.skip
        report(f"no conformance cases in {directory}; TF_ROI_CONFORMANCE_DIR says where they are")
    with np.load(directory / f"{name}.npz") as file:
        return dict(file)


def numbered(data, prefix):
    """A case's arrays whose names start with `prefix`, in order."""
    return [data[key] for key in sorted(data) if key.startswith(prefix)]


def load(name):
    data = read(name)
    return Case(
        name=name,
        op=str(data["op"]),
        kwargs=json.loads(str(data["kwargs"])),
        maps=numbered(data, "features"),
        boxes=data["boxes"],
        output=data["output"],
        grad_output=data.get("grad_output"),
        grad_maps=numbered(data, "grad_features"),
        atol=float(data.get("atol", 1e-4)),
    )
