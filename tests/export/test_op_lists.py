"""A loop-free export uses only ops that TensorFlow.js and TensorRT have.

Each set is the part of a runtime's published list that an RoI op may need: `op_list` in the
tensorflowjs 4.22 package, and docs/operators.md of onnx-tensorrt for TensorRT 10.15. Look an op up
there before adding it here.
"""

import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tensorflow_roi_pooling as roi
from tensorflow_roi_pooling import compat
from tests.export import models
from tests.portable import cases

TENSORFLOW_JS = """
    Abs AddN AddV2 All Any BroadcastTo Cast Ceil ConcatV2 Const Cos Cumsum Equal ExpandDims Fill
    Floor FloorDiv FloorMod GatherV2 Greater GreaterEqual Identity IdentityN Less LessEqual
    LogicalAnd LogicalNot LogicalOr Max Maximum Min Minimum Mul Neg NoOp NotEqual OnesLike Pack Pad
    Placeholder Prod Range RealDiv Reshape SelectV2 Shape Sin Size Slice Snapshot SplitV Sqrt
    Squeeze StopGradient StridedSlice Sub Sum Tile Transpose Unpack ZerosLike
"""
TENSORRT = """
    Abs Add And Cast Ceil Clip Concat Constant ConstantOfShape Cos CumSum Div Equal Expand Floor
    Gather Greater GreaterOrEqual Identity IsNaN Less LessOrEqual Max Min Mod Mul Neg NonZero Not Or
    Pad Range Reciprocal ReduceMax ReduceMin ReduceProd ReduceSum Reshape RoiAlign Shape Sin Size
    Slice Split Sqrt Squeeze Sub Sum Tile Transpose Unsqueeze Where
"""

_MAP = cases.make("pooling").maps[0]
INPUTS = {"features": _MAP, "boxes": cases.make("pooling").boxes}


def _variant(name):
    problem = cases.make(name)

    def call(features, boxes):
        if "rotated" in name:
            boxes = tf.concat([boxes, boxes[:, 1:2]], 1)
        if "volume" in name:
            features, boxes = features[:, None], tf.gather(boxes, [0, 1, 2, 0, 3, 4, 4], axis=1)
        return problem.call([features, features[:, ::2, ::2]], boxes, "native")

    return call


def _crop(method):
    return lambda features, boxes: roi.crop_and_resize(
        features, boxes[:, 1:] / 50, tf.zeros_like(boxes[:, 0], tf.int32), [3, 2], method, 2.0
    )


_VARIANTS = ["pooling", *(name for name in cases.VARIANTS if name.endswith("_fixed"))]
CALLS = {name: _variant(name) for name in _VARIANTS} | {
    "bilinear": _crop("bilinear"),
    "nearest": _crop("nearest"),
    "garden": lambda features, boxes: compat.model_garden.multilevel_crop_and_resize(
        {"2": features, "3": features[:, ::2, ::2]}, tf.stack([boxes[:, 1:]] * 2), 2
    ),
    "matterport": lambda features, boxes: compat.matterport.pyramid_roi_align(
        [
            tf.stack([boxes[:, 1:] / 50] * 2),
            boxes[:1, :1] + [500.0] * 6,
            *[features, features[:, ::2, ::2]] * 2,
        ],
        2,
    ),
}


def save(folder, name):
    """For any number of images and boxes."""
    specs = models.specs_of(INPUTS, features=[None, *_MAP.shape[1:]], boxes=[None, 5])
    return models.save(folder, lambda **inputs: {"crops": CALLS[name](**inputs)}, specs)


def _each(quick):
    marked = [pytest.param(x, marks=() if x in quick else pytest.mark.slow) for x in CALLS]
    return pytest.mark.parametrize("name", marked)


@_each(quick=["pooling", "pyramid_fixed", "bilinear"])
def test_tensorflow_js(name, tmp_path):
    save(tmp_path / "model", name)
    model = tf.saved_model.load(str(models.exported(tmp_path / "model", "savedmodel")))
    # Its converter inlines functions in the same way, and then drops assertions.
    frozen = convert_variables_to_constants_v2(
        model.signatures["serving_default"], aggressive_inlining=True
    )
    ops = {op.type for op in frozen.graph.get_operations()}
    assert ops - {"Assert", *TENSORFLOW_JS.split()} == set()


@_each(quick=["pooling", "pyramid_fixed"])
def test_tensorrt(name, tmp_path):
    onnx = pytest.importorskip("onnx")
    original = save(tmp_path / "model", name)
    path = models.exported(tmp_path / "model", "onnx")
    assert {node.op_type for node in onnx.load(path).graph.node} - set(TENSORRT.split()) == set()
    models.assert_same(models.load(path)(**INPUTS), original(**INPUTS))
