"""Identifies the binary interface of an installed TensorFlow.

A version number is not enough: PyPI's, conda-forge's and a home-made build of one release link
different Abseils, and a build from the main branch has the number of a release that it predates.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import mmap
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.headers import HeaderTree
from tensorflow_op_kit.incremental import digest, write_whole
from tensorflow_op_kit.package import KIT_DIRECTORY

# It counts only where a binding uses it: in 2.16, tensorflow and tensorflow-cpu differ in it.
_TYPED_XLA_HEADER = "xla/ffi/api/c_api.h"
# The headers that lay out the classes whose inline code ends up in a binding.
_LAYOUT_HEADERS = (
    "tensorflow/core/framework/device_base.h",
    "tensorflow/core/framework/op_def_builder.h",
    "tensorflow/core/framework/op_kernel.h",
    "tensorflow/core/framework/shape_inference.h",
    "tensorflow/core/framework/tensor.h",
    "tensorflow/core/framework/tensor_shape.h",
    "tensorflow/compiler/tf2xla/xla_op_kernel.h",
    _TYPED_XLA_HEADER,
    "xla/shape.h",
    "xla/stream_executor/stream.h",
)

_IDENTIFY = """
import importlib.util, os
spec = importlib.util.find_spec("tensorflow")
print(spec and spec.origin and (spec.origin, os.stat(spec.origin).st_ctime_ns))
"""

_DESCRIBE = """
import sys
sys.path.append(sys.argv[1])
from tensorflow_op_kit.abi import TensorFlowBuild
print(TensorFlowBuild.running().to_json())
"""


def _ask(python: Sequence[str], program: str) -> str:
    command = [*python, "-c", program, str(KIT_DIRECTORY.parent)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    except OSError as error:
        raise BuildError(f"{python[0]} cannot be run: {error.strerror}") from error
    if result.returncode:
        raise BuildError(f"{python[-1]} cannot import TensorFlow:\n{result.stderr}")
    return result.stdout.splitlines()[-1]


@dataclasses.dataclass(frozen=True)
class TensorFlowBuild:
    """One installation of TensorFlow. `flags` are its compile flags, less the include path."""

    version: str
    directory: Path
    flags: tuple[str, ...]

    @staticmethod
    @functools.cache
    def running() -> TensorFlowBuild:
        """Describes the TensorFlow of this process, importing it."""
        import tensorflow as tf

        flags = (flag for flag in tf.sysconfig.get_compile_flags() if not flag.startswith("-I"))
        return TensorFlowBuild(tf.__version__, Path(tf.sysconfig.get_lib()), tuple(flags))

    @staticmethod
    def is_installed_for(*python: str) -> bool:
        return _ask(python, _IDENTIFY) != "None"

    @staticmethod
    def installed_for(*python: str, notes: Path | None = None) -> TensorFlowBuild:
        """Describes the TensorFlow that the interpreter command `python` imports.

        The import takes seconds, so its answer is kept in the directory `notes`, if there is one.
        """
        note = notes / f"tensorflow-{digest(_ask(python, _IDENTIFY))}.json" if notes else None
        if note and note.exists():
            text = note.read_text()
        else:
            text = _ask(python, _DESCRIBE)
            if note:
                write_whole(note, text)
        version, directory, flags = json.loads(text)
        return TensorFlowBuild(version, Path(directory), tuple(flags))

    def to_json(self) -> str:
        return json.dumps([self.version, str(self.directory), self.flags])

    @property
    def include_directory(self) -> Path:
        return self.directory / "include"

    @functools.cached_property
    def headers(self) -> HeaderTree:
        return HeaderTree(self.include_directory)

    @property
    def uses_libcxx(self) -> bool:
        """Whether its C++ standard library is LLVM's, and not GCC's."""
        return "-stdlib=libc++" in self.flags

    @property
    def dependency_includes(self) -> list[Path]:
        """Where Abseil's and Protobuf's headers are, if not with TensorFlow's: conda's prefix."""
        if (self.include_directory / "absl").is_dir():
            return []
        folders = (parent / "include" for parent in self.directory.parents)
        return [folder for folder in folders if (folder / "absl").is_dir()][:1]

    @property
    def has_headers(self) -> bool:
        return (self.include_directory / "tensorflow/core/framework/op_kernel.h").is_file()

    @property
    def has_typed_xla(self) -> bool:
        """Whether custom calls use XLA's typed interface, of which 2.16 to 2.19 lack parts."""
        return tuple(map(int, self.version.split(".")[:2])) >= (2, 20)

    @property
    def has_xla_headers(self) -> bool:
        """Whether a custom call can be compiled. Not every vendor ships what that takes."""
        needed = (
            ("xla/ffi/api/ffi.h", "mlir/IR/Builders.h")
            if self.has_typed_xla
            else ("xla/service/custom_call_status_internal.h", "highwayhash/sip_hash.h")
        )
        return all(map(self.headers.folder_of, needed))

    @property
    def release(self) -> str:
        """The minor release, such as "2.22". Pre-releases promise nothing, so keep their names."""
        final = re.fullmatch(r"(\d+\.\d+)\.\d+", self.version)
        return final.group(1) if final else re.sub(r"[^\w.]", ".", self.version)

    @functools.cached_property
    def abseil(self) -> str:
        """Abseil's inline namespace, read from the symbols of the library itself."""
        for path in sorted(self.directory.glob("libtensorflow_framework.so*")):
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                found = re.search(rb"_ZN4absl(?:12(lts_\d{8})|6Status)", data)
                if found and found.group(1):
                    return found.group(1).decode()
        return "unversioned"

    @functools.cached_property
    def key(self) -> str:
        """Names the ABI. A binding is loaded only where the key is the one it was built for.

        Slim images delete the headers. There the key ends in "*", to be matched as a pattern.
        """
        flags = hashlib.sha256(" ".join(sorted(self.flags)).encode()).hexdigest()[:4]
        layout = hashlib.sha256()
        for name in _LAYOUT_HEADERS:
            is_used = self.has_typed_xla or name != _TYPED_XLA_HEADER
            if is_used and (header := self.include_directory / name).is_file():
                layout.update(header.read_bytes())
        headers = layout.hexdigest()[:8] if self.has_headers else "*"
        return f"tf{self.release}-{self.abseil}-{flags}-{headers}"
