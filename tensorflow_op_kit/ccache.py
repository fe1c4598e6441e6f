"""Runs compilers through ccache, set up so that every checkout and environment shares results."""

from __future__ import annotations

import dataclasses
import os
import shutil
from collections.abc import Sequence
from pathlib import Path


@dataclasses.dataclass(frozen=True)
class Ccache:
    program: str
    compilers: tuple[str, ...] = ()  # Their versions: the same ones may be installed anywhere.

    @staticmethod
    def find() -> Ccache | None:
        program = shutil.which("ccache")
        return Ccache(program) if program else None

    def for_compilers(self, *versions: str) -> Ccache:
        return Ccache(self.program, versions)

    def _launcher(self, *, cached_only: bool) -> list[str]:
        """With `cached_only`, a miss fails at once."""
        settings = {
            # Paths in the project count as relative to it.
            "BASEDIR": str(Path.cwd()),
            "COMPILERCHECK": f"string:{' '.join(self.compilers)}",
            # Goes by the files that were read, and never by the preprocessor's output, which for
            # nvcc shows the code of only one GPU architecture.
            "DEPEND": "1",
            **({"READONLY_DIRECT": "1", "PREFIX": "false"} if cached_only else {}),
        }
        return ["env", *(f"CCACHE_{key}={value}" for key, value in settings.items()), self.program]

    def wrap(self, command: Sequence[str], *, cached_only: bool = False) -> list[str]:
        """`command`, with any precompiled header hidden from ccache.

        That header is a gigabyte that differs each time it is made, and an object that is in the
        cache should not wait for it. Its name says what it holds, and still counts.
        """
        words = list(command)
        if "-Winvalid-pch" in words:
            at = words.index("-include")
            words[at : at + 2] = ["--ccache-skip", f"-include{os.path.relpath(words[at + 1])}"]
        return [*self._launcher(cached_only=cached_only), *words]
