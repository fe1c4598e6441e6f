"""The sizes at which a kernel changes its ways: vector widths, tiles, blocks and alignment."""

import numpy as np
import pytest
import tensorflow as tf

from tests.ops import scenes
from tests.ops.scenes import check_every_path, every_dtype, every_variant
from tests.ops.unaligned import unaligned
from tests.support import running

SIZES = {
    "one_bin": {"output_size": (1, 1)},
    "usual_bins": {"output_size": (7, 7), "num_boxes": 6, "channels": 8},
    "many_rows_of_bins": {"output_size": (37, 2), "num_boxes": 4, "channels": 4},
    "many_columns_of_bins": {"output_size": (1, 70), "num_boxes": 4, "channels": 4},
    "one_cell": {"size": (1, 1), "sides": (0.5, 6)},
    "one_long_row": {"size": (1, 300), "sides": (2, 200)},
    "one_long_column": {"size": (300, 2), "sides": (2, 200)},
    "tiny_boxes": {"sides": (1e-3, 1)},
    "boxes_larger_than_the_map": {"sides": (40, 300), "num_boxes": 6},
    "large_map": {"size": (70, 90), "sides": (10, 200), "channels": 4},
    "images_without_boxes": {"batch": 40},
    "a_thousand_boxes": {"num_boxes": 1100, "output_size": (1, 2), "channels": 8, "batch": 3},
}


@pytest.mark.parametrize("size", SIZES)
@scenes.every_method
def test_size(variant, size, device):
    check_every_path(scenes.make(variant, **SIZES[size]), device)


@every_dtype
@pytest.mark.parametrize("channels", [1, 3, 64, 67, 256])
@scenes.every_method
def test_channels(variant, channels, dtype, device):
    check_every_path(scenes.make(variant, dtype, channels=channels, num_boxes=6), device)


@pytest.mark.parametrize("variant", ["pooling", "align", "align_max"])
def test_channels_around_each_vector_width(variant, device):
    for channels in (2, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 65, 127, 128, 129, 520, 1028):
        check_every_path(scenes.make(variant, channels=channels, num_boxes=3), device)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("channels", [3, 16, 64])
@pytest.mark.parametrize("variant", ["pooling", "align", "rotated"])
def test_long_sums_are_rounded_once(variant, channels, dtype, device):
    options = {"batch": 1, "size": (5, 6), "output_size": (2, 2), "sides": (2, 12)}
    scene = scenes.make(variant, dtype, channels=channels, num_boxes=700, **options)
    scene.check(*scene.run(device))


@pytest.mark.parametrize("variant", ["align", "align_max", "rotated", "ps_align"])
def test_largest_sampling_ratio(variant, device):
    scene = scenes.make(variant, output_size=(1, 2), num_boxes=2, channels=2)
    scene = scene.replace(kwargs={**scene.kwargs, "sampling_ratio": 256})
    output, (grad,) = scene.run(device)
    # Each sum has 65,536 terms.
    np.testing.assert_allclose(output, scene.expected.output, atol=1e-3)
    np.testing.assert_allclose(grad, scene.expected.grad_maps[0], atol=1e-3)


@pytest.mark.parametrize("output_size", [(4096, 1), (1, 4096)])
@pytest.mark.parametrize("variant", ["pooling", "align"])
def test_largest_output_size(variant, output_size, device):
    scene = scenes.make(variant, output_size=output_size, num_boxes=1, sides=(10, 20), channels=4)
    scene.check(*scene.run(device))


@pytest.mark.parametrize("size", [(255, 257), (256, 256), (300, 301)])
def test_argmax_at_the_limit_of_sixteen_bits(size, device):
    scene = scenes.make("pooling", size=size, batch=1, channels=8, num_boxes=4)
    features = scene.maps[0].copy()
    features[0, -1, -1] = 100
    last_cells = [0, 2 * size[1] - 12, 2 * size[0] - 12, 2 * size[1] - 2, 2 * size[0] - 2]
    scene = scene.replace(maps=[features], boxes=np.float32([*scene.boxes, last_cells]))
    output, grads = scene.run(device)
    scene.check(output, grads)
    assert grads[0][0, -1, -1].all()


@every_dtype
@every_variant
def test_unaligned_addresses(variant, dtype, device):
    scene = scenes.make(variant, dtype, channels=64, num_boxes=6)
    with tf.device(device):
        arguments = tf.nest.map_structure(unaligned, (scene.upstream, scene.maps, scene.boxes))
    both = running.with_gradient(scene.call)
    for path in running.cpu_paths(device):
        with running.cpu_path(path):
            scene.check(*running.run(device, "eager", both, *arguments, launches=2))
