"""Teaches setuptools to put the op packages of a source tree, compiled, into a wheel.

TF_OP_KIT_PORTABLE=1 leaves all native code out. TF_OP_KIT_PREBUILT=DIR takes it from the output of
`python -m tensorflow_op_kit build --output DIR`.
"""

from __future__ import annotations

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
    has_headers = os.environ.get("TF_OP_KIT_PREBUILT") or _python_with_tensorflow()
    return {
        "distclass": _NativeDistribution,
        "cmdclass": {"build_ext": _BuildLibraries, "bdist_wheel": _AnyPythonWheel},
        # These are the limits in pyproject.toml, so that the build has what will be installed.
        "setup_requires": [] if has_headers else ["tensorflow>=2.16", "numpy<2.6"],
    }


def _python_with_tensorflow() -> tuple[str, ...] | None:
    """That of the environment that is being installed into, else that of the build."""
    pythons = (_OUTSIDE_ISOLATION, (sys.executable,))
    return next((python for python in pythons if TensorFlowBuild.is_installed_for(*python)), None)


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
    work = Path.cwd() / "build" / "objects"  # That of `make build`, so each spares the other.
    python = _python_with_tensorflow() or (sys.executable,)
    tensorflow = TensorFlowBuild.installed_for(*python, notes=work)
    builder = Builder(toolchain, work, default_jobs(), ccache=Ccache.find())
    builder.build(packages, [tensorflow], root)
