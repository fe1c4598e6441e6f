"""Exports of `nms` and of TensorFlow's suppressions, index for index."""

import collections

import numpy as np
import pytest
import tensorflow as tf

import tensorflow_roi_pooling as roi
from tests.export import models
from tests.nms import scenes
from tests.nms.scenes import Scene

TARGETS = {
    "savedmodel": ("savedmodel", {}),
    "no_xla": ("savedmodel", {"xla": False}),
    "tflite": ("tflite", {}),
    "onnx": ("onnx", {}),
}


def exported(folder, target):
    to, options = TARGETS[target]
    return models.exported(folder / "model", to, **options)


def ops_of(path):
    """How many of each op a converted model has."""
    if path.suffix == ".onnx":
        nodes = pytest.importorskip("onnx").load(path).graph.node
        return collections.Counter(node.op_type for node in nodes)
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes())
    names = {code: name for name, code in vars(schema.BuiltinOperator).items()}
    codes = [names[code.builtinCode] for code in model.operatorCodes]
    return collections.Counter(codes[op.opcodeIndex] for x in model.subgraphs for op in x.operators)


def named(detections):
    """ONNX would rename an output that has an input's name."""
    return {f"kept_{name}": value for name, value in detections._asdict().items()}


def check(run, arrays, options, **fed):
    found = run(**arrays, **fed)
    Scene(arrays, options | fed).check([found[f"kept_{name}"] for name in roi.Detections._fields])


def cases(quick):
    return [
        pytest.param(target, form, marks=() if form == quick[target] else pytest.mark.slow)
        for target in TARGETS
        for form in scenes.FORMS
    ]


@pytest.mark.parametrize(
    ("target", "form"),
    cases(
        {
            "savedmodel": "own_boxes",
            "no_xla": "classes",
            "tflite": "shared_boxes",
            "onnx": "classes",
        }
    ),
)
def test_any_sizes_and_thresholds(target, form, tmp_path):
    def inputs(seed):
        rng = np.random.default_rng(seed)
        sizes = rng.integers([3, 40, 4]) + (seed > 5)
        arrays = scenes.make_arrays(rng, form, *sizes, odd=seed % 2)
        arrays["box_mask"] = rng.random(sizes[:2]) < 0.9
        return arrays, {
            "iou_threshold": np.array(rng.choice([*scenes.THRESHOLDS, -1, np.nan]), np.float32),
            "score_threshold": np.array(rng.choice([-np.inf, 0, 0.25]), np.float32),
            "max_per_class": np.array(rng.choice([0, 2, 3, 99, 99, 99]), np.int32),
        }

    def serve(**tensors):
        return named(roi.nms(**tensors, max_output_size=20))

    arrays, fed = inputs(9)
    specs = scenes.without_sizes(arrays | fed)
    specs["boxes"] = tf.TensorSpec([*specs["boxes"].shape[:-1], 4], name="boxes")
    models.save(tmp_path / "model", serve, specs)
    run = models.load(exported(tmp_path, target))
    for seed in range(80):
        arrays, fed = inputs(seed)
        check(run, arrays, {"max_output_size": 20}, **fed)


def save(folder, arrays, options, **shapes):
    def serve(**tensors):
        return named(roi.nms(**tensors, **options))

    models.save(folder / "model", serve, models.specs_of(arrays, **shapes))


@pytest.mark.parametrize(
    ("target", "op"), [("tflite", "NON_MAX_SUPPRESSION_V4"), ("onnx", "NonMaxSuppression")]
)
def test_the_runtime_s_own_op_in_a_graph_that_does_not_grow(target, op, tmp_path):
    sizes, options = [], {"max_output_size": 30, "box_format": "xywh"}
    for classes in (1, 3, 90):
        arrays = scenes.make_arrays(np.random.default_rng(0), "shared_boxes", 1, 50, classes)
        save(folder := tmp_path / str(classes), arrays, options)
        check(models.load(path := exported(folder, target)), arrays, options)
        ops = ops_of(path)
        assert (ops[op], ops["CUSTOM"], ops["Loop"]) == (1, 0, 0)
        assert ops["WHILE"] == (target == "tflite" and classes > 1)
        sizes.append(ops.total())
    assert sizes[1] == sizes[2]


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_soft_suppression(target, tmp_path):
    arrays = scenes.make_arrays(
        np.random.default_rng(0), "own_boxes", 2, 12, 3, soft=True, odd=True
    )
    options = {"max_output_size": 40, "soft_sigma": 0.3}
    save(tmp_path, arrays, options, boxes=[None, None, None, 4], scores=[None] * 3)
    check(models.load(exported(tmp_path, target)), arrays, options)


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_the_last_place_of_an_iou_decides(target, tmp_path):
    def serve(boxes, threshold):
        return {"count": roi.nms(boxes, [2.0, 1], 2, iou_threshold=threshold).count}

    pairs, ious = scenes.make_pairs()
    models.save(
        tmp_path / "model", serve, models.specs_of({"boxes": pairs[0], "threshold": ious[0]})
    )
    run = models.load(exported(tmp_path, target))
    for pair, iou in zip(pairs, ious, strict=True):
        thresholds = (iou, np.nextafter(iou, np.float32(0)))
        assert [run(boxes=pair, threshold=np.array(x))["count"] for x in thresholds] == [2, 1]


def stock_suppressions(image, boxes, scores):
    """`image` is `tf.image` or its stand-in. The combined op leaves the order of ties open."""
    one = (boxes[0], tf.round(scores[0, :, 0] * 4), 12)
    combined = image.combined_non_max_suppression(boxes[:, :, None] / 8, scores, 4, 10, 0.25, 0.1)
    return combined._asdict() | {
        "indices": image.non_max_suppression(*one),
        "kept_scores": image.non_max_suppression_with_scores(*one, 0.25)[1],
    }


STOCK_INPUTS = {
    "boxes": scenes.make_boxes(np.random.default_rng(0), 2, 30),
    "scores": scenes.make_scores(np.random.default_rng(0), 2, 30, 3, distinct=True),
}


@pytest.mark.parametrize("to", models.FORMATS)
def test_a_stock_model(to, tmp_path):
    specs = models.specs_of(STOCK_INPUTS, boxes=[None, None, 4], scores=[None, None, 3])
    original = models.save(tmp_path / "model", lambda **x: stock_suppressions(tf.image, **x), specs)
    path = models.exported(tmp_path / "model", to)
    models.assert_same(models.load(path)(**STOCK_INPUTS), original(**STOCK_INPUTS), 0)
    assert to != "savedmodel" or "CombinedNonMaxSuppression" not in models.ops_of(path)


@pytest.mark.parametrize("to", models.FORMATS)
def test_the_stand_ins(to, tmp_path):
    def serve(boxes, scores):
        image, most = roi.compat.tf_image, tf.shape(boxes)[1]
        padded = image.non_max_suppression_padded(boxes, scores[..., 0], 9, 0.5, 0.1, True)
        every = image.non_max_suppression(boxes[0], scores[0, :, 0], most)
        return {"padded": padded[0], "valid": padded[1], "every": every}

    specs = models.specs_of(STOCK_INPUTS, boxes=[2, None, 4], scores=[2, None, 3])
    original = models.save(tmp_path / "model", serve, specs)
    run = models.load(models.exported(tmp_path / "model", to))
    models.assert_same(run(**STOCK_INPUTS), original(**STOCK_INPUTS), 0)


def test_a_stock_model_moves_to_the_kernels_and_compiles(tmp_path):
    def serve(boxes, scores):
        one = {"boxes": boxes[0], "scores": scores[0, :, 0], "max_output_size": 12}
        limits = {"iou_threshold": 0.3, "score_threshold": 0.5, "pad_to_max_output_size": True}
        raw = [
            tf.raw_ops.NonMaxSuppression(**one, iou_threshold=0.1),
            tf.raw_ops.NonMaxSuppressionV2(**one, iou_threshold=0.2),
            *tf.raw_ops.NonMaxSuppressionV4(**one, **limits),
            *tf.raw_ops.NonMaxSuppressionV5(**one, **limits, soft_nms_sigma=0.1),
        ]
        return stock_suppressions(tf.image, boxes, scores) | {
            f"raw_{n}": x for n, x in enumerate(raw)
        }

    original = models.save(tmp_path / "model", serve, models.specs_of(STOCK_INPUTS))
    path = models.exported(tmp_path / "model", "native")
    ops = models.ops_of(path)
    assert "TfRoiNms" in ops and not [op for op in ops if "NonMaxSuppression" in op]
    model = tf.saved_model.load(str(path))
    for run in (model.serve, tf.function(model.serve, jit_compile=roi.build_info()["xla"])):
        models.assert_same(run(**STOCK_INPUTS), original(**STOCK_INPUTS))


def test_float64_scores_are_refused_for_tflite(tmp_path):
    save(tmp_path, STOCK_INPUTS | {"scores": np.zeros([2, 30])}, {"max_output_size": 3})
    with pytest.raises(roi.ExportError, match=r"TfRoiNms.*no float64"):
        exported(tmp_path, "tflite")


def _detect(image, boxes, **options):
    """The scores are the image's channels, through two layers."""
    for _ in range(2):
        image = tf.nn.relu(tf.nn.conv2d(image, np.eye(3, dtype="f")[None, None], 1, "SAME"))
    return roi.nms(boxes, tf.reshape(image, [-1, 30, 3]), 12, **options)._asdict()


INT8_INPUTS = {"image": STOCK_INPUTS["scores"][:, None], "boxes": STOCK_INPUTS["boxes"] * 1.37}


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_int8_quantises_the_layers_and_suppresses_in_float(sigma, tmp_path):
    specs = models.specs_of(INT8_INPUTS, image=[None, 1, 30, 3], boxes=[None, 30, 4])
    original = models.save(tmp_path / "model", lambda **x: _detect(**x, soft_sigma=sigma), specs)
    path = models.exported(tmp_path / "model", "tflite", representative_dataset=INT8_INPUTS)
    found, expected = models.load(path)(**INT8_INPUTS), original(**INT8_INPUTS)
    assert ops_of(path)["QUANTIZE"] == 1
    assert 0 < np.abs(found.pop("scores") - expected.pop("scores")).max() < 0.004
    models.assert_same(found, expected, 0)


def test_int8_refuses_a_loop_inside_a_branch(tmp_path):
    def serve(image, boxes):
        return tf.cond(
            boxes[0, 0, 0] > 0, lambda: _detect(image, boxes), lambda: _detect(image, -boxes)
        )

    models.save(tmp_path / "model", serve, models.specs_of(INT8_INPUTS))
    with pytest.raises(roi.ExportError, match=r"loop inside a tf\.cond"):
        models.exported(tmp_path / "model", "tflite", representative_dataset=INT8_INPUTS)
