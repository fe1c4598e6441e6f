"""How `enable` finds, checks, replaces and restores a library's functions."""

import importlib
import importlib.util
import os
import sys
import textwrap

import numpy as np
import pytest

import tensorflow_roi_pooling as roi
from tensorflow_op_kit import FallbackWarning
from tests.support import running

MODULE = "official.vision.ops.nms"
NAME = f"{MODULE}.sorted_non_max_suppression_padded"
SOURCE = """
def sorted_non_max_suppression_padded(scores, boxes, max_output_size, iou_threshold):
    return "original"
"""
POOL = """
class PyramidROIAlign:
    def call(self, inputs):
        return 0, 1, 2, 4, 5, 6, {}, 100000
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a module that can then be imported, and is forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    written = set()

    def write_module(name, source):
        path = tmp_path.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))
        written.add(name.partition(".")[0])
        importlib.invalidate_caches()

    yield write_module
    for name in [name for name in sys.modules if name.partition(".")[0] in written]:
        del sys.modules[name]


def is_ours(function):
    result = function([[0.9, 0.8]], [[[0, 0, 2, 2], [0, 0, 2, 2.1]]], 2, iou_threshold=0.5)
    if isinstance(result, str):
        return False
    np.testing.assert_array_equal(result[1], [[[0, 0, 2, 2], [0, 0, 0, 0]]])
    return True


@pytest.mark.parametrize("is_imported_first", [True, False])
def test_a_library_and_a_copied_name_are_switched_and_restored(write, is_imported_first):
    write(MODULE, SOURCE)
    write("its_user", f"from {MODULE} import sorted_non_max_suppression_padded")
    if is_imported_first:
        importlib.import_module("its_user")
    with roi.enable() as switches:
        assert (MODULE in sys.modules) == is_imported_first
        assert switches[NAME] == ("switched" if is_imported_first else "switched on import")
        modules = [importlib.import_module(name) for name in ("its_user", MODULE)]
        held, _ = during = [module.sorted_non_max_suppression_padded for module in modules]
        assert all(map(is_ours, during))
        assert switches[NAME] == "switched"
    assert switches[NAME] == "off"
    assert {x.sorted_non_max_suppression_padded.__code__.co_name for x in modules} == {
        held.__name__
    }
    assert not is_ours(held)
    with roi.enable():
        assert is_ours(held)


def test_an_import_after_disable_is_left_alone(write):
    write(MODULE, SOURCE)
    roi.enable()
    roi.disable()
    assert not is_ours(importlib.import_module(MODULE).sorted_non_max_suppression_padded)


def test_an_inner_block_leaves_the_switch_on(write):
    write(MODULE, SOURCE)
    module = importlib.import_module(MODULE)
    original = module.sorted_non_max_suppression_padded
    roi.enable()
    with roi.enable():
        pass
    assert is_ours(module.sorted_non_max_suppression_padded)
    roi.disable()
    roi.disable()
    assert module.sorted_non_max_suppression_padded is original


def test_a_reloaded_library_is_switched_by_the_next_call(write):
    write(MODULE, SOURCE)
    roi.enable()
    module = importlib.reload(importlib.import_module(MODULE))
    roi.enable()
    assert is_ours(module.sorted_non_max_suppression_padded)


def test_a_lazy_module_stays_unloaded(write):
    write("lazy_one", "raise RuntimeError('loaded')")
    spec = importlib.util.find_spec("lazy_one")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    sys.modules["lazy_one"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    with roi.enable():
        pass
    with pytest.raises(RuntimeError, match="loaded"):
        module.anything  # noqa: B018


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("", "this release does not have it"),
        (SOURCE.replace("threshold)", "threshold, tile=5)"), "it takes .*tile=5"),
        (SOURCE.replace("threshold)", "threshold=0.3)"), "it takes .*iou_threshold=0.3"),
    ],
)
def test_a_function_that_differs_is_left_and_named(write, source, reason):
    write(MODULE, source)
    module = importlib.import_module(MODULE)
    before = dict(vars(module))
    with pytest.warns(FallbackWarning, match=f"{NAME} in place: {reason}"):
        switches = roi.enable()
    assert vars(module) == before
    assert switches[NAME].startswith("left: ")
    assert switches["tensorflow.python.ops.gen_image_ops.crop_and_resize"] == "switched"


@pytest.mark.parametrize(
    ("size", "state"), [("224.0", "switched"), ("112", "edited: see 112, 224")]
)
def test_an_edited_copy_of_matterport_s_layer_is_left(write, size, state):
    write("mrcnn.model", POOL.format(size))
    importlib.import_module("mrcnn.model")
    with pytest.warns(FallbackWarning):  # The other two layers are missing.
        assert roi.enable()["mrcnn.model.PyramidROIAlign.call"].endswith(state)


def test_the_table():
    lines = str(roi.enable()).splitlines()
    assert lines[0].split() == ["Function", "State"]
    assert lines[1].split() == ["tensorflow.python.ops.gen_image_ops.crop_and_resize", "switched"]


@pytest.mark.parametrize("as_module", [False, True])
def test_run(tmp_path, as_module):
    (tmp_path / "beside.py").write_text("SIZE = (2, 2)")
    script = """
        import sys
        import tensorflow as tf
        import beside
        image = tf.ones([1, 3, 3, 1])
        crop = lambda: tf.image.crop_and_resize(image, [[0, 0, 1, 1]], [0], beside.SIZE)
        ops = tf.function(crop).get_concrete_function().graph.get_operations()
        libraries = {"official", "object_detection", "mrcnn", "keras_hub"} & set(sys.modules)
        print(__name__, sys.argv[1:], "TfRoiExtract" in [op.type for op in ops], libraries)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    environment = os.environ | {"PYTHONPATH": str(tmp_path)} if as_module else None
    target = ["-m", "train"] if as_module else [tmp_path / "train.py"]
    arguments = ["run", *target, "--help", "--", "-m"]
    printed = running.run_module("tensorflow_roi_pooling", *arguments, environment=environment)
    assert printed.strip() == "__main__ ['--help', '--', '-m'] True set()"
