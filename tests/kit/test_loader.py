"""Which binding the loader takes, and what it, `build` and `doctor` say when there is none."""

import ctypes
import dataclasses
import json
import re
import shutil
import sys
import types

import pytest
import tensorflow as tf

import tensorflow_time_two
from tensorflow_op_kit import FallbackWarning, commands, doctor, driver, load_library
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.builder import Builder
from tensorflow_op_kit.compilers import find_cxx
from tensorflow_op_kit.doctor import Example, SelfTest
from tensorflow_op_kit.toolchain import Toolchain
from tests.kit import stand_ins

DOUBLING = Example("double", lambda x: 2 * x, x=[1, 2], y=[2, 4], slope=4)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A package built for TensorFlow 2.18, in a process that seems to run 2.19."""
    package = stand_ins.package(tmp_path)
    older = stand_ins.tensorflow(tmp_path / "older", version="2.18.1")
    Builder(Toolchain(find_cxx()), tmp_path / "objects").build([package], [older])
    running = stand_ins.tensorflow(tmp_path / "running")
    monkeypatch.setattr(TensorFlowBuild, "running", lambda: running)
    monkeypatch.setattr(driver, "_library", lambda: None)
    monkeypatch.setenv("CXX", stand_ins.watched_compiler(tmp_path))
    return package


@pytest.fixture
def command(monkeypatch, capsys):
    def run(name, library, example=DOUBLING):
        module = types.SimpleNamespace(SELF_TEST=SelfTest(library, [example]))
        monkeypatch.setitem(sys.modules, "tiny.python.self_test", module)
        monkeypatch.setattr(sys, "argv", ["", name])
        capsys.readouterr()
        return commands.main(["tiny"]), *capsys.readouterr()

    return run


def test_the_real_package_has_the_binding_for_the_running_tensorflow():
    library = tensorflow_time_two.LIBRARY
    assert (library.binding, library.failure) == ("bundled", None)
    assert library.path.endswith(f"-{TensorFlowBuild.running().key}.so")


def test_another_tensorflow_compiles_once(package, tmp_path):
    for _ in range(2):
        library = load_library(package.directory)
        assert (library.binding, library.failure) == ("compiled", None)
    assert stand_ins.compiles(tmp_path) == 1


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("TF_OP_KIT_NO_COMPILE", "1", "TF_OP_KIT_NO_COMPILE forbids it"),
        ("CXX", "no-such-compiler", "`no-such-compiler` was not found"),
    ],
)
def test_a_mismatch_loads_nothing_and_names_both_versions_and_the_remedy(
    package, monkeypatch, variable, value, reason
):
    monkeypatch.setenv(variable, value)
    monkeypatch.setattr(tf, "load_op_library", lambda path: pytest.fail(f"loaded {path}"))
    library = load_library(package.directory)
    assert (library.ops, library.binding) == (None, None)
    for part in ("TensorFlow 2.18", "TensorFlow 2.19.0", reason, "python -m tiny build"):
        assert part in library.failure
    with pytest.warns(FallbackWarning, match="tiny is using stock TensorFlow ops"):
        assert not library.use_native()


def test_a_bundled_binding_that_does_not_load_is_replaced(package):
    name = package.binding_name(TensorFlowBuild.running().key)
    stand_ins.write(package.lib_directory / name, "damaged")
    assert load_library(package.directory).binding == "compiled"


def test_a_missing_or_damaged_core_is_explained(package, command):
    package.core_path.write_text("damaged")
    assert "Reinstall the package" in load_library(package.directory).failure
    shutil.rmtree(package.lib_directory)
    code, _, errors = command("build", load_library(package.directory))
    assert code == 1
    assert "this installation has no compiled kernels" in errors


def test_build_compiles_ahead_of_time_where_importing_may_not(package, monkeypatch, command):
    monkeypatch.setenv("TF_OP_KIT_NO_COMPILE", "1")
    code, _, errors = command("doctor", load_library(package.directory))
    assert code == 1
    assert "python -m tiny build" in errors
    assert command("build", load_library(package.directory))[0] == 0
    code, report, _ = command("doctor", load_library(package.directory))
    assert code == 0
    assert "compiled on this machine" in report
    assert "CPU:0 eager ok, XLA ok" in report


def test_doctor_fails_on_a_wrong_result(package, command):
    wrong = dataclasses.replace(DOUBLING, slope=5)
    code, _, errors = command("doctor", load_library(package.directory), wrong)
    assert code == 1
    assert "double failed on CPU:0 (eager)" in errors


def test_doctor_finds_a_gpu_that_tensorflow_lacks(package, monkeypatch, tmp_path, command):
    library = load_library(package.directory)
    library.cuda, library.architectures = "12.9", ("sm_90",)
    stand_ins.install_driver(monkeypatch, tmp_path, 12040)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: [])
    code, report, errors = command("doctor", library)
    assert code == 1
    assert "supports CUDA 12.4" in report
    assert "The driver sees Test GPU (sm_86), but TensorFlow sees no GPU" in errors
    assert "tensorflow[and-cuda]" in errors
    assert "./configure.sh sm_86" in errors


def test_doctor_is_not_taken_for_a_function_that_retraces(package, monkeypatch, caplog):
    monkeypatch.setattr(tf.get_logger(), "propagate", True)
    assert not doctor.examine([SelfTest(load_library(package.directory), [DOUBLING] * 12)])
    assert "retracing" not in caplog.text


@pytest.fixture
def load_cuda_core(package, monkeypatch):
    """Loads a core of CUDA 12.9. Returns the library, and the flag that its binding would read."""

    def load(*architectures):
        info = json.dumps({"cuda": "12.9", "architectures": architectures})
        source = f"""extern "C" {{
            bool tf_op_kit_serves_gpu = true;
            const char* tf_op_kit_core_info() {{ return R"({info})"; }}
            int answer() {{ return 42; }}
        }}"""
        stand_ins.shared_object(package.core_path, source)
        library = load_library(package.directory)
        return library, ctypes.c_bool.in_dll(library.core, "tf_op_kit_serves_gpu").value

    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    return load


@pytest.mark.parametrize(
    ("version", "code", "message"),
    [
        (11080, "sm_80", r"CUDA 12\.9, but .* only CUDA 11\.8.* 525 or later"),
        (12040, "compute_60", r"only PTX for Test GPU.* only CUDA 12\.4.*configure.sh sm_86"),
        (13000, "sm_90", r"no code for Test GPU.*configure.sh sm_86"),
    ],
)
def test_a_gpu_that_cannot_run_the_core_is_found_on_import(
    load_cuda_core, monkeypatch, tmp_path, command, version, code, message
):
    stand_ins.install_driver(monkeypatch, tmp_path, version)
    with pytest.warns(FallbackWarning, match=message) as warnings:
        library, registers_on_gpu = load_cuda_core(code)
    assert len(warnings) == 1
    assert (registers_on_gpu, library.serves_gpu(), library.use_native()) == (False, False, True)
    status, _, errors = command("doctor", library)
    assert status == 1
    assert re.search(message, errors)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("version", "code"), [(12000, "sm_80"), (12090, "compute_60")])
def test_a_gpu_that_can_is_served_without_initialising_cuda(
    load_cuda_core, monkeypatch, tmp_path, version, code
):
    initialised = stand_ins.install_driver(monkeypatch, tmp_path, version)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: pytest.fail("listed"))
    library, registers_on_gpu = load_cuda_core(code)
    assert (registers_on_gpu, library.serves_gpu(), initialised.value) == (True, True, 0)


@pytest.mark.filterwarnings("error")
def test_a_hidden_gpu_is_no_problem(load_cuda_core, monkeypatch, tmp_path):
    stand_ins.install_driver(monkeypatch, tmp_path, 12090)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert load_cuda_core("sm_90")[1]


@pytest.mark.parametrize("kind", ["rocm", "plug-in", "plug-in beside CUDA"])
def test_a_gpu_of_another_kind_gets_no_cuda_kernels(load_cuda_core, monkeypatch, tmp_path, kind):
    gpus = [tf.config.PhysicalDevice("/physical_device:GPU:0", "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: gpus)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda: gpus)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda gpu: {})
    monkeypatch.setattr(tf.test, "is_built_with_rocm", lambda: kind == "rocm")
    if "CUDA" in kind:
        stand_ins.install_driver(monkeypatch, tmp_path, 12090)
        (tmp_path / "tensorflow-plugins").mkdir()
    with pytest.warns(FallbackWarning, match="ROCm or pluggable") as warnings:
        library, registers_on_gpu = load_cuda_core("sm_80")
    library.xla = True
    assert (len(warnings), registers_on_gpu, library.serves_xla()) == (1, False, False)
