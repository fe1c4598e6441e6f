"""One contract for time_two and zero_out: every dtype, shape, device and mode."""

import dataclasses
from collections.abc import Callable

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_time_two
import tensorflow_zero_out
from tensorflow_op_kit import FallbackWarning, OpLibrary
from tests.support.running import MODES, is_gpu, staged

FLOATS = [tf.float16, tf.bfloat16, tf.float32, tf.float64]
DTYPES = [tf.int32, tf.int64, *FLOATS]


@dataclasses.dataclass
class Op:
    function: Callable
    library: OpLibrary
    reference: Callable  # Both ops are linear and symmetric, so this gives the gradient too.
    raw_name: str

    def run(self, device, mode, function, *arrays):
        """Calls `function` on tensors, and checks that CUDA did the work if and only if due."""
        before = self.library.cuda_launch_count()
        with tf.device(device):
            result = staged(function, mode)(*map(tf.identity, arrays)).numpy()
        is_due = is_gpu(device) and arrays[0].size > 0
        assert (self.library.cuda_launch_count() > before) == is_due
        return np.asarray(result)


def keep_first(x):
    y = np.zeros_like(x)
    y.flat[:1] = x.flat[:1]
    return y


TIME_TWO = Op(
    tensorflow_time_two.time_two, tensorflow_time_two.LIBRARY, lambda x: x + x, "KitTimeTwo"
)
ZERO_OUT = Op(tensorflow_zero_out.zero_out, tensorflow_zero_out.LIBRARY, keep_first, "KitZeroOut")


@pytest.fixture(params=[TIME_TWO, ZERO_OUT], ids=["time_two", "zero_out"])
def op(request):
    assert (request.param.library.failure, request.param.library.xla) == (None, True)
    return request.param


def numbers(shape, dtype=tf.float32):
    """No zeros, so that every element that is zeroed shows."""
    return np.asarray(np.random.default_rng(0).uniform(1, 99, shape)).astype(dtype.as_numpy_dtype)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def test_by_hand(device):
    x = np.array([[5, 4], [-3, 2]], np.int32)
    assert TIME_TWO.run(device, "eager", TIME_TWO.function, x).tolist() == [[10, 8], [-6, 4]]
    assert ZERO_OUT.run(device, "eager", ZERO_OUT.function, x).tolist() == [[5, 0], [0, 0]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_dtypes(op, device, mode, dtype):
    x = numbers((3, 5), dtype)
    assert_same(op.run(device, mode, op.function, x), op.reference(x))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 1, 3, 1, 2), (300_001,)], ids=str)
def test_shapes(op, device, mode, shape):
    x = numbers(shape)
    assert_same(op.run(device, mode, op.function, x), op.reference(x))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", [tf.float16, tf.float64], ids=lambda dtype: dtype.name)
def test_gradient(op, device, mode, dtype):
    def gradient(x, upstream):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = op.function(x)
        return tape.gradient(y, x, upstream)

    x = numbers((2, 3), dtype)
    assert_same(op.run(device, mode, gradient, x, -x), op.reference(-x))


def test_gradient_matches_finite_differences(op):
    analytic, numeric = tf.test.compute_gradient(op.function, [numbers((2, 3), tf.float64)])
    np.testing.assert_allclose(analytic, numeric, atol=1e-9)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=lambda dtype: dtype.name)
def test_time_two_on_every_16_bit_number(device, dtype):
    x = np.arange(1 << 16, dtype=np.uint16).view(dtype.as_numpy_dtype)
    with np.errstate(all="ignore"):
        wide = x.astype(np.float32)
        x = x[~(np.abs(wide) < np.finfo(np.float32).tiny)]  # TensorFlow's CPU threads flush these.
        expected = (2 * x.astype(np.float32)).astype(x.dtype).astype(np.float32)
    actual = TIME_TWO.run(device, "eager", TIME_TWO.function, x)
    np.testing.assert_array_equal(actual.astype(np.float32), expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_time_two_wraps_around(device, dtype):
    x = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min], dtype)
    assert TIME_TWO.run(device, "eager", TIME_TWO.function, x).tolist() == [-2, 0]


@pytest.mark.parametrize("mode", MODES)
def test_zero_out_zeroes_what_is_not_finite(device, mode):
    x = np.array([np.inf, np.nan, -np.inf], np.float32)
    assert ZERO_OUT.run(device, mode, ZERO_OUT.function, x).tolist() == [np.inf, 0, 0]


def test_xla_with_a_size_that_depends_on_data(op, device):
    def total(x):
        return tf.reduce_sum(op.function(tf.boolean_mask(x, x > 50)))

    x = np.array([1, 60, 2, 70, 80], np.float32)
    assert op.run(device, "xla", total, x) == op.reference(x[x > 50]).sum()


def test_the_input_is_left_alone(op, device):
    with tf.device(device):
        x = tf.Variable([1.0, 2.0, 3.0])
        op.function(x)
    assert x.numpy().tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [None, [None, 3], []], ids=str)
def test_shape_function(op, shape):
    graph = tf.function(op.function).get_concrete_function(tf.TensorSpec(shape)).graph
    assert graph.outputs[0].shape == tf.TensorShape(shape)
    assert op.raw_name in {operation.type for operation in graph.get_operations()}


def test_dataset_map(op):
    rows = numbers((8, 3))
    dataset = tf.data.Dataset.from_tensor_slices(rows).map(op.function, num_parallel_calls=4)
    np.testing.assert_array_equal(list(dataset), [op.reference(row) for row in rows])


@pytest.mark.parametrize("jit_compile", [False, True])
def test_saved_model(op, device, tmp_path, jit_compile):
    module = tf.Module()
    module.call = tf.function(op.function, [tf.TensorSpec([None, None])], jit_compile=jit_compile)
    tf.saved_model.save(module, str(tmp_path))
    x = numbers((2, 3))
    with tf.device(device):
        loaded, tensor = tf.saved_model.load(str(tmp_path)), tf.identity(x)
        with tf.GradientTape() as tape:
            tape.watch(tensor)
            y = loaded.call(tensor)
        gradient = tape.gradient(y, tensor)
    assert_same(y.numpy(), op.reference(x))
    assert_same(gradient.numpy(), op.reference(np.ones_like(x)))


@pytest.mark.parametrize("value", ["text", [True], np.uint8(1), None, [[1], [2, 3]]], ids=repr)
def test_bad_input_is_named(op, value):
    with pytest.raises(TypeError, match=rf"{op.function.__name__}: x must be .* float64, got \w+"):
        op.function(value)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)], ids=str)
def test_fallback_gives_the_same_with_one_warning(op, monkeypatch, shape):
    for field, value in {"ops": None, "failure": "the reason", "_warned": False}.items():
        monkeypatch.setattr(op.library, field, value)
    with pytest.warns(FallbackWarning, match="the reason") as warnings:
        for mode, dtype in zip(MODES * 2, DTYPES, strict=True):
            x = numbers(shape, dtype)
            assert_same(op.run("/CPU:0", mode, op.function, x), op.reference(x))
    assert [warning.category for warning in warnings].count(FallbackWarning) == 1


@pytest.mark.huge
def test_more_than_2_to_the_31_elements(op, device):
    before = op.library.cuda_launch_count()
    with tf.device(device):
        # Tiling a row keeps TensorFlow's own kernels clear of 32-bit sizes.
        y = op.function(tf.broadcast_to(tf.fill([1 << 16], np.float16(3)), [32769, 1 << 16]))
        first, last = y[0].numpy(), y[-1].numpy()
    expected = op.reference(np.full((2, 1 << 16), 3, np.float16))
    np.testing.assert_array_equal([first, last], expected)
    assert (op.library.cuda_launch_count() > before) == is_gpu(device)
