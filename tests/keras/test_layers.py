"""Calling the layers: values, forms of input, shapes, configs and errors."""

import inspect
import json

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import CASES, make_inputs, working_on

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.layer_name)
FEATURES, BOXES = make_inputs()
XYXY = BOXES[..., :4]
CALL_ONLY = {"features", "boxes", "box_indices", "box_mask", "levels"}


@each_case
def test_values_and_shapes(case, device):
    expected = case.expected(FEATURES, BOXES)
    inputs = case.inputs(FEATURES, BOXES)
    with working_on(device):
        np.testing.assert_allclose(case.layer()(*inputs), expected, 1e-5, 1e-5)
    shapes = keras.tree.map_structure(np.shape, inputs)
    assert case.layer().compute_output_shape(*shapes) == expected.shape


@each_case
def test_config_has_every_keyword_of_the_function_and_survives_json(case):
    layer = case.layer(box_format="XYXY", data_format="NCHW", implementation="portable")
    config = layer.get_config()
    keywords = inspect.signature(getattr(roi, case.op)).parameters
    assert set(keywords) - set(config) <= CALL_ONLY
    assert set(keywords) & CALL_ONLY <= set(inspect.signature(layer.call).parameters)
    assert case.options.items() <= config.items()
    assert type(layer).from_config(json.loads(json.dumps(config))).get_config() == config


@each_case
def test_defaults_are_those_of_the_function(case):
    required = {"strides": (4,)} if "strides" in case.options else {}
    layer = getattr(roi.layers, case.layer_name)(7, **required)
    assert layer.name.startswith(case.op)
    for name, parameter in inspect.signature(getattr(roi, case.op)).parameters.items():
        if parameter.default is not parameter.empty and name not in ("name", *CALL_ONLY):
            assert getattr(layer, name) == parameter.default, name


def test_numpy_arguments_become_plain_numbers():
    layer = roi.layers.MultilevelRoIAlign(
        np.array([2, 3]), strides=np.array([4, 8]), canonical_size=np.float32(8)
    )
    config = json.loads(json.dumps(layer.get_config()))
    assert (config["output_size"], config["strides"]) == ([2, 3], [4, 8])


def test_every_form_of_boxes():
    layer = roi.layers.RoIAlign(2)
    expected = roi.roi_align(FEATURES, XYXY, 2).numpy()
    flat, indices = XYXY.reshape(-1, 4), np.repeat([0, 1], 3)
    outputs = [
        layer(FEATURES, XYXY.tolist()),
        layer(FEATURES, list(XYXY)),
        layer(FEATURES, flat, indices),
        layer(keras.Variable(FEATURES), keras.Variable(flat), box_indices=indices.tolist()),
        layer(FEATURES, np.column_stack([indices, flat])),
        layer(FEATURES, tf.RaggedTensor.from_tensor(XYXY)).flat_values,
    ]
    for output in outputs:
        np.testing.assert_array_equal(np.reshape(output, expected.shape), expected)


@pytest.mark.parametrize(
    ("options", "shapes", "expected"),
    [
        ({}, [(None, None, None, 8), (None, 5)], (None, 2, 3, 8)),
        ({}, [(2, 9, 9, 8), (6, 4), (6,)], (6, 2, 3, 8)),
        ({}, [(2, 9, 9, 8), [(3, 4), (1, 4)]], (4, 2, 3, 8)),
        ({"data_format": "channels_first"}, [(2, 8, 9, 9), (2, None, 4)], (2, None, 8, 2, 3)),
        ({"return_argmax": True}, [tf.TensorShape([1, 9, 9, 8]), (6, 4)], ((6, 2, 3, 8),) * 2),
    ],
)
def test_compute_output_shape(options, shapes, expected):
    assert roi.layers.RoIPooling((2, 3), **options).compute_output_shape(*shapes) == expected


def test_functional_model_with_ragged_boxes_and_argmax():
    inputs = [keras.Input((9, 11, 12)), keras.Input((None, 4), ragged=True)]
    outputs = roi.layers.RoIPooling(2, return_argmax=True)(*inputs)
    assert [(x.shape, x.dtype, x.ragged) for x in outputs] == [
        ((None, None, 2, 2, 12), dtype, True) for dtype in ("float32", "int32")
    ]
    boxes = tf.RaggedTensor.from_row_lengths(XYXY[0], [0, 3])
    expected = roi.roi_pooling(FEATURES, boxes, 2, return_argmax=True)
    actual = keras.Model(inputs, outputs)([tf.constant(FEATURES), boxes])
    assert [x.to_list() for x in actual] == [x.to_list() for x in expected]


def test_image_size_comes_from_the_layer_or_the_call():
    pyramid, options = [FEATURES, FEATURES[:, ::2, ::2]], {"strides": [2, 4], "canonical_size": 32}
    expected = roi.multilevel_roi_align(pyramid, XYXY, 2, **options)
    relative = XYXY / np.float32([32, 16, 32, 16])
    options["box_format"] = "rel_xyxy"
    fixed = roi.layers.MultilevelRoIAlign(2, image_size=(16, 32), **options)
    varying = roi.layers.MultilevelRoIAlign(2, **options)
    np.testing.assert_array_equal(fixed(pyramid, relative), expected)
    size = tf.constant([16, 32])
    np.testing.assert_array_equal(varying(pyramid, relative, image_size=size), expected)
    shapes = {"p1": pyramid[0].shape, "p2": pyramid[1].shape}
    assert varying.compute_output_shape(shapes, XYXY.shape) == expected.shape


@each_case
def test_padding(case, device):
    features, boxes = case.inputs(FEATURES, BOXES)
    labels = np.int32([[4, -1, 0], [-1, 2, -1]])
    expected = case.expected(FEATURES, BOXES) * (labels != -1)[..., None, None, None]
    with working_on(device):
        masked = case.layer()(features, boxes, box_mask=labels != -1)
        labelled = case.layer()(features, {"boxes": boxes, "labels": labels})
    np.testing.assert_allclose([masked, labelled], [expected] * 2, 1e-5, 1e-5)


def test_ragged_boxes_and_labels_in_a_functional_model():
    symbolic = {
        "boxes": keras.Input((None, 4), ragged=True, name="boxes"),
        "labels": keras.Input((None,), dtype="int32", ragged=True, name="labels"),
    }
    features = keras.Input((9, 11, 12))
    model = keras.Model([features, *symbolic.values()], roi.layers.RoIAlign(2)(features, symbolic))
    boxes, labels = (tf.RaggedTensor.from_row_lengths(x, [1, 2]) for x in (XYXY[0], [3, -1, 0]))
    expected = roi.roi_align(FEATURES, XYXY[0], 2, box_indices=[0, -1, 1])
    np.testing.assert_array_equal(model([tf.constant(FEATURES), boxes, labels]).values, expected)


def test_spatial_scale_comes_from_the_layer_or_the_call():
    expected = roi.roi_align(FEATURES, XYXY * np.float32([0.25, 0.5, 0.25, 0.5]), 2)
    fixed = roi.layers.RoIAlign(2, spatial_scale=[0.5, 0.25])
    fixed = type(fixed).from_config(json.loads(json.dumps(fixed.get_config())))
    np.testing.assert_array_equal(fixed(FEATURES, XYXY), expected)
    scale = tf.constant([0.5, 0.25])
    varying = roi.layers.RoIAlign(tf.constant(2))
    np.testing.assert_array_equal(varying(FEATURES, XYXY, spatial_scale=scale), expected)
    with pytest.raises(TypeError, match="A tensor goes to the layer's call"):
        roi.layers.RoIAlign(2, spatial_scale=scale)


def test_follows_the_data_format_of_keras(monkeypatch):
    monkeypatch.setattr(keras.config, "image_data_format", lambda: "channels_first")
    assert roi.layers.RoIAlign(2)(FEATURES, XYXY).shape == (2, 3, 9, 2, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_size": 0}, "output_size"),
        ({"strides": [12, 4]}, "strides"),
        ({"strides": 4}, "strides"),
        ({"mode": "mean"}, "mode"),
        ({"box_format": "corners"}, "box_format"),
        ({"data_format": "HWC"}, "data_format"),
        ({"implementation": "fast"}, "implementation"),
        ({"validate_boxes": "yes"}, "validate_boxes"),
        ({"image_size": 800}, "image_size"),
    ],
)
def test_a_wrong_argument_is_refused_at_construction(options, message):
    with pytest.raises((TypeError, ValueError), match=f"multilevel_roi_align: {message} must"):
        roi.layers.MultilevelRoIAlign(**{"output_size": 2, "strides": [4], **options})


def test_a_wrong_shape_is_refused_as_the_model_is_built():
    with pytest.raises(ValueError, match=r"roi_align: boxes must have shape .* got \[\?, 7, 3\]"):
        roi.layers.RoIAlign(2)(keras.Input((9, 9, 4)), keras.Input((7, 3)))


def test_another_backend_gets_the_remedy(monkeypatch):
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(
        RuntimeError, match=r"RoIAlign needs .* got 'jax'.*KERAS_BACKEND=tensorflow"
    ):
        roi.layers.RoIAlign(2)
