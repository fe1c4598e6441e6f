"""The portable path in graphs: unknown shapes, XLA, loops and SavedModels."""

import re

import numpy as np
import pytest
import tensorflow as tf

from tests.compat import modes
from tests.portable import cases


def _with_unknown_shapes(problem, jit_compile):
    """A decorator that traces once, however often it is applied."""
    unknown = tf.TensorSpec([None] * problem.maps[0].ndim)
    signature = [[unknown] * len(problem.maps), tf.TensorSpec([None, None]), unknown]
    function = tf.function(
        cases.output_and_gradients(problem.call),
        signature,
        autograph=False,
        jit_compile=jit_compile,
    )
    return lambda _: function


@pytest.mark.parametrize("variant", ["pooling", "pyramid", "rotated", "ps_align"])
def test_one_trace_serves_every_size(variant, device):
    problem = cases.with_bad_boxes(cases.make(variant))
    wrap = _with_unknown_shapes(problem, jit_compile=False)
    smaller = [features[:, :5, :3, :6] for features in problem.maps]
    with tf.device(device):
        cases.check(problem, wrap)
        cases.check(problem._replace(maps=smaller, boxes=problem.boxes[:1]), wrap)
        cases.check(problem._replace(boxes=problem.boxes[:0]), wrap)


@pytest.mark.parametrize("variant", cases.variants(quick=["pooling", "pyramid"]))
def test_xla_with_bad_boxes_and_features(variant, device):
    problem = cases.with_bad_boxes(cases.make(variant))
    problem.maps[0][:, 3, 4, 0], problem.maps[0][..., 1] = np.nan, -np.inf
    with tf.device(device):
        cases.check(problem, _with_unknown_shapes(problem, jit_compile=True))


@pytest.mark.parametrize("variant", cases.variants(quick=["align"]))
def test_xla_with_one_box(variant, device):
    problem = cases.make(variant, num_boxes=1)
    assert problem.expected().any()
    with tf.device(device):
        cases.check(problem, lambda call: tf.function(call, jit_compile=True, autograph=False))


def test_xla_with_no_boxes(device):
    problem = cases.make("pooling", num_boxes=0)
    with tf.device(device):
        cases.check(problem, _with_unknown_shapes(problem, jit_compile=True))


@pytest.mark.parametrize("variant", ["align", pytest.param("pooling", marks=pytest.mark.slow)])
def test_xla_with_a_box_count_that_depends_on_data(variant, device):
    problem = cases.make(variant)
    keep = np.arange(9) % 3 != 0

    @tf.function(jit_compile=True, autograph=False)
    def masked(features, boxes, keep):
        with tf.GradientTape() as tape:
            tape.watch(features)
            output = problem.call([features], tf.boolean_mask(boxes, keep))
        return output, tape.gradient(output, features)

    with tf.device(device):
        arguments = [tf.identity(x) for x in (problem.maps[0], problem.boxes, keep)]
        output, grad = masked(*arguments)
        program = masked.experimental_get_compiler_ir(*arguments)("hlo")
    # XLA fails on a GPU, and only there, if the bounded size gets as far as geometry or loops.
    assert not re.search(r"<=.* (while|floor|minimum|scatter)\(", program)
    kept = problem._replace(boxes=problem.boxes[keep])
    np.testing.assert_allclose(output, kept.expected(), atol=1e-5)
    np.testing.assert_allclose(grad, kept.expected_gradients(np.ones(output.shape))[0], atol=1e-5)


@pytest.mark.slow
def test_xla_with_masked_indices_and_box_gradients(device):
    problem = cases.make("pyramid")

    def masked(boxes, keep):
        with tf.GradientTape() as tape:
            tape.watch(boxes)
            kept = tf.boolean_mask(boxes, keep)
            indices = tf.cast(kept[:, 0], tf.int32)
            output = problem.call(
                problem.maps, kept[:, 1:], box_indices=indices, box_gradients=True
            )
        return output, tf.convert_to_tensor(tape.gradient(output, boxes))

    compiled = tf.function(masked, jit_compile=True, autograph=False)
    for keep in (np.arange(9) % 3 != 0, np.zeros(9, bool)):
        with tf.device(device):
            arguments = tf.identity(problem.boxes), tf.identity(keep)
            for actual, expected in zip(compiled(*arguments), masked(*arguments), strict=True):
                np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("variant", "jit_compile"),
    [("align", False), pytest.param("pooling", True, marks=pytest.mark.slow)],
)
def test_forward_mode_and_second_order_in_and_around_a_function(variant, jit_compile, device):
    problem = cases.make(variant)
    compiled = tf.function(jit_compile=jit_compile, autograph=False)

    def derivatives(call, features):
        with tf.autodiff.ForwardAccumulator(features, features + 0.0) as accumulator:
            output = call([features], problem.boxes)
        with tf.GradientTape() as outer:
            outer.watch(features)
            with tf.GradientTape() as inner:
                inner.watch(features)
                loss = call([features], problem.boxes) ** 2 / 2
            first = inner.gradient(loss, features)
        return accumulator.jvp(output), outer.gradient(first, features, features)

    expected = problem.expected()
    with tf.device(device):
        features = tf.identity(problem.maps[0])
        inside = compiled(lambda x: derivatives(problem.call, x))(features)
        around = derivatives(compiled(problem.call), features)
    for tangent, second in (inside, around):
        np.testing.assert_allclose(tangent, expected, atol=1e-5)
        np.testing.assert_allclose(second, problem.expected_gradients(expected)[0], atol=1e-4)


def test_a_tape_outside_a_compiled_function(device):
    problem = cases.make("pooling")
    compiled = tf.function(problem.call, jit_compile=True, autograph=False)
    with tf.device(device):
        cases.check(problem, lambda _: cases.output_and_gradients(compiled))


def test_gradients_through_a_loop_and_a_saved_model(tmp_path):
    problem = cases.make("pooling")

    def in_loop(maps, boxes):
        return tf.map_fn(lambda box: problem.call(maps, box[None])[0], boxes)

    cases.check(problem, lambda _: tf.function(cases.output_and_gradients(in_loop)))

    module = tf.Module()
    signature = [[tf.TensorSpec([2, None, None, 12])], tf.TensorSpec([None, 5])]
    module.call = tf.function(lambda maps, boxes: problem.call(maps, boxes), signature)
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    cases.check(problem, lambda _: cases.output_and_gradients(loaded.call))


@pytest.mark.parametrize("variant", ["pyramid", "ps_pooling"])
def test_placeholders_in_a_session(variant):
    problem = cases.make(variant)
    values = [problem.boxes[:, 0].astype(np.int32), problem.boxes[:, 1:], *problem.maps]
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        inputs = [tf.compat.v1.placeholder(x.dtype, [None] * x.ndim) for x in values]
        output = problem.call(inputs[2:], inputs[1], box_indices=inputs[0])
        actual = session.run(output, dict(zip(inputs, values, strict=True)))
    np.testing.assert_allclose(actual, problem.expected(), atol=1e-5)


@pytest.mark.parametrize("known", [False, True], ids=["unknown", "known"])
@pytest.mark.parametrize("variant", cases.variants(quick=["pooling", "pyramid_fixed"]))
def test_the_shapes_of_tensorflow_1(variant, known):
    """Their sizes are `Dimension` objects, and not integers or None."""
    problem = cases.make(variant)
    expected = problem.expected()
    arrays = [np.ones(expected.shape, np.float32), problem.boxes, *problem.maps]

    def call(*inputs):
        for tensor, array in zip(inputs, arrays, strict=True):
            tensor.set_shape(array.shape if known else None)
        upstream, boxes, *maps = inputs
        output = problem.call(maps, boxes)
        return [output, *tf.gradients(output, maps, upstream)]

    wanted = [expected, *problem.expected_gradients(arrays[0])]
    for actual, right in zip(modes.session(call, arrays, "/CPU:0"), wanted, strict=True):
        np.testing.assert_allclose(actual, right, 1e-5, 1e-5)


def test_the_graph_does_not_grow_with_the_boxes():
    problem = cases.make("align")

    def count_nodes(num_boxes):
        function = tf.function(lambda boxes: problem.call(problem.maps, boxes), autograph=False)
        graph = function.get_concrete_function(tf.TensorSpec([num_boxes, 5])).graph.as_graph_def()
        return len(graph.node) + sum(len(body.node_def) for body in graph.library.function)

    assert count_nodes(1_000_000) == count_nodes(2000) < 1000


def test_ranks_may_be_unknown():
    problem = cases.make("align")
    signature = [tf.TensorSpec(None), tf.TensorSpec(None)]
    call = tf.function(lambda x, boxes: problem.call([x], boxes), signature, autograph=False)
    np.testing.assert_allclose(call(problem.maps[0], problem.boxes), problem.expected(), atol=1e-5)
    assert call(problem.maps[0], problem.boxes[:8, 1:].reshape(2, 4, 4)).shape == (2, 4, 3, 2, 12)
