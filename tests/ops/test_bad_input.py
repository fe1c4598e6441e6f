"""Missing, invalid and extreme boxes and features have their documented results."""

import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.ops import scenes
from tests.ops.scenes import every_dtype, every_mode, every_op, every_variant
from tests.support import running


def with_values(scene, rows, column, values):
    boxes = scene.boxes.copy()
    boxes[rows, column] = values
    return scene.replace(boxes=boxes)


def with_separate_indices(scene, **kwargs):
    return lambda maps, boxes, indices: scene.call(maps, boxes, box_indices=indices, **kwargs)


@every_mode
@pytest.mark.parametrize("batch", [2, 0])
@every_variant
def test_no_boxes(variant, batch, mode, device):
    scene = scenes.make(variant, batch=batch, num_boxes=0)
    output, grads = scene.run(device, mode, launches=0)
    assert output.shape == scene.output_shape
    scenes.assert_same_bits(grads, [np.zeros_like(features) for features in scene.maps])


@every_op
def test_no_boxes_in_every_form(variant, device):
    scene = scenes.make(variant)
    none, empty = scene.boxes[:0, 1:], (0, *scene.output_shape[1:])
    ragged = tf.RaggedTensor.from_row_lengths(none, [0, 0])
    with tf.device(device):
        assert scene.call(scene.maps, []).shape == empty
        assert scene.call(scene.maps, [], box_indices=[]).shape == empty
        assert scene.call(scene.maps, [none, none]).shape == empty
        assert scene.call(scene.maps, np.stack([none, none])).shape == (2, *empty)
        assert scene.call(scene.maps, ragged).values.shape == empty


@pytest.mark.parametrize("empty", [{"size": (0, 4)}, {"size": (4, 0)}, {"channels": 0}], ids=str)
@every_variant
def test_maps_without_cells(variant, empty, device):
    scene = scenes.make(variant, **empty)
    output, grads = scene.run(device, launches=0)
    scenes.assert_same_bits(output, np.zeros(scene.output_shape, np.float32))
    assert [grad.shape for grad in grads] == [features.shape for features in scene.maps]


@every_mode
@every_variant
def test_index_of_minus_one_is_padding(variant, mode, device):
    scene = with_values(scenes.make(variant), [0, 5, 11], 0, -1)
    scene = with_values(scene, 5, 2, np.nan)
    scene.upstream[[0, 5, 11]] = np.nan
    output, grads = scene.run(device, mode, validate_boxes=True)
    assert not output[[0, 5, 11]].any()
    scene.check(output, grads)


@every_op
def test_padding_on_an_empty_batch(variant, device):
    scene = with_values(scenes.make(variant, batch=0), slice(None), 0, -1)
    scene.check(*scene.run(device, launches=1))


BAD_INDICES = {2: "2", -2: "-2", 1e6: "1000000", 0.5: "0.5", 3e9: "3e\\+09", np.nan: "nan"}


@pytest.mark.parametrize("mode", ["eager", "graph"])
@every_op
def test_bad_index_raises_on_the_cpu(variant, mode):
    for index, printed in BAD_INDICES.items():
        scene = with_values(scenes.make(variant), 7, 0, index)
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=f"{scene.op}: .*row 7.* {printed}"
        ):
            running.run("/CPU:0", mode, scene.call, scene.maps, scene.boxes)


@running.needs_xla
@pytest.mark.parametrize("mode", [pytest.param("eager", marks=pytest.mark.gpu), "xla"])
@every_variant
def test_bad_index_gives_nan_where_nothing_can_wait(variant, mode, device):
    rows = list(range(0, 12, 2))
    scene = with_values(scenes.make(variant), rows, 0, list(BAD_INDICES))
    output, grads = scene.run(device, mode)
    assert np.isnan(output[rows]).all()
    scene.check(output, grads)


@every_mode
@pytest.mark.parametrize("index", [np.int32(2), np.int32(-(2**31)), np.int64(2**32)], ids=str)
def test_bad_integer_index(index, mode, device):
    scene = with_values(scenes.make("align"), 3, 0, index)
    indices = scene.boxes[:, 0].astype(index.dtype)
    both = running.with_gradient(with_separate_indices(scene))
    arguments = (device, mode, both, scene.upstream, scene.maps, scene.boxes[:, 1:], indices)
    if mode == "xla" or running.is_gpu(device):
        scene.check(*running.run(*arguments))
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"row 3 of box_indices.* {index}"):
            running.run(*arguments)


@every_mode
@every_variant
def test_non_finite_coordinate_spoils_only_its_box(variant, mode, device):
    scene = scenes.make(variant, channels=19)
    rows = [1, 3, 5, 7, 9]
    scene = with_values(scene, rows, [1, 2, 3, 4, -1], [np.nan, np.inf, -np.inf, np.nan, np.inf])
    scene.upstream[rows] = np.nan
    output, grads = scene.run(device, mode)
    assert np.isnan(output[rows]).all()
    assert all(np.isfinite(grad).all() for grad in grads)
    scene.check(output, grads)


def test_argmax_of_a_bad_box(device):
    scene = with_values(with_values(scenes.make("pooling"), 0, 0, -1), 1, 1, np.nan)
    call = functools.partial(scene.call, return_argmax=True)
    _, argmax = running.run(device, "eager", call, scene.maps, scene.boxes)
    assert (argmax[:2] == -1).all()
    np.testing.assert_array_equal(argmax, scene.expected.argmax)


@pytest.mark.parametrize("variant", ["align", "multilevel", "precise", "align_3d"])
def test_bad_boxes_get_no_box_gradient(variant, device):
    scene = with_values(with_values(scenes.make(variant), 0, 0, -1), 1, 1, np.nan)
    both = running.with_gradient(lambda boxes, maps: scene.call(maps, boxes, box_gradients=True))
    _, grad = running.run(device, "eager", both, scene.upstream, scene.boxes, scene.maps)
    assert not grad[:2].any()
    assert np.isfinite(grad).all()
    assert grad[2:].any()


@pytest.mark.parametrize("implementation", ["native", "portable"])
@pytest.mark.parametrize(("column", "value"), [(0, 2), (0, 0.5), (1, np.nan), (-1, np.inf)])
@every_op
def test_validate_boxes(variant, column, value, implementation, device):
    scene = with_values(scenes.make(variant), 4, column, value)
    call = functools.partial(scene.call, validate_boxes=True, implementation=implementation)
    problem = "finite" if column else "image index"
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s){scene.op}: .*{problem}"):
        running.run(device, "eager", call, scene.maps, scene.boxes)


@pytest.mark.parametrize("implementation", ["native", "portable"])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_validate_boxes_in_a_graph(dtype, implementation, device):
    scene = scenes.make("pooling")
    call = with_separate_indices(scene, validate_boxes=True, implementation=implementation)
    boxes, indices = scene.boxes[:, 1:], scene.boxes[:, 0].astype(dtype)
    scene.check_output(running.run(device, "graph", call, scene.maps, boxes, indices, launches=0))
    with pytest.raises(tf.errors.InvalidArgumentError, match="image index"):
        running.run(device, "graph", call, scene.maps, boxes, indices + 1)


@pytest.mark.parametrize("implementation", ["auto", "portable"])
def test_validate_boxes_does_nothing_under_xla(implementation, device):
    scene = with_values(scenes.make("align"), 4, 1, np.nan)
    call = functools.partial(scene.call, validate_boxes=True, implementation=implementation)
    scene.check_output(running.run(device, "xla", call, scene.maps, scene.boxes, launches=0))


@pytest.mark.parametrize("mode", ["eager", "xla"])
@every_variant
def test_huge_boxes(variant, mode, device):
    """On a map of ones any result lies in [0, 1], and the gradient sums to what the outputs do."""
    scene = scenes.make(variant)
    maps = [np.ones_like(features) for features in scene.maps]
    huge = scenes.huge_boxes(scene)
    scene = scene.replace(maps=maps)
    boxes = np.concatenate([scene.boxes, huge])
    upstream = np.ones((len(boxes), *scene.output_shape[1:]), np.float32)
    both = running.with_gradient(scene.call)
    output, grads = running.run(device, mode, both, upstream, maps, boxes, launches=2)
    scene.check_output(output[: len(scene.boxes)])
    assert ((output >= 0) & (output <= 1 + 1e-5)).all()
    np.testing.assert_allclose(sum(grad.sum() for grad in grads), output.sum(), rtol=1e-4)


@pytest.mark.parametrize(
    "variant", ["pooling", "ps_pooling", "align_legacy", "multilevel_max", "precise"]
)
def test_huge_boxes_where_the_oracle_can_follow(variant, device):
    scene = scenes.make(variant)
    boxes = np.float32([[0, 0, 0, 1e9, 1e9], [1, -1e9, -1e9, 1e9, 1e9], [1, 4, -1e15, 9, 1e15]])
    scene = scene.replace(boxes=boxes)
    scene.check(*scene.run(device))


@pytest.mark.parametrize(("variant", "expected"), [("align", 81 / 2**40), ("align_max", 1)])
def test_huge_adaptive_box_by_hand(variant, expected, device):
    """Of its 2^20 samples on each axis, those at 0 to 8 reach an 8 x 8 map."""
    scene = scenes.make(variant, output_size=(1, 1))
    boxes = np.float32([[0, 0, 0, 2**21, 2**21]])
    output = running.run(device, "eager", scene.call, [np.ones((1, 8, 8, 1), np.float32)], boxes)
    np.testing.assert_allclose(output.item(), expected, rtol=1e-5)


@every_dtype
@pytest.mark.parametrize("value", [np.nan, np.inf])
@every_variant
def test_non_finite_feature_reaches_only_the_bins_that_read_it(variant, value, dtype, device):
    scene = scenes.make(variant, dtype, channels=24, num_boxes=16, sides=(4, 36))
    maps = [features.copy() for features in scene.maps]
    for features in maps:
        features[:, 0, 0] = features[0, features.shape[1] // 2, ..., 1::3, ::5] = value
    scene = scene.replace(maps=maps)
    assert 0 < np.isfinite(scene.expected.output).mean() < 1
    scenes.check_every_path(scene, device)


@every_dtype
@pytest.mark.parametrize("channels", [3, 24, 72])
@pytest.mark.parametrize("value", [np.nan, np.inf])
@every_variant
def test_non_finite_gradient_reaches_only_its_bin(variant, value, channels, dtype, device):
    scene = scenes.make(variant, dtype, channels=channels, sides=(4, 20)).replace()
    scene.upstream[:3, ..., 1, 1, ::5] = value
    _, grads = scene.run(device)
    is_value = np.isnan if np.isnan(value) else np.isinf
    assert any(is_value(grad).any() for grad in grads)
    scenes.assert_all_close(grads, scene.expected.grad_maps)
