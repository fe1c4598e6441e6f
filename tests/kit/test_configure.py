"""`configure.sh`, and the choice of GPU architectures."""

import os
import shutil
import subprocess
import sys

import pytest

from tensorflow_op_kit import BuildError, driver
from tensorflow_op_kit.compilers import describe_cuda
from tensorflow_op_kit.package import KIT_DIRECTORY
from tensorflow_op_kit.settings import Settings
from tests.kit import stand_ins


@pytest.fixture
def configure(tmp_path):
    """Runs a copy of the script, for a Python that has the kit and no TensorFlow."""
    script = shutil.copy(KIT_DIRECTORY.parent / "configure.sh", tmp_path)
    (tmp_path / KIT_DIRECTORY.name).symlink_to(KIT_DIRECTORY)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)

    def run(*arguments, nvcc="no-such-nvcc"):
        environment = {**os.environ, "NVCC": nvcc, "PYTHON": "", "PYTHONPATH": ""}
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run([script, *arguments], env=environment, **options)

    return run


def test_without_nvcc_it_says_that_the_build_is_cpu_only(configure):
    result = configure()
    assert result.returncode == 0, result.stderr
    names = [line.partition(":")[0] for line in result.stdout.splitlines()]
    assert names == ["Python", "TensorFlow", "Compiler", "CUDA"]
    assert "nvcc was not found, so the build is CPU-only" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--cuda"], "nvcc was not found"),
        (["sm_90"], "nvcc was not found"),
        (["--no-cuda", "sm_90"], "--no-cuda takes no GPU architectures"),
    ],
)
def test_an_impossible_choice_is_an_error_and_is_not_saved(configure, tmp_path, arguments, message):
    result = configure(*arguments)
    assert result.returncode == 1
    assert message in result.stderr
    assert Settings.load(tmp_path) == Settings()


def test_choices_are_saved_and_the_environment_overrides_them(configure, tmp_path, monkeypatch):
    result = configure("sm_80,9.0", nvcc=stand_ins.nvcc(tmp_path))
    assert "for sm_80, compute_90, sm_90" in result.stdout, result.stderr
    assert Settings.load(tmp_path) == Settings(True, ("sm_80", "9.0"))
    monkeypatch.setenv("TF_OP_KIT_CUDA", "0")
    assert Settings.load(tmp_path).toolchain().cuda is None


@pytest.mark.parametrize(
    ("present", "expected"),
    [([], ("compute_60",)), ([90, 90], ("compute_90", "sm_90")), ([130], ("compute_60",))],
)
def test_default_architectures(tmp_path, monkeypatch, present, expected):
    monkeypatch.setattr(driver, "gpus", lambda: [driver.Gpu("GPU", number) for number in present])
    assert describe_cuda(stand_ins.nvcc(tmp_path)).architectures == expected


def test_a_gpu_that_nvcc_has_dropped_is_an_error_unless_others_are_named(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "gpus", lambda: [driver.Gpu("V100", 70), driver.Gpu("H100", 90)])
    nvcc = stand_ins.nvcc(tmp_path, "13.0", "75 80 90")
    with pytest.raises(BuildError, match=r"CUDA 13\.0 cannot build .* V100 .* older CUDA's nvcc"):
        describe_cuda(nvcc)
    assert describe_cuda(nvcc, ["sm_90"]).architectures == ("compute_90", "sm_90")


@pytest.mark.parametrize("name", ["sm_35", "hopper", "sm_"])
def test_an_unknown_architecture_lists_the_known_ones(tmp_path, name):
    with pytest.raises(BuildError, match=f"got '{name}'. Choose from sm_50, sm_60"):
        describe_cuda(stand_ins.nvcc(tmp_path), [name])


def test_which_gpus_can_run_a_build():
    architectures = ["sm_70", "sm_86", "compute_120"]
    able = [n for n in (61, 75, 80, 89, 90, 120, 130) if driver.Gpu("", n).can_run(architectures)]
    assert able == [75, 89, 120, 130]
