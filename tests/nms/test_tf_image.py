"""`compat.tf_image` against TensorFlow's own functions on the CPU, index for index."""

import inspect

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.compat import tf_image
from tensorflow_roi_pooling.python.ops import runtime
from tests.compat import modes
from tests.nms import scenes
from tests.support.running import needs_xla


@pytest.fixture(params=scenes.IMPLEMENTATIONS)
def implementation(request, monkeypatch):
    """The stand-ins have no such argument: they are portable where no kernels are loaded."""
    monkeypatch.setattr(runtime, "use_native", lambda *_: request.param == "native")
    return request.param


def original(name, *arguments, **keywords):
    with tf.device("/CPU:0"):
        arguments = [tf.constant(x) if isinstance(x, np.ndarray) else x for x in arguments]
        results = getattr(tf.image, name)(*arguments, **keywords)
    return tf.nest.map_structure(np.asarray, results)


def assert_same(found, expected):
    assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
    for actual, wanted in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(actual, wanted, 2e-5 * (wanted.dtype.kind == "f"), strict=True)


def random_call(name, seed):
    """The arrays of a call, and its other arguments."""
    rng = np.random.default_rng(seed)
    count, size = int(rng.integers(1, 50)), int(rng.choice([1, 6, 60]))
    options = {
        "iou_threshold": float(rng.choice(scenes.THRESHOLDS[1:])),
        "score_threshold": float(rng.choice([-np.inf, 0, 0.25])),
    }
    if name == "combined_non_max_suppression":  # It leaves the order of equal scores open.
        boxes = scenes.make_boxes(rng, 2, count, rng.choice([1, 3])) / 8
        flags = dict(
            zip(("pad_per_class", "clip_boxes"), map(bool, rng.integers(2, size=2)), strict=True)
        )
        sizes = {"max_output_size_per_class": int(rng.choice([1, 4, 99])), "max_total_size": size}
        return [boxes, scenes.make_scores(rng, 2, count, 3, distinct=True)], options | flags | sizes
    options["max_output_size"] = size
    if name == "non_max_suppression_padded":
        shape = [(count,), (2, count), (2, 1, count)][seed % 3]
        boxes = np.sort(scenes.make_boxes(rng, *shape).reshape(*shape, 2, 2), -2).reshape(*shape, 4)
        boxes *= (boxes > 0).any(-1, keepdims=True) & (rng.random((*shape, 1)) < 0.9)
        options |= {"pad_to_max_output_size": seed % 6 > 0, "sorted_input": seed % 4 == 1}
        return [boxes, scenes.make_scores(rng, *shape)], options
    is_soft = name == "non_max_suppression_with_scores" and seed % 2 == 0
    arrays = scenes.make_arrays(rng, "one_class", 1, count, 1, soft=is_soft)
    if seed % 3 == 0:
        arrays["scores"][0, ::5] = rng.choice([np.nan, -np.inf])
    return [x[0] for x in arrays.values()], options | ({"soft_nms_sigma": 0.3} if is_soft else {})


@pytest.mark.parametrize("name", tf_image.__all__)
def test_signatures(name):
    ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (tf_image, tf.image))
    assert [(x.name, x.default, x.kind) for x in ours.values()] == [
        (x.name, x.default, x.kind) for x in theirs.values()
    ]


@pytest.mark.parametrize("name", tf_image.__all__)
def test_random_calls(device, implementation, name):
    # The padded original takes a third of a second to trace each call.
    for seed in range(6 if implementation == "portable" else 12 if "padded" in name else 100):
        arrays, options = random_call(name, seed)

        def call(*tensors, options=options):
            return getattr(tf_image, name)(*tensors, **options)

        found = scenes.run(device, "eager", implementation, call, *arrays)
        assert_same(found, original(name, *arrays, **options))


@pytest.mark.parametrize(
    "mode", [modes.unknown_shapes, pytest.param(modes.xla, marks=needs_xla), modes.session]
)
@pytest.mark.parametrize("name", tf_image.__all__)
def test_graphs_in_which_every_number_is_a_tensor(device, name, mode):
    for seed in (0, 1):
        arrays, options = random_call(name, seed)
        numbers = {
            key: np.array(value, np.int32 if type(value) is int else np.float32)
            for key, value in options.items()
            if type(value) is not bool
        }

        def call(boxes, scores, *values, options=options, numbers=numbers):
            return getattr(tf_image, name)(
                boxes, scores, **options | dict(zip(numbers, values, strict=True))
            )

        found = mode(call, [*arrays, *numbers.values()], device)
        assert_same(found, original(name, *arrays, **options))


def test_a_portable_session(device, implementation):
    name = "non_max_suppression_with_scores"
    arrays, options = random_call(name, 2)
    found = modes.session(lambda *x: getattr(tf_image, name)(*x, **options), arrays, device)
    assert_same(found, original(name, *arrays, **options))


@needs_xla
def test_xla_compiles_once_for_a_count_that_depends_on_data(device):
    @tf.function(jit_compile=True, autograph=False)
    def call(boxes, scores):
        boxes, scores = (tf.boolean_mask(x, scores < 0.3) for x in (boxes, scores))
        return tf.gather(boxes, tf_image.non_max_suppression(boxes, scores - 1, 2**31 - 1))

    for seed in range(3):
        boxes, scores = (
            x[0]
            for x in scenes.make_arrays(np.random.default_rng(seed), "one_class", 1, 30, 1).values()
        )
        found = scenes.run(device, "eager", "native", call, boxes, scores, may_replay=seed > 0)
        boxes, scores = boxes[scores < 0.3], scores[scores < 0.3]
        assert_same(found, boxes[original("non_max_suppression", boxes, scores, 30)])


def test_the_padded_op_s_own_rules(device):
    def both(boxes, scores, threshold):
        arguments = (np.float32(boxes), np.float32(scores), 3, threshold)
        with tf.device(device):
            found = tf_image.non_max_suppression_padded(*arguments)
        assert_same(found, original("non_max_suppression_padded", *arguments))
        return found[0].numpy().tolist()

    halves = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [0, 0, 0, 0]])
    assert both(halves, [3, 2, 1], 0.5) == [0]
    assert both(halves / 1024, [3, 2, 1], 0.5) == [0, 1]  # The 1e-8 in the union.
    assert both(halves, [-np.inf, 2, 1], 0.6) == [1, 0]


def test_where_an_original_is_wrong():
    """Each is a row of the table in docs/migration.md."""

    def padded(boxes, scores, threshold=0.5):
        arguments = (np.float32(boxes), np.float32(scores), 3, threshold)
        results = (
            tf_image.non_max_suppression_padded(*arguments),
            original("non_max_suppression_padded", *arguments),
        )
        return [np.asarray(indices).tolist() for indices, _ in results]

    box, inverted, apart = [0, 0, 2, 2], [2, 2, 0, 0], [5, 5, 6, 6]
    assert padded([box, inverted], [2, 1]) == [[0], [0, 1]]
    assert [len(x) for x in padded([box, apart], [1, np.nan])] == [1, 2]
    assert padded([box, box, apart], [3, 2, 1], 0.0) == [[0], [0, 1, 2]]
    assert padded([[-9, -9, 0, 0], [-9, -9, 1, 1]], [2, 1]) == [[1], []]

    arguments = (np.float32([[[box], [box], [apart]]]), np.float32([[[-2], [-3], [-4]]]), 3, 3)
    assert tf_image.combined_non_max_suppression(*arguments)[1].numpy().tolist() == [[-2, -4, 0]]
    assert original("combined_non_max_suppression", *arguments)[1].tolist() == [[-1, -2, 0]]

    arguments = (np.float32([box, box, apart]), np.float32([-1, -3, -2]), 3, 0.5, -np.inf, 0.5)
    assert tf_image.non_max_suppression_with_scores(*arguments)[0].numpy().tolist() == [0, 1, 2]
    assert original("non_max_suppression_with_scores", *arguments)[0].tolist() == [0, 2, 1]


def test_inputs_that_the_originals_take():
    boxes, scores = np.float16([[0, 0, 2, 2], [0, 0, 2, 1.5], [3, 3, 4, 4]]), np.float16([1, 3, 2])
    for arguments in [
        (boxes, scores, np.int32(5)),
        (boxes.tolist(), scores.tolist(), 2**31 - 1),
        (boxes, scores, 0),
        (np.zeros([0, 4], np.float32), np.zeros([0], np.float32), 5),
    ]:
        expected = original("non_max_suppression", *arguments)
        assert_same(tf_image.non_max_suppression(*arguments).numpy(), expected)


def test_errors_name_the_stand_in_and_its_argument():
    boxes, scores = np.zeros([2, 3, 4], np.float32), np.zeros([2, 3], np.float32)
    with pytest.raises(ValueError, match=r"non_max_suppression: boxes must have shape \[num_boxes"):
        tf_image.non_max_suppression(boxes, scores, 2)
    with pytest.raises(ValueError, match="with_scores: soft_nms_sigma must be finite and not neg"):
        tf_image.non_max_suppression_with_scores(boxes[0], scores[0], 2, soft_nms_sigma=-1)
    with pytest.raises(ValueError, match="padded: pad_to_max_output_size must be True"):
        tf_image.non_max_suppression_padded(boxes, scores, 2)
    with pytest.raises(ValueError, match="padded: scores must have a value for each box"):
        tf_image.non_max_suppression_padded(boxes, scores.T, 2, pad_to_max_output_size=True)
    with pytest.raises(ValueError, match="combined_non_max_suppression: max_total_size must be"):
        tf_image.combined_non_max_suppression(boxes[:, :, None], scores[:, :, None], 2, -1)
