"""TensorFlow's flags change no result, and a private name that moves costs only its feature."""

import os
import pkgutil
import re
from pathlib import Path

import pytest

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python import private
from tests.support import running


@pytest.mark.parametrize(
    ("check", "variable", "value"),
    [
        ("shapes_are_int64", "TF_FLAG_TF_SHAPE_DEFAULT_INT64", "true"),
        ("xla_clusters_by_itself", "TF_XLA_FLAGS", "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit"),
    ],
)
def test_under_a_flag(check, variable, value, device):
    environment = {**os.environ, variable: value, "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    running.run_module("tests.ops.programs.under_flags", check, device, environment=environment)


@pytest.mark.parametrize("name", private.NAMES)
def test_this_release_has_the_private_name(name):
    found = pkgutil.resolve_name(private.NAMES[name])
    assert type(found) is object if name == "not_supported" else callable(found)


def test_without_the_private_names():
    running.run_module("tests.ops.programs.without_private_names")


def test_only_one_module_names_them():
    pattern = re.compile(r"tensorflow\.(python|core|compiler)|keras\.src|__internal__")
    sources = Path(roi.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if pattern.search(path.read_text())] == ["private.py"]
