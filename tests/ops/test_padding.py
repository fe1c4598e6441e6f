"""Every way to say that a box is padding, or that there are no boxes."""

import numpy as np
import pytest
import tensorflow as tf

from tests.ops import scenes
from tests.ops.scenes import every_op, every_path
from tests.support import running


def padded(variant, counts=(4, 4)):
    """A scene with padding, its boxes with NaN in those rows, and their labels."""
    scene, boxes = scenes.grouped(variant, counts)
    labels = np.arange(len(boxes), dtype=np.int32) % 3 - 1
    rows = scene.boxes.copy()
    rows[labels == -1, 0] = -1
    return scene.replace(boxes=rows), np.where(labels[:, None] == -1, np.nan, boxes), labels


@every_path
@every_op
def test_box_mask(variant, path, device):
    scene, boxes, labels = padded(variant)

    def call(maps, boxes, mask, **kwargs):
        return scene.call(maps, boxes, box_mask=mask, validate_boxes=True, **kwargs)

    scene.check_call(device, path, call, boxes.reshape(2, 4, -1), labels.reshape(2, 4) != -1)


@every_path
def test_a_masked_row_s_index_is_not_read(path, device):
    scene, boxes, labels = padded("align_max")
    indices = np.where(labels == -1, 99, scene.boxes[:, 0]).astype(np.int32)

    def call(maps, boxes, mask, indices=None, **kwargs):
        return scene.call(maps, boxes, box_mask=mask, box_indices=indices, **kwargs)

    scene.check_call(device, path, call, boxes, labels != -1, indices)
    scene.check_call(
        device, path, call, np.column_stack([indices, boxes]).astype("f4"), labels > -1
    )


@every_path
@pytest.mark.parametrize("form", ["dense", "ragged", "list"])
def test_the_dict_of_keras(form, path, device):
    counts = (4, 4) if form == "dense" else (5, 0, 3)
    scene, boxes, labels = padded("multilevel", counts)
    mask = np.arange(8) != 3  # Each of the two marks padding that the other does not.
    labels[3] = 7
    group = {
        "dense": lambda x: x.reshape(2, 4, *x.shape[1:]),
        "ragged": lambda x: tf.RaggedTensor.from_row_lengths(x, counts),
        "list": lambda x: np.split(x, [5, 5]),
    }[form]

    def call(maps, boxes, labels, mask, **kwargs):
        given = {"labels": labels, "boxes": boxes, "confidence": None}
        return scene.call(maps, given, box_mask=mask, **kwargs)

    scene.check_call(device, path, call, group(boxes), group(labels), group(mask))


def test_labels_of_any_real_type_and_a_dict_without_them():
    scene, boxes, labels = padded("align")
    boxes, labels = boxes.reshape(2, 4, 4), labels.reshape(2, 4)
    for given in (labels.tolist(), labels.astype("f4"), labels.astype("i1"), labels[..., None]):
        output = scene.call(scene.maps, {"boxes": boxes, "labels": given})
        scene.check_output(output.numpy().reshape(scene.output_shape))
    scene.check_output(scene.call(scene.maps, {"boxes": scene.boxes}).numpy())


@pytest.mark.parametrize("implementation", ["native", "portable"])
@pytest.mark.parametrize("scale", [0.5, "tensor"])
def test_padding_gets_no_box_gradient(scale, implementation, device):
    scene, boxes, labels = padded("align")

    def gradient(boxes, **kwargs):
        def call(boxes):
            given = tf.constant(0.5) if scale == "tensor" else scale
            options = {"spatial_scale": given, "box_format": "center_xywh", "box_gradients": True}
            return scene.call(scene.maps, boxes, **options, **kwargs)

        return running.run(device, "eager", running.with_gradient(call), None, boxes, launches=0)[1]

    mask = labels.reshape(2, 4) != -1
    actual = gradient(boxes.reshape(2, 4, 4), box_mask=mask, implementation=implementation)
    scenes.assert_close(actual.reshape(8, 4), gradient(scene.boxes)[:, 1:])
    assert actual[mask].any() and not actual[~mask].any()


@running.needs_xla
@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_a_mask_and_levels_on_boxes_that_xla_pads(implementation, device):
    scene, boxes, labels = padded("multilevel")
    levels, keep = np.int32([[2, 1, 0, 1], [0, 0, 1, 2]]), np.array([True, False, True, True])

    def call(maps, keep, *per_box):
        boxes, mask, levels = (tf.gather(x, tf.where(keep)[:, 0], axis=1) for x in per_box)
        return scene.call(maps, boxes, box_mask=mask, levels=levels, implementation=implementation)

    inputs = (scene.maps, keep, boxes.reshape(2, 4, 4), labels.reshape(2, 4) != -1, levels)
    eager, compiled = (
        running.run(device, mode, running.with_gradient(call), None, *inputs, launches=0)
        for mode in ("eager", "xla")
    )
    scenes.assert_all_close(compiled, eager)


def test_vectorized_map_over_masks():
    scene = scenes.make("pooling")
    masks = np.arange(12) % [[2], [3]] == 0
    outputs = tf.vectorized_map(lambda m: scene.call(scene.maps, scene.boxes, box_mask=m), masks)
    np.testing.assert_array_equal(outputs, scene.expected.output * masks[..., None, None, None])


def test_wrong_masks_and_labels():
    scene, boxes, labels = padded("align")
    dense, ragged = boxes.reshape(2, 4, 4), tf.RaggedTensor.from_row_lengths(boxes, [4, 4])
    labels = labels.reshape(2, 4)
    regrouped = tf.RaggedTensor.from_row_lengths(labels.ravel(), [5, 3])
    for given, mask, message in [
        (dense, labels, "box_mask must be bool, got int32"),
        ({"bboxes": dense}, None, r"must have the key 'boxes', got \['bboxes'\]"),
        ({"boxes": dense, "labels": labels.astype(str)}, None, "labels must be floats or integers"),
        ({"boxes": dense, "labels": labels[:, :1]}, None, r"labels must have shape \[2, 4\]"),
        ({"boxes": dense, "labels": labels}, labels[:1] > 0, r"box_mask must have shape \[2, 4\]"),
        ({"boxes": ragged, "labels": regrouped}, None, "labels must be grouped as boxes are"),
        (list(dense), [[True] * 3, [True] * 5], "box_mask must be grouped as boxes are"),
        (list(dense), [[True] * 8], "box_mask must have one entry for each of the 2 images, got 1"),
    ]:
        with pytest.raises((TypeError, ValueError, tf.errors.InvalidArgumentError), match=message):
            scene.call(scene.maps, given, box_mask=mask)


NO_BOXES = {
    "list": (lambda: [], [0]),
    "array": (lambda: np.array([]), [0]),
    "tensor": (lambda: tf.constant([]), [0]),
    "matrix": (lambda: np.zeros((0, 0)), [0]),
    "lists": (lambda: [[], []], [2, 0]),
    "array of lists": (lambda: np.array([[], []]), [2, 0]),
    "list of arrays": (lambda: [np.array([]), tf.constant([])], [0]),
    "ragged": (lambda: tf.ragged.constant([[], []]), [2, None]),
}


@pytest.mark.parametrize("form", NO_BOXES)
@pytest.mark.parametrize("variant", ["multilevel", "rotated"])
@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_no_boxes(implementation, variant, form):
    scene, (make, leading) = scenes.make(variant), NO_BOXES[form]
    nothing = [] if form == "matrix" else make()
    for boxes, kwargs in [
        (make(), {}),
        ({"boxes": make(), "labels": nothing}, {"box_mask": nothing}),
    ]:
        maps = list(map(tf.constant, scene.maps))
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output = scene.call(maps, boxes, implementation=implementation, **kwargs)
            values = getattr(output, "values", output)
        assert output.shape.as_list() == [*leading, *scene.output_shape[1:]]
        assert values.numpy().size == 0 and not tape.gradient(values, maps)[0].numpy().any()


@pytest.mark.parametrize("jit_compile", [False, True])
def test_no_boxes_as_the_arguments_of_a_function(jit_compile):
    scene = scenes.make("align")
    call = tf.function(scene.call, jit_compile=jit_compile)
    assert call(scene.maps, tf.constant([]), box_indices=tf.constant([])).shape == (0, 3, 2, 5)
    assert call(scene.maps, tf.ragged.constant([[], []])).to_list() == [[], []]


def test_ragged_rows_of_other_lengths_are_not_regrouped_under_xla():
    scene, boxes = scenes.grouped("align", [2, 1])
    numbers = boxes.ravel().tolist()
    ragged = tf.ragged.constant([[numbers[:3], numbers[3:8]], [numbers[8:]]])
    output = tf.function(scene.call, jit_compile=True)(scene.maps, ragged).values.numpy()
    assert np.isnan(output[:2]).all()
    scenes.assert_close(output[2], scene.expected.output[2])
