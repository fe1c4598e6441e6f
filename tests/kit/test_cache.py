"""The cache of bindings that are compiled on import."""

import dataclasses
import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tensorflow_op_kit import BuildError
from tensorflow_op_kit.builder import Builder
from tensorflow_op_kit.cache import CachedBinding
from tensorflow_op_kit.compilers import find_cxx
from tensorflow_op_kit.package import KIT_DIRECTORY
from tensorflow_op_kit.toolchain import Toolchain
from tests.kit import stand_ins

WORKER = "import pickle, sys; print(pickle.loads(bytes.fromhex(sys.argv[1])).compile())"


@pytest.fixture
def binding(tmp_path, monkeypatch):
    package = stand_ins.package(tmp_path)
    Builder(Toolchain(find_cxx()), tmp_path / "objects").build([package], [])
    monkeypatch.setenv("CXX", stand_ins.watched_compiler(tmp_path))
    return CachedBinding(package, stand_ins.tensorflow(tmp_path / "tensorflow"), cuda=False)


def start_worker(binding):
    command = [sys.executable, "-c", WORKER, pickle.dumps(binding).hex()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=KIT_DIRECTORY.parent, **pipes)


def test_eight_workers_compile_once_and_one_says_so(binding, tmp_path):
    stand_ins.watched_compiler(tmp_path, before="sleep 1")
    assert binding.find() is None
    results = [worker.communicate() for worker in [start_worker(binding) for _ in range(8)]]
    assert {output.strip() for output, _ in results} == {str(binding.find())}
    assert stand_ins.compiles(tmp_path) == 1
    assert sum("compiling its binding for TensorFlow 2.19.0" in log for _, log in results) == 1


def test_a_killed_build_heals(binding, tmp_path):
    stand_ins.watched_compiler(tmp_path, before="kill -KILL $PPID; exit 1")
    worker = start_worker(binding)
    worker.communicate()
    assert worker.returncode == -signal.SIGKILL
    assert binding.find() is None
    stand_ins.watched_compiler(tmp_path)
    path = binding.compile()
    assert {file.name for file in path.parent.iterdir()} == {path.name, "lock"}


def test_a_damaged_binding_is_never_offered_and_heals(binding):
    path = binding.compile()
    path.write_bytes(path.read_bytes()[:1000])
    assert binding.find() is None
    assert binding.compile().stat().st_size > 1000
    assert binding.find()


def test_finding_needs_no_compiler_and_writes_nothing(binding, tmp_path, monkeypatch):
    assert binding.find() is None
    assert not (tmp_path / "cache").exists()
    path = binding.compile()
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert binding.find() == path


def test_other_sources_or_another_build_get_another_entry(binding):
    binding.compile()
    assert dataclasses.replace(binding, cuda=True).find() is None
    stand_ins.write(binding.package.directory / "cc/ops/more.cc", "")
    assert dataclasses.replace(binding).find() is None


@pytest.fixture
def unwritable_home(tmp_path, monkeypatch):
    """A file in place of the directory, as permissions do not stop root."""
    monkeypatch.delenv("TF_OP_KIT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(stand_ins.write(tmp_path / "home", "")))
    return tmp_path / "tmp" / f"tensorflow_op_kit-{os.getuid()}"


def test_an_unwritable_home_falls_back_to_a_private_directory(binding, unwritable_home):
    assert binding.compile().is_relative_to(unwritable_home)
    assert unwritable_home.stat().st_mode & 0o777 == 0o700
    assert binding.find()


def test_a_directory_that_others_can_write_is_not_used(binding, unwritable_home):
    binding.compile()
    unwritable_home.chmod(0o777)
    assert binding.find() is None
    with pytest.raises(BuildError, match=r"no cache directory can be written.*TF_OP_KIT_CACHE_DIR"):
        binding.compile()


@pytest.mark.parametrize("depth", [0, 1, 2], ids=["file", "entry", "cache"])
def test_nothing_is_loaded_from_where_others_can_write(binding, capsys, depth):
    path = binding.compile()
    open_to_all = [path, *path.parents][depth]
    open_to_all.chmod(0o777)
    assert binding.find() is None
    assert f"other users can write to {open_to_all}" in capsys.readouterr().err
    assert binding.compile() == binding.find() is not None


@pytest.mark.parametrize(("owner", "is_trusted"), [(0, True), (4242, False)])
def test_a_cache_of_another_user_is_trusted_only_if_that_is_root(
    binding, monkeypatch, owner, is_trusted
):
    path, lstat = binding.compile(), Path.lstat

    def lstat_with_owner(path):
        mode, inode, device, links, _, *rest = lstat(path)
        return os.stat_result((mode, inode, device, links, owner, *rest))

    monkeypatch.setattr(os, "getuid", lambda: 1000)
    monkeypatch.setattr(Path, "lstat", lstat_with_owner)
    assert binding.find() == (path if is_trusted else None)


def test_a_cache_made_under_a_lax_umask_is_found_again(binding, tmp_path):
    umask = os.umask(0)
    try:
        path = binding.compile()
    finally:
        os.umask(umask)
    assert path.is_relative_to(tmp_path / "cache")
    assert binding.find() == path


def test_xla_sources_that_do_not_compile_are_left_out_aloud(binding, tmp_path, capsys):
    tensorflow = stand_ins.tensorflow(tmp_path / "future", version="2.99.0")
    for name in ("xla/ffi/api/ffi.h", "external/llvm-project/mlir/include/mlir/IR/Builders.h"):
        stand_ins.write(tensorflow.include_directory / name, "")
    stand_ins.write(binding.package.directory / "cc/xla/xla.cc", "#error XLA has changed\n")
    path = dataclasses.replace(binding, tensorflow=tensorflow).compile()
    assert "trying again without the XLA kernels" in capsys.readouterr().err
    assert b"tf_op_kit_binding_has_xla" not in path.read_bytes()
