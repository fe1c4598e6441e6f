"""Runs a build command only if its inputs have changed, and never leaves half an output."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorflow_op_kit.ccache import Ccache
from tensorflow_op_kit.errors import BuildError


def digest(*parts: str | bytes) -> str:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return hashed.hexdigest()[:16]


def file_digest(path: Path) -> str | None:
    hashed = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                hashed.update(chunk)
    except OSError:
        return None
    return hashed.hexdigest()[:16]


def write_whole(path: Path, text: str) -> None:
    """Writes a file that no reader can find half written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    partial.write_text(text)
    partial.replace(path)


def say(message: str) -> None:
    sys.stderr.write(message + "\n")


@contextlib.contextmanager
def locked(path: Path, waiting_message: str) -> Iterator[None]:
    """Holds a lock on `path`, which the system releases if the process dies."""
    import fcntl  # Windows has none, and imports the kit only to find that it has no library.

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(waiting_message)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


@dataclasses.dataclass(frozen=True)
class Step:
    """A command that writes `output`. The caller holds the lock on `record`'s directory."""

    label: str
    command: tuple[str, ...]
    output: Path
    record: Path  # Holds the command and the digests of the files, as of the last run.
    inputs: tuple[Path, ...] = ()  # Empty for a compiler, which is asked what it read.
    preparation: Step | None = None  # Makes this step faster. Not run unless this one must be.
    ccache: Ccache | None = None
    failure: type[BuildError] = BuildError

    def run(self, *, verbose: bool = False) -> None:
        if self.is_fresh():
            return
        say(shlex.join(self.command) if verbose else self.label)
        result = self._attempt(self.ccache.wrap(self.command) if self.ccache else self.command)
        if result.returncode:
            raise self.failure(f"{self.label} failed:\n{shlex.join(self.command)}\n{result.stdout}")

    def restore(self) -> bool:
        """Takes the output from ccache, if it is there. Returns whether it was."""
        if not self.ccache:
            return False
        is_cached = self._attempt(self.ccache.wrap(self.command, cached_only=True)).returncode == 0
        if is_cached:
            say(f"{self.label}: from ccache")
        return is_cached

    def _attempt(self, command: Sequence[str]) -> subprocess.CompletedProcess[str]:
        self.output.parent.mkdir(parents=True, exist_ok=True)
        partial = self.output.with_name(self.output.name + ".partial")
        depfile = self.record.with_suffix(".d")
        tracking = [] if self.inputs else ["-MD", "-MF", str(depfile)]
        started = time.time()
        result = subprocess.run(
            [*command, *tracking, "-o", str(partial)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if result.returncode:
            partial.unlink(missing_ok=True)
            return result
        if result.stdout:
            say(result.stdout.rstrip())
        os.replace(partial, self.output)  # A process that has the old file mapped keeps it.
        inputs = self.inputs or _read_depfile(depfile)
        finished = time.time()
        # Nothing is recorded if an input was edited under the compiler, or is not there: ccache
        # may list the equal headers of the same compiler in another folder.
        if any(not path.exists() or started < path.stat().st_mtime <= finished for path in inputs):
            self.record.unlink(missing_ok=True)
        else:
            files = {str(path): file_digest(path) for path in [*inputs, self.output]}
            self.record.write_text(json.dumps({"command": list(self.command), "files": files}))
        return result

    def is_fresh(self) -> bool:
        try:
            record = json.loads(self.record.read_text())
        except (OSError, ValueError):
            return False
        return record["command"] == list(self.command) and all(
            file_digest(Path(name)) == known for name, known in record["files"].items()
        )


def _read_depfile(path: Path) -> list[Path]:
    prerequisites = path.read_text().replace("\\\n", " ").partition(": ")[2]
    words = re.findall(r"(?:\\[ #]|\S)+", prerequisites)
    return [Path(re.sub(r"\\([ #])", r"\1", word).replace("$$", "$")).absolute() for word in words]
