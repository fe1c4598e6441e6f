"""The one home of compiler and linker flags."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.compilers import Cuda, Cxx, find_binding_cxx
from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.package import KIT_DIRECTORY, OpPackage, is_cuda_source

EXPORTS_SCRIPT = KIT_DIRECTORY / "cc" / "exports.lds"

# No fused multiply-add and no fast math, so that every device and instruction set rounds alike.
_CORE_FLAGS = ("-ffp-contract=off",)
_NVCC_FLAGS = ("-fmad=false", "--expt-relaxed-constexpr", "-Wno-deprecated-gpu-targets")
_HOST_FLAGS = ("-fPIC", "-fvisibility=hidden", "-fvisibility-inlines-hidden", "-Wall")

# Templates are instantiated once, and a reinstalled TensorFlow's new dates do not count. Without
# -c, conda's clang would also try to link, for the linker's options in its configuration.
_CLANG_PRECOMPILE_FLAGS = ("-c", "-fpch-instantiate-templates", "-Xclang", "-fno-pch-timestamp")

# XLA's headers in 2.19 include two of LLVM's, which its wheel lacks.
_LLVM_STAND_INS = KIT_DIRECTORY / "cc" / "xla" / "stand_ins"


@dataclasses.dataclass(frozen=True)
class Toolchain:
    """Turns a file to make into the command that makes it. Commands lack only `-o OUTPUT`."""

    cxx: Cxx
    cuda: Cuda | None = None
    debug: bool = False

    def for_package(self, package: OpPackage) -> Toolchain:
        """A package without CUDA sources is CPU-only, so that it registers no GPU kernel."""
        has_cuda = any(map(is_cuda_source, package.core_sources(cuda=True)))
        return self if has_cuda else dataclasses.replace(self, cuda=None)

    def for_tensorflow(self, tensorflow: TensorFlowBuild) -> Toolchain:
        """The toolchain of a binding, which has no CUDA code of its own."""
        return Toolchain(find_binding_cxx(self.cxx, tensorflow), debug=self.debug)

    def core_flags(self, package: OpPackage) -> list[str]:
        """What the C++ compiler is given for each file of the core."""
        return [*self._shared_core_flags(package), *_HOST_FLAGS, *_CORE_FLAGS]

    def compile_core(self, package: OpPackage, source: Path) -> list[str]:
        if not (self.cuda and is_cuda_source(source)):
            return [*self.cxx.command, *self.core_flags(package), "-c", str(source)]
        # Spelt out, as ccache takes -gencode for -g, and then shares nothing between checkouts.
        targets = [
            f"--generate-code=arch=compute_{name.partition('_')[2]},code={name}"
            for name in self.cuda.architectures
        ]
        return [
            self.cuda.nvcc,
            *("-ccbin", self.cxx.program),
            *self._shared_core_flags(package),
            *_NVCC_FLAGS,
            *targets,
            "-Xfatbin=-compress-all",
            *(["--threads=0"] if len(targets) > 2 else []),
            *(["-lineinfo"] if self.debug else []),
            f"-Xcompiler={','.join(_HOST_FLAGS + _CORE_FLAGS)}",
            *("-x", "cu", "-c", str(source)),
        ]

    def link_core(self, package: OpPackage, objects: Sequence[Path]) -> list[str]:
        # TensorFlow has a CUDA runtime of its own. Ours is static and hidden, so they never mix.
        cudart = [str(self.cuda.static_runtime), "-ldl", "-lrt"] if self.cuda else []
        libraries = [*_package_flags(package, "link_flags"), *cudart, "-pthread", "-Wl,-z,defs"]
        return self._link(package.core_name, objects, libraries)

    def precompile(
        self, header: Path, tensorflow: TensorFlowBuild, includes: Sequence[Path]
    ) -> list[str]:
        return [
            *self.cxx.command,
            *self._binding_flags(tensorflow, includes),
            *(_CLANG_PRECOMPILE_FLAGS if self.cxx.is_clang else []),
            *("-xc++-header", str(header)),
        ]

    def compile_binding(
        self,
        package: OpPackage,
        source: Path,
        tensorflow: TensorFlowBuild,
        includes: Sequence[Path],
        *,
        cuda: bool,
        prelude: Path | None = None,
    ) -> list[str]:
        """A `prelude` is included first, precompiled if a .gch file lies beside it."""
        return [
            *self.cxx.command,
            *self._binding_flags(tensorflow, includes),
            *_project_flags(package, cuda=cuda),
            *(("-Winvalid-pch", "-include", str(prelude)) if prelude else ()),
            *("-c", str(source)),
        ]

    def link_binding(
        self, name: str, binding: Path, core: Path, tensorflow: TensorFlowBuild, *, xla: bool
    ) -> list[str]:
        libraries = ["libtensorflow_framework.so.2", *(["libtensorflow_cc.so.2"] if xla else [])]
        flags = [f"-L{tensorflow.directory}", *(f"-l:{library}" for library in libraries)]
        if tensorflow.uses_libcxx:
            flags.append("-nostdlib++")  # TensorFlow's library exports its own copy of libc++.
        return self._link(name, [binding], [f"-L{core.parent}", f"-l:{core.name}", *flags])

    def _binding_flags(self, tensorflow: TensorFlowBuild, includes: Sequence[Path]) -> list[str]:
        return [
            *tensorflow.flags,
            # TensorFlow is built with NDEBUG but does not say so. Its types are laid out
            # differently without it, so a debug build needs it too.
            "-DNDEBUG",
            *(["-O0", "-g"] if self.debug else ["-O2"]),
            *_HOST_FLAGS,
            # One source serves every release, and the older ones lack what the newer advise.
            "-Wno-deprecated-declarations",
            *(f"-isystem{folder}" for folder in [*includes, *tensorflow.dependency_includes]),
            *([f"-idirafter{_LLVM_STAND_INS}"] if tensorflow.version.startswith("2.19.") else []),
        ]

    def _shared_core_flags(self, package: OpPackage) -> list[str]:
        return [
            "-std=c++17",
            *(["-O0", "-g"] if self.debug else ["-O3", "-DNDEBUG"]),
            *_project_flags(package, cuda=self.cuda is not None),
            *_package_flags(package, "compile_flags"),
        ]

    def _link(self, soname: str, objects: Sequence[Path], libraries: Sequence[str]) -> list[str]:
        return [
            *self.cxx.command,
            "-shared",
            *map(str, objects),
            *libraries,
            f"-Wl,-soname,{soname},-rpath,$ORIGIN,--exclude-libs,ALL",
            f"-Wl,--version-script={EXPORTS_SCRIPT}",
            *([] if self.debug else ["-Wl,--strip-debug"]),
        ]


def _project_flags(package: OpPackage, *, cuda: bool) -> list[str]:
    roots = dict.fromkeys([package.directory.parent, KIT_DIRECTORY.parent])
    return [*(f"-I{root}" for root in roots), *(["-DTF_OP_KIT_CUDA=1"] if cuda else [])]


def _package_flags(package: OpPackage, kind: str) -> list[str]:
    """The core's own flags, from its optional `flags.json`: how it names an outside library."""
    path = package.directory / "cc" / "core" / "flags.json"
    if not path.exists():
        return []
    expected = f'{path} must hold lists of strings under "compile_flags" and "link_flags"'
    try:
        lists = json.loads(path.read_text())
        flags = lists.get(kind, [])
        if not isinstance(flags, list) or not {"compile_flags", "link_flags"}.issuperset(lists):
            raise BuildError(f"{expected}, got {lists}")
        return [flag.replace("{root}", str(package.directory.parent)) for flag in flags]
    except (ValueError, AttributeError) as error:
        raise BuildError(f"{expected}: {error}") from error
