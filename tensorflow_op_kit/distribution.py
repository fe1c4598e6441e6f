"""Teaches setuptools to put the op packages of a source tree, compiled, into a wheel.

TF_OP_KIT_PORTABLE=1 leaves all native code out. TF_OP_KIT_PREBUILT=DIR takes it from the output of
`python -m tensorflow_op_kit build --output DIR`.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import setuptools
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError

from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.builder import Builder, default_jobs
from tensorflow_op_kit.ccache import Ccache
from tensorflow_op_kit.errors import BuildError, CudaError
from tensorflow_op_kit.incremental import say
from tensorflow_op_kit.package import OpPackage, find_packages
from tensorflow_op_kit.settings import Settings, environment_flag

# pip isolates a build with these two variables. Without them, the same interpreter sees the
# environment that is being installed into.
_OUTSIDE_ISOLATION = ("env", "-u", "PYTHONPATH", "-u", "PYTHONNOUSERSITE", sys.executable)


def setup_arguments() -> dict[str, Any]:
    """The arguments for `setuptools.setup`."""
    if environment_flag("TF_OP_KIT_PORTABLE") or sys.platform != "linux":
        say("Building without compiled kernels: the ops will run as stock TensorFlow ops")
        return {}
    has_headers = bool(os.environ.get("TF_OP_KIT_PREBUILT")) or _tensorflow() is not None
    return {
        "distclass": _NativeDistribution,
        "cmdclass": {"build_ext": _BuildLibraries, "bdist_wheel": _AnyPythonWheel},
        "setup_requires": [] if has_headers else ["tensorflow>=2.16"],
    }


def _tensorflow() -> TensorFlowBuild | None:
    """The TensorFlow that the package is being installed beside, else that of the build."""
    for python in (_OUTSIDE_ISOLATION, (sys.executable,)):
        with contextlib.suppress(BuildError):
            return TensorFlowBuild.installed_for(*python, notes=_work_directory())
    return None


def _work_directory() -> Path:
    return Path.cwd() / "build" / "objects"  # That of `make build`, so each spares the other.


class _NativeDistribution(setuptools.Distribution):
    def has_ext_modules(self) -> bool:
        return True


class _AnyPythonWheel(bdist_wheel):
    """No shared object calls Python's C interface, so one wheel serves every Python."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


class _BuildLibraries(build_ext):
    def run(self) -> None:
        packages = find_packages(Path.cwd())
        root = None if self.inplace or self.editable_mode else Path(self.build_lib).resolve()
        if prebuilt := os.environ.get("TF_OP_KIT_PREBUILT"):
            for package in packages:
                destination = package.under(root).lib_directory
                shutil.rmtree(destination, ignore_errors=True)
                shutil.copytree(package.under(Path(prebuilt)).lib_directory, destination)
            return
        try:
            _compile(packages, root)
        except CudaError as error:
            raise CompileError(str(error)) from error
        except BuildError as error:
            raise CompileError(
                f"{error}\nTo install without compiled kernels, set TF_OP_KIT_PORTABLE=1."
            ) from error


def _compile(packages: list[OpPackage], root: Path | None) -> None:
    toolchain = Settings.load(Path.cwd()).announced_toolchain()
    # Asking again raises the reason why there is none.
    tensorflow = _tensorflow() or TensorFlowBuild.installed_for(sys.executable)
    builder = Builder(toolchain, _work_directory(), default_jobs(), ccache=Ccache.find())
    builder.build(packages, [tensorflow], root)
