"""Compiles a binding for a TensorFlow that the package does not hold, once for each user.

An entry is a directory named by everything that the binding depends on. The binding in it is named
by the digest of its own bytes, so a damaged one is known before it is loaded, and reading needs no
lock, no compiler and no right to write.
"""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import functools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.builder import Builder, can_build_xla
from tensorflow_op_kit.compilers import find_cxx
from tensorflow_op_kit.errors import BuildError
from tensorflow_op_kit.incremental import digest, file_digest, locked, say
from tensorflow_op_kit.package import KIT_DIRECTORY, OpPackage
from tensorflow_op_kit.toolchain import Toolchain

_say_once = functools.cache(say)


def _roots() -> Iterator[tuple[Path, int]]:
    """The caches in order of preference, each with the mode to make it with.

    The last is for users whose home is read-only.
    """
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if chosen := os.environ.get("TF_OP_KIT_CACHE_DIR"):
        yield Path(os.path.realpath(chosen)), 0o755
    elif os.path.isabs(home):
        yield Path(os.path.realpath(f"{home}/tensorflow_op_kit")), 0o755
    with contextlib.suppress(FileNotFoundError):  # There may be no temporary directory.
        yield Path(tempfile.gettempdir(), f"tensorflow_op_kit-{os.getuid()}"), 0o700


def _check_trust(*paths: Path) -> None:
    """What a cache holds gets executed, so only this user and root may be able to change it."""
    for path in paths:
        status = path.lstat()
        if status.st_uid not in (os.getuid(), 0):
            raise _UntrustedError(errno.EPERM, f"{path} belongs to another user")
        if status.st_mode & stat.S_IWOTH or (
            status.st_mode & stat.S_IWGRP and not _has_private_group(status)
        ):
            raise _UntrustedError(errno.EPERM, f"other users can write to {path}")


def _has_private_group(status: os.stat_result) -> bool:
    """Many systems give each user a group of the same name, and files that it can write."""
    import grp  # Windows has neither, and imports the kit only to find that it has no library.
    import pwd

    try:
        return grp.getgrgid(status.st_gid).gr_name == pwd.getpwuid(status.st_uid).pw_name
    except KeyError:
        return False


class _UntrustedError(OSError):
    pass


@dataclasses.dataclass(frozen=True)
class CachedBinding:
    package: OpPackage
    tensorflow: TensorFlowBuild
    cuda: bool  # Whether the installed core has CUDA kernels.

    @functools.cached_property
    def _name(self) -> str:
        folders = (self.package.directory / "cc", KIT_DIRECTORY / "cc")
        sources = [path for folder in folders for path in sorted(folder.rglob("*"))]
        texts = [
            path.read_bytes()
            for path in [*sources, KIT_DIRECTORY / "toolchain.py"]
            if path.is_file()
        ]
        build = digest(self.tensorflow.version, str(self.cuda), *texts)
        return f"{self.package.name}-{build}-{self.tensorflow.key}"

    def find(self) -> Path | None:
        """Returns the binding if it has been compiled, is whole and can be trusted."""
        for root, _ in _roots():
            try:
                _check_trust(root)
                for path in sorted(root.glob(f"{self._name}/*.so")):
                    _check_trust(path.parent, path)
                    if file_digest(path) == path.stem:
                        return path
            except _UntrustedError as error:
                _say_once(f"{self.package.name}: not loading from the cache, as {error.strerror}")
            except OSError:
                continue
        return None

    def compile(self) -> Path:
        """Returns the binding, compiling it unless another process just has."""
        toolchain = Toolchain(find_cxx())
        refusals = []
        for root, root_mode in _roots():
            entry = root / self._name
            waiting = f"{self.package.name}: waiting for another process to compile the binding"
            try:
                for folder, mode in ((root, root_mode), (entry, 0o755)):
                    folder.mkdir(mode, parents=True, exist_ok=True)
                    _check_trust(folder)
                with locked(entry / "lock", waiting):
                    return self.find() or self._compile(toolchain, entry)
            except OSError as error:
                refusals.append(f"{root} ({error.strerror})")
        raise BuildError(
            f"no cache directory can be written: {', '.join(refusals)}. Set TF_OP_KIT_CACHE_DIR"
        )

    def _compile(self, toolchain: Toolchain, entry: Path) -> Path:
        say(
            f"{self.package.name}: compiling its binding for TensorFlow {self.tensorflow.version}. "
            f"This happens once and takes about a minute; the result is kept in {entry.parent}"
        )
        # A killed build's compiler may still be writing, so its directory is not used again.
        for leftover in entry.glob("work-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="work-", dir=entry) as work:
            output = Path(work, self.package.binding_name(self.tensorflow.key))
            xla = can_build_xla(self.package, self.tensorflow)
            try:
                self._build(toolchain, output, xla=xla)
            except BuildError as error:
                if not xla:
                    raise
                log = entry / "xla.log"
                log.write_text(str(error))
                say(f"{self.package.name}: trying again without the XLA kernels; see {log}")
                self._build(toolchain, output, xla=False)
            for damaged in entry.glob("*.so"):
                damaged.unlink()
            output.chmod(0o755)
            return output.replace(entry / f"{file_digest(output)}.so")

    def _build(self, toolchain: Toolchain, output: Path, *, xla: bool) -> None:
        builder = Builder(toolchain, output.parent)
        core = self.package.core_path
        builder.run(
            [builder.binding(self.package, self.tensorflow, core, output, cuda=self.cuda, xla=xla)]
        )
