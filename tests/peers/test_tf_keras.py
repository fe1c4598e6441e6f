import numpy as np
import tensorflow as tf
import tf_keras

import tensorflow_roi_pooling as roi


def test_a_functional_model_names_the_stock_op_and_runs_ours():
    with roi.enable():
        image = tf_keras.Input((4, 4, 1))
        crop = tf.image.crop_and_resize(image, [[0, 0, 1, 1.0]], [0], (2, 2))
        model = tf_keras.Model(image, crop)
        traced = tf.function(model).get_concrete_function(tf.ones([1, 4, 4, 1]))
    assert model.layers[-1].get_config()["function"] == "image.crop_and_resize"
    assert roi.stock_ops(traced) == {}
    np.testing.assert_array_equal(traced(tf.ones([1, 4, 4, 1])), np.ones((1, 2, 2, 1)))
