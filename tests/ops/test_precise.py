"""Precise RoI pooling against numerical integration. The contract suite covers the rest."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

import tensorflow_roi_pooling as roi
from tests.ops import scenes
from tests.support import running

each_implementation = pytest.mark.parametrize("implementation", ["native", "portable"])
PLANE = np.random.default_rng(0).standard_normal((6, 7))


def surface(ys, xs):
    """SciPy's bilinear surface of `PLANE`, with zeros around it, on a grid."""
    grid = np.meshgrid(ys, xs, indexing="ij")
    return ndimage.map_coordinates(PLANE, grid, order=1, mode="grid-constant")


def midpoints(low, high, count=400):
    return low + (np.arange(count) + 0.5) / count * (high - low)


def pool(device, box, size, implementation):
    """The output for one box, and the gradient of its sum to that box."""

    def call(boxes, features):
        return roi.precise_roi_pooling(features, boxes, size, implementation=implementation)

    inputs = (None, np.float32([box]), PLANE[None, :, :, None])
    output, grad = running.run(device, "eager", running.with_gradient(call), *inputs, launches=0)
    return output[0, :, :, 0], grad[0]


@each_implementation
@pytest.mark.parametrize("box", [(1.3, 0.6, 5.2, 4.1), (-2.5, -1.75, 8.5, 7.25), (2, 1, 5, 3)])
def test_a_bin_is_the_mean_of_the_surface(box, implementation, device):
    x1, y1, x2, y2 = box
    fine = surface(midpoints(y1, y2, 2 * 400), midpoints(x1, x2, 3 * 400))
    output, _ = pool(device, box, (2, 3), implementation)
    np.testing.assert_allclose(output, fine.reshape(2, 400, 3, 400).mean((1, 3)), atol=5e-5)


@each_implementation
@pytest.mark.parametrize("box", [(1.3, 0.6, 5.2, 4.1), (-0.5, -1.75, 6.5, 5.25), (2, 1, 5, 3)])
def test_the_box_gradient_comes_from_the_edges(box, implementation, device):
    """Moving an edge adds the surface's mean along it, and dilutes the rest."""
    x1, y1, x2, y2 = box
    ys, xs = midpoints(y1, y2), midpoints(x1, x2)
    mean = surface(ys, xs).mean()
    expected = [
        (mean - surface(ys, [x1]).mean()) / (x2 - x1),
        (mean - surface([y1], xs).mean()) / (y2 - y1),
        (surface(ys, [x2]).mean() - mean) / (x2 - x1),
        (surface([y2], xs).mean() - mean) / (y2 - y1),
    ]
    np.testing.assert_allclose(pool(device, box, 1, implementation)[1], expected, atol=5e-5)


def test_the_box_gradient_is_continuous_across_a_cell(device):
    before, on, after = (
        pool(device, np.add((2, 1, 5, 3), step), (2, 3), "native")[1] for step in (-1e-4, 0, 1e-4)
    )
    np.testing.assert_allclose([before, after], [on, on], atol=2e-3)


@each_implementation
@pytest.mark.parametrize("side", [1e-3, 1e-5, 3e-7])
def test_a_thin_box_gives_the_surface_and_its_slope(side, implementation, device):
    """The thinnest has bins whose two ends are the same float32."""
    x, y = 2.25, 3.5
    output, grad = pool(device, (x, y, x + side, y + side), 4, implementation)
    np.testing.assert_allclose(output, surface([y], [x]).item(), atol=4 * side + 1e-6)
    slopes = [np.diff(surface([y], [2, 3]).ravel()), np.diff(surface([3, 4], [x]).ravel())]
    np.testing.assert_allclose((grad[:2] + grad[2:]) / 16, np.ravel(slopes), atol=5 * side + 1e-5)


@each_implementation
@pytest.mark.parametrize("box", [(2, 1, 2, 4), (1, 3, 4, 3), (4, 1, 2, 3), (4, 4, 1, 1)])
def test_a_box_without_area_gives_nothing(box, implementation, device):
    output, grad = pool(device, box, 2, implementation)
    assert not output.any() and not grad.any()


@each_implementation
def test_a_huge_box_spreads_the_sum_of_the_map(implementation, device):
    output, _ = pool(device, (-(2**30), -(2**20), 2**30, 2**20), 1, implementation)
    np.testing.assert_allclose(output.item(), PLANE.sum() / 2**52, rtol=1e-6)


def test_the_portable_box_gradient_is_the_native_one(device):
    scene = scenes.make("precise", "float64")

    def gradient(implementation):
        def call(boxes, maps):
            return scene.call(maps, boxes, box_gradients=True, implementation=implementation)

        arguments = (scene.upstream, scene.boxes, scene.maps)
        return running.run(device, "eager", running.with_gradient(call), *arguments, launches=0)[1]

    scenes.assert_close(gradient("portable"), gradient("native"))


def test_a_third_derivative_along_one_axis_of_the_boxes_is_refused():
    box = tf.constant([[1.3, 0.6, 5.2, 4.1]])

    def derivative(order):
        if order == 0:
            return roi.precise_roi_pooling(PLANE[None, :, :, None], box, 1)
        with tf.GradientTape() as tape:
            tape.watch(box)
            lower = derivative(order - 1)
        return tape.gradient(lower, box)

    with pytest.raises(NotImplementedError, match=r"precise_roi_pooling: .* second order"):
        derivative(3)
