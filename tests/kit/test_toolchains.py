"""What is taken from the TensorFlow and the compilers that a build finds."""

import dataclasses
import os
import shutil
from pathlib import Path

import pytest

from tensorflow_op_kit import BuildError, driver
from tensorflow_op_kit.__main__ import main
from tensorflow_op_kit.builder import Builder
from tensorflow_op_kit.compilers import describe_cuda, find_binding_cxx, find_cxx
from tensorflow_op_kit.headers import HeaderTree
from tensorflow_op_kit.settings import Settings
from tensorflow_op_kit.toolchain import Toolchain
from tests.kit import stand_ins


def test_include_folders_are_found_by_their_headers_and_hide_none_of_the_system_s(tmp_path):
    files = {
        "tensorflow/op.h": '#include "near.h"\n#include <string.h>\n#include "math.h"\n',
        "tensorflow/near.h": '#include <farmhash.h>\n  # include "mlir/IR/Builders.h"\n',
        "external/any+name/include/mlir/IR/Builders.h": '#include "utf8_range.h"\n',
        "external/any+name/tests/copy/mlir/IR/Builders.h": "",
        "external/other++farmhash_archive/src/farmhash.h": "",
        "external/protobuf+/utf8_range/utf8_range.h": "",
        "external/grpc/util/string.h": "",
        "external/libc/math.h": "",
        "external/unused/unused.h": "",
    }
    for name, text in files.items():
        stand_ins.write(tmp_path / name, text)
    assert list(map(str, HeaderTree(tmp_path).search_path(["tensorflow/op.h"]))) == [
        ".",
        "external/any+name/include",
        "external/other++farmhash_archive/src",
        "external/protobuf+/utf8_range",
    ]


@pytest.fixture
def with_libcxx(tmp_path, monkeypatch):
    """A TensorFlow that g++ cannot compile for, and a PATH whose only clang lacks libc++."""
    tensorflow = stand_ins.tensorflow(tmp_path / "tensorflow")
    monkeypatch.setenv("CXX", shutil.which("g++"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    stand_ins.write(tmp_path / "bin/clang++", '#!/bin/sh\n[ "$1" = --version ] && echo clang 14\n')
    return dataclasses.replace(tensorflow, flags=("-stdlib=libc++", "--std=c++20"))


def test_without_libcxx_the_message_has_the_command_that_installs_it(with_libcxx):
    with pytest.raises(BuildError, match="conda install -c conda-forge clangxx libcxx-devel"):
        find_binding_cxx(find_cxx(), with_libcxx)


def test_a_clang_that_has_libcxx_is_taken_for_the_binding_alone(with_libcxx, tmp_path):
    clang = stand_ins.write(tmp_path / "bin/clang++-19", "#!/bin/sh\necho clang 19\n")
    package = stand_ins.package(tmp_path)
    builder = Builder(Toolchain(find_cxx()), tmp_path / "objects")
    core = builder.core(package, package.core_path)
    binding = builder.binding(
        package, with_libcxx, package.core_path, tmp_path / "binding.so", cuda=False, xla=False
    )
    assert {step.command[0] for step in [*core.compiles, core.link]} == {os.environ["CXX"]}
    assert {step.command[0] for step in [*binding.compiles, binding.link]} == {str(clang)}


def test_an_old_nvcc_is_refused_with_the_oldest_and_the_way_round(tmp_path):
    with pytest.raises(BuildError, match=r"(?s)CUDA 11\.8.*nvcc 12\.0 or later.*TF_OP_KIT_CUDA=0"):
        describe_cuda(stand_ins.nvcc(tmp_path, "11.8"))


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """The current directory has a package with CUDA sources. There is an nvcc, and no GPU."""
    package = stand_ins.package(tmp_path)
    stand_ins.write(package.directory / "cc/core/kernel.cu.cc", "")
    stand_ins.write(tmp_path / "libcudart_static.a", "")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NVCC", stand_ins.nvcc(tmp_path))
    monkeypatch.setenv("CXX", stand_ins.watched_compiler(tmp_path))
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path / "ccache"))
    monkeypatch.setattr(driver, "gpus", list)
    return package


def test_an_nvcc_that_cannot_compile_is_found_first(clone, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TF_OP_KIT_CUDA", "1")
    assert main(["build", "--core-only"]) == 1
    errors = capsys.readouterr().err
    assert "unsupported GNU version" in errors
    assert "TF_OP_KIT_CUDA=0" in errors
    assert stand_ins.compiles(tmp_path) == 0


def test_with_no_gpu_a_clone_builds_for_the_cpu_and_says_so(clone, capsys):
    assert main(["build", "--core-only"]) == 0
    assert "no GPU is in sight and none is named" in capsys.readouterr().err
    assert b'"cuda": null' in clone.core_path.read_bytes()


def test_cuda_is_built_for_pip_for_a_named_gpu_and_for_one_in_sight(clone, monkeypatch):
    def architectures(**options):
        return Settings.load(Path.cwd(), **options).toolchain().cuda.architectures

    assert architectures() == ("compute_60",)
    monkeypatch.setenv("TF_OP_KIT_CUDA_ARCHS", "sm_80")
    assert architectures(for_this_machine=True) == ("compute_80", "sm_80")
    monkeypatch.delenv("TF_OP_KIT_CUDA_ARCHS")
    monkeypatch.setattr(driver, "gpus", lambda: [driver.Gpu("H100", 90)])
    assert architectures(for_this_machine=True) == ("compute_90", "sm_90")
