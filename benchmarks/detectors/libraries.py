"""Imports the detection libraries without the data-set, text and cloud packages they ask for."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any
from unittest import mock

import tensorflow as tf

# The libraries import these, and their detectors never call them.
_UNUSED = {
    "cv2",
    "distutils",
    "imantics",
    "kagglehub",
    "sentencepiece",
    "pycocotools",
    "tensorflow_datasets",
    "tensorflow_hub",
    "tensorflow_io",
    "tensorflow_model_optimization",
    "tensorflow_text",
    "tokenizers",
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
    """The module of that name. matterport's would turn eager execution off for the process."""
    importlib.import_module("tf_keras")  # It looks for some of those, and must see the truth.
    sys.meta_path.insert(0, finder := _StandIns())
    try:
        with mock.patch.object(tf.compat.v1, "disable_eager_execution"):
            return importlib.import_module(name)
    finally:
        sys.meta_path.remove(finder)
