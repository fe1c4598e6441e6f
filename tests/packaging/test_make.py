"""The make targets that install things, and their locks."""

import re
import shutil

from tests.kit import stand_ins
from tests.packaging.test_install import ROOT, run


def test_conda_names_a_folder_as_on_github(tmp_path):
    conda = stand_ins.write(tmp_path / "miniconda/bin/conda", "#!/bin/sh\n")
    environment = ["env", "-i", f"PATH={tmp_path}", f"CONDA={conda.parents[1]}"]
    make = [shutil.which("make"), "--dry-run", "--always-make", "test-oldest-cuda"]
    assert f" {conda} create " in run(*environment, *make, directory=ROOT)


def test_no_lock_has_a_numpy_that_tensorflow_cannot_be_imported_beside():
    for path in ROOT.glob("locks/*.txt"):
        versions = re.findall(r"^numpy==(\d+)\.(\d+)", path.read_text(), re.MULTILINE)
        assert max((int(major), int(minor)) for major, minor in versions) < (2, 6), path


def test_locks_hold_exact_versions_and_nothing_else():
    lines = [line for path in ROOT.glob("locks/*") for line in path.read_text().splitlines()]
    assert "tensorflow==2.16.2" in lines
    for line in lines:
        assert re.fullmatch(r"[\w.-]+(==[\w.]+( ; .*)?|=[\w.]+=\w+)", line)
