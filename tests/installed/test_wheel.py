"""The release wheel, installed beside some TensorFlow. `make test-matrix` runs this."""

import functools
import os
import platform
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
import tensorflow_time_two
import tensorflow_zero_out
from tensorflow_op_kit import commands
from tensorflow_op_kit.abi import TensorFlowBuild
from tensorflow_op_kit.builder import XLA_SYMBOL
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.self_test import SELF_TEST
from tests.ops import scenes
from tests.support import conformance, paste_cases
from tests.support.running import ROOT, run, staged, with_gradient

# So whatever passes has run the native kernels.
pytestmark = pytest.mark.filterwarnings("error::tensorflow_op_kit.FallbackWarning")


@pytest.mark.parametrize(
    "library",
    [LIBRARY, tensorflow_time_two.LIBRARY, tensorflow_zero_out.LIBRARY],
    ids=lambda library: library.package.name,
)
def test_the_binding_is_bundled_and_nothing_was_compiled(device, library):
    assert (library.failure, library.binding, library.xla) == (None, "bundled", True)
    assert library.cuda is None if platform.machine() == "aarch64" else library.cuda[:3] == "12."
    for path in library.package.lib_directory.glob(library.package.binding_name("*")):
        assert XLA_SYMBOL.encode() in path.read_bytes(), path  # Those of untested releases too.
    assert not Path(library.path).is_relative_to(ROOT)
    assert not Path(os.environ["TF_OP_KIT_CACHE_DIR"]).exists()


@scenes.every_method
@scenes.every_dtype
@pytest.mark.parametrize("channels", [3, 37])
def test_against_the_oracle(device, variant, dtype, channels):
    scene = scenes.make(variant, dtype, channels=channels)
    scene.check(*scene.run(device))


@scenes.every_method
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_against_the_oracle_under_xla(device, variant, dtype):
    scene = scenes.make(variant, dtype, channels=37)
    scene.check(*scene.run(device, "xla"))


def test_a_saved_graph_compiles_to_the_native_kernels(device, tmp_path):
    """Traced without XLA, then compiled with its gradient and a box count that depends on data."""
    scene = scenes.make("multilevel")
    keep = np.arange(len(scene.boxes)) % 3 > 0

    def call(maps, boxes, keep):
        boxes = tensorflow_time_two.time_two(tf.boolean_mask(boxes, keep)) / 2
        output = scene.call(maps, boxes)
        return output + tensorflow_zero_out.zero_out(output)

    arguments = (scene.maps, scene.boxes, keep)
    module = tf.Module()
    signature = tf.nest.map_structure(
        lambda array: tf.TensorSpec(array.shape, array.dtype), arguments
    )
    module.call = tf.function(call, signature, autograph=False)
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))

    step = functools.partial(with_gradient(loaded.call), None)
    results = run(device, "xla", step, *arguments, launches=2)
    scenes.assert_all_close(results, run(device, "eager", with_gradient(call), None, *arguments))
    with tf.device(device):
        tensors = tf.nest.map_structure(tf.identity, arguments)
        hlo = staged(step, "xla").experimental_get_compiler_ir(*tensors)(stage="hlo")
    targets = set(re.findall(r'custom_call_target="(\w+)"', hlo))
    assert targets >= {"TfRoiExtract", "TfRoiFeatureGrad", "KitTimeTwo", "KitZeroOut"}
    assert ("API_VERSION_TYPED_FFI" in hlo) == TensorFlowBuild.running().has_typed_xla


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


def test_doctor_runs_every_op_eagerly_and_under_xla(device, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "doctor"])
    packages = ["tensorflow_roi_pooling", "tensorflow_time_two", "tensorflow_zero_out"]
    code = commands.main(packages)
    report = capsys.readouterr()
    assert code == 0, report.err
    assert report.out.count(f"{device[1:]} eager ok, XLA ok") == len(SELF_TEST.examples) + 2 >= 8


def test_enable_finds_this_tensorflow_s_functions(device):
    def crop_and_suppress(boxes, scores):
        return (
            tf.image.crop_and_resize(tf.ones([1, 3, 3, 1]), boxes, [0, 0], (1, 1)),
            tf.image.non_max_suppression(boxes, scores, 2),
            tf.image.non_max_suppression_with_scores(boxes, scores, 2, soft_nms_sigma=0.5),
            tf.image.non_max_suppression_padded(boxes, scores, 2),
            tf.image.combined_non_max_suppression(
                boxes[None, :, None], scores[None, :, None], 2, 2
            ),
        )

    inputs = tf.constant([[0, 0, 1, 1], [0, 0, 1, 0.9]]), tf.constant([0.5, 0.6])
    stock = tf.function(crop_and_suppress).get_concrete_function(*inputs)
    with roi.enable(), tf.device(device):
        ours = tf.function(crop_and_suppress).get_concrete_function(*inputs)
    assert (len(roi.stock_ops(stock)), roi.stock_ops(ours)) == (5, {})
    for actual, expected in zip(*(tf.nest.flatten(f(*inputs)) for f in (ours, stock)), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-6)


def test_a_suppression_s_count_can_end_a_slice_under_xla(device):
    def kept(boxes, scores):
        found = roi.nms(boxes, scores, 3)
        return found.indices[: found.count]

    boxes, scores = np.float32([[0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]]), np.float32([1, 2, 3])
    assert run(device, "xla", kept, boxes, scores).tolist() == [2, 1]


@pytest.mark.parametrize("mode", ["eager", "xla"])
def test_other_shapes_of_box_and_masks(device, mode):
    masks, boxes, size = paste_cases.draw(0)

    def call(rotated, volumes, scores, masks, boxes):
        return (
            roi.nms_rotated(rotated, scores, 2).indices,
            roi.nms(volumes, scores, 2, box_format="xyzxyz").indices,
            roi.rotated_iou(rotated[:1], rotated[1:])[0],
            roi.paste_masks(masks, boxes, size),
        )

    rotated = np.float32([[0, 0, 8, 2, 0.5], [2, -1, 8, 2, 0.5]])
    volumes = np.float32([[0, 0, 0, 2, 2, 4], [0, 0, 0, 2, 2, 2]])
    *kept, iou, images = run(device, mode, call, rotated, volumes, np.float32([1, 2]), masks, boxes)
    np.testing.assert_array_equal(kept, [[1, -1], [1, 0]])
    np.testing.assert_allclose(iou, 0.5283, atol=5e-5)
    np.testing.assert_array_equal(images, paste_cases.paste(masks, boxes, size) >= 0.5)
