"""The choices of `configure.sh`, which the environment overrides."""

from __future__ import annotations

import dataclasses
import json
import os
from pathlib import Path

from tensorflow_op_kit import compilers, driver
from tensorflow_op_kit.errors import BuildError, CudaError
from tensorflow_op_kit.incremental import say
from tensorflow_op_kit.toolchain import Toolchain

FILE_NAME = "build-settings.json"


def environment_flag(name: str) -> bool | None:
    """Reads a yes-or-no variable. None means that it is not set."""
    value = os.environ.get(name, "").strip().lower()
    return value not in ("0", "false", "no", "off") if value else None


def split_architectures(text: str) -> tuple[str, ...]:
    return tuple(text.replace(",", " ").replace(";", " ").split())


@dataclasses.dataclass(frozen=True)
class Settings:
    cuda: bool | None = None  # None builds CUDA kernels if nvcc is found.
    architectures: tuple[str, ...] = ()
    debug: bool = False
    for_this_machine: bool = False  # Then, by default, no GPU means no CUDA kernels.

    @staticmethod
    def load(root: Path, *, for_this_machine: bool = False) -> Settings:
        """Reads the saved choices, then TF_OP_KIT_CUDA, TF_OP_KIT_CUDA_ARCHS and DEBUG."""
        path = root / FILE_NAME
        try:
            saved = json.loads(path.read_text()) if path.exists() else {}
            cuda, architectures = saved.get("cuda"), tuple(saved.get("architectures", ()))
        except (ValueError, TypeError, AttributeError) as error:
            raise BuildError(f"{path} is damaged ({error}). Run ./configure.sh again") from error
        override = environment_flag("TF_OP_KIT_CUDA")
        return Settings(
            cuda if override is None else override,
            split_architectures(os.environ.get("TF_OP_KIT_CUDA_ARCHS", "")) or architectures,
            bool(environment_flag("DEBUG")),
            for_this_machine,
        )

    def save(self, root: Path) -> None:
        saved = {"cuda": self.cuda, "architectures": self.architectures}
        (root / FILE_NAME).write_text(json.dumps(saved, indent=2) + "\n")

    def toolchain(self) -> Toolchain:
        """Finds the compilers that these settings ask for."""
        nvcc = None if self._why_no_cuda() else compilers.find_nvcc()
        if self.cuda and not nvcc:
            raise CudaError(
                "CUDA was asked for, but nvcc was not found. Put it on the PATH, or set CUDA_HOME."
            )
        cuda = compilers.describe_cuda(nvcc, self.architectures) if nvcc else None
        return Toolchain(compilers.find_cxx(), cuda, self.debug)

    def announced_toolchain(self) -> Toolchain:
        """`toolchain()`, having said what kind of build it makes."""
        toolchain = self.toolchain()
        say(f"CUDA: {self.describe_cuda(toolchain)}")
        if self.debug:
            say("DEBUG is set, so the build is not optimised")
        return toolchain

    def describe_cuda(self, toolchain: Toolchain) -> str:
        if cuda := toolchain.cuda:
            return f"{cuda.version} ({cuda.nvcc}) for {', '.join(cuda.architectures)}"
        return self._why_no_cuda() or "nvcc was not found, so the build is CPU-only"

    def _why_no_cuda(self) -> str | None:
        if self.cuda is False:
            return "turned off, so the build is CPU-only"
        is_wanted = self.cuda or self.architectures or not self.for_this_machine
        if not is_wanted and compilers.find_nvcc() and not driver.gpus():
            return (
                "no GPU is in sight and none is named, so the build is CPU-only. To build for "
                "one, run ./configure.sh sm_90, or the like"
            )
        return None
