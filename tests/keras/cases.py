"""Each layer with every keyword off its default, and inputs that suit it."""

import contextlib
from typing import NamedTuple

import keras
import numpy as np
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.ops.runtime import cuda_launch_count
from tests.support import oracle

OUTPUT_SIZE = (2, 3)
ALIGN = {"sampling_ratio": 2, "aligned": False}


class Case(NamedTuple):
    layer_name: str
    op: str
    options: dict

    def layer(self, **kwargs):
        return getattr(roi.layers, self.layer_name)(OUTPUT_SIZE, **self.options, **kwargs)

    def inputs(self, features, boxes):
        """Adapts [N, H, W, C] features and [N, R, 5] boxes, arrays or symbolic, to the op."""
        if self.op.startswith("multilevel"):
            features = [features, features[:, ::2, ::2]]
        return features, boxes if self.op.endswith("rotated") else boxes[:, :, :4]

    def expected(self, features, boxes):
        """The oracle's [N, R, ph, pw, C]."""
        features, boxes = self.inputs(features, boxes)
        rows = [[image, *box] for image, group in enumerate(boxes) for box in group]
        output = oracle.forward(self.op, features, rows, OUTPUT_SIZE, **self.options)
        return output.reshape(*boxes.shape[:2], *output.shape[1:])


FIRST_CASES = [
    Case("RoIPooling", "roi_pooling", {"spatial_scale": 0.5}),
    Case("RoIAlign", "roi_align", {"spatial_scale": 0.5, "mode": "max", **ALIGN}),
    Case(
        "MultilevelRoIAlign",
        "multilevel_roi_align",
        {"strides": (2, 4), "canonical_size": 8, "canonical_level": 2, **ALIGN},
    ),
    Case(
        "RoIAlignRotated", "roi_align_rotated", {"spatial_scale": 0.5, "clockwise": True, **ALIGN}
    ),
    Case("PSRoIPooling", "ps_roi_pooling", {"spatial_scale": 0.5}),
    Case("PSRoIAlign", "ps_roi_align", {"spatial_scale": 0.5, "sampling_ratio": 2}),
]
"""Those of release 0.1.0."""

PYRAMID = {"strides": (2, 4), "canonical_size": 8, "canonical_level": 2}
CASES = [
    *FIRST_CASES,
    Case("MultilevelRoIPooling", "multilevel_roi_pooling", PYRAMID),
    Case(
        "MultilevelRoIAlignRotated",
        "multilevel_roi_align_rotated",
        {**PYRAMID, **ALIGN, "clockwise": True},
    ),
]


@contextlib.contextmanager
def working_on(device):
    """A device scope in which CUDA kernels must run if, and only if, the device is a GPU."""
    launches = cuda_launch_count()
    with tf.device(device):
        yield
    assert (cuda_launch_count() > launches) == ("GPU" in device)


def make_inputs(batch=2):
    """[N, 9, 11, 12] features, and [N, 3, 5] boxes whose last column is an angle."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 6, (batch, 3, 2))
    sizes = rng.uniform(3, 12, (batch, 3, 2))
    boxes = np.concatenate([corners, corners + sizes, rng.uniform(-1, 1, (batch, 3, 1))], axis=-1)
    return rng.normal(size=(batch, 9, 11, 12)).astype(np.float32), boxes.astype(np.float32)


def make_family_model(cases=CASES):
    """A functional model of unknown sizes that gives each case's output, by the op's name."""
    features = keras.Input((None, None, 12), name="features")
    boxes = keras.Input((None, 5), name="boxes")
    outputs = {case.op: case.layer(name=case.op)(*case.inputs(features, boxes)) for case in cases}
    return keras.Model([features, boxes], outputs)


def make_detector_model():
    """A functional model with a dict pyramid, Keras's padding, levels and a scale for each axis."""
    features = keras.Input((None, None, 12), name="features")
    boxes = keras.Input((None, 4), name="boxes")
    labels, levels = (keras.Input((None,), dtype="int32", name=n) for n in ("labels", "levels"))
    pyramid = {3: features[:, ::2, ::2], 2: features}
    options = {"strides": {3: 3.5, 2: 1.5}, "canonical_size": 8, "canonical_level": 2}
    outputs = {
        "by_size": roi.layers.MultilevelRoIAlign(OUTPUT_SIZE, **options)(
            pyramid, {"boxes": boxes, "labels": labels}
        ),
        "by_level": roi.layers.MultilevelRoIAlign(OUTPUT_SIZE, **options)(
            pyramid, boxes, levels=levels
        ),
        "by_axis": roi.layers.RoIPooling(
            OUTPUT_SIZE, spatial_scale=(0.5, 0.25), box_format="center_yxhw"
        )(features, boxes, box_mask=keras.ops.not_equal(labels, -1)),
    }
    return keras.Model([features, boxes, labels, levels], outputs)


def check_detector_model(run):
    """`run` takes the model's list of inputs."""
    features, boxes = make_inputs()
    boxes = boxes[..., :4]
    labels, levels = np.int32([[4, -1, 0], [1, 2, -1]]), np.int32([[1, 0, -1], [0, 1, 1]])
    outputs = run([features, boxes, labels, levels])

    def check(name, op, maps, corners, padding, **options):
        images = np.where(padding == -1, -1, [[0], [1]])
        rows = np.concatenate([images[..., None], corners], -1).reshape(6, 5)
        expected = oracle.forward(op, maps, rows, OUTPUT_SIZE, **options)
        np.testing.assert_allclose(np.reshape(outputs[name], expected.shape), expected, 1e-5, 1e-5)

    pyramid = ("multilevel_roi_align", [features, features[:, ::2, ::2]], boxes)
    options = {"strides": [1.5, 3.5], "canonical_size": 8, "canonical_level": 2}
    check("by_size", *pyramid, labels, **options)
    check("by_level", *pyramid, levels, levels=levels.ravel(), **options)
    centers, halves = boxes[..., 1::-1], boxes[..., :1:-1] / 2
    corners = np.concatenate([centers - halves, centers + halves], -1)
    check("by_axis", "roi_pooling", features, corners, labels, spatial_scale=(0.5, 0.25))


def check_family_outputs(outputs, features, boxes, cases=CASES):
    for case in cases:
        expected = case.expected(features, boxes)
        np.testing.assert_allclose(outputs[case.op], expected, 1e-5, 1e-5, err_msg=case.op)


def check_saved_and_exported(make_model, check_model, tmp_path, device):
    with working_on(device):
        make_model().save(tmp_path / "model.keras")
        model = keras.saving.load_model(tmp_path / "model.keras")
        model.compile(jit_compile=roi.build_info()["xla"])
        check_model(lambda inputs: model.predict(inputs, verbose=0))
        model.export(str(tmp_path / "exported"), verbose=False)
        check_model(tf.saved_model.load(tmp_path / "exported").serve)
