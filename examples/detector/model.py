"""The detector: backbone, feature pyramid, proposals and RoI head."""

import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tensorflow_roi_pooling as roi
from examples.detector import boxes as box_ops
from examples.detector import losses
from examples.detector.scenes import IMAGE_SIZE, MAX_DIGITS, NO_DIGIT, NUM_CLASSES

STRIDES = (4, 8, 16)
CHANNELS = 32
CROP_SIZE = 7
SAMPLING_RATIO = 2
CANONICAL_SIZE = 32  # A box this large reads the stride-16 map; each halving goes one map finer.
NUM_PROPOSALS = 26
MAX_DETECTIONS = 2 * MAX_DIGITS
MIN_SCORE = 0.05


def conv_block(x: keras.KerasTensor, channels: int, stride: int = 1) -> keras.KerasTensor:
    x = layers.Conv2D(channels, 3, stride, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))


def make_pyramid() -> keras.Model:
    """Images to one feature map per stride, finest first."""
    images = keras.Input((IMAGE_SIZE, IMAGE_SIZE, 1))
    x = conv_block(layers.Rescaling(1 / 128, -0.5)(images), 16, stride=2)
    maps = []
    for channels in (32, 64, 96):
        x = conv_block(conv_block(x, channels, stride=2), channels)
        maps.append(layers.Conv2D(CHANNELS, 1)(x))
    for level in (1, 0):
        maps[level] = layers.Add()([maps[level], layers.UpSampling2D()(maps[level + 1])])
    return keras.Model(images, maps, name="pyramid")


def make_proposal_head() -> keras.Model:
    """A feature map to an objectness logit and four box deltas per cell."""
    features = keras.Input((None, None, CHANNELS))
    x = layers.Conv2D(CHANNELS, 3, padding="same", activation="relu")(features)
    # Whatever becomes a box is computed in float32, also under mixed precision.
    outputs = layers.Conv2D(5, 1, kernel_initializer="zeros", dtype="float32")(x)
    return keras.Model(features, outputs, name="proposal_head")


def make_roi_head() -> keras.Model:
    """Crops to class logits, the last being the background's, and four box deltas."""
    crops = keras.Input((None, CROP_SIZE, CROP_SIZE, CHANNELS))
    x = layers.Reshape((-1, CROP_SIZE * CROP_SIZE * CHANNELS))(crops)
    x = layers.Dense(128, activation="relu")(x)
    x = layers.Dense(128, activation="relu")(x)
    logits = layers.Dense(NUM_CLASSES + 1, dtype="float32")(x)
    deltas = layers.Dense(4, kernel_initializer="zeros", dtype="float32")(x)
    return keras.Model(crops, [logits, deltas], name="roi_head")


def make_anchors() -> np.ndarray:
    """One square, four strides wide, on each cell of each map."""
    anchors = []
    for stride in STRIDES:
        centers = np.arange(stride / 2, IMAGE_SIZE, stride, dtype=np.float32)
        xy = np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2)
        anchors.append(np.hstack([xy - 2 * stride, xy + 2 * stride]))
    return np.vstack(anchors)


ANCHORS = make_anchors()


def best_digit(logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each proposal's likeliest digit, and its log-odds against all the other classes."""
    labels = tf.argmax(logits[..., :NUM_CLASSES], axis=2, output_type=tf.int32)
    margins = logits - tf.reduce_max(logits[..., :NUM_CLASSES], axis=2, keepdims=True)
    is_chosen = tf.equal(tf.range(NUM_CLASSES + 1), labels[..., None])
    others = tf.exp(tf.where(is_chosen, box_ops.IMPOSSIBLE, margins))
    return labels, -tf.math.log(tf.reduce_sum(others, axis=2))


class Detector(keras.Model):
    """Finds digits in [N, IMAGE_SIZE, IMAGE_SIZE, 1] images with values from 0 to 255.

    Args:
        extract: Something to use in place of the RoI layer, for comparison.
    """

    def __init__(self, extract: Callable[..., tf.Tensor] | None = None) -> None:
        super().__init__()
        self.pyramid = make_pyramid()
        self.proposal_head = make_proposal_head()
        self.extract = extract or roi.layers.MultilevelRoIAlign(
            CROP_SIZE,
            strides=STRIDES,
            canonical_size=CANONICAL_SIZE,
            sampling_ratio=SAMPLING_RATIO,
        )
        self.roi_head = make_roi_head()
        self.loss_means = [keras.metrics.Mean(name=name) for name in losses.NAMES]
        self.built = True

    def propose(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The first stage. Returns each anchor's logit and deltas, and the best boxes."""
        per_level = [self.proposal_head(level) for level in maps]
        cells = tf.concat([tf.reshape(x, [-1, x.shape[1] * x.shape[2], 5]) for x in per_level], 1)
        logits, deltas = cells[..., 0] - 4.0, cells[..., 1:]  # Few cells hold a digit.
        boxes = box_ops.decode(deltas, ANCHORS)
        best = roi.nms(boxes, logits, NUM_PROPOSALS, iou_threshold=0.7)
        return logits, deltas, tf.stop_gradient(best.boxes)

    def call(self, images: tf.Tensor) -> dict[str, tf.Tensor]:
        """Returns boxes, scores and labels, best first, padded with 0, 0 and NO_DIGIT."""
        maps = self.pyramid(images)
        _, _, proposals = self.propose(maps)
        logits, deltas = self.roi_head(self.extract(maps, proposals))
        boxes = box_ops.decode(deltas, proposals)
        labels, log_odds = best_digit(logits)
        # Probabilities would crowd together near 1, where rounding would decide their order.
        least = math.log(MIN_SCORE / (1 - MIN_SCORE))
        best = roi.nms(boxes, log_odds, MAX_DETECTIONS, iou_threshold=0.3, score_threshold=least)
        found = best.indices >= 0
        return {
            "boxes": best.boxes,
            "scores": tf.where(found, tf.sigmoid(best.scores), 0.0),
            "labels": tf.where(found, box_ops.pick(labels, tf.maximum(best.indices, 0)), NO_DIGIT),
        }

    def train_step(self, batch: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> dict[str, tf.Tensor]:
        images, boxes, labels = batch
        with tf.GradientTape() as tape:
            maps = self.pyramid(images, training=True)
            anchor_logits, anchor_deltas, proposals = self.propose(maps)
            # The true boxes give the head something to learn before the proposals are any good.
            proposals = tf.concat([proposals, boxes], axis=1)
            logits, deltas = self.roi_head(self.extract(maps, proposals))
            terms = (
                *losses.proposal_losses(anchor_logits, anchor_deltas, ANCHORS, boxes, labels),
                *losses.roi_losses(logits, deltas, proposals, boxes, labels),
            )
            loss = self.optimizer.scale_loss(sum(terms))
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        for mean, term in zip(self.loss_means, terms, strict=True):
            mean.update_state(term)
        return {mean.name: mean.result() for mean in self.loss_means}
