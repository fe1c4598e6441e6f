"""fit(), with and without XLA and mixed precision."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.keras.cases import CASES, make_inputs, working_on

MIXED = ["mixed_float16", "mixed_bfloat16"]
# Under either 16-bit type this box would move off the one lit column.
FAR_BOX = np.float32([[[2051, 0, 2051, 0]]])
FAR_FEATURES = np.float32(np.arange(2060) == 2051).reshape(1, 1, -1, 1)


@pytest.fixture
def policy(request):
    keras.config.set_dtype_policy(request.param)
    yield keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")


class Family(keras.Model):
    """The layers, after the only weights."""

    def __init__(self):
        super().__init__(autocast=False)
        self.scale = self.add_weight(shape=(12,), initializer="ones")
        self.extractors = [case.layer() for case in CASES]

    def call(self, inputs):
        features, boxes = inputs
        features = features * tf.cast(self.scale, features.dtype)
        pairs = zip(CASES, self.extractors, strict=True)
        return tf.concat([layer(*case.inputs(features, boxes)) for case, layer in pairs], axis=-1)


def fit_family(**compile_options):
    """Returns the model and its losses. The target is what half the features would give."""
    features, boxes = make_inputs()
    target = np.concatenate([case.expected(features / 2, boxes) for case in CASES], axis=-1)
    model = Family()
    model.compile(keras.optimizers.SGD(2.0), "mse", **compile_options)
    history = model.fit([features, boxes], target, epochs=4, shuffle=False, verbose=0)
    losses = history.history["loss"]
    assert losses[0] == pytest.approx(np.mean(target**2), rel=0.02)
    assert losses[-1] < losses[0] / 4
    return model, losses


def test_fit_gives_the_same_losses_with_and_without_xla(device):
    with working_on(device):
        default, default_losses = fit_family()
    assert default.jit_compile or "GPU" not in device
    with working_on(device):
        other, other_losses = fit_family(jit_compile=not default.jit_compile)
    assert other.jit_compile != default.jit_compile
    np.testing.assert_allclose(other_losses, default_losses, rtol=1e-4)


@pytest.mark.parametrize("policy", MIXED, indirect=True)
def test_fit_under_xla_and_mixed_precision(policy, device):
    with working_on(device):
        model, _ = fit_family(jit_compile=True)
    assert {layer.compute_dtype for layer in model.extractors} == {policy.compute_dtype}


@pytest.mark.parametrize("policy", MIXED, indirect=True)
def test_mixed_precision_narrows_features_and_not_boxes(policy, device, tmp_path):
    inputs = [keras.Input((1, None, 1)), keras.Input((1, 4))]
    layer = roi.layers.RoIPooling(1)
    model = keras.Model(inputs, layer(*inputs))
    assert model.output.dtype == policy.compute_dtype
    model.save(tmp_path / "model.keras")
    model.export(str(tmp_path / "exported"), verbose=False)
    with working_on(device):
        outputs = [layer(FAR_FEATURES, FAR_BOX), model([FAR_FEATURES, FAR_BOX])]
        outputs.append(model.predict([FAR_FEATURES, FAR_BOX], verbose=0))
        outputs.append(keras.saving.load_model(tmp_path / "model.keras")([FAR_FEATURES, FAR_BOX]))
        outputs.append(tf.saved_model.load(tmp_path / "exported").serve([FAR_FEATURES, FAR_BOX]))
    for output in outputs:
        assert tf.as_dtype(output.dtype) == policy.compute_dtype
        assert np.float32(output).item() == 1


@pytest.mark.parametrize("policy", MIXED, indirect=True)
def test_boxes_that_an_outer_layer_narrowed_are_refused(policy):
    class Outer(keras.layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.pool = roi.layers.RoIPooling(1)

        def call(self, features, boxes):
            return self.pool(features, boxes)

    with pytest.raises(TypeError, match=f"boxes .* got {policy.compute_dtype}.*autocast=False"):
        Outer()(FAR_FEATURES, FAR_BOX)
    assert np.float32(Outer(autocast=False)(FAR_FEATURES, FAR_BOX)).item() == 1


def test_box_gradients_reach_the_weights_that_made_the_boxes(device):
    ramp = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)
    with working_on(device), tf.GradientTape() as tape:
        boxes = tf.Variable([[2.0, 2, 6, 6]])
        output = roi.layers.RoIAlign(2, sampling_ratio=2, box_gradients=True)(ramp, boxes)
    np.testing.assert_allclose(tape.gradient(output, boxes), [[2, 16, 2, 16]], 1e-5)
