"""Where an op package keeps its sources and its shared objects."""

from __future__ import annotations

import dataclasses
import re
from pathlib import Path

from tensorflow_op_kit.headers import included_by

KIT_DIRECTORY = Path(__file__).resolve().parent


@dataclasses.dataclass(frozen=True)
class OpPackage:
    """A Python package with C++ under `cc/`.

    `cc/core` includes no TensorFlow header and becomes one shared object. `cc/ops`, `cc/kernels`
    and the optional `cc/xla` become a binding for each TensorFlow ABI, which links that core.
    """

    directory: Path

    @property
    def name(self) -> str:
        return self.directory.name

    def under(self, root: Path | None) -> OpPackage:
        """The package's place in the tree `root`, or its own if there is none."""
        return OpPackage(root / self.name) if root else self

    @property
    def lib_directory(self) -> Path:
        return self.directory / "lib"

    @property
    def core_name(self) -> str:
        return f"lib{self.name}_core.so"

    @property
    def core_path(self) -> Path:
        return self.lib_directory / self.core_name

    def binding_name(self, abi_key: str) -> str:
        return f"lib{self.name}-{abi_key}.so"

    def core_sources(self, *, cuda: bool) -> list[Path]:
        return [path for path in self._sources("core") if cuda or not is_cuda_source(path)]

    def binding_sources(self, *, xla: bool) -> list[Path]:
        return self._sources("ops", "kernels", *(["xla"] if xla else []))

    @property
    def has_xla_sources(self) -> bool:
        """Whether it has XLA code of its own, or ops for which the kit derives some."""
        return bool(self._sources("xla")) or self._includes("op.h")

    @property
    def needs_typed_xla(self) -> bool:
        """Whether it has handlers that were written by hand, for XLA's typed interface."""
        return self._includes("xla.h") or self._includes("ffi.h", folder="xla/ffi/api")

    @property
    def included_headers(self) -> set[str]:
        """All that its sources and the kit's headers include."""
        files = [*_files(self.directory / "cc"), *_files(KIT_DIRECTORY / "cc")]
        return {name for path in files for name in included_by(path)}

    def _includes(self, header: str, folder: str = f"{KIT_DIRECTORY.name}/cc") -> bool:
        pattern = re.compile(rf'^\s*#\s*include\s*["<]{folder}/{header}[">]'.encode(), re.MULTILINE)
        return any(pattern.search(path.read_bytes()) for path in _files(self.directory / "cc"))

    def _sources(self, *folders: str) -> list[Path]:
        roots = (self.directory / "cc" / folder for folder in folders)
        return [path for root in roots for path in sorted(root.rglob("*.cc"))]


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def is_cuda_source(path: Path) -> bool:
    return path.name.endswith(".cu.cc")


def find_packages(root: Path) -> list[OpPackage]:
    """Returns the op packages directly under `root`."""
    folders = {path.parents[1] for path in root.resolve().glob("*/cc/core")}
    return [OpPackage(folder) for folder in sorted(folders)]
