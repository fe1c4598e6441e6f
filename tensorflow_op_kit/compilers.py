"""Finds the C++ and CUDA compilers, and chooses the GPU architectures."""

from __future__ import annotations

import dataclasses
import functools
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tensorflow_op_kit import driver
from tensorflow_op_kit.errors import BuildError

_MULTIARCH = f"{platform.machine()}-linux-gnu"  # Where Debian's toolkit keeps its libraries.


@dataclasses.dataclass(frozen=True)
class Cxx:
    command: tuple[str, ...]
    version: str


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
        raise BuildError(
            f"libcudart_static.a is in none of {', '.join(folders)}. Install CUDA's static "
            "runtime, or run ./configure.sh --no-cuda"
        )


def _output(*command: str) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError) as error:
        raise BuildError(f"`{shlex.join(command)}` failed: {error}") from error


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
    version = re.search(r"release (\d+\.\d+)", _output(nvcc, "--version"))
    if not version:
        raise BuildError(f"`{nvcc} --version` names no CUDA release. Set NVCC to a working nvcc")
    known = sorted(int(n) for n in re.findall(r"compute_(\d+)", _output(nvcc, "--list-gpu-arch")))
    targets = {_parse_architecture(name, known, version.group(1)) for name in architectures}
    if not targets:
        targets = _default_targets(known, version.group(1))
    if all(kind == "sm" for _, kind in targets):
        targets.add((max(targets)[0], "compute"))
    return Cuda(nvcc, version.group(1), tuple(f"{kind}_{n}" for n, kind in sorted(targets)))


def _default_targets(known: list[int], cuda_version: str) -> set[tuple[int, str]]:
    gpus = driver.gpus()
    targets = {(gpu.capability, "sm") for gpu in gpus if gpu.capability in known}
    if not gpus or any(gpu.capability not in known for gpu in gpus):
        targets.add((min(number for number in known if number >= 60), "compute"))
    for gpu in gpus:
        if not gpu.can_run(f"{kind}_{number}" for number, kind in targets):
            raise BuildError(
                f"CUDA {cuda_version} cannot build for this machine's {gpu.name} "
                f"(sm_{gpu.capability}). Set NVCC to an older CUDA's nvcc (CUDA 12 goes back to "
                "sm_50), name the architectures of other GPUs, as in `./configure.sh "
                f"sm_{known[-1]}`, or run `./configure.sh --no-cuda`"
            )
    return targets


def _parse_architecture(name: str, known: list[int], cuda_version: str) -> tuple[int, str]:
    match = re.fullmatch(r"(?:(sm|compute)_)?(\d+)\.?(\d)", name)
    if not match or int(match.group(2) + match.group(3)) not in known:
        raise BuildError(
            f"expected a GPU architecture that CUDA {cuda_version} supports, got {name!r}. "
            f"Choose from {', '.join(f'sm_{number}' for number in known)}"
        )
    return int(match.group(2) + match.group(3)), match.group(1) or "sm"
