"""uint8 and bool maps are read as they are, and give what their float32 copies give."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_mode, every_path
from tests.support import running

both_dtypes = pytest.mark.parametrize("dtype", [np.uint8, np.bool_])
CALLS = {
    "roi_align": lambda maps, **kwargs: roi.roi_align(maps, [[1, 2, 7, 6]], (2, 3), **kwargs),
    "crop_and_resize": lambda maps, **kwargs: roi.crop_and_resize(
        maps, [[0.1, 0.2, 0.9, 1.1]], [0], (2, 3), **kwargs
    ),
    "crop_and_resize_3d": lambda maps, **kwargs: roi.crop_and_resize_3d(
        maps[:, None], [[0, 0.1, 0.2, 1, 0.9, 0.8]], [0], (1, 2, 3), **kwargs
    ),
}


def with_bytes(variant, dtype, **options):
    """A scene of floats that `dtype` holds exactly, and its maps in `dtype`."""
    scene = scenes.make(variant, **options)
    (values,) = scene.maps
    values = values > 0 if dtype is np.bool_ else np.uint8(np.clip(128 + 70 * values, 0, 255))
    return scene.replace(maps=[np.float32(values)]), [values]


@every_path
@both_dtypes
@pytest.mark.parametrize("variant", ["align", "align_legacy", "align_max"])
def test_roi_align_against_the_oracle(variant, dtype, path, device):
    scene, maps = with_bytes(variant, dtype)
    boxes = scene.boxes.copy()
    boxes[0, 0], boxes[1, 2] = -1, np.nan
    call = functools.partial(scene.call, implementation=path[0])
    output = running.run(device, path[1], call, maps, boxes, launches=path[0] == "native")
    scene.replace(boxes=boxes).check_output(output)


@both_dtypes
@pytest.mark.parametrize("channels", [1, 3, 4, 16, 67])
def test_any_channels_on_every_cpu_path(channels, dtype, device):
    scene, maps = with_bytes("align", dtype, channels=channels)
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            scene.check_output(running.run(device, "eager", scene.call, maps, scene.boxes))


@every_path
@pytest.mark.parametrize("op", CALLS)
def test_a_bool_is_0_or_1(op, path, device):
    masks = np.random.default_rng(0).random((1, 8, 8, 2)) < 0.5
    call = functools.partial(CALLS[op], implementation=path[0])
    output = running.run(device, path[1], call, masks, launches=path[0] == "native")
    assert output.dtype == np.float32
    scenes.assert_close(output, CALLS[op](np.float32(masks)))


@both_dtypes
@pytest.mark.parametrize("op", ["roi_align", "crop_and_resize"])
def test_they_are_not_copied(op, dtype):
    graph = tf.function(CALLS[op]).get_concrete_function(tf.TensorSpec([1, 8, 8, 1], dtype)).graph
    assert [consumer.type for consumer in graph.inputs[0].consumers()] == ["TfRoiCrop"]


@every_mode
@both_dtypes
def test_boxes_get_their_gradient(dtype, mode, device):
    scene, maps = with_bytes("align", dtype)
    both = running.with_gradient(lambda boxes, maps: scene.call(maps, boxes, box_gradients=True))
    actual, expected = (
        running.run(device, mode, both, scene.upstream, scene.boxes, each)
        for each in (maps, scene.maps)
    )
    assert expected[1].any()
    scenes.assert_all_close(actual, expected)


@both_dtypes
def test_channels_first_and_vectorized_map(dtype, device):
    scene, (values,) = with_bytes("align", dtype)

    def call(planes):
        return scene.call([planes], scene.boxes, data_format="channels_first")

    def mapped(stack):
        return tf.vectorized_map(call, stack, fallback_to_while_loop=False)

    stack = np.moveaxis(np.stack([values, np.zeros_like(values)]), -1, 2)
    first, second = np.moveaxis(running.run(device, "eager", mapped, stack), 2, -1)
    scene.check_output(first)
    assert not second.any()


@both_dtypes
@pytest.mark.parametrize("variant", ["pooling", "multilevel", "rotated", "align_3d"])
def test_the_other_ops_refuse_them(variant, dtype):
    scene = scenes.make(variant)
    maps = [tf.cast(features > 0, dtype) for features in scene.maps]
    with pytest.raises(
        TypeError, match=f"{scene.op}: features must be float16, .* got {maps[0].dtype.name}"
    ):
        scene.call(maps, tf.constant(scene.boxes))
