"""Tensors of more than 2^31 elements. They stay on the device; most tests need about 10 GB."""

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.methods import corner_format
from tensorflow_roi_pooling.python.ops import arguments, raw, runtime
from tensorflow_roi_pooling.python.spec import RoiSpec
from tests.ops import scenes
from tests.ops.scenes import every_variant
from tests.support import running

pytestmark = pytest.mark.huge


@pytest.fixture(autouse=True)
def _on_the_device(device):
    before = runtime.cuda_launch_count()
    with tf.device(device):
        yield
    assert (runtime.cuda_launch_count() > before) == running.is_gpu(device)


def tail(tensor, count):
    """The last entries along the first axis. An aligned slice there needs no kernel and no copy."""
    return tensor[tensor.shape[0] - count :].numpy()


def many_boxes(variant):
    """A scene of 4 boxes, and those boxes repeated until the output passes 2^31 elements."""
    options = {"size": (8, 8), "output_size": (7, 7), "num_boxes": 4, "sides": (3, 8)}
    scene = scenes.make(variant, "float16", batch=1, channels=256, **options)
    return scene, np.tile(scene.boxes, (2**31 // scene.upstream.size + 2, 1))


@every_variant
def test_huge_output(variant):
    scene, boxes = many_boxes(variant)
    output = scene.call(scene.maps, boxes)
    scene.check_output(output[:4].numpy())
    scene.check_output(tail(output, 4))


@running.needs_xla
def test_huge_output_under_xla():
    scene, boxes = many_boxes("align")
    inputs = tf.nest.map_structure(tf.identity, (scene.maps, boxes))
    scene.check_output(tail(running.staged(scene.call, "xla")(*inputs), 4))


def after_zeros(array, count):
    """`array` as the end of a tensor of `count` entries, made without touching the others."""
    whole = np.zeros((count, *array.shape[1:]), array.dtype)
    whole[-len(array) :] = array
    return tf.identity(whole)


@pytest.mark.parametrize("variant", scenes.ONE_OF_EACH)
def test_huge_upstream_gradient(variant):
    """Only the last boxes count, so the result comes from past element 2^31 alone."""
    scene, boxes = many_boxes(variant)
    boxes[:-4, 0] = -1
    box_format = corner_format(len(scene.output_size), y_first=False)
    settings = arguments.check(
        scene.op, scene.output_size, {"box_format": box_format, **scene.kwargs}
    )
    call = RoiCall(settings.spec, scene.maps, tf.identity(boxes), winner_dtype=tf.uint16)
    if settings.spec.is_maximum:
        call = call._replace(winners=raw.extract_with_winners(call)[1])
    shapes, upstream = [m.shape for m in scene.maps], after_zeros(scene.upstream, len(boxes))
    grads = raw.feature_grad(call._replace(map_shapes=shapes, grad=upstream))
    scenes.assert_all_close([grad.numpy() for grad in grads], scene.expected.grad_maps)


@every_variant
def test_huge_features(variant):
    """The two images that the boxes read lie past element 2^31 of the finest map."""
    channels = 8 if variant.startswith("ps_") else 64
    scene = scenes.make(variant, "float16", size=(64, 64), channels=channels, output_size=(4, 2))
    batch = 2**31 // scene.maps[0][0].size + 3
    scene = scene.replace(maps=scene.maps[:2], kwargs=dict(scene.kwargs))
    if "strides" in scene.kwargs:
        scene.kwargs["strides"] = [2, 4]
    maps = [after_zeros(features, batch) for features in scene.maps]
    boxes = scene.boxes.copy()
    boxes[:, 0] += batch - 2
    output, grads = running.with_gradient(scene.call)(tf.identity(scene.upstream), maps, boxes)
    scene.check(output.numpy(), [tail(grad, 2) for grad in grads])
    assert not grads[0][:2].numpy().any()


@pytest.mark.parametrize("variant", ["pooling", "align"])
def test_one_huge_image(variant):
    """A box on the last rows of a map gives what it gives on those rows alone."""
    scene = scenes.make(variant, "float16", batch=1, size=(8, 4096), channels=128)
    scene = scene.replace(boxes=np.float32([[0, 8170, 3, 8182, 15]]))
    height = 4096 + 8
    features = tf.reshape(after_zeros(scene.maps[0][0], height), (1, height, 4096, 128))
    boxes = scene.boxes + np.float32([0, 0, 8192, 0, 8192])
    upstream = tf.identity(scene.upstream)
    output, (grad,) = running.with_gradient(scene.call)(upstream, [features], boxes)
    scene.check(output.numpy(), [tail(tf.reshape(grad, grad.shape[1:]), 8)[None]])


def test_one_huge_volume():
    """Its last slices lie past element 2^31, and a box there gives what it does on them alone."""
    scene = scenes.make("align_3d", "float16", batch=1, size=(128, 128), channels=32, depth=8)
    scene = scene.replace(boxes=np.float32([[0, 230, 239, 8, 242, 255, 24]]))
    depth = 4096 + 8
    features = tf.reshape(after_zeros(scene.maps[0][0], depth), (1, depth, 128, 128, 32))
    boxes = scene.boxes + np.float32([0, 0, 0, 4 * 4096, 0, 0, 4 * 4096])
    upstream = tf.identity(scene.upstream)
    output, (grad,) = running.with_gradient(scene.call)(upstream, [features], boxes)
    scene.check(output.numpy(), [tail(tf.reshape(grad, grad.shape[1:]), 8)[None]])


def test_box_gradient_of_huge_features():
    scene = scenes.make("align", "float16", size=(64, 64), channels=64)

    def gradient(features):
        boxes = scene.boxes + np.float32([features.shape[0] - 2, 0, 0, 0, 0])
        spec = RoiSpec(scene.op, 3, 2, **scene.kwargs)
        return raw.box_grad(
            RoiCall(spec, [features], tf.identity(boxes), grad=scene.upstream)
        ).numpy()

    expected = gradient(scene.maps[0])
    assert expected.any()
    scenes.assert_close(gradient(after_zeros(scene.maps[0], 2**31 // 64**3 + 2)), expected)


@pytest.mark.gpu
def test_huge_argmax():
    """It needs 18 GB, and so is left to the GPU."""
    scene, boxes = many_boxes("pooling")
    _, argmax = scene.call(scene.maps, boxes, return_argmax=True)
    call = RoiCall(RoiSpec(scene.op, 7, 7, **scene.kwargs), scene.maps, tf.identity(boxes))
    scene.check_output(tail(raw.select(call._replace(winners=argmax)), 4))
