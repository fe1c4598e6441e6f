"""Finds the C++ and CUDA compilers, and chooses the GPU architectures."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorflow_op_kit import driver
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.errors import OLDEST_CUDA, BuildError, CudaError

_MULTIARCH = f"{platform.machine()}-linux-gnu"  # Where Debian's toolkit keeps its libraries.
_OLDEST_LIBCXX = 18
_LIBCXX_TRIAL = b"#include <version>\nstatic_assert(_LIBCPP_VERSION >= %d0000);" % _OLDEST_LIBCXX


@dataclasses.dataclass(frozen=True)
class Cxx:
    command: tuple[str, ...]
    version: str

    @property
    def program(self) -> str:
        """The compiler itself, without any launcher before it or options after it."""
        return [*itertools.takewhile(lambda word: not word.startswith("-"), self.command)][-1]

    @property
    def is_clang(self) -> bool:
        return "clang" in self.version


@dataclasses.dataclass(frozen=True)
class Cuda:
    """nvcc and its targets: "sm_90" is machine code, and "compute_90" is PTX."""

    nvcc: str
    version: str
    architectures: tuple[str, ...]

    @functools.cached_property
    def static_runtime(self) -> Path:
        """libcudart_static.a. nvcc is asked where it looks, as it may be a link or a script."""
        command = [self.nvcc, "--dryrun", "-x", "cu", "-E", os.devnull]
        plan = subprocess.run(command, capture_output=True, text=True, check=False).stderr
        folders = [*re.findall(r'-L([^"\n]+?)(?:"|\s)', plan), f"/usr/lib/{_MULTIARCH}"]
        for folder in folders:
            if (path := Path(folder, "libcudart_static.a")).is_file():
                return path.resolve()
        raise CudaError(
            f"libcudart_static.a is in none of {', '.join(folders)}. Install CUDA's static runtime."
        )


def _output(*command: str, failure: type[BuildError] = BuildError) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise failure(f"`{shlex.join(command)}` failed: {error}") from error


def find_cxx(command: str | None = None) -> Cxx:
    """Returns `command`, else $CXX, else the first compiler on the PATH."""
    chosen = command or os.environ.get("CXX")
    for candidate in [chosen] if chosen else ["g++", "c++", "clang++"]:
        words = shlex.split(candidate)
        if words and shutil.which(words[0]):
            return Cxx(tuple(words), _output(*words, "--version").partition("\n")[0])
    missing = (
        f"the C++ compiler `{chosen}` was not found" if chosen else "no C++ compiler was found"
    )
    raise BuildError(f"{missing}. Install g++ 10 or later, or set CXX to a compiler")


def find_binding_cxx(default: Cxx, tensorflow: TensorFlowBuild) -> Cxx:
    """Returns `default` or else a clang on the PATH: one that has TensorFlow's standard library.

    A core has a C interface, so its compiler, `default`, need not be the binding's.
    """
    if not tensorflow.uses_libcxx:
        return default
    for cxx in itertools.chain([default], _clangs()):
        command = [*cxx.command, *tensorflow.flags, "-fsyntax-only", "-xc++", "-"]
        trial = subprocess.run(command, input=_LIBCXX_TRIAL, capture_output=True, check=False)
        if trial.returncode == 0:
            return cxx
    raise BuildError(
        f"TensorFlow {tensorflow.version} is built with libc++, so its binding needs clang and "
        f"libc++ {_OLDEST_LIBCXX} or later, and the PATH has none. Install them with `conda "
        "install -c conda-forge clangxx libcxx-devel`, or on Debian and Ubuntu with `apt install "
        "clang-19 libc++-19-dev`"
    )


def _clangs() -> Iterator[Cxx]:
    """In each folder of the PATH: clang++, then the numbered ones of Debian, newest first."""
    for folder in map(Path, os.get_exec_path()):
        for path in [folder / "clang++", *sorted(folder.glob("clang++-[1-9]?"), reverse=True)]:
            if shutil.which(path):
                yield find_cxx(shlex.quote(str(path)))


def find_nvcc() -> str | None:
    """Returns $NVCC, else the nvcc of $CUDA_HOME, else that of the PATH or /usr/local/cuda."""
    if chosen := os.environ.get("NVCC"):
        return shutil.which(chosen)
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which(os.path.join(home, "bin", "nvcc"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def describe_cuda(nvcc: str, architectures: Sequence[str] = ()) -> Cuda:
    """Checks `architectures` against `nvcc`, and adds PTX so that later GPUs work too.

    The default is machine code for the GPUs present. With none present it is PTX alone, for the
    oldest GPU that nvcc knows (from compute capability 6.0), which the driver compiles for any.
    """
    found = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version", failure=CudaError))
    if not found:
        raise CudaError(f"`{nvcc} --version` names no CUDA release.")
    version = found.group(1)
    if [*map(int, version.split("."))] < [*map(int, OLDEST_CUDA.split("."))]:
        raise CudaError(f"{nvcc} is of CUDA {version}, which is too old.")
    listed = _output(nvcc, "--list-gpu-arch", failure=CudaError)
    known = sorted(int(number) for number in re.findall(r"compute_(\d+)", listed))
    targets = {_parse_architecture(name, known, version) for name in architectures}
    if not targets:
        targets = _default_targets(known, version)
    if all(kind == "sm" for _, kind in targets):
        targets.add((max(targets)[0], "compute"))
    return Cuda(nvcc, version, tuple(f"{kind}_{n}" for n, kind in sorted(targets)))


def _default_targets(known: list[int], cuda_version: str) -> set[tuple[int, str]]:
    gpus = driver.gpus()
    targets = {(gpu.capability, "sm") for gpu in gpus if gpu.capability in known}
    if not gpus or any(gpu.capability not in known for gpu in gpus):
        targets.add((min(number for number in known if number >= 60), "compute"))
    for gpu in gpus:
        if not gpu.can_run(f"{kind}_{number}" for number, kind in targets):
            raise CudaError(
                f"CUDA {cuda_version} cannot build for this machine's {gpu.name} "
                f"(sm_{gpu.capability}). Set NVCC to an older CUDA's nvcc (CUDA 12 goes back to "
                "sm_50), or name the architectures of other GPUs, as in `./configure.sh "
                f"sm_{known[-1]}`."
            )
    return targets


def _parse_architecture(name: str, known: list[int], cuda_version: str) -> tuple[int, str]:
    match = re.fullmatch(r"(?:(sm|compute)_)?(\d+)\.?(\d)", name)
    if not match or int(match.group(2) + match.group(3)) not in known:
        raise CudaError(
            f"expected a GPU architecture that CUDA {cuda_version} supports, got {name!r}. "
            f"Choose from {', '.join(f'sm_{number}' for number in known)}"
        )
    return int(match.group(2) + match.group(3)), match.group(1) or "sm"
