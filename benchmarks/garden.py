"""Imports Model Garden without the data-set, text and cloud packages that it asks for."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any
from unittest import mock

# Model Garden imports these, and its Mask R-CNN never calls them.
_UNUSED = {
    "cv2",
    "pycocotools",
    "tensorflow_datasets",
    "tensorflow_hub",
    "tensorflow_model_optimization",
    "tensorflow_text",
}


class _StandIns(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name.partition(".")[0] not in _UNUSED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> Any:
        return mock.MagicMock(__path__=[], __spec__=spec)

    def exec_module(self, module: ModuleType) -> None:
        pass


def load(name: str) -> Any:
    """The module `official.<name>`."""
    importlib.import_module("tf_keras")  # It looks for some of those, and must see the truth.
    sys.meta_path.insert(0, finder := _StandIns())
    try:
        return importlib.import_module(f"official.{name}")
    finally:
        sys.meta_path.remove(finder)
