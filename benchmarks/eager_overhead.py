"""How much Python an eager call adds to its raw op."""

import timeit


def seconds() -> float:
    """Imports TensorFlow, so call it in a process of its own."""
    import tensorflow as tf

    import tensorflow_roi_pooling as roi
    from tensorflow_roi_pooling.python.library import LIBRARY
    from tensorflow_roi_pooling.python.spec import RoiSpec

    with tf.device("cpu"):
        features, boxes = tf.ones([1, 2, 2, 1]), tf.constant([[0.0, 0, 0, 1, 1]])
        spec = RoiSpec("roi_align", 1, 1)
        calls = (
            lambda: roi.roi_align(features, boxes, 1),
            lambda: LIBRARY.ops.tf_roi_extract([features], boxes, [], [], [], [], *spec, False),
        )
        rounds = [[timeit.timeit(call, number=200) / 200 for call in calls] for _ in range(25)]
    public, raw = map(min, zip(*rounds, strict=True))
    return public - raw
