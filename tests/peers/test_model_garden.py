"""`compat.model_garden` against Model Garden itself."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from benchmarks import garden, mask_rcnn
from tensorflow_roi_pooling.compat import model_garden
from tests.support import running


@pytest.mark.parametrize("image_size", [(512, 640), (500, 333)])
def test_the_extractor(image_size):
    """On boxes that are thin, empty and partly outside, and maps that are rounded up."""
    random = np.random.default_rng(0)
    shapes = {str(n): (2, *(-(-np.array(image_size) // 2**n)), 3) for n in (5, 4, 3, 2)}
    features = {key: np.float32(random.normal(size=shape)) for key, shape in shapes.items()}
    sizes = np.geomspace(1, 700, 60).reshape(2, 30, 1) * random.uniform(0.1, 1.5, (2, 30, 2))
    corners = random.uniform(-0.05, 1, sizes.shape) * image_size
    boxes = np.float32(np.concatenate([corners, corners + sizes], axis=2))
    boxes[:, 0] = 0
    upstream = np.float32(random.normal(size=(2, 30, 7, 7, 3)))

    def results(extract):
        function = running.with_gradient(lambda sources: extract(*sources))
        arrays = running.run("/CPU:0", "eager", function, upstream, [features, boxes])
        return tf.nest.flatten(arrays)

    original = garden.load("vision.ops.spatial_transform_ops").multilevel_crop_and_resize
    ours = results(model_garden.multilevel_crop_and_resize)
    for actual, expected in zip(ours, results(original), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-3)


def test_mask_rcnn_gives_the_same_outputs_after_the_switch():
    tf_keras.utils.set_random_seed(0)
    task = mask_rcnn.make_task(256)
    config = task.task_config.model
    config.backbone.resnet.model_id, config.num_classes = 18, 4
    config.roi_generator.test_num_proposals, config.detection_generator.max_num_detections = 200, 20
    model, images = task.build_model(), tf.random.normal([1, 256, 256, 3])

    def detect():
        return model(images, image_shape=tf.constant([[256.0, 256]]), training=False)

    expected = detect()
    with mask_rcnn.switched():
        traced = tf.function(detect).get_concrete_function()
        actual = detect()
    assert [op.type for op in traced.graph.get_operations()].count("TfRoiExtract") == 2
    assert expected["num_detections"] == 20
    for name in ["class_outputs", "box_outputs", *(key for key in actual if "detection" in key)]:
        assert np.ptp(expected[name]) > 0 or name in ("num_detections", "detection_classes")
        atol = 1e-4 * np.abs(expected[name]).max()
        np.testing.assert_allclose(actual[name], expected[name], 0, atol, err_msg=name)
