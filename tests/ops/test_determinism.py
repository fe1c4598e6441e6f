"""Gradients are the same bit for bit: from run to run, in every mode, on any number of threads."""

import functools

import pytest
import tensorflow as tf
from tensorflow.python.framework import config

from tests.ops import scenes
from tests.support import running


@pytest.fixture(params=[True, False], ids=["op_determinism", "default"])
def _determinism(request):
    if request.param:
        tf.config.experimental.enable_op_determinism()
    yield
    config.disable_op_determinism()


def crowd(variant, dtype="float32", channels=16, batch=1):
    """600 boxes that overlap on a small map."""
    return scenes.make(variant, dtype, batch=batch, channels=channels, num_boxes=600, sides=(8, 30))


def check_repeats(device, function, *arguments):
    first = running.run(device, "eager", function, *arguments, launches=2)
    modes = ["eager", "xla"] if running.HAS_XLA else ["eager"]
    for staged in map(functools.partial(running.staged, function), modes):
        for turn in range(20):  # When XLA replays a call, the core counts no launch.
            again = running.run(device, "eager", staged, *arguments, launches=int(turn == 0))
            scenes.assert_same_bits(again, first)


@pytest.mark.usefixtures("_determinism")
@pytest.mark.parametrize(
    ("dtype", "channels"), [("float32", 3), ("float32", 16), ("float16", 16), ("float16", 64)]
)
@scenes.every_method
def test_feature_gradient(variant, dtype, channels, device):
    scene = crowd(variant, dtype, channels)
    both = running.with_gradient(scene.call)
    check_repeats(device, both, scene.random_output(), scene.maps, scene.boxes)


@pytest.mark.usefixtures("_determinism")
def test_pooling_gradient_with_few_channels_and_a_few_hundred_boxes_an_image(device):
    scene = crowd("pooling", channels=3, batch=2)
    both = running.with_gradient(scene.call)
    check_repeats(device, both, scene.random_output(), scene.maps, scene.boxes)


@pytest.mark.usefixtures("_determinism")
@pytest.mark.parametrize("variant", ["align", "multilevel", "precise", "align_3d"])
def test_box_gradient(variant, device):
    scene = crowd(variant)
    both = running.with_gradient(lambda pair: scene.call(*pair, box_gradients=True))
    check_repeats(device, both, scene.random_output(), (scene.maps, scene.boxes))


def test_the_number_of_threads_changes_nothing():
    one, many = (running.run_module("tests.ops.programs.digests", count) for count in (1, 13))
    assert len(one.splitlines()) == len(scenes.VARIANTS | scenes.CROPS)
    assert one == many


@pytest.mark.gpu
@scenes.every_method
@pytest.mark.usefixtures("_determinism")
def test_memory_stays_near_the_inputs_and_the_output(variant, device):
    channels = 5 if variant.startswith("ps_") else 256
    options = {"size": (50, 50), "output_size": (7, 7), "num_boxes": 512, "sides": (8, 100)}
    scene = scenes.make(variant, batch=1, channels=channels, **options)
    arrays = (scene.random_output(), scene.maps, scene.boxes)
    with tf.device(device):
        arguments = tf.nest.map_structure(tf.identity, arrays)
    tf.test.experimental.sync_devices()
    before = tf.config.experimental.get_memory_info("GPU:0")["current"]
    tf.config.experimental.reset_memory_stats("GPU:0")
    running.run(device, "eager", running.with_gradient(scene.call), *arguments, launches=2)
    peak = tf.config.experimental.get_memory_info("GPU:0")["peak"] - before
    # The results are as large as the arguments; winners and scratch memory may be so again. The
    # allocator counts whole blocks, which can be twice what was asked for.
    assert peak <= 4 * sum(array.nbytes for array in tf.nest.flatten(arrays))
