"""The release wheel, installed beside some TensorFlow. `make test-matrix` runs this."""

import os
import sys
from pathlib import Path

import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
import tensorflow_time_two
import tensorflow_zero_out
from tensorflow_op_kit import commands
from tensorflow_roi_pooling.python.library import LIBRARY
from tests.ops import scenes
from tests.support import conformance
from tests.support.running import ROOT, run, with_gradient

HAS_XLA_HEADERS = tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 20)


@pytest.mark.parametrize(
    "library",
    [LIBRARY, tensorflow_time_two.LIBRARY, tensorflow_zero_out.LIBRARY],
    ids=lambda library: library.package.name,
)
def test_the_binding_is_bundled_and_nothing_was_compiled(device, library):
    assert (library.failure, library.binding, library.xla) == (None, "bundled", HAS_XLA_HEADERS)
    assert library.cuda.startswith("12.")
    assert not Path(library.path).is_relative_to(ROOT)
    assert not Path(os.environ["TF_OP_KIT_CACHE_DIR"]).exists()


@scenes.every_variant
@scenes.every_dtype
@pytest.mark.parametrize("channels", [3, 37])
def test_against_the_oracle(device, variant, dtype, channels):
    scene = scenes.make(variant, dtype, channels=channels)
    scene.check(*scene.run(device, implementation="native"))


@pytest.mark.parametrize("name", conformance.names())
def test_conformance(device, name):
    case = conformance.load(name)

    def pool(maps, boxes):
        op = getattr(roi, case.op)
        return op(case.features(maps), boxes, **case.kwargs, implementation="native")

    launches = int(case.output.size > 0)
    case.check_output(run(device, "eager", pool, case.maps, case.boxes, launches=launches))
    if case.grad_output is not None:
        arguments = (case.grad_output, case.maps, case.boxes)
        _, gradients = run(device, "eager", with_gradient(pool), *arguments, launches=launches)
        case.check_gradients(gradients)


@pytest.mark.filterwarnings("ignore::tensorflow_op_kit.FallbackWarning")
def test_doctor_runs_every_op_eagerly_and_under_xla(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "doctor"])
    packages = ["tensorflow_roi_pooling", "tensorflow_time_two", "tensorflow_zero_out"]
    code = commands.main(packages)
    report = capsys.readouterr()
    assert code == 0, report.err
    assert report.out.count(f"{device[1:]} eager ok, XLA ok") == 8
