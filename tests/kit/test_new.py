"""`python -m tensorflow_op_kit new`."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tensorflow_op_kit.__main__ import main
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.compilers import find_nvcc
from tests.docs.pages import ROOT
from tests.kit import stand_ins

PROBES = Path(__file__).with_name("probes")


def run(command, directory):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


def follow_the_guide(project):
    page = (ROOT / "docs/writing-an-op.md").read_text()
    files = re.findall(r"^```\w+\n(?://|#) (\S+/\S+)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    assert len(files) == 7
    for name, text in files:
        assert (project / name).is_file(), name
        (project / name).write_text(text)


def add_probes(project):
    names = ["derived_probe.cc", *["by_hand_probe.cc"] * TensorFlowBuild.running().has_typed_xla]
    for name in names:
        text = (PROBES / name).read_text().replace("_op_kit/", "_point_sample_kit/")
        (project / "tensorflow_point_sample/cc/kernels" / name).write_text(text)
    shutil.copy(PROBES / "probe_tests.py", project / "tests/test_probes.py")


@pytest.mark.slow
def test_a_new_project_passes_its_tests_and_becomes_the_guides_op(tmp_path, monkeypatch):
    monkeypatch.setenv("TF_OP_KIT_CUDA", "1" if find_nvcc() else "0")  # Also with no GPU.
    monkeypatch.delenv("MAKEFLAGS", raising=False)
    project, site = tmp_path / "project", tmp_path / "site"
    assert main(["new", "point_sample", str(project)]) == 0
    for path in project.rglob("*"):
        assert "tensorflow_op_kit" not in path.name
        if path.is_file() and path.name != "scaffold.py":
            assert "tensorflow_op_kit" not in path.read_text(), path
            assert "timetwo" not in path.read_text().lower().replace("_", ""), path
    make = ["make", f"PYTHON={sys.executable}", "test"]
    assert "test_point_sample.py ..." in run(make, project)

    follow_the_guide(project)
    add_probes(project)
    output = run([*make, "wheel"], project)
    assert "test_point_sample.py ..." in output
    assert "test_probes.py ..." in output

    (wheel,) = project.glob("dist/tensorflow_point_sample-*-py3-none-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    report = run([sys.executable, "-m", "tensorflow_point_sample", "doctor"], site)
    assert str(site / "tensorflow_point_sample/lib") in report
    assert "CPU:0 eager ok, XLA ok" in report


@pytest.mark.parametrize(
    "name", ["MyOp", "my-op", "2x", "", "a__b", "class", "tf", "op", "zero_out"]
)
def test_a_bad_name_is_refused(tmp_path, capsys, name):
    assert main(["new", name, str(tmp_path / "project")]) == 1
    assert repr(name) in capsys.readouterr().err
    assert not (tmp_path / "project").exists()


@pytest.mark.parametrize("name", ["text", "io", "hub", "addons", "datasets", "cpu", "installed"])
def test_a_name_that_would_hide_a_package_is_refused(tmp_path, monkeypatch, capsys, name):
    monkeypatch.syspath_prepend(stand_ins.write(tmp_path / "tensorflow_installed.py", "").parent)
    assert main(["new", name, str(tmp_path / "project")]) == 1
    assert f"would hide tensorflow_{name}" in capsys.readouterr().err
    assert not (tmp_path / "project").exists()


@pytest.mark.parametrize("target", ["project", "project/notes"])
def test_nothing_is_overwritten(tmp_path, capsys, target):
    notes = stand_ins.write(tmp_path / "project/notes", "mine")
    assert main(["new", "my_op", str(tmp_path / target)]) == 1
    assert target in capsys.readouterr().err
    assert list(notes.parent.iterdir()) == [notes]
    assert notes.read_text() == "mine"


def test_a_name_may_contain_the_templates(tmp_path):
    assert main(["new", "time_two_3d", str(tmp_path / "project")]) == 0
    source = tmp_path / "project/tensorflow_time_two_3d/cc/ops/time_two_3d_ops.cc"
    assert 'REGISTER_OP("KitTimeTwo3d")' in source.read_text()
