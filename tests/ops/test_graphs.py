"""The ops inside graphs: shape inference, what a graph pays for, loops, tf.data and SavedModels."""

import functools
import inspect

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.autograph.impl import api as autograph

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.spec import RoiSpec
from tests.ops import scenes
from tests.ops.scenes import every_op, every_variant
from tests.support import running


def trace(function, *signature):
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def roi_ops(function, *arguments):
    operations = trace(function, *arguments).graph.get_operations()
    return [operation for operation in operations if operation.type.startswith("TfRoi")]


@every_op
def test_shape_inference(variant):
    scene = scenes.make(variant)
    depth, columns = scene.maps[0].shape[-1], scene.boxes.shape[1]
    bins, sides = scene.output_size, [8] * len(scene.output_size)

    def inferred(map_shape, box_shape, **kwargs):
        maps = [tf.TensorSpec(map_shape)] * len(scene.maps)
        function = trace(functools.partial(scene.call, **kwargs), maps, tf.TensorSpec(box_shape))
        return function.output_shapes

    assert inferred([*[None] * (1 + len(bins)), depth], [None, columns]).as_list() == [
        None,
        *bins,
        5,
    ]
    assert inferred(None, [9, None]).as_list() == [9, *bins, None]
    assert inferred([4, *sides, depth], [None, 9, None]).as_list() == [4, 9, *bins, 5]
    assert inferred([2, depth, *sides], [9, columns], data_format="NCHW").as_list() == [9, 5, *bins]
    assert inferred([2, *sides, depth], None).rank is None


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@every_op
def test_unknown_ranks(variant, data_format, device):
    scene = scenes.make(variant)
    axis = 1 if data_format == "NCHW" else -1
    arguments = (
        np.moveaxis(scene.upstream, -1, axis),
        [np.moveaxis(m, -1, axis) for m in scene.maps],
    )
    signature = tf.nest.map_structure(lambda _: tf.TensorSpec(None), (*arguments, scene.boxes))
    both = running.with_gradient(functools.partial(scene.call, data_format=data_format))
    results = running.run(device, "eager", trace(both, *signature), *arguments, scene.boxes)
    scene.check(*tf.nest.map_structure(lambda array: np.moveaxis(array, axis, -1), results))


@every_variant
def test_inference_is_one_op_without_winners(variant):
    scene = scenes.make(variant)
    signature = tf.nest.map_structure(tf.type_spec_from_value, (scene.maps, scene.boxes))
    operations = trace(scene.call, *signature).graph.get_operations()
    assert [op.type for op in operations if op.type != "Placeholder"] == [
        "TfRoiExtract",
        "Identity",
    ]


@pytest.mark.parametrize(
    ("variant", "forward", "winners"),
    [
        ("pooling", "TfRoiExtractWithWinners", [tf.uint16]),
        ("multilevel_pooling", "TfRoiExtractWithWinners", [tf.uint16]),
        ("align_max", "TfRoiExtractWithWinners", [tf.uint32]),
        ("multilevel", "TfRoiExtract", []),
    ],
)
def test_training_is_one_op_each_way(variant, forward, winners):
    scene = scenes.make(variant)
    both = running.with_gradient(lambda pair: scene.call(*pair))
    sources = tf.nest.map_structure(tf.constant, (scene.maps, scene.boxes))
    operations = roi_ops(both, tf.constant(scene.upstream), sources)
    assert [operation.type for operation in operations] == [forward, "TfRoiFeatureGrad"]
    assert [output.dtype for output in operations[0].outputs[1:]] == winners


@pytest.mark.parametrize(
    "name", ["extract", "extract_with_winners", "select", "feature_grad", "box_grad", "crop"]
)
def test_attributes_are_the_fields_of_the_spec(name):
    """SavedModels store their names and defaults, and calls rely on their order."""
    parameters = inspect.signature(getattr(LIBRARY.ops, f"tf_roi_{name}")).parameters
    assert " ".join(RoiSpec._fields) in " ".join(parameters)
    for field, default in RoiSpec._field_defaults.items():
        assert parameters[field].default == (list(default) if field == "strides" else default)


@pytest.mark.parametrize("as_argument", [False, True])
def test_autograph_leaves_the_library_alone(as_argument, monkeypatch):
    """It would warn of each function that it fails to rewrite."""
    rewritten, convert = [], autograph._convert_actual

    def watched(function, context):
        rewritten.append(function.__module__)
        return convert(function, context)

    monkeypatch.setattr(autograph, "_convert_actual", watched)
    ones, boxes = np.ones((1, 4, 4, 1), np.float32), np.int32([[0, 0, 0, 1, 1]])
    for op, *inputs in [
        (roi.roi_align, ones, boxes, 2),
        (roi.crop_and_resize, ones, boxes[:, 1:], [0], 2),
        (roi.compat.object_detection.native_crop_and_resize, ones, boxes[None, :, 1:], 2),
        (roi.compat.deepsense.roi_pooling, ones, boxes, 2, 2),
    ]:

        def call(given, op=op, inputs=inputs):
            return (given or op)(*inputs)

        np.testing.assert_allclose(tf.function(call)(op if as_argument else None), 1, 1e-6)
    assert set(rewritten) == {__name__}


@pytest.mark.parametrize("implementation", ["native", "portable"])
def test_a_session_fetches_outputs_by_their_names(implementation):
    scene, options = scenes.make("pooling"), {"implementation": implementation}
    ramp = np.arange(64, dtype=np.uint8).reshape(1, 8, 8, 1)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        scene.call(scene.maps, scene.boxes, return_argmax=True, name="pool", **options)
        assert all(
            op.name.startswith("pool/") for op in graph.get_operations() if "TfRoi" in op.type
        )
        for box in ([0, 0, 1, 1], [1, 1, 0, 0]):
            roi.crop_and_resize(ramp, [box], [0], 2, name="crops", dtype=tf.float16, **options)
        roi.assign_levels([[0, 0, 300, 300]], strides=[8, 16], name="levels")
        scene.check_output(session.run("pool:0"))
        np.testing.assert_array_equal(session.run("pool:1"), scene.expected.argmax)
        assert session.run("crops:0").ravel().tolist() == [0, 7, 56, 63]
        assert session.run("crops_1:0").ravel().tolist() == [63, 56, 7, 0]
        assert session.run("levels:0").tolist() == [1]


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.parametrize("variant", ["pooling", "multilevel_max", "align"])
def test_gradient_through_a_loop_and_a_branch(variant, mode, device):
    scene = scenes.make(variant)

    def call(maps, boxes, is_on):
        def step(count, total):
            output = tf.cond(is_on, lambda: scene.call(maps, boxes), lambda: total)
            return count + 1, total + tf.reshape(output, total.shape) / 2

        start = (0, tf.zeros(scene.output_shape))
        return tf.while_loop(lambda count, _: count < 2, step, start, maximum_iterations=2)[1]

    arguments = (scene.upstream, scene.maps, scene.boxes, np.True_)
    scene.check(*running.run(device, mode, running.with_gradient(call), *arguments))


@pytest.mark.parametrize("body", ["plain", "function", "branch"])
@pytest.mark.parametrize("variant", ["pooling", "align_max"])
def test_a_loop_keeps_no_winners_in_a_list_that_a_gpu_lacks(variant, body, device):
    scene, boxes = scenes.grouped(variant, [3, 3])
    crop_shape = (3, *scene.output_shape[1:])

    def pool(pair):
        return scene.call([pair[0][None]], pair[1])

    def in_a_branch(pair):
        return tf.cond(tf.reduce_max(pair[1]) > 0, lambda: pool(pair), lambda: tf.zeros(crop_shape))

    def call(maps):
        each = {"plain": pool, "function": tf.function(pool), "branch": in_a_branch}[body]
        crops = tf.map_fn(each, (maps[0], boxes.reshape(2, 3, 4)), fn_output_signature=tf.float32)
        return tf.reshape(crops, scene.output_shape)

    arguments = tf.constant(scene.upstream), [tf.constant(scene.maps[0])]
    traced = trace(running.with_gradient(call), *arguments)
    scene.check(*running.run(device, "eager", traced, *arguments, launches=2))
    graph = traced.graph.as_graph_def()
    nodes = [node for function in graph.library.function for node in function.node_def]
    listed = {node.attr["element_dtype"].type for node in nodes if node.op == "TensorListPopBack"}
    assert listed
    assert not any(tf.as_dtype(dtype).is_unsigned for dtype in listed)
    # Nor may they hide in a list of optionals: the function that reads them has found them.
    calls = [[node.op for node in each.node_def] for each in graph.library.function]
    assert {"TfRoiExtractWithWinners" in ops for ops in calls if "TfRoiFeatureGrad" in ops} == {
        True
    }


def test_training_steps_in_a_loop_keep_their_cheap_winners():
    scene = scenes.make("pooling")

    def steps(features):
        def step(_):
            return running.with_gradient(scene.call)(scene.upstream, [features], scene.boxes)[1][0]

        return tf.map_fn(step, tf.zeros(2))

    library = trace(steps, tf.constant(scene.maps[0])).graph.as_graph_def().library
    nodes = [node for each in library.function for node in each.node_def if "TfRoi" in node.op]
    assert [node.op for node in nodes] == ["TfRoiExtractWithWinners", "TfRoiFeatureGrad"]
    assert nodes[0].attr["Twinners"].type == tf.uint16.as_datatype_enum


@every_op
def test_dataset_map(variant):
    scene = scenes.make(variant)
    dataset = tf.data.Dataset.from_tensors((tuple(scene.maps), scene.boxes)).repeat(8)
    outputs = list(dataset.map(scene.call, num_parallel_calls=4).as_numpy_iterator())
    assert len(outputs) == 8
    for output in outputs:
        scene.check_output(output)


@pytest.mark.parametrize("jit_compile", [False, True])
@every_op
def test_saved_model_with_its_gradient(variant, jit_compile, device, tmp_path):
    scene = scenes.make(variant)
    module = tf.Module()
    signature = [[tf.TensorSpec([None] * m.ndim) for m in scene.maps], tf.TensorSpec([None, None])]
    module.call = tf.function(
        lambda maps, boxes: scene.call(maps, boxes), signature, False, jit_compile
    )
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    arguments = (scene.upstream, scene.maps, scene.boxes)
    scene.check(*running.run(device, "eager", running.with_gradient(loaded.call), *arguments))


def test_session():
    scene = scenes.make("pooling")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        features = tf.compat.v1.placeholder(tf.float32)
        output = scene.call([features], scene.boxes)
        grads = tf.gradients(output, features, scene.upstream)
        scene.check(*session.run([output, grads], {features: scene.maps[0]}))
