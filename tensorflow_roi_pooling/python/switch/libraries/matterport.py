"""The `call` methods of three layers of matterport's Mask R-CNN.

They leave the boxes' arithmetic to that module's own functions, which a project may have changed.
"""

import sys
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_roi_pooling.compat import matterport
from tensorflow_roi_pooling.python.nms import kept
from tensorflow_roi_pooling.python.nms.api import nms
from tensorflow_roi_pooling.python.portable.shapes import sizes_of

MODULE = "mrcnn.model"


def pool(self: Any, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    return matterport.pyramid_roi_align(inputs, self.pool_shape)


def propose(self: Any, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """`[N, proposal_count, 4]`, padded with zeros."""
    probabilities, deltas, anchors = inputs
    count, limit = sizes_of(anchors, 3)[1], self.config.PRE_NMS_LIMIT
    limit = min(count, limit) if isinstance(count, int) else tf.minimum(count, limit)
    scores, best = tf.math.top_k(probabilities[:, :, 1], limit)
    deltas = kept.pick(deltas, best) * self.config.RPN_BBOX_STD_DEV
    boxes = _refined(kept.pick(anchors, best), deltas, tf.constant([[0.0, 0.0, 1.0, 1.0]]))
    return nms(boxes, scores, self.proposal_count, iou_threshold=self.nms_threshold).boxes


def detect(self: Any, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """`[N, DETECTION_MAX_INSTANCES, 6]`: a box, its class and its score, or zeros."""
    proposals, probabilities, deltas, image_meta = inputs
    library, config = sys.modules[MODULE], self.config
    meta = library.parse_image_meta_graph(image_meta)
    windows = library.norm_boxes_graph(meta["window"], meta["image_shape"][0][:2])
    classes = tf.argmax(probabilities, 2, output_type=tf.int32)
    scores = tf.reduce_max(probabilities, 2)
    images, count, columns, _ = sizes_of(deltas, 4)
    deltas = tf.reshape(deltas, [images, count * columns, 4])
    deltas = kept.pick(deltas, tf.range(count) * columns + classes) * config.BBOX_STD_DEV
    found = nms(
        _refined(proposals, deltas, windows),
        scores,
        config.DETECTION_MAX_INSTANCES,
        iou_threshold=config.DETECTION_NMS_THRESHOLD,
        classes=classes,
        box_mask=(classes > 0) & (scores >= (config.DETECTION_MIN_CONFIDENCE or 0.0)),
    )
    labels = tf.cast(tf.maximum(found.classes, 0), tf.float32)
    rows = tf.concat([found.boxes, tf.stack([labels, found.scores], 2)], 2)
    return tf.reshape(rows, [config.BATCH_SIZE, config.DETECTION_MAX_INSTANCES, 6])


def _refined(boxes: tf.Tensor, deltas: tf.Tensor, windows: tf.Tensor) -> tf.Tensor:
    """Moves `[N, K, 4]` boxes, and clips them to `[N or 1, 4]` windows."""
    rows = (tf.reshape(x, [-1, 4]) for x in (boxes, deltas))
    moved = tf.reshape(sys.modules[MODULE].apply_box_deltas_graph(*rows), sizes_of(boxes, 3))
    near, far = (tf.tile(x, [1, 2])[:, None] for x in tf.split(windows, 2, axis=1))
    return tf.maximum(tf.minimum(moved, far), near)
