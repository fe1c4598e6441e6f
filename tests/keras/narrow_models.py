"""Models that give the RoI ops 16-bit geometry, which release 0.2.0 could build and this cannot.

That release wrote stored/0.2.0/narrow_* with `save_all`, each beside its results. Never rewrite
those files.
"""

from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi

STORED = Path(__file__).parent / "stored" / "0.2.0"
FEATURES = np.float32(np.add.outer(np.arange(200) % 16, np.arange(336) % 7))[None, :, :, None]
BOXES = np.float32([[[1029, 600, 1033, 640], [301, 203, 523, 387]]])
INPUTS = [FEATURES, BOXES]
MIXED = {"dtype": "mixed_bfloat16"}


def functional():
    features, boxes = keras.Input((None, None, 1)), keras.Input((None, 4))
    narrow = keras.layers.Rescaling(1.0, **MIXED)
    relative = boxes / np.float32([1344, 800, 1344, 800])
    zero, first = keras.ops.sum(boxes) * 0, keras.ops.zeros_like(boxes[0, :, 0], "int32")
    pyramid = roi.layers.MultilevelRoIAlign(2, strides=[4], box_format="rel_xyxy", **MIXED)
    outputs = [
        roi.layers.RoIAlign(2, spatial_scale=0.25, **MIXED)(features, narrow(boxes)),
        roi.layers.RoIAlign(2, **MIXED)(features, boxes, spatial_scale=narrow(zero + 0.2437)),
        pyramid([features], relative, image_size=narrow(zero + np.float32([801, 1333]))),
        roi.layers.CropAndResize(2, **MIXED)(features, narrow(relative[0]), first),
    ]
    return keras.Model([features, boxes], outputs)


@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.align = roi.layers.RoIAlign(2, spatial_scale=0.25, **MIXED)
        self.head = keras.layers.Dense(1, **MIXED)

    def call(self, inputs):
        return self.head(self.align(*inputs))


def with_tf_keras():
    import tf_keras

    features, boxes = tf_keras.Input((None, None, 1)), tf_keras.Input((None, 4))
    narrowed = tf_keras.layers.Rescaling(1.0, **MIXED)(boxes)
    output = roi.roi_align(features, narrowed, 2, spatial_scale=0.25)
    return tf_keras.Model([features, boxes], output)


def results(model):
    return np.stack([np.float32(output).ravel() for output in tf.nest.flatten(model(INPUTS))])


def check_stored(name, load):
    expected = np.load(STORED / f"narrow_{name}.npy")
    np.testing.assert_allclose(results(load(STORED / f"narrow_{name}.keras")), expected, 2**-7)


def save_all():
    models = {"functional": functional(), "subclassed": Subclassed(**MIXED)}
    for name, model in (models | {"tf_keras": with_tf_keras()}).items():
        np.save(STORED / f"narrow_{name}.npy", results(model))
        model.save(str(STORED / f"narrow_{name}.keras"))
