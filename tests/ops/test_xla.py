"""What is particular to XLA: sizes that depend on data, loops, and clustering."""

import functools
import os

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_variant
from tests.support import running

pytestmark = running.needs_xla

KEEP = np.array([0, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0], bool)


def compare_with_eager(device, function, *arguments):
    """Returns the compiled function's results, which must be those of an eager run."""
    compiled = running.run(device, "xla", function, *arguments, launches=2)
    scenes.assert_all_close(compiled, running.run(device, "eager", function, *arguments))
    return compiled


def with_ones_upstream(function):
    """The gradient of a sum is a broadcast 1, which also fills XLA's padding rows."""
    return functools.partial(running.with_gradient(function), None)


@pytest.mark.parametrize("form", ["column", "int32", "int64", "one_image"])
@every_variant
def test_masked_boxes(variant, form, device):
    scene = scenes.make(variant, batch=1 if form == "one_image" else 2)

    def call(maps, boxes, keep):
        boxes = tf.boolean_mask(boxes, keep)
        if form == "column":
            return scene.call(maps, boxes)
        indices = None if form == "one_image" else tf.cast(boxes[:, 0], form)
        return scene.call(maps, boxes[:, 1:], box_indices=indices)

    function = running.staged(with_ones_upstream(call), "xla")
    for keep in (KEEP, np.zeros(12, bool), np.ones(12, bool)):
        kept = scene.replace(boxes=scene.boxes[keep])
        kept.upstream[:] = 1
        launches = int(keep is KEEP)  # When XLA replays a call, the core counts no launch.
        arguments = (scene.maps, scene.boxes, keep)
        kept.check(*running.run(device, "eager", function, *arguments, launches=launches))


def test_boxes_after_non_max_suppression(device):
    scene = scenes.make("align", batch=1, sides=(15, 30))
    boxes, scores = scene.boxes[:, [2, 1, 4, 3]], np.linspace(1, 0.1, 12, dtype=np.float32)

    def call(maps, boxes, scores):
        chosen, count = tf.image.non_max_suppression_padded(
            boxes, scores, 10, iou_threshold=0.1, pad_to_max_output_size=True
        )
        return scene.call(maps, tf.gather(boxes, chosen[:count]), box_format="yxyx")

    # The reference is on the CPU: outside XLA, the suppression itself can crash on a GPU.
    arguments = (with_ones_upstream(call), scene.maps, boxes, scores)
    compiled = running.run(device, "xla", *arguments, launches=2)
    scenes.assert_all_close(compiled, running.run("/CPU:0", "eager", *arguments))
    assert 0 < len(compiled[0]) < 10


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_a_loop_s_gradient_with_kept_boxes_padded_to_a_fixed_count(order, device):
    """Suppression keeps 1 box of one image and 2 of the other, and each crop has 9 samples."""
    boxes = np.float32([[[0, 0, 0.4, 0.4]] * 2, [[0, 0, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9]]])[order]

    def crop_kept(pair):
        image, boxes = pair
        kept, count = tf.image.non_max_suppression_padded(
            boxes, [0.9, 0.8], 2, pad_to_max_output_size=True
        )
        indices = tf.where(tf.range(2) < count, 0, -1)
        return roi.crop_and_resize(image[None], tf.gather(boxes, kept), indices, 3)

    def call(images, boxes):
        return tf.map_fn(crop_kept, (images, boxes), fn_output_signature=tf.float32)

    images = np.ones((2, 8, 8, 1), np.float32)
    output, grad = running.run(device, "xla", with_ones_upstream(call), images, boxes, launches=2)
    np.testing.assert_allclose(output.sum(), 27, 1e-6)
    np.testing.assert_allclose(grad.sum((1, 2, 3)), np.array([9, 18])[order], 1e-6)


@pytest.mark.parametrize("variant", ["pooling", "multilevel"])
def test_boxes_per_image_that_depend_on_data(variant, device):
    scene = scenes.make(variant)

    def call(maps, boxes, keep):
        return scene.call(maps, tf.gather(boxes, tf.where(keep)[:, 0], axis=1))

    arguments = (scene.maps, scene.boxes[:, 1:].reshape(2, 6, 4), KEEP[:6])
    output, _ = compare_with_eager(device, with_ones_upstream(call), *arguments)
    assert output.shape == (2, 3, 3, 2, 5)


@pytest.mark.parametrize("variant", ["pooling", "multilevel"])
def test_a_batch_that_depends_on_data(variant, device):
    scene = scenes.make(variant, batch=3)

    def call(maps, boxes, keep):
        maps = [tf.boolean_mask(features, keep) for features in maps]
        return with_ones_upstream(scene.call)(maps, tf.boolean_mask(boxes, keep))

    arguments = (scene.maps, scene.boxes[:, 1:].reshape(3, 4, 4), KEEP[:3])
    output, grads = compare_with_eager(device, call, *arguments)
    assert (output.shape, grads[0].shape) == ((2, 4, 3, 2, 5), (2, 11, 14, 5))


def test_an_image_in_the_padding_is_outside_the_batch(device):
    scene = scenes.make("align", batch=3)

    def call(features, boxes, keep):
        return scene.call([tf.boolean_mask(features, keep)], boxes)

    output = running.run(device, "xla", call, scene.maps[0], scene.boxes, KEEP[:3])
    assert np.isnan(output[scene.boxes[:, 0] == 2]).all()
    scene.replace(maps=[scene.maps[0][1:]]).check_output(output)


def test_box_gradient_of_masked_boxes(device):
    scene = scenes.make("align")

    def call(pair, keep):
        return scene.call(pair[0], tf.boolean_mask(pair[1], keep), box_gradients=True)

    function = with_ones_upstream(lambda pair, keep: tf.reduce_sum(call(pair, keep), [1, 2]))

    def dense(pair, keep):
        return tf.nest.map_structure(tf.convert_to_tensor, function(pair, keep))

    _, (_, box_grad) = compare_with_eager(device, dense, (scene.maps, scene.boxes), KEEP)
    assert box_grad[KEEP].any()
    assert not box_grad[~KEEP].any()


def test_a_map_size_that_depends_on_data_is_refused(device):
    scene = scenes.make("align")

    def call(features, boxes, keep):
        return scene.call([tf.gather(features, tf.where(keep)[:, 0], axis=1)], boxes)

    with pytest.raises(tf.errors.InvalidArgumentError, match=r"roi_align: .*dimension 1 of feat"):
        running.run(device, "xla", call, scene.maps[0], scene.boxes, KEEP[:11])


@pytest.mark.parametrize("variant", ["pooling", "multilevel"])
def test_unknown_sizes_with_the_tape_outside(variant, device):
    """The backward pass is then compiled alone, and once for each size."""
    scene = scenes.make(variant)
    signature = [[tf.TensorSpec([None] * 4)] * len(scene.maps), tf.TensorSpec([None, 5])]
    call = tf.function(lambda maps, boxes: scene.call(maps, boxes), signature, jit_compile=True)
    for one in (scene, scenes.make(variant, size=(7, 5), num_boxes=3)):
        arguments = (one.upstream, one.maps, one.boxes)
        one.check(*running.run(device, "eager", running.with_gradient(call), *arguments))


def test_layouts_chosen_for_a_convolution(device):
    """XLA stores a convolution's tensors as it likes, and must give the kernels their own order."""
    scene = scenes.make("align", channels=8)

    def call(features, boxes):
        swap = tf.eye(8)[None, None, ::-1]
        output = scene.call([tf.nn.conv2d(features, swap, 1, "SAME")], boxes)
        return tf.nn.conv2d(output, swap, 1, "SAME")

    arguments = (scene.upstream, scene.maps[0], scene.boxes)
    output, grad = running.run(device, "xla", running.with_gradient(call), *arguments)
    # A GPU may round a convolution's inputs to 10 bits.
    np.testing.assert_allclose(output, scene.expected.output, atol=1e-2)
    np.testing.assert_allclose(grad, scene.expected.grad_maps[0], atol=2e-2)


def test_late_import_and_automatic_clustering(device):
    flags = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit --tf_xla_min_cluster_size=1"
    flags += " --tf_xla_enable_lazy_compilation=false"
    environment = {**os.environ, "TF_XLA_FLAGS": flags}
    output = running.run_module("tests.ops.programs.late_import", device, environment=environment)
    assert output.split()[-2:] == ["compiled", "clustered"]
