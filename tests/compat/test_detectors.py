"""The stand-ins for Model Garden, the Object Detection API and matterport's Mask R-CNN."""

import json
import operator

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tensorflow_roi_pooling import compat
from tensorflow_roi_pooling.compat import matterport, model_garden, object_detection
from tensorflow_roi_pooling.python.ops import native, runtime
from tests.compat import modes
from tests.support import conformance, crop_oracle, running


@pytest.fixture(params=["native", "portable"])
def implementation(request, monkeypatch):
    """The originals have no such argument, so this acts as a build without kernels does."""
    if request.param == "portable":
        monkeypatch.setattr(runtime, "use_native", lambda *_: False)
        monkeypatch.setattr(native, "can_take_directly", lambda *_: False)
    return request.param


def differentiated(function):
    """Turns f(maps, boxes) into g(upstream, boxes, *maps), which gives f and each gradient."""

    def results(upstream, *sources):
        if not tf.compat.v1.executing_eagerly_outside_functions():
            output = function(list(sources[1:]), sources[0])
            return [output, *tf.gradients(output, sources, upstream, unconnected_gradients="zero")]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = function(list(sources[1:]), sources[0])
        return [output, *tape.gradient(output, sources, upstream, unconnected_gradients="zero")]

    return results


def recorded_call(data):
    name, kwargs = str(data["function"]), json.loads(str(data["kwargs"]))
    function = operator.attrgetter(name)(compat)
    if "map_levels" in data:
        keys = [str(level) for level in data["map_levels"]]
        # Coarsest first, as Model Garden's decoder leaves them.
        return lambda maps, boxes: function(
            dict(zip(keys[::-1], maps[::-1], strict=True)), boxes, **kwargs
        )
    if "box_levels" in data:
        return lambda maps, boxes: function(maps, boxes, data["box_levels"], **kwargs)
    return lambda maps, boxes: function([boxes, data["image_meta"], *maps], **kwargs)


def check_recorded(name, mode, device):
    data = conformance.read(name, conformance.DETECTORS)
    arrays = [data["grad_output"], data["boxes"], *conformance.numbered(data, "features")]
    output, grad_boxes, *grad_maps = mode(differentiated(recorded_call(data)), arrays, device)
    np.testing.assert_allclose(output, data["output"], 1e-3, 1e-3)
    for actual, expected in zip(
        grad_maps, conformance.numbered(data, "grad_features"), strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-3)
    if "grad_boxes" in data:
        np.testing.assert_allclose(grad_boxes, data["grad_boxes"], 1e-3, 1e-3)
    elif "image_meta" in data:
        assert not grad_boxes.any()


def paths_and_modes(*chosen):
    """The portable path takes seconds to trace and to compile."""
    return pytest.mark.parametrize(
        ("implementation", "mode"),
        [("native", mode) for mode in chosen]
        + [
            pytest.param("portable", mode, marks=() if mode is modes.eager else pytest.mark.slow)
            for mode in chosen
        ],
        indirect=["implementation"],
    )


@paths_and_modes(modes.eager, modes.xla)
@pytest.mark.parametrize("name", conformance.names(conformance.DETECTORS))
def test_recorded_results(name, mode, implementation, device):
    check_recorded(name, mode, device)


@paths_and_modes(modes.unknown_shapes, modes.session)
@pytest.mark.parametrize("name", conformance.names(conformance.DETECTORS)[1::4])
def test_recorded_results_in_graphs(name, mode, implementation, device):
    check_recorded(name, mode, device)


def make_maps(sizes, channels):
    random = np.random.default_rng(0)
    return [random.standard_normal((2, *size, channels)).astype(np.float32) for size in sizes]


def make_boxes(scale=1):
    """Some are inverted, and some reach far outside."""
    random = np.random.default_rng(1)
    near = random.uniform(-0.3, 1.1, (2, 20, 2))
    far = near + np.exp(random.uniform(-4, 0.5, (2, 20, 1))) * random.choice(
        [1, 1.3, 0.8, -1], (2, 20, 2)
    )
    return (np.concatenate([near, far], 2) * scale).astype(np.float32)


def check_with_oracle(device, function, method, maps, boxes, size, **options):
    rows = np.column_stack([np.repeat([0, 1], boxes.shape[1]), boxes.reshape(-1, 4)])
    shape = (*boxes.shape[:2], *size, maps[0].shape[3])
    upstream = np.random.default_rng(2).standard_normal(shape).astype(np.float32)
    expected = crop_oracle.evaluate(
        method, maps, rows, upstream.reshape(-1, *shape[2:]), size, **options
    )
    output, grad_boxes, *grad_maps = modes.eager(
        differentiated(function), [upstream, boxes, *maps], device
    )
    smooth = expected.is_smooth
    assert smooth.mean() > 0.8
    for actual, wanted in [
        (output, expected.output.reshape(shape)),
        (grad_boxes.reshape(-1, 4)[smooth], expected.grad_boxes[smooth, 1:]),
        *zip(grad_maps, expected.grad_maps, strict=True),
    ]:
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5 * max(np.abs(wanted).max(), 10))


@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize("finest", [(27, 45), (3, 40)])
def test_model_garden_on_maps_that_are_rounded_up(device, implementation, finest, channels):
    maps = make_maps([-(-np.array(finest) // 2**n) for n in range(3)], channels)

    def extract(maps, boxes):
        features = {"P5": maps[2], "P3": maps[0], "P4": maps[1]}
        return model_garden.multilevel_crop_and_resize(features, boxes, 5, 0.25)

    options = {"strides": (8, 16, 32), "sample_offset": 0.25}
    check_with_oracle(
        device, extract, crop_oracle.MODEL_GARDEN, maps, make_boxes(400), (5, 5), **options
    )


def test_model_garden_s_levels_have_no_margin(device, implementation):
    features = {level: np.full((1, 2, 2, 1), level, np.float32) for level in range(1, 8)}
    sides = np.float32([0, 56, 112, 224, 448, 896, 1792])
    sides = np.concatenate([sides, sides * np.float32(1 - 5e-7)])
    with tf.device(device):
        crops = model_garden.multilevel_crop_and_resize(
            features, (sides[:, None] * [0, 0, 1, 1])[None], 1
        )
    np.testing.assert_allclose(np.ravel(crops), [1, 2, 3, 4, 5, 6, 7, 1, 1, 2, 3, 4, 5, 6], 1e-6)


SIZES = [(5, 4), (12, 17), (1, 9)]  # In no order.
LEVELS = np.random.default_rng(3).integers(-1, 3, (2, 20))


@pytest.mark.parametrize("channels", [3, 20])
@pytest.mark.parametrize(("samples", "corners", "value"), [((2, 3), False, 1.5), ((1, 2), True, 0)])
def test_object_detection_s_align(device, implementation, samples, corners, value, channels):
    def extract(maps, boxes):
        return object_detection.multilevel_roi_align(
            maps, boxes, LEVELS % 2, (3, 4), *samples, corners, value
        )

    options = dict(zip(["sampling_ratio", "sampling_ratio_x"], samples, strict=True))
    options |= {
        "levels": LEVELS.ravel() % 2,
        "align_corners": corners,
        "extrapolation_value": value,
    }
    maps = make_maps(SIZES, channels)
    check_with_oracle(
        device, extract, crop_oracle.OBJECT_DETECTION, maps, make_boxes(), (3, 4), **options
    )


def test_object_detection_s_native_crops(device, implementation):
    def extract(maps, boxes):
        return object_detection.multilevel_native_crop_and_resize(maps, boxes, LEVELS, (3, 4))

    maps = make_maps(SIZES, 5)
    check_with_oracle(
        device, extract, crop_oracle.CROP, maps, make_boxes(), (3, 4), levels=LEVELS.ravel()
    )


@pytest.mark.parametrize("mode", [modes.eager, modes.xla, modes.session])
@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (np.float32([1, 0, 0.5, 2, np.nan, -3]), [7, 5, 0, 0, 0, 0]),
        (np.int64([1, 0, 2, 2**32, -1, -2]), [7, 5, 0, 0, 0, 0]),
        (np.uint8([1, 0, 2, 255, 0, 1]), [7, 5, 0, 0, 5, 7]),
    ],
)
def test_native_crops_take_any_level_and_give_zeros_without_a_map(levels, expected, mode, device):
    def extract(levels):
        boxes = np.tile(BOX, (1, 6, 1))
        return object_detection.multilevel_native_crop_and_resize(
            [5 * MAP, 7 * MAP], boxes, levels, 1
        )

    np.testing.assert_allclose(mode(extract, [levels[None]], device).ravel(), expected, 1e-6)


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("native_crop_and_resize", crop_oracle.CROP, {}),
        ("matmul_crop_and_resize", crop_oracle.OBJECT_DETECTION, {"extrapolation_value": -2.0}),
    ],
)
def test_without_levels_object_detection_takes_the_first_map(device, name, method, options):
    single, several = (getattr(object_detection, each) for each in (name, f"multilevel_{name}"))
    for extract in (
        lambda maps, boxes: single(maps[0], boxes, (3, 4), **options),
        lambda maps, boxes: several(maps, boxes, None, (3, 4), **options),
    ):
        maps, boxes = make_maps(SIZES, 5), make_boxes()
        check_with_oracle(
            device, extract, method, maps, boxes, (3, 4), align_corners=True, **options
        )


def test_matterport_gives_a_box_without_area_the_finest_map(device):
    maps = [np.full((1, 2, 2, 1), level, np.float32) for level in (2, 3, 4, 5)]
    boxes = np.float32([[[0, 0, 0, 0], [1, 0, 0, 1], [0, 0, 0.22, 0.22], [0, 0, 1, 1]]])
    with tf.device(device):
        crops = matterport.pyramid_roi_align([boxes, [[0, 0, 0, 0, 1024, 1024]], *maps], (1, 1))
    np.testing.assert_allclose(np.ravel(crops), [2, 2, 4, 5], 1e-6)


def matterport_levels(boxes, height, width):
    """The original's arithmetic in float32, with its logarithm rounded correctly."""
    sides = boxes[..., 2:] - boxes[..., :2]
    unit = np.float32(224) / np.sqrt(np.float32(height) * np.float32(width))
    ratio = np.sqrt(sides[..., 0] * sides[..., 1]) / unit
    octaves = np.log(ratio, dtype=np.float64).astype(np.float32) / np.float32(np.log(2))
    return np.clip(4 + np.round(octaves), 2, 5)


@paths_and_modes(modes.eager, modes.xla)
@pytest.mark.parametrize("size", [(1024, 1024), (800, 1344)])
def test_matterport_s_levels_change_where_the_original_s_do(size, mode, implementation, device):
    """Each box is within rounding of half an octave, as an anchor of 224 x 448 is."""
    heights = np.float32([56, 112, 224])[:, None] / np.float32(size[0])
    widths = np.float32([112, 224, 448])[:, None] / np.float32(size[1])
    widths = widths * (1 + np.arange(-8, 9, dtype=np.float32) * np.float32(2**-23))
    boxes = np.stack(np.broadcast_arrays(0, 0, heights, widths), -1).reshape(1, -1, 4)
    boxes, meta = np.float32(boxes), np.float32([[7, 1, 1, 3, *size, 3]])
    maps = [np.full((1, 2, 2, 1), level, np.float32) for level in (2, 3, 4, 5)]
    crops = mode(
        lambda *inputs: matterport.pyramid_roi_align(inputs, 1), [boxes, meta, *maps], device
    )
    expected = matterport_levels(boxes[0], *size)
    assert [len(set(row)) for row in expected.reshape(3, -1)] == [2, 2, 2]
    np.testing.assert_allclose(crops.ravel(), expected, 1e-6)


@pytest.mark.parametrize("mode", [modes.eager, modes.unknown_shapes])
def test_matterport_takes_an_empty_batch(mode, implementation, device):
    arrays = [np.zeros(shape, np.float32) for shape in [(0, 5, 4), (0, 6), *[(0, 4, 4, 3)] * 4]]
    crops = mode(lambda *inputs: matterport.pyramid_roi_align(inputs, 2), arrays, device)
    assert crops.shape == (0, 5, 2, 2, 3)


@pytest.mark.parametrize("mode", [modes.eager, modes.unknown_shapes])
@pytest.mark.parametrize("shape", [(6,), (1, 5), (0, 6), (1, 1, 6)])
def test_matterport_needs_the_size_of_an_image(shape, mode, implementation, device):
    arrays = [BOX, np.ones(shape, np.float32), *[MAP] * 4]
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="image_meta must have"):
        mode(lambda *inputs: matterport.pyramid_roi_align(inputs, 2), arrays, device)


def test_matterport_is_one_op_and_nothing_else():
    specs = [tf.TensorSpec(shape) for shape in [(2, 5, 4), (2, 93), *[(2, 8, 8, 3)] * 4]]
    extract = tf.function(lambda inputs: matterport.pyramid_roi_align(inputs, (7, 7)))
    types = [op.type for op in extract.get_concrete_function(specs).graph.get_operations()]
    assert types == [*["Placeholder"] * 6, "TfRoiExtract", "Identity"]


def every_function(maps, boxes):
    return [
        model_garden.multilevel_crop_and_resize({"2": maps, "3": maps}, boxes * 30, 2),
        object_detection.matmul_crop_and_resize(maps, boxes, (2, 2)),
        object_detection.native_crop_and_resize(maps, boxes, (2, 2)),
        matterport.pyramid_roi_align([boxes, np.full((2, 6), 512), *[maps] * 4], (2, 2)),
    ]


def test_each_is_one_op_in_the_dtype_of_the_original():
    specs = tf.TensorSpec([2, None, None, 3], tf.float16), tf.TensorSpec([2, 5, 4])
    traced = tf.function(every_function).get_concrete_function(*specs)
    assert [output.dtype for output in traced.outputs] == [tf.float16] * 2 + [tf.float32] * 2
    assert [output.shape for output in traced.outputs] == [(2, 5, 2, 2, 3)] * 4
    assert [op.type for op in traced.graph.get_operations() if "Roi" in op.type] == [
        "TfRoiExtract"
    ] * 4


def test_a_box_gradient_that_nothing_asks_for_is_pruned(device):
    maps, boxes = tf.constant(make_maps([(8, 8)], 3)[0]), tf.constant(make_boxes())

    @tf.function
    def gradient(maps, boxes):
        return tf.gradients(every_function(maps, boxes), maps)

    with tf.device(device):
        tf.summary.trace_on(graph=True)
        gradient(maps, boxes)
        graphs = context.context().export_run_metadata().function_graphs
        tf.summary.trace_off()
    ops = {node.op for graph in graphs for part in graph.partition_graphs for node in part.node}
    assert "TfRoiFeatureGrad" in ops
    assert "TfRoiBoxGrad" not in ops


@running.needs_xla
def test_a_keras_model_trains_through_them(device):
    with tf.device(device):
        image, boxes = keras.Input((8, 8, 3), 2), keras.Input((20, 4), 2)
        extract = keras.layers.Lambda(lambda inputs: tf.add_n(every_function(*inputs)))
        model = keras.Model([image, boxes], extract([keras.layers.Conv2D(2, 1)(image), boxes]))
        model.compile(keras.optimizers.SGD(1e-3), "mse", jit_compile=True)
        inputs = [*make_maps([(8, 8)], 3), make_boxes().clip(0, 1)]
        losses = [model.train_on_batch(inputs, np.zeros((2, 20, 2, 2, 2))) for _ in range(3)]
    assert losses[2] < losses[1] < losses[0]


MAP, BOX = np.ones((1, 4, 4, 1), np.float32), np.float32([[[0, 0, 1, 1]]])
GARDEN, ALIGN = model_garden.multilevel_crop_and_resize, object_detection.multilevel_roi_align
MATMUL, NATIVE = object_detection.matmul_crop_and_resize, object_detection.native_crop_and_resize
PYRAMID, META = matterport.pyramid_roi_align, np.full((1, 6), 512)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (GARDEN, ([MAP], BOX), "features must be a dict"),
        (GARDEN, ({}, BOX), "must be consecutive levels"),
        (GARDEN, ({"2": MAP, "4": MAP}, BOX), "must be consecutive levels"),
        (GARDEN, ({"2": MAP, "P2": MAP}, BOX), "must be consecutive levels"),
        (GARDEN, ({"2": MAP, "top": MAP}, BOX), "must be consecutive levels"),
        (GARDEN, ({"2": MAP[:, :2], "3": MAP}, BOX), "from the finest map to the coarsest"),
        (GARDEN, ({"2": MAP}, BOX[0]), r"boxes must have shape \[batch, boxes_per_image, 4\]"),
        (GARDEN, ({"2": MAP}, BOX, 7, np.nan), "sample_offset must be finite"),
        (ALIGN, (MAP, BOX, None, (2, 2)), "features must be a list"),
        (ALIGN, ([], BOX, None, (2, 2)), "features must hold 1 to 8 maps"),
        (ALIGN, ([MAP], BOX, None, (2, 2), 0), "num_samples_per_cell_y must be from 1 to 256"),
        (ALIGN, ([MAP], BOX, [[1]], (2, 2)), r"level in row 0 of levels must be in \[0, 1\)"),
        (matterport.pyramid_roi_align, ([BOX, MAP], (2, 2)), "inputs must be .* got 2 items"),
        (
            PYRAMID,
            ([BOX, META, *[MAP] * 4], (2, 0)),
            "^matterport.pyramid_roi_align: pool_shape must",
        ),
        (
            PYRAMID,
            ([BOX, META, *[MAP] * 4], (2, 2, 2)),
            "^matterport.pyramid_roi_align: pool_shape",
        ),
        (MATMUL, (MAP, BOX, (2, 0)), "^object_detection.matmul_crop_and_resize: crop_size must"),
        (NATIVE, (MAP[0], BOX, (2, 2)), "^object_detection.native_crop_and_resize: image must"),
        (
            ALIGN,
            ([MAP], BOX, [0], (2, 2)),
            "^object_detection.multilevel_roi_align: box_levels must",
        ),
        (
            compat.deepsense.roi_pooling,
            (MAP, [[0] * 5], 0, 2),
            "^deepsense.roi_pooling: pool_height",
        ),
    ],
)
def test_wrong_arguments(function, arguments, message):
    errors = (TypeError, ValueError, tf.errors.InvalidArgumentError)
    with tf.device("/CPU:0"), pytest.raises(errors, match=message):
        function(*arguments)
