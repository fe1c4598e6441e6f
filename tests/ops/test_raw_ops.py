"""A graph can hold any raw op with any inputs, so the kernels check everything themselves."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.ops import raw
from tensorflow_roi_pooling.python.spec import RoiSpec
from tests.ops import scenes
from tests.support import running

MODES = ["eager", "graph", pytest.param("xla", marks=running.needs_xla)]
every_mode = pytest.mark.parametrize("mode", MODES)

POOLING = RoiSpec("roi_pooling", 3, 2, spatial_scale=0.5)
ALIGN = POOLING._replace(method="roi_align")
ALIGN_MAX = ALIGN._replace(mode="max")
PYRAMID = POOLING._replace(method="multilevel_roi_align")

SCENE = scenes.make("pooling", channels=8)
MAP, BOXES = SCENE.maps[0], SCENE.boxes
GRAD = np.ones(SCENE.output_shape, np.float32)
WINNERS = np.zeros(SCENE.output_shape, np.int32)


# The fields of a call that each function of `raw` reads, beside the boxes.
FIELDS = {
    "extract": ("maps",),
    "extract_with_winners": ("maps", "winner_dtype"),
    "select": ("maps", "winners"),
    "feature_grad": ("map_shapes", "grad", "winners"),
    "box_grad": ("maps", "grad"),
}


def run_op(device, mode, spec, name, *inputs, boxes=BOXES, indices=()):
    """Runs a function of `raw`. Arrays become arguments; anything else is a constant."""
    flat = tf.nest.flatten(inputs)

    def call(boxes, indices, arrays):
        values = [arrays.get(str(position), value) for position, value in enumerate(flat)]
        fields = zip(FIELDS[name], tf.nest.pack_sequence_as(inputs, values), strict=True)
        # Optional inputs are given here as the op's own lists, which may be too long.
        with mock.patch.object(raw, "_listed", lambda tensors: tensors or []):
            return getattr(raw, name)(RoiCall(spec, [], boxes, indices)._replace(**dict(fields)))

    arrays = {str(at): value for at, value in enumerate(flat) if isinstance(value, np.ndarray)}
    return running.run(device, mode, call, boxes, list(indices), arrays)


def refused(pattern):
    return pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=pattern)


SHAPE = np.int32(MAP.shape)
BAD_CALLS = {
    "method must be one of .* got 'crop'": (POOLING._replace(method="crop"), "extract", [MAP]),
    "mode must be one of avg, max": (ALIGN._replace(mode="sum"), "extract", [MAP]),
    "box_format must be one of": (ALIGN._replace(box_format="XYXY"), "extract", [MAP]),
    "output_size .* 4096, got 0": (ALIGN._replace(output_height=0), "extract", [MAP]),
    "output_size .* 4096, got 4097": (ALIGN._replace(output_width=4097), "extract", [MAP]),
    "output_width .*4294967298": (ALIGN._replace(output_width=2**32 + 2), "extract", [MAP]),
    "sampling_ratio .* 256, got 257": (ALIGN._replace(sampling_ratio=257), "extract", [MAP]),
    "spatial_scale .* got nan": (ALIGN._replace(spatial_scale=np.nan), "extract", [MAP]),
    "strides .* positive, got 0": (PYRAMID._replace(finest_stride=0), "extract", [MAP]),
    "must increase, .* got 2 after 3": (PYRAMID._replace(strides=(3, 2)), "extract", [MAP] * 2),
    "each of the 1 maps, got 2": (PYRAMID._replace(strides=(2, 3)), "extract", [MAP]),
    "spatial_scale_x .* got -1": (ALIGN._replace(spatial_scale_x=-1.0), "extract", [MAP]),
    **{
        f"{method}: mode 'max' is not": (ALIGN_MAX._replace(method=method), "extract", [MAP])
        for method in ("roi_align_rotated", "ps_roi_pooling", "ps_roi_align")
    },
    "canonical_size .* got 0": (PYRAMID._replace(canonical_size=0.0), "extract", [MAP]),
    "box_format must be absolute": (PYRAMID._replace(box_format="rel_xyxy"), "extract", [MAP]),
    "1 to 8 maps, got 9": (PYRAMID, "extract", [MAP] * 9),
    "1 to 1 maps, got 2": (ALIGN, "extract", [MAP] * 2),
    "features must all have shape": (PYRAMID, "extract", [MAP, MAP[:1]]),
    "only a maximum has winners": (ALIGN, "extract_with_winners", [MAP], tf.int32),
    "must have 32 bits, got uint16": (ALIGN_MAX, "extract_with_winners", [MAP], tf.uint16),
    "uint16 argmax": (POOLING, "extract_with_winners", [np.zeros((2, 256, 256, 1))], tf.uint16),
    "winners must have the output's shape": (POOLING, "select", [MAP], WINNERS[1:]),
    r"grad must have .* got \[11, 3, 2, 8\]": (ALIGN, "feature_grad", [SHAPE], GRAD[1:], []),
    r"grad must have .* got \[\S+ \S+ [2?]\]": (ALIGN, "feature_grad", [SHAPE], GRAD[..., 0], []),
    r"grad must have .* got \[12, 3, 2, 7\]": (ALIGN, "box_grad", [MAP], GRAD[..., 1:]),
    r"winners must have .* got \[12, 2,": (
        POOLING,
        "feature_grad",
        [SHAPE],
        GRAD,
        [WINNERS[:, 1:]],
    ),
    "a maximum need its winners": (POOLING, "feature_grad", [SHAPE], GRAD, []),
    "at most 1 tensor, got 2": (POOLING, "feature_grad", [SHAPE], GRAD, [WINNERS] * 2),
    "has winners, got an average": (ALIGN, "feature_grad", [SHAPE], GRAD, [WINNERS]),
    "feature_shapes|features must have shape": (ALIGN, "feature_grad", [SHAPE[1:]], GRAD, []),
    "must not be negative": (ALIGN, "feature_grad", [np.int32([2, -1, 14, 8])], GRAD, []),
    r"at most 2\^56": (ALIGN, "feature_grad", [np.int32([2**24] * 3 + [8])], GRAD, []),
    "height of features": (ALIGN, "feature_grad", [np.int32([2, 2**24 + 1, 0, 8])], GRAD, []),
    "no gradient to its boxes": (ALIGN_MAX, "box_grad", [MAP], GRAD),
}


@every_mode
@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_call(message, mode, device):
    with refused(message):
        run_op(device, mode, *BAD_CALLS[message])


@every_mode
def test_two_sets_of_indices(mode, device):
    indices = [np.zeros(12, np.int64)] * 2
    with refused("box_indices must hold at most 1 tensor, got 2"):
        run_op(device, mode, ALIGN, "extract", [MAP], boxes=BOXES[:, 1:], indices=indices)


@every_mode
def test_an_output_whose_size_overflows(mode, device):
    spec = ALIGN._replace(output_height=4096, output_width=4096)
    features, boxes = np.zeros((1, 0, 0, 2**30), np.float32), np.zeros((2**10, 4), np.float32)
    with refused(r"the output must have at most 2\^56 elements"):
        run_op(device, mode, spec, "extract", [features], boxes=boxes)


@pytest.mark.parametrize("index", [2, 1e6])
def test_gradient_kernels_check_indices_on_the_cpu(index):
    boxes = BOXES.copy()
    boxes[5, 0] = index
    for call in [
        (ALIGN, "feature_grad", [SHAPE], GRAD, []),
        (POOLING, "feature_grad", [SHAPE], GRAD, [WINNERS]),
        (POOLING, "select", [MAP], WINNERS),
        (ALIGN, "box_grad", [MAP], GRAD),
    ]:
        with refused(f"row 5 .* got {index:.0f}"):
            run_op("/CPU:0", "eager", *call, boxes=boxes)


@pytest.mark.parametrize("mode", MODES[::2])
@pytest.mark.parametrize(
    ("spec", "dtype"), [(POOLING, np.int32), (POOLING, np.uint16), (ALIGN_MAX, np.uint32)]
)
@pytest.mark.parametrize("channels", [3, 8])
def test_forged_winners(channels, spec, dtype, mode, device):
    """Each is taken for some cell or sample of its own bin, or else ignored."""
    features, upstream = MAP[..., :channels], GRAD[..., :channels]
    random = np.random.default_rng(0)
    nearby = random.integers(-3, 11 * 14 + 3, upstream.shape)
    anywhere = random.integers(-(2**31), 2**31, upstream.shape)
    forged = np.where(random.random(upstream.shape) < 0.7, nearby, anywhere).astype(dtype)
    shape = np.int32(features.shape)
    (grad,) = run_op(device, mode, spec, "feature_grad", [shape], upstream, [forged])
    taken = run_op(device, mode, spec, "select", [np.ones_like(features)], forged)
    assert np.all(np.isclose(taken, 0) | np.isclose(taken, 1))
    assert 0 < taken.sum() < taken.size / 2
    scenes.assert_close(grad.sum(axis=(0, 1, 2)), taken.sum(axis=(0, 1, 2)))

    def reach(features, boxes):
        return raw.extract(RoiCall(spec, [features], boxes))

    # A cell that got a gradient must be one that the true forward pass reads.
    poisoned = np.where(grad != 0, np.nan, features)
    assert np.isnan(running.run(device, "eager", reach, poisoned, BOXES)[taken > 0.5]).all()


@every_mode
def test_running_out_of_memory_is_an_error(mode, device):
    """The output would take 192 TB, which is more than a process can even address."""
    spec = ALIGN._replace(output_height=4096, output_width=4096)
    features, boxes = np.zeros((1, 1, 1, 2**10), np.float32), np.zeros((3 * 2**10, 4), np.float32)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        run_op(device, mode, spec, "extract", [features], boxes=boxes)
    SCENE.check(*SCENE.run(device, mode))
