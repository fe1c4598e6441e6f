"""Geometry rounds as NumPy's float32 does, whatever compiles it."""

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.python.portable import arithmetic, levels
from tensorflow_roi_pooling.python.spec import RoiSpec

MODES = pytest.mark.parametrize("jit_compile", [False, True], ids=["grappler", "xla"])
RANDOM = np.random.default_rng(0).uniform(-300, 300, 4096).astype(np.float32)


@MODES
def test_division_by_constants_and_tensors_is_exact(jit_compile, device):
    dividends = np.concatenate([np.arange(4096, dtype=np.float32), RANDOM, RANDOM * 1e20])
    divisors = np.float32([[3], [7], [11], [13], [14], [255], [4095], [1234567]])

    @tf.function(jit_compile=jit_compile, autograph=False)
    def quotients(x, y):
        return [arithmetic.divide(x, by) for by in (y, tf.constant(divisors), tf.constant(7.0))]

    with tf.device(device):
        results = quotients(tf.constant(dividends), tf.constant(divisors))
    for result, divisor in zip(results, [divisors, divisors, np.float32(7)], strict=True):
        np.testing.assert_array_equal(result, dividends / divisor)


@MODES
def test_roots_are_exact(jit_compile, device):
    values = np.concatenate([np.arange(4096, dtype=np.float32), abs(RANDOM), abs(RANDOM) * 1e-9])
    with tf.device(device):
        roots = tf.function(arithmetic.square_root, jit_compile=jit_compile)(tf.constant(values))
    np.testing.assert_array_equal(roots, np.sqrt(values))


@MODES
def test_rounded_keeps_operations_apart(jit_compile, device):
    @tf.function(jit_compile=jit_compile, autograph=False)
    def chains(x, y):
        rounded = arithmetic.rounded
        return rounded(x * y) - 0.5, rounded(x * 0.3) * 0.7, rounded(rounded(x + 0.1) + y) + 0.3

    x, y, f32 = RANDOM, RANDOM[::-1] / 999, np.float32
    with tf.device(device):
        results = chains(tf.constant(x), tf.constant(y))
    expected = [x * y - f32(0.5), x * f32(0.3) * f32(0.7), x + f32(0.1) + y + f32(0.3)]
    np.testing.assert_array_equal(results, expected)


def test_halves_round_away_from_zero():
    values = tf.constant([-0.5, 2.5, 0.49999997, -0.49999997, 8388609.0, -1.5])
    assert arithmetic.round_half_away(values).numpy().tolist() == [-1, 3, 0, 0, 8388609, -2]


def test_levels_change_just_below_each_threshold():
    spec = RoiSpec("multilevel_roi_align", 1, 1, strides=(4, 8, 16, 32))
    sides = [0, 111.99, 112 * (1 - 3e-7), 112, 223.999, 224, 448, 1e30, -224]
    areas = tf.constant([*sides, -500]) * tf.constant([*sides, 500])
    assert levels.choose_maps(spec, 4, areas).numpy().tolist() == [0, 0, 1, 1, 1, 2, 3, 3, 2, 0]
