"""The example detector: its parts, a few steps of training and, marked slow, the quick setting."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from examples.detector import deploy, model, report, scenes, stock, train
from tests.keras.processes import ROOT, finish, start_python


def test_no_test_digit_is_trained_on():
    seen, held_out = (
        {glyph.tobytes() for glyph in scenes.load_split(test=test)[0]} for test in (False, True)
    )
    assert (len(seen), len(held_out)) == (1437, 360)
    assert not seen & held_out


def test_average_precision_of_right_shifted_and_misnamed_boxes():
    truth = scenes.make_scenes(16, test=True)
    right = {"boxes": truth.boxes, "labels": truth.labels, "scores": np.ones(truth.labels.shape)}
    assert report.average_precision(truth, right) == pytest.approx((1, 1))
    # Moved by 0.23 of its width, a box overlaps by 0.626, which passes 3 of the 10 thresholds.
    shift = 0.23 * (truth.boxes[..., 2:3] - truth.boxes[..., :1]) * [1, 0, 1, 0]
    shifted = {**right, "boxes": truth.boxes + shift}
    assert report.average_precision(truth, shifted) == pytest.approx((0.3, 1))
    misnamed = {**right, "labels": np.where(truth.labels < 0, -1, (truth.labels + 1) % 10)}
    assert report.average_precision(truth, misnamed) == (0, 0)


def test_a_score_is_the_softmax_probability_of_the_best_digit():
    logits = np.random.default_rng(0).normal(0, 30, (2, 50, 11)).astype(np.float32)
    labels, log_odds = model.best_digit(logits)
    np.testing.assert_array_equal(labels, logits[..., :10].argmax(axis=2))
    expected = tf.nn.softmax(logits).numpy()[..., :10].max(axis=2)
    np.testing.assert_allclose(tf.sigmoid(log_odds), expected, atol=1e-6)


def test_the_stock_extractor_is_a_like_for_like_baseline():
    rng = np.random.default_rng(0)
    sides = [scenes.IMAGE_SIZE // stride for stride in model.STRIDES]
    maps = [tf.Variable(rng.normal(size=(2, side, side, 3)), dtype=tf.float32) for side in sides]
    corners = rng.uniform(-20, 120, (2, 20, 2))
    sizes = np.geomspace(4, 100, 20)[:, None] * rng.uniform(0.7, 1.3, corners.shape)
    boxes = tf.constant(np.concatenate([corners, corners + sizes], axis=2), tf.float32)
    results = []
    for extract in (stock.extract, model.Detector().extract):
        with tf.GradientTape() as tape:
            crops = extract(maps, boxes)
            loss = tf.nn.l2_loss(crops)
        results.append([crops, *tape.gradient(loss, maps)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-4)


def test_a_few_steps_lower_the_loss_and_write_the_results(tmp_path, capsys):
    tiny = train.Setting(steps_per_epoch=3, batch_size=2, train_scenes=6, test_scenes=8)
    train.train(tiny, tmp_path)
    epochs = re.findall(r"digit: (\S+) .* objectness: (\S+)", capsys.readouterr().out)
    first, *_, last = np.float32(epochs)
    assert np.all(last < 0.7 * first)
    assert (tmp_path / "detections.png").stat().st_size > 0
    model.Detector().load_weights(tmp_path / train.WEIGHTS_NAME)


@pytest.mark.parametrize(("gap", "verdict"), [(9e-5, True), (2e-4, False), (np.nan, False)])
def test_an_export_that_differs_is_caught(gap, verdict):
    expected = {"boxes": np.zeros(3), "scores": np.zeros(3)}
    assert deploy.agrees("onnx", {**expected, "scores": np.array([0, gap, 0])}, expected) == verdict


@pytest.mark.slow
def test_a_step_compiles_under_xla_and_mixed_precision():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        detector = model.Detector()
    finally:
        keras.config.set_dtype_policy("float32")
    detector.compile("adam", jit_compile=True)
    batches = tf.data.Dataset.from_tensors(tuple(scenes.make_scenes(2, test=False)))
    losses = detector.fit(batches, epochs=10, shuffle=False, verbose=0).history["digit"]
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_the_quick_setting_learns_and_its_exports_agree(tmp_path):
    def run(module, *arguments):
        command = ["-m", f"examples.detector.{module}", "--output", tmp_path, *arguments]
        return finish(start_python(command, ROOT))

    printed = run("train", "--quick", "--compare-extractors")
    assert float(re.search(r"AP50 ([\d.]+)", printed)[1]) > 0.8
    assert printed.count("Step time with") == 2
    assert run("deploy", "--weights", tmp_path / train.WEIGHTS_NAME).count(" ok ") == 4
