"""Every op gives the native results in every format, on its own runtime."""

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tensorflow_time_two import time_two
from tensorflow_zero_out import zero_out
from tests.export import models
from tests.portable import cases

EVERY_FORMAT = pytest.mark.parametrize("to", models.FORMATS)
QUICK = {
    "savedmodel": ["pyramid", "ps_pooling"],
    "tflite": ["pooling", "pyramid", "rotated", "precise"],
    "onnx": ["pooling", "align", "align_fixed", "pyramid", "pyramid_pooling"],
}


def _inputs(problem):
    return {"boxes": problem.boxes, **{f"map{i}": x for i, x in enumerate(problem.maps)}}


def _export_with_unknown_sizes(folder, problem, to, **options):
    def serve(boxes, **maps):
        return {"crops": problem.call([maps[name] for name in sorted(maps)], boxes, "native")}

    inputs = _inputs(problem)
    shapes = {name: [None] * (x.ndim - 1) + [x.shape[-1]] for name, x in inputs.items()}
    models.save(folder, serve, models.specs_of(inputs, **shapes))
    return models.exported(folder, to, **options)


def _check(run, problem, tolerance=1e-5):
    expected = {"crops": problem.expected().astype(problem.maps[0].dtype)}
    models.assert_same(run(**_inputs(problem)), expected, tolerance)


def _roi_nodes(path):
    graph = pytest.importorskip("onnx").load(path).graph
    return [node.op_type for node in graph.node if "Roi" in node.op_type]


@pytest.mark.parametrize(
    ("to", "variant"),
    [
        pytest.param(to, variant, marks=() if variant in QUICK[to] else pytest.mark.slow)
        for to in models.FORMATS
        for variant in cases.VARIANTS
    ],
)
def test_ops_with_bad_boxes_and_unknown_sizes(to, variant, tmp_path):
    problem = cases.with_bad_boxes(cases.make(variant, num_boxes=20))
    problem.boxes[-1, 1:5] = 20, 20, 5, 30  # Inverted on one axis.
    problem.boxes[-2, 1:5] = 20, 20, 20, 20
    path = _export_with_unknown_sizes(tmp_path / "model", problem, to)
    run = models.load(path)
    smaller = [np.ascontiguousarray(features[:, :5, :3]) for features in problem.maps]
    _check(run, problem)
    _check(run, problem._replace(maps=smaller, boxes=problem.boxes[:1]))
    _check(run, problem._replace(boxes=problem.boxes[:0]))
    if to == "onnx":
        nodes = {"pooling": ["MaxRoiPool"], "pyramid": ["RoiAlign"] * 2}
        nodes["align"] = nodes["align_fixed"] = ["RoiAlign"]
        nodes["pyramid_fixed"], nodes["pyramid_pooling"] = nodes["pyramid"], nodes["pooling"] * 2
        assert _roi_nodes(path) == nodes.get(variant, [])


@pytest.mark.parametrize(
    ("to", "options"), [("tflite", {}), ("onnx", {"roi_nodes": False})], ids=["tflite", "onnx"]
)
def test_the_portable_path_survives_nan_features_and_huge_boxes(to, options, tmp_path):
    problem = cases.make("pooling", num_boxes=800)  # More than one block.
    problem.maps[0][:, 3, 4, 0], problem.maps[0][..., 1] = np.nan, np.finfo(np.float32).min
    problem.boxes[0, 1:] = 0, 0, 1e30, 1e30
    path = _export_with_unknown_sizes(tmp_path / "model", problem, to, **options)
    _check(models.load(path), problem, tolerance=0)
    assert to != "onnx" or not _roi_nodes(path)


@pytest.mark.parametrize("variant", ["pooling", "align"])
def test_onnx_nodes_give_nan_for_boxes_that_would_exhaust_the_runtime(variant, tmp_path):
    problem = cases.make(variant, num_boxes=3)
    run = models.load(_export_with_unknown_sizes(tmp_path / "model", problem, "onnx"))
    expected = problem.expected().astype(np.float32)
    expected[:2], problem.boxes[:2, 1:] = np.nan, [[0, 0, 1e9, 1e9], [-3e38, 0, 3e38, 30]]
    models.assert_same(run(**_inputs(problem)), {"crops": expected})


@EVERY_FORMAT
def test_forms_of_boxes_and_layouts(to, tmp_path):
    problem = cases.make("align", num_boxes=6)
    inputs = {
        "planes": np.ascontiguousarray(problem.maps[0].transpose(0, 3, 1, 2)),
        "boxes": problem.boxes[:, 1:] / 50,
        "images": np.int64([1, 0, -1, 1, 0, 0]),
    }

    def serve(planes, boxes, images):
        options = {"data_format": "NCHW", "box_format": "rel_yxyx", "implementation": "native"}
        dense = tf.reshape(boxes, [2, 3, 4])
        return {
            "dense": roi.roi_align(planes, dense, (2, 3), aligned=False, **options),
            "indexed": roi.roi_pooling(
                planes, boxes, 2, box_indices=images, validate_boxes=True, **options
            ),
        }

    native = models.save(tmp_path / "model", serve, models.specs_of(inputs))
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**inputs), native(**inputs))


@pytest.mark.parametrize(
    "to", ["tflite", *(pytest.param(to, marks=pytest.mark.slow) for to in ("savedmodel", "onnx"))]
)
def test_crops_of_volumes(to, tmp_path):
    random = np.random.default_rng(0)
    inputs = {
        "volumes": random.standard_normal((2, 4, 5, 6, 3), np.float32),
        "boxes": np.float32(random.uniform(-0.2, 1.2, (7, 6))),
        "images": np.int32([1, 0, -1, 1, 0, 0, 1]),
        "size": np.int32([3, 1, 4]),
    }

    def serve(volumes, boxes, images, size):
        return {
            "fixed": roi.crop_and_resize_3d(volumes, boxes, images, (2, 4, 3), "trilinear", 2.5),
            "sized": roi.crop_and_resize_3d(volumes, boxes, images, size, "nearest"),
        }

    shapes = {"volumes": [2, None, None, None, 3], "boxes": [None, 6], "images": [None]}
    native = models.save(tmp_path / "model", serve, models.specs_of(inputs, **shapes))
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**inputs), native(**inputs))


@EVERY_FORMAT
def test_padding_levels_strides_and_scales(to, tmp_path):
    problem = cases.make("pyramid", num_boxes=6)
    inputs = {
        "fine": problem.maps[0],
        "coarse": problem.maps[1],
        "boxes": problem.boxes[:, 1:].reshape(2, 3, 4),
        "labels": np.int32([[1, -1, 0], [0, 7, 7]]),
        "shift": np.int32([[0, 0, 0], [-9, 0, 0]]),
        "scale": np.float32([0.3, 0.2]),
    }

    def serve(fine, coarse, boxes, labels, shift, scale):
        padded = {"boxes": boxes, "labels": labels}
        rule = {"strides": {"b": 7, "a": 3}, "canonical_size": 60, "box_format": "center_yxhw"}
        chosen = roi.assign_levels(padded, **rule)
        levels = tf.maximum(1 - chosen + shift, -1)
        pyramid = {"b": coarse, "a": fine}
        return {
            "chosen": chosen,
            "crops": roi.multilevel_roi_align(pyramid, padded, 2, levels=levels, **rule),
            "axes": roi.roi_pooling(fine, boxes * scale[0], 2, spatial_scale=(0.9, 0.6)),
            "scaled": roi.roi_align(fine, boxes, 2, spatial_scale=scale, box_format="xywh"),
        }

    sizes = {name: [2, None, None, 12] for name in ("fine", "coarse")}
    native = models.save(tmp_path / "model", serve, models.specs_of(inputs, **sizes))
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**inputs), native(**inputs))

    swapped = {**inputs, "fine": inputs["coarse"], "coarse": inputs["fine"]}
    if to == "savedmodel":
        with pytest.raises(tf.errors.InvalidArgumentError, match="finest map to the coarsest"):
            run(**swapped)
    else:  # These formats have no assertions.
        assert np.isnan(run(**swapped)["crops"][0, 0]).all()


@pytest.mark.parametrize(
    ("to", "dtype"),
    [
        ("savedmodel", tf.bfloat16),
        ("tflite", tf.float16),
        ("onnx", tf.float16),
        pytest.param("onnx", tf.float64, marks=pytest.mark.slow),
    ],
)
def test_other_dtypes(to, dtype, tmp_path):
    def serve(features, boxes):
        crops = models.case_a(tf.cast(features, dtype), boxes)["crops"]
        return {"crops": tf.cast(crops, tf.float32)}

    models.save(tmp_path / "model", serve, models.specs_of(models.CASE_A))
    run = models.load(models.exported(tmp_path / "model", to))
    np.testing.assert_array_equal(run(**models.CASE_A)["crops"], models.CASE_A_RESULT)


@EVERY_FORMAT
def test_maps_of_bytes_and_bools(to, tmp_path):
    def serve(features, boxes):
        small, large = tf.cast(features, tf.uint8), features >= 32
        return {
            "bytes": roi.roi_align(small, boxes, 2, sampling_ratio=2),
            "bools": roi.roi_align(large, boxes, 1, sampling_ratio=2),
            "crops": roi.crop_and_resize(large, [[0.0, 0, 1, 1]], [0], 1),
        }

    models.save(tmp_path / "model", serve, models.specs_of(models.CASE_A, boxes=[None, 5]))
    half = np.full((1, 1, 1, 1), 0.5, np.float32)
    expected = {"bytes": np.float32(models.CASE_A_RESULT), "bools": half, "crops": half}
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**models.CASE_A), expected)


@pytest.mark.parametrize(
    "to", ["savedmodel", "tflite", pytest.param("onnx", marks=pytest.mark.slow)]
)
def test_argmax_and_the_template_ops(to, tmp_path):
    def serve(features, boxes):
        crops, argmax = roi.roi_pooling(features, boxes, 2, return_argmax=True)
        return {"crops": time_two(crops), "argmax": argmax, "first": zero_out(argmax)}

    native = models.save(tmp_path / "model", serve, models.specs_of(models.CASE_A))
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**models.CASE_A), native(**models.CASE_A))


@pytest.mark.parametrize(
    ("to", "variant", "num_boxes", "tolerance"),
    [
        ("savedmodel", "pooling", 9, 1e-4),
        pytest.param("savedmodel", "pyramid", 9, 1e-4, marks=pytest.mark.slow),
        pytest.param("savedmodel", "align_max", 9, 1e-4, marks=pytest.mark.slow),
        pytest.param("savedmodel", "precise", 9, 1e-4, marks=pytest.mark.slow),
        pytest.param("savedmodel", "volume", 9, 1e-4, marks=pytest.mark.slow),
        pytest.param("tflite", "align", 9, 1e-4, marks=pytest.mark.slow),
        pytest.param("tflite", "align", 2000, 1e-3, marks=pytest.mark.slow),
    ],
)
def test_a_signature_that_computes_gradients(to, variant, num_boxes, tolerance, tmp_path):
    problem = cases.make(variant, num_boxes=num_boxes)
    options = {"box_gradients": True} if variant in ("pyramid", "precise", "volume") else {}

    def serve(boxes, **maps):
        sources = [maps[name] for name in sorted(maps)]
        with tf.GradientTape() as outer:
            outer.watch(sources)
            with tf.GradientTape() as inner:
                inner.watch([*sources, boxes])
                loss = problem.call(sources, boxes, "native", **options) ** 2
            first, to_boxes = inner.gradient(loss, [sources, boxes])
        results = [*first, *outer.gradient(first, sources), *([to_boxes] if options else [])]
        return {f"gradient{i}": result for i, result in enumerate(results)}

    inputs = _inputs(problem)
    native = models.save(tmp_path / "model", serve, models.specs_of(inputs))
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**inputs), native(**inputs), tolerance)
