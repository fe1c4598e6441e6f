"""The probes' tests. test_new.py runs them in the generated project that it builds them into."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow_point_sample import LIBRARY

every_mode = pytest.mark.parametrize("xla", [False, True])


def call(name, xla, x=(1, 2), prepare=tf.identity, **attributes):
    def function(x):
        return getattr(LIBRARY.ops, name)(x=prepare(x), **attributes)

    return tf.function(function, jit_compile=xla)(tf.constant(x, tf.float32))


def positive(x):
    return tf.boolean_mask(x, x > 0)


@every_mode
@pytest.mark.parametrize("real", [1.0, 1 / 3, -0.0, 3e38, np.inf])
def test_attributes_arrive_exact(xla, real):
    text = b'"\\\0\xff{a}\n'
    attributes = {"real": real, "whole": 2**62 + 1, "flag": True, "reals": [0, real], "text": text}
    _, bits = call("Probe", xla, **attributes)
    exact = np.float32(real).view(np.int32)
    assert bits.numpy().tolist() == [exact, 2**62 + 1, 1, exact, int.from_bytes(text, "little")]


@every_mode
@pytest.mark.parametrize("x", [[], [1, 2, 3]], ids=str)
def test_scratch_memory_and_a_computed_size(xla, x):
    assert call("Probe", xla, x)[0].numpy().tolist() == x + x


@every_mode
def test_a_failure_arrives(xla):
    with pytest.raises(tf.errors.InternalError, match="asked to fail"):
        call("Probe", xla, text="fail")[0].numpy()


@every_mode
def test_a_shape_function_that_leaves_a_size_open_is_refused(xla):
    with pytest.raises(tf.errors.InvalidArgumentError, match="must give every size of output 0"):
        call("VagueProbe", xla)


@pytest.mark.parametrize(
    ("name", "message"),
    [("Probe", "dimension 0 of input 0"), ("PaddedProbe", "output 0 has one that is computed")],
)
def test_padding_that_would_show_is_refused(name, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(name, True, prepare=positive)


@pytest.mark.skipif(not hasattr(LIBRARY.ops, "ByHandProbe"), reason="needs the typed interface")
def test_a_handler_written_by_hand():
    assert call("ByHandProbe", True, [1, -1, 2], positive).numpy().tolist() == [7, 7]
