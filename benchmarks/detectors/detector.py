"""What each library's builder returns, and random weights that detect something."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import tensorflow as tf
import tf_keras

Tensors = dict[str, tf.Tensor]

OBJECTS = 7
_CANDIDATES = 60  # Scores above the threshold, for each image.
_CLASS_SPREAD = 3.0


class Detector(NamedTuple):
    """Nothing is traced yet, so whether `roi.enable()` holds is up to the caller."""

    model: Any
    detect: Callable[..., Tensors]
    """Takes `inputs` by keyword. Among its results are boxes, scores, classes and count."""
    inputs: Tensors


class ClassLayer(NamedTuple):
    """The layer whose outputs become scores. The first of each box's is the background's."""

    is_it: Callable[[Any], bool]
    classes: int
    threshold: float
    is_softmax: bool = True


def random_images(images: int, side: int) -> tf.Tensor:
    """Patches of colour under noise, so that the boxes' contents differ.

    The images share their patches, or one or two of them would hold all the best scores.
    """
    random = np.random.default_rng(0)
    patches = tf.image.resize(random.normal(size=(1, 8, 8, 3)), (side, side), "bicubic")
    return patches + random.normal(0, 0.3, (images, side, side, 3))


def random_objects(random: np.random.Generator) -> np.ndarray:
    """One image's normalised boxes."""
    sizes = np.exp(random.uniform(np.log(0.04), np.log(0.6), (OBJECTS, 2)))
    corners = random.random((OBJECTS, 2)) * (1 - sizes)
    return np.hstack([corners, corners + sizes]).astype(np.float32)


def condition(detector: Detector, scores: ClassLayer, spreads: Mapping[str, float]) -> Detector:
    """Runs the detector once, and rescales each layer as the run reaches it.

    Random weights give activations that vanish or explode, and scores that pass no threshold. Each
    layer's outputs get a deviation of 1, or the one that `spreads` has for its name.
    """
    images, done = len(next(iter(detector.inputs.values()))), set()

    def rescaling(call: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
        def rescaled(layer: Any, inputs: tf.Tensor) -> tf.Tensor:
            if tf.executing_eagerly() and id(layer) not in done:
                done.add(id(layer))
                is_class = scores.is_it(layer)
                spread = _CLASS_SPREAD if is_class else spreads.get(layer.name, 1.0)
                _standardise(layer, call(layer, inputs), spread)
                if is_class:
                    _let_some_pass(layer, call(layer, inputs), scores, images * _CANDIDATES)
            return call(layer, inputs)

        return rescaled

    layers = tf_keras.layers
    with contextlib.ExitStack() as stack:
        for kind in (layers.Conv2D, layers.Conv2DTranspose, layers.Dense):
            stack.enter_context(mock.patch.object(kind, "call", rescaling(kind.call)))
        detector.detect(**detector.inputs)
    return detector


def _standardise(layer: Any, outputs: tf.Tensor, spread: float) -> None:
    values = np.reshape(tf.cast(outputs, tf.float32), (-1, outputs.shape[-1]))
    is_centred = layer.use_bias and layer.activation is tf_keras.activations.linear
    mean = values.mean(0) if is_centred else 0.0
    scale = spread / max(np.std(values - mean), 1e-6)
    layer.kernel.assign(layer.kernel.numpy() * scale)
    if layer.use_bias:
        layer.bias.assign((layer.bias.numpy() - mean) * scale)


def _let_some_pass(layer: Any, outputs: tf.Tensor, scores: ClassLayer, wanted: int) -> None:
    """Lowers all classes but the background by the amount that leaves `wanted` candidates."""
    logits = np.reshape(tf.cast(outputs, tf.float32), (-1, scores.classes))
    odds = logits[:, 1:] - (logits[:, :1] if scores.is_softmax else 0.0)
    # Halfway between two, so that no rounding decides.
    between = np.sort(np.partition(odds, -wanted - 1, axis=None)[-wanted - 1 :])[:2].mean()
    shift = between - np.log(scores.threshold / (1 - scores.threshold))
    is_object = np.arange(layer.bias.shape[0]) % scores.classes > 0
    layer.bias.assign(layer.bias.numpy() - shift * is_object)
