"""Finds the folders in which TensorFlow's wheel keeps other projects' headers.

TensorFlow's own flags leave them out. They lie under `include/external`, with whatever names its
build system gave them in that release, so they are found by the headers that are asked of them.
"""

from __future__ import annotations

import collections
import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

# In angle brackets, a path or a name without ".h" is one of the system's.
_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*(?:"([^"\n]+)"|<(\w+\.h)>)', re.MULTILINE)


def included_by(path: Path) -> list[str]:
    """The headers that a file includes, under any condition."""
    return [os.fsdecode(quoted or bare) for quoted, bare in _INCLUDE.findall(path.read_bytes())]


def _may_supply(folder: str, name: str) -> bool:
    """A bare name is taken only from a folder that is named for it, as farmhash.h is.

    Several projects have a string.h or a math.h, which must not hide the system's.
    """
    return "/" in name or re.split(r"[\W_]", name)[0] in re.split(r"[\W_]", folder)


class HeaderTree:
    """TensorFlow's `include` folder."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._includes: dict[Path, list[str]] = {}

    def folder_of(self, name: str) -> Path | None:
        """The folder that must be searched for the header `name`. The shallowest, of several."""
        if (self._root / name).is_file():
            return self._root
        ending = f"/{name}"
        paths = self._external.get(os.path.basename(name), ())
        folders = [path.removesuffix(ending) for path in paths if path.endswith(ending)]
        found = [(path.count("/"), path) for path in folders if _may_supply(path, name)]
        return self._root / min(found)[1] if found else None

    def search_path(self, names: Iterable[str]) -> list[Path]:
        """The folders that the headers `names`, and all that they include, need. Relative."""
        folders: set[Path] = set()
        seen: set[Path] = set()
        pending = [(name, self._root) for name in names]
        while pending:
            name, beside = pending.pop()
            if not (path := beside / name).is_file():
                if not (folder := self.folder_of(name)):
                    continue
                folders.add(folder)
                path = folder / name
            if (path := Path(os.path.normpath(path))) not in seen:
                seen.add(path)
                if path not in self._includes:
                    self._includes[path] = included_by(path)
                pending += [(included, path.parent) for included in self._includes[path]]
        return [folder.relative_to(self._root) for folder in sorted({self._root, *folders})]

    @functools.cached_property
    def _external(self) -> dict[str, list[str]]:
        """The relative paths of the files under `external`, by their names."""
        paths = collections.defaultdict(list)
        for folder, _, names in os.walk(self._root / "external"):
            relative = os.path.relpath(folder, self._root)
            for name in names:
                paths[name].append(f"{relative}/{name}")
        return paths
