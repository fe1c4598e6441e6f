"""Gradients to features and boxes: first and second order, forward mode, and in batches."""

import functools
import weakref

import numpy as np
import pytest
import tensorflow as tf

from tests.ops import scenes
from tests.ops.scenes import every_dtype, every_mode, every_variant
from tests.support import oracle, running

with_box_gradients = pytest.mark.parametrize(
    "variant", ["align", "align_legacy", "multilevel", "precise", "align_3d"]
)


def random_like(arrays, seed=2):
    random = np.random.default_rng(seed)
    return tf.nest.map_structure(lambda a: random.standard_normal(a.shape).astype(a.dtype), arrays)


def dot(first, second):
    pairs = zip(tf.nest.flatten(first), tf.nest.flatten(second), strict=True)
    return sum(np.vdot(a.astype(np.float64), b.astype(np.float64)) for a, b in pairs)


def output_change(scene, direction, step=1e-7):
    """The oracle's derivative along `direction`, by central differences. Needs float64 maps."""

    def moved(distance):
        maps = [m + distance * d for m, d in zip(scene.maps, direction, strict=True)]
        return scene.replace(maps=maps).expected.output

    return (moved(step) - moved(-step)) / (2 * step)


@every_variant
def test_finite_differences(variant, device):
    scene = scenes.make(
        variant, "float64", size=(4, 5), channels=1, output_size=(2, 1), num_boxes=4
    )
    _, grads = scene.run(device)
    for level, grad in enumerate(grads):
        numeric = np.zeros_like(grad)
        for cell in np.ndindex(grad.shape):
            for step in (1e-7, -1e-7):
                maps = [features.copy() for features in scene.maps]
                maps[level][cell] += step
                output = running.run(device, "eager", scene.call, maps, scene.boxes)
                numeric[cell] += dot(output, scene.upstream) / (2 * step)
        np.testing.assert_allclose(grad, numeric, atol=1e-6)


@every_mode
@every_variant
def test_forward_mode(variant, mode, device):
    scene = scenes.make(variant, "float64")
    direction = random_like(scene.maps)

    def derivative(maps, boxes, direction):
        with tf.autodiff.ForwardAccumulator(maps, direction) as accumulator:
            output = scene.call(maps, boxes)
        return accumulator.jvp(output)

    actual = running.run(device, mode, derivative, scene.maps, scene.boxes, direction)
    np.testing.assert_allclose(actual, output_change(scene, direction), atol=1e-6)


def loss_gradient(scene, maps, boxes):
    with tf.GradientTape() as tape:
        tape.watch(maps)
        loss = tf.nn.l2_loss(scene.call(maps, boxes))
    return tape.gradient(loss, maps)


def reverse_over_reverse(scene, maps, boxes, direction):
    gradient = functools.partial(loss_gradient, scene)
    return running.with_gradient(gradient)(direction, maps, boxes)[1]


def forward_over_reverse(scene, maps, boxes, direction):
    with tf.autodiff.ForwardAccumulator(maps, direction) as accumulator:
        grads = loss_gradient(scene, maps, boxes)
    return accumulator.jvp(grads)


@every_mode
@pytest.mark.parametrize("product", [reverse_over_reverse, forward_over_reverse])
@every_variant
def test_hessian_times_a_vector(variant, product, mode, device):
    scene = scenes.make(variant, "float64")
    direction = random_like(scene.maps)
    function = functools.partial(product, scene)
    actual = running.run(device, mode, function, scene.maps, scene.boxes, direction, launches=2)
    change = output_change(scene, direction)
    arguments = (scene.op, scene.features(scene.maps), scene.boxes, change, scene.output_size)
    expected = oracle.evaluate(*arguments, **scene.kwargs).grad_maps
    for grad, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(grad, wanted, atol=1e-6)


@every_dtype
@pytest.mark.parametrize("channels", [3, 64])
@pytest.mark.parametrize("variant", ["pooling", "align_max", "multilevel_max"])
def test_a_maximum_is_its_own_derivative_along_the_features(variant, channels, dtype, device):
    scene = scenes.make(variant, dtype, channels=channels)

    def derivative(upstream, maps, boxes):
        def gradient(upstream):
            return running.with_gradient(scene.call)(upstream, maps, boxes)[1]

        return running.with_gradient(gradient)(maps, upstream)[1]

    arguments = (scene.upstream, scene.maps, scene.boxes)
    scene.check_output(running.run(device, "eager", derivative, *arguments, launches=3))


@pytest.mark.parametrize("variant", ["pooling", "align"])
def test_third_order(variant, device):
    """Along the maps themselves, the third derivative of sum(y^3) is 6 * sum(y^3)."""
    scene = scenes.make(variant, "float64")

    def derivative(order, scale, features, boxes):
        if order == 0:
            return tf.reduce_sum(scene.call([scale * features], boxes) ** 3)
        with tf.GradientTape() as tape:
            tape.watch(scale)
            lower = derivative(order - 1, scale, features, boxes)
        return tape.gradient(lower, scale)

    third = functools.partial(derivative, 3)
    actual = running.run(device, "eager", third, np.float64(1), scene.maps[0], scene.boxes)
    np.testing.assert_allclose(actual, 6 * np.sum(scene.expected.output**3), rtol=1e-10)


def smooth_scene(variant, dtype="float64", channels=5):
    """Boxes that small binary steps move without rounding, and with no sample crossing a cell."""
    scene = scenes.make(variant, dtype, channels=channels, output_size=(4, 2))
    boxes = np.round(scenes.make(variant, seed=3).boxes * 64) / 64
    boxes[:, 1:] += 1 / 256
    return scene.replace(boxes=boxes)


def box_change(scene, function, direction, step=2**-10):
    def moved(distance):
        return function(scene.replace(boxes=np.float32(scene.boxes + distance * direction)))

    return tf.nest.map_structure(lambda a, b: (a - b) / (2 * step), moved(step), moved(-step))


def per_box(products):
    return products.reshape(len(products), -1).sum(axis=1)


@functools.cache
def numeric_box_gradient(variant, dtype, channels):
    scene = smooth_scene(variant, dtype, channels)
    gradient = np.zeros(scene.boxes.shape)
    for column, direction in list(enumerate(np.eye(gradient.shape[1])))[1:]:
        change = box_change(scene, lambda moved: moved.expected.output, direction)
        gradient[:, column] = per_box(change * scene.upstream.astype(np.float64))
    return gradient


def box_gradient(scene, upstream, boxes, maps):
    call = running.with_gradient(lambda boxes: scene.call(maps, boxes, box_gradients=True))
    return call(upstream, boxes)[1]


def assert_near_differences(actual, numeric):
    """The samples' positions are rounded to float32, which a small step magnifies."""
    np.testing.assert_allclose(actual, numeric, atol=3e-3 * np.abs(numeric).max())


@pytest.mark.parametrize(
    ("dtype", "channels", "mode"),
    [
        *(("float32", 5, mode) for mode in running.MODES),
        *((dtype, channels, "eager") for dtype in scenes.DTYPES for channels in (1, 67, 256)),
    ],
)
@with_box_gradients
def test_box_gradient(variant, dtype, channels, mode, device):
    scene = smooth_scene(variant, dtype, channels)
    function = functools.partial(box_gradient, scene)
    actual = running.run(device, mode, function, scene.upstream, scene.boxes, scene.maps)
    assert actual.dtype == np.float32
    assert_near_differences(actual, numeric_box_gradient(variant, dtype, channels))


@every_mode
@with_box_gradients
def test_gradients_to_features_and_batched_boxes_together(variant, mode, device):
    scene = smooth_scene(variant)
    order = np.argsort(scene.boxes[:, 0], kind="stable").reshape(2, 6)
    both = running.with_gradient(lambda pair: scene.call(*pair, box_gradients=True))
    sources = (scene.maps, scene.boxes[order, 1:])
    _, (map_grads, box_grad) = running.run(device, mode, both, scene.upstream[order], sources)
    scenes.assert_all_close(map_grads, scene.expected.grad_maps)
    assert_near_differences(box_grad, numeric_box_gradient(variant, "float64", 5)[order, 1:])


# These differentiate the portable path twice, which takes seconds to trace and to compile.
through_the_portable_path = pytest.mark.parametrize(
    ("variant", "mode"),
    [
        ("multilevel", "eager"),
        pytest.param("precise", "eager", marks=pytest.mark.slow),
        pytest.param("align_3d", "eager", marks=pytest.mark.slow),
        pytest.param("align_legacy", "graph", marks=pytest.mark.slow),
        pytest.param("align", "xla", marks=pytest.mark.slow),
    ],
)


@through_the_portable_path
def test_forward_mode_along_boxes(variant, mode, device):
    scene = smooth_scene(variant)
    direction = np.sign(random_like(scene.boxes)) * (np.arange(scene.boxes.shape[1]) > 0)

    def derivative(maps, boxes, direction):
        with tf.autodiff.ForwardAccumulator(boxes, direction) as accumulator:
            output = scene.call(maps, boxes, box_gradients=True)
        return accumulator.jvp(output)

    actual = running.run(device, mode, derivative, scene.maps, scene.boxes, direction)
    gradient = numeric_box_gradient(variant, "float64", 5)
    assert_near_differences(per_box(actual * scene.upstream), np.sum(gradient * direction, axis=1))


@through_the_portable_path
def test_second_order_through_boxes(variant, mode, device):
    scene = smooth_scene(variant)
    direction = np.sign(random_like(scene.boxes)) * (np.arange(scene.boxes.shape[1]) > 0)

    def second(direction, upstream, boxes, maps):
        first = running.with_gradient(lambda pair: box_gradient(scene, upstream, *pair))
        return first(direction, (boxes, maps))[1]

    arguments = (direction, scene.upstream, scene.boxes, scene.maps)
    to_boxes, to_maps = running.run(device, mode, second, *arguments)

    def first_order(moved):
        arguments = (scene.upstream, moved.boxes, scene.maps)
        gradient = running.run(device, "eager", functools.partial(box_gradient, scene), *arguments)
        return gradient, moved.expected.grad_maps

    numeric = box_change(scene, first_order, direction)
    tf.nest.map_structure(assert_near_differences, (to_boxes, to_maps), numeric)


@every_variant
def test_boxes_get_no_gradient_by_default(variant):
    scene = scenes.make(variant)
    both = running.with_gradient(lambda pair: scene.call(*pair))
    _, (_, box_grad) = running.run(
        "/CPU:0", "eager", both, scene.upstream, (scene.maps, scene.boxes)
    )
    assert box_grad is None


@every_mode
@scenes.every_method
def test_jacobian(variant, mode, device):
    scene = scenes.make(variant, size=(5, 4), channels=2, output_size=(2, 1), num_boxes=3)

    def jacobian(maps, boxes):
        with tf.GradientTape() as tape:
            tape.watch(maps)
            output = scene.call(maps, boxes)
        return tape.jacobian(output, maps)

    jacobians = running.run(device, mode, jacobian, scene.maps, scene.boxes)
    products = [np.tensordot(scene.upstream, matrix, scene.upstream.ndim) for matrix in jacobians]
    scenes.assert_all_close(products, scene.expected.grad_maps)


def test_jacobian_to_boxes(device):
    scene = smooth_scene("align", channels=1)

    def jacobian(maps, boxes):
        with tf.GradientTape() as tape:
            tape.watch(boxes)
            output = scene.call(maps, boxes, box_gradients=True)
        return tape.jacobian(output, boxes)

    matrix = running.run(device, "eager", jacobian, scene.maps, scene.boxes)
    numeric = numeric_box_gradient("align", "float64", 1)
    assert_near_differences(np.tensordot(scene.upstream, matrix, 4), numeric)


@pytest.mark.parametrize("variant", ["pooling", "align_max", "ps_align"])
def test_whole_hessian(variant, device):
    scene = scenes.make(variant, size=(3, 4), channels=1, output_size=(2, 1), num_boxes=3)

    def derivatives(features, boxes):
        with tf.GradientTape() as tape:
            tape.watch(features)
            (grad,) = loss_gradient(scene, [features], boxes)
        return grad, tape.jacobian(grad, features)

    grad, hessian = running.run(device, "eager", derivatives, scene.maps[0], scene.boxes)
    assert grad.any()
    scenes.assert_close(np.tensordot(hessian, scene.maps[0], 4), grad)


@pytest.mark.parametrize("mode", ["eager", "xla"])
@pytest.mark.parametrize("varying", ["maps", "boxes"])
@scenes.every_method
def test_vectorized_map(variant, varying, mode, device):
    first, second = scenes.make(variant), scenes.make(variant, seed=1)
    pair = [first, first.replace(**{varying: getattr(second, varying)})]
    stacked = tf.nest.map_structure(
        lambda *arrays: np.stack(arrays), *((one.upstream, getattr(one, varying)) for one in pair)
    )

    def each(stacked, maps, boxes):
        def step(item):
            inputs = {"maps": maps, "boxes": boxes, varying: item[1]}
            return running.with_gradient(first.call)(item[0], inputs["maps"], inputs["boxes"])

        return tf.vectorized_map(step, stacked, fallback_to_while_loop=False)

    outputs, grads = running.run(device, mode, each, stacked, first.maps, first.boxes, launches=2)
    for index, scene in enumerate(pair):
        scene.check(outputs[index], [grad[index] for grad in grads])


@pytest.mark.parametrize("variant", ["pooling", "align"])
def test_an_eager_tape_does_not_keep_the_features(variant):
    scene = scenes.make(variant)
    source = tf.constant(scene.maps[0])
    with tf.GradientTape() as tape:
        tape.watch(source)
        features = tf.identity(source)
        output = scene.call([features], scene.boxes)
    reference = weakref.ref(features)
    del features
    assert reference() is None
    scene.check(output.numpy(), [tape.gradient(output, source, scene.upstream).numpy()])
