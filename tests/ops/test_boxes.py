"""Every form and format of boxes gives what `[K, 5]` xyxy boxes give."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.ops.scenes import every_mode, every_op, grouped
from tests.support import running


def check(scene, device, mode, call, *boxes):
    both = running.with_gradient(call)
    scene.check(*running.run(device, mode, both, scene.upstream, scene.maps, *boxes, launches=2))


@every_mode
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@every_op
def test_box_indices(variant, dtype, mode, device):
    scene = scenes.make(variant)

    def call(maps, boxes, indices):
        return scene.call(maps, boxes, box_indices=indices)

    check(scene, device, mode, call, scene.boxes[:, 1:], scene.boxes[:, 0].astype(dtype))


@every_mode
@every_op
def test_one_image_needs_no_indices(variant, mode, device):
    scene, boxes = grouped(variant, [7])
    check(scene, device, mode, scene.call, boxes)


@every_mode
@every_op
def test_boxes_for_each_image(variant, mode, device):
    scene, boxes = grouped(variant, [4, 4, 4])

    def call(maps, boxes):
        output = scene.call(maps, boxes)
        tf.ensure_shape(output, (3, 4, *scene.output_shape[1:]))
        return tf.reshape(output, scene.output_shape)

    check(scene, device, mode, call, boxes.reshape(3, 4, -1))


@every_mode
@every_op
def test_ragged_boxes(variant, mode, device):
    scene, boxes = grouped(variant, [5, 0, 3, 0])

    def call(maps, boxes):
        output = scene.call(maps, boxes)
        assert output.row_splits is boxes.row_splits
        assert (output.ragged_rank, output.shape.rank) == (1, len(scene.output_shape) + 1)
        return output.values

    check(scene, device, mode, call, tf.RaggedTensor.from_row_lengths(boxes, [5, 0, 3, 0]))


@every_mode
@every_op
def test_list_of_boxes(variant, mode, device):
    scene, boxes = grouped(variant, [5, 0, 3])
    check(scene, device, mode, scene.call, np.split(boxes, [5, 5]))


def test_ragged_boxes_from_nested_lists():
    scene, boxes = grouped("pooling", [2, 0, 1])
    ragged = tf.ragged.constant([boxes[:2].tolist(), [], boxes[2:].tolist()])
    output, argmax = scene.call(scene.maps, ragged, return_argmax=True)
    assert output.row_lengths().numpy().tolist() == [2, 0, 1]
    scene.check_output(output.values.numpy())
    np.testing.assert_array_equal(argmax.values, scene.expected.argmax)


def test_ragged_and_batched_boxes_with_channels_first():
    scene, boxes = grouped("align", [2, 2])
    maps = [np.moveaxis(scene.maps[0], -1, 1)]
    ragged = scene.call(maps, tf.RaggedTensor.from_row_lengths(boxes, [2, 2]), data_format="NCHW")
    scene.check_output(np.moveaxis(ragged.values, 1, -1))
    batched = scene.call(maps, boxes.reshape(2, 2, 4), data_format="NCHW")
    scene.check_output(np.moveaxis(batched, 2, -1).reshape(scene.output_shape))


@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, tf.constant, tf.Variable])
def test_kinds_of_containers(convert):
    scene = scenes.make("align")
    maps, boxes = [convert(scene.maps[0])], scene.boxes
    scene.check_output(scene.call(maps, convert(boxes)).numpy())
    indices = convert(boxes[:, 0].astype(np.int64))
    scene.check_output(scene.call(maps, convert(boxes[:, 1:]), box_indices=indices).numpy())


def test_gradient_to_a_variable(device):
    scene = scenes.make("pooling")
    with tf.device(device):
        variable = tf.Variable(scene.maps[0])
        with tf.GradientTape() as tape:
            output = scene.call([variable], scene.boxes)
        grad = tape.gradient(output, variable, tf.constant(scene.upstream))
    scene.check(output.numpy(), [grad.numpy()])


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64", "float64", "list"])
def test_boxes_are_converted_to_float32(dtype):
    scene = scenes.make("align")
    scene = scene.replace(boxes=np.round(scene.boxes))
    boxes = scene.boxes.astype(int).tolist() if dtype == "list" else scene.boxes.astype(dtype)
    scene.check_output(scene.call(scene.maps, boxes).numpy())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_features_do_not_narrow_boxes(dtype, device):
    """Neither 16-bit type holds 2049, and bfloat16 does not hold 257."""
    features = np.zeros((258, 1, 2052, 1), tf.as_dtype(dtype).as_numpy_dtype)
    features[257, 0, 2049] = 1
    boxes = np.float32([[257, 2049, 0, 2050, 1]])
    output = running.run(device, "eager", lambda *pair: roi.roi_align(*pair, 1), features, boxes)
    assert output.item() == 1


def in_format(boxes, box_format, height, width):
    image, x1, y1, x2, y2 = boxes.T
    columns = {
        "xyxy": [x1, y1, x2, y2],
        "yxyx": [y1, x1, y2, x2],
        "xywh": [x1, y1, x2 - x1, y2 - y1],
        "center_xywh": [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
        "rel_xyxy": [x1 / width, y1 / height, x2 / width, y2 / height],
        "rel_yxyx": [y1 / height, x1 / width, y2 / height, x2 / width],
        "center_yxhw": [(y1 + y2) / 2, (x1 + x2) / 2, y2 - y1, x2 - x1],
        "rel_xywh": [x1 / width, y1 / height, (x2 - x1) / width, (y2 - y1) / height],
        "rel_center_xywh": np.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1])
        / np.float32([[width], [height], [width], [height]]),
    }[box_format.lower()]
    return np.stack([image, *columns], axis=1)


FORMATS = ["xyxy", "yxyx", "xywh", "CENTER_XYWH", "rel_xyxy", "Rel_YXYX"]
FORMATS += ["center_yxhw", "rel_xywh", "rel_center_xywh"]


@pytest.mark.parametrize("box_format", FORMATS)
@pytest.mark.parametrize(
    "variant", [v for v in scenes.ONE_OF_EACH if not v.endswith(("rotated", "3d"))]
)
def test_box_format(variant, box_format, device):
    # Eighths of a unit on sides that are powers of two, so that every format is exact.
    scene = scenes.make(variant, size=(8, 16))
    scene = scene.replace(boxes=np.round(scene.boxes * 8) / 8)
    kwargs = {"image_size": (16, 32)} if "multilevel" in variant else {}

    def call(maps, boxes):
        return scene.call(maps, boxes, box_format=box_format, **kwargs)

    check(scene, device, "eager", call, in_format(scene.boxes, box_format, 16, 32))


@pytest.mark.parametrize("box_format", FORMATS)
def test_formats_are_those_of_keras(box_format):
    keras = pytest.importorskip("keras", "3.8")
    scene = scenes.make("align", size=(8, 16))
    sizes = {"height": 16, "width": 32}
    ours = in_format(scene.boxes, box_format, **sizes)[:, 1:]
    theirs = keras.utils.bounding_boxes.convert_format(
        scene.boxes[:, 1:], "xyxy", box_format, **sizes
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


@pytest.mark.parametrize("box_format", FORMATS)
@pytest.mark.parametrize("variant", ["align", "multilevel", "precise"])
def test_box_gradient_is_in_the_format_of_the_boxes(variant, box_format, device):
    scene = scenes.make(variant, size=(8, 16))
    boxes = np.round(scene.boxes * 8) / 8
    kwargs = {"image_size": (16, 32)} if "multilevel" in variant else {}

    def gradient(name):
        def call(boxes, maps):
            return scene.call(maps, boxes, box_format=name, box_gradients=True, **kwargs)

        arguments = (scene.upstream, in_format(boxes, name, 16, 32), scene.maps)
        return running.run(device, "eager", running.with_gradient(call), *arguments)[1]

    conversion = in_format(np.eye(5), box_format, 16, 32)
    scenes.assert_close(gradient(box_format) @ conversion.T, gradient("xyxy"), "float32")


@every_mode
def test_image_size_as_a_tensor(mode, device):
    scene = scenes.make("multilevel", size=(8, 16))
    relative = in_format(scene.boxes, "rel_yxyx", 16, 32)

    def call(maps, boxes, size):
        return scene.call(maps, boxes, box_format="rel_yxyx", image_size=size)

    check(scene, device, mode, call, relative, np.int32([16, 32]))
