"""Each way to install from source gives a package that works outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

CHECK = """
import sys, warnings
import numpy as np
import tensorflow_roi_pooling as roi, tensorflow_time_two, tensorflow_zero_out

assert roi.__file__.startswith(sys.prefix), roi.__file__
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    features = np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1)
    for _ in range(2):
        assert roi.roi_pooling(features, [[0, 0, 0, 2, 1]], 1).numpy().item() == 6
        assert tensorflow_time_two.time_two([1, 2]).numpy().tolist() == [2, 4]
        assert tensorflow_zero_out.zero_out([1, 2]).numpy().tolist() == [1, 0]
bindings = roi.build_info()["binding"], tensorflow_time_two.LIBRARY.binding
fallbacks = [warning for warning in caught if warning.category.__name__ == "FallbackWarning"]
print(*bindings, tensorflow_zero_out.LIBRARY.binding, len(fallbacks))
"""


def run(*command, directory):
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture
def source(tmp_path):
    """A copy of the sources, with nothing built."""
    outputs = shutil.ignore_patterns(".*", "build", "build-*", "dist", "lib", "*.egg-info", "__py*")
    return shutil.copytree(ROOT, tmp_path / "source", ignore=outputs)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs into a new environment that borrows this one's TensorFlow, and runs CHECK."""
    monkeypatch.setenv("TF_OP_KIT_NO_COMPILE", "1")
    monkeypatch.setenv("TF_OP_KIT_CUDA", os.environ.get("TF_OP_KIT_CUDA", "0"))
    environment = tmp_path / "environment"
    run(sys.executable, "-m", "venv", environment, directory=tmp_path)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = environment / "bin/python"

    def install_and_check(requirement):
        run(python, "-m", "pip", "install", "--no-deps", requirement, directory=tmp_path)
        return run(python, "-c", CHECK, directory=tmp_path).strip()

    return install_and_check


def build(source, kind):
    run(sys.executable, "-m", "build", "--no-isolation", kind, directory=source)
    (path,) = source.glob("dist/*")
    return path


def test_the_portable_wheel_runs_every_package_with_one_warning_each(source, install, monkeypatch):
    monkeypatch.setenv("TF_OP_KIT_PORTABLE", "1")
    wheel = build(source, "--wheel")
    assert wheel.name.endswith("-py3-none-any.whl")
    assert install(wheel) == "None None None 3"


def test_a_tensorflow_that_cannot_be_imported_is_reported_and_not_replaced(source, tmp_path):
    run(sys.executable, "-m", "venv", "environment", directory=tmp_path)
    (site,) = tmp_path.glob("environment/lib/*/site-packages")
    (site / "tensorflow.py").write_text("raise AttributeError('its own reason')")
    command = [tmp_path / "environment/bin/pip", "install", "--no-deps", source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert "its own reason" in result.stderr


@pytest.mark.slow
def test_from_a_directory(source, install):
    assert install(source) == "bundled bundled bundled 0"


@pytest.mark.slow
def test_from_git(source, install):
    identity = ("-c", "user.name=test", "-c", "user.email=test@localhost")
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run("git", *identity, *command, directory=source)
    assert install(f"git+{source.as_uri()}") == "bundled bundled bundled 0"


@pytest.mark.slow
def test_from_the_sdist(source, install):
    assert install(build(source, "--sdist")) == "bundled bundled bundled 0"
