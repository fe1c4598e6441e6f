"""Any XLA program can name the custom call, so its handler trusts nothing that it is given."""

import base64

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tensorflow_op_kit.abi import TensorFlowBuild
from tests.ops import scenes
from tests.support import running

pytestmark = pytest.mark.skipif(
    not (running.HAS_XLA and TensorFlowBuild.running().has_typed_xla),
    reason="only XLA's typed interface tells a handler what its buffers are",
)

SCENE = scenes.make("align")
Value = tf.compat.v1.AttrValue


def shapes(*dims):
    return Value(list={"shape": [tf.TensorShape(one).as_proto() for one in dims]})


def describe(scene=SCENE, op="TfRoiExtract", **changes):
    """The description of that op's node in the scene's graph. An attribute of None is left out."""
    function = tf.function(running.with_gradient(scene.call), autograph=False)
    arguments = tf.nest.map_structure(tf.constant, (scene.upstream, scene.maps, scene.boxes))
    graph = function.get_concrete_function(*arguments).graph
    (operation,) = (one for one in graph.get_operations() if one.type == op)
    attributes = {
        **operation.node_def.attr,
        "_input_shapes": shapes(*(tensor.shape for tensor in operation.inputs)),
        "_output_shapes": shapes(*(tensor.shape for tensor in operation.outputs)),
        **changes,
    }
    kept = {name: value for name, value in attributes.items() if value is not None}
    return base64.urlsafe_b64encode(tf.compat.v1.NodeDef(op=op, attr=kept).SerializeToString())


def tensor_type(shape, dtype):
    dtype = np.dtype(dtype)
    return f"tensor<{'x'.join(map(str, shape))}x{dtype.kind}{8 * dtype.itemsize}>"


def call_handler(device, description, operands=None, shape=SCENE.output_shape, dtype="float32"):
    """Runs a hand-written program of one custom call."""
    operands = [SCENE.maps[0], SCENE.boxes] if operands is None else operands
    names = [f"%arg{position}" for position in range(len(operands))]
    types = [tensor_type(operand.shape, operand.dtype) for operand in operands]
    result = tensor_type(shape, dtype)
    module = f"""module {{
      func.func public @main({", ".join(map(": ".join, zip(names, types, strict=True)))})
          -> {result} {{
        %0 = stablehlo.custom_call @TfRoiExtract({", ".join(names)})
            {{api_version = 4 : i32, backend_config = {{description = "{description.decode()}"}}}}
            : ({", ".join(types)}) -> {result}
        return %0 : {result}
      }}
    }}"""

    def call(*operands):
        platform = "CUDA" if running.is_gpu(device) else "CPU"
        results = {"Tout": [dtype], "Sout": [shape], "platforms": [platform]}
        return xla.call_module(operands, version=9, module=serialize(module), **results)[0]

    return running.run(device, "xla", call, *operands)


def serialize(module):
    from tensorflow.compiler.mlir.stablehlo import stablehlo

    return stablehlo.serialize_portable_artifact_str(module, "1.3.0")


def test_a_right_call(device):
    SCENE.check_output(call_handler(device, describe()))


def by_message(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"operands": SCENE.maps}, "operand 1 .* missing"),
        ({"operands": [SCENE.maps[0].astype("f2"), SCENE.boxes]}, "operand 0 .* wrong type"),
        ({"operands": [SCENE.maps[0], SCENE.boxes[1:]]}, "operand 1 .* wrong type or shape"),
        ({"shape": (11, 3, 2, 5)}, "result 0 .* wrong type or shape"),
        ({"dtype": "float16"}, "result 0 .* wrong type or shape"),
    ],
    ids=by_message,
)
def test_buffers_that_are_not_as_described(changes, message, device):
    with pytest.raises(tf.errors.OpError, match=message):
        call_handler(device, describe(), **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"_input_shapes": shapes((11, 14, 5), (12, 5))}, "features must have shape"),
        ({"_input_shapes": shapes((2, 11, 14, 5), (12, 3))}, "boxes must have shape"),
        ({"_input_shapes": shapes((2, 11, 14, 5))}, "must hold 2 shapes, got 1"),
        ({"_output_shapes": shapes((11, 3, 2, 5))}, r"output 0 must have shape \[12,3,2,5\]"),
        ({"aligned": None}, "No attr named 'aligned'"),
        ({"method": Value(s=b"other")}, "method must be one of"),
        ({"T": Value(type=tf.int32.as_datatype_enum)}, "T must be float .* got int32"),
        ({"N": Value(i=2**30), "method": Value(s=b"multilevel_roi_align")}, "1 to 8 maps"),
        ({"output_height": Value(i=-3)}, "output_size must be from 1"),
    ],
    ids=by_message,
)
def test_a_wrong_description(changes, message, device):
    with pytest.raises(tf.errors.OpError, match=message):
        call_handler(device, describe(**changes))


@pytest.mark.parametrize("description", [b"", b"not base64!", b"AAAA"])
def test_a_description_of_no_op(description, device):
    with pytest.raises(tf.errors.OpError, match="does not describe an op"):
        call_handler(device, description)


@pytest.mark.gpu
def test_a_gradient_without_its_scratch_memory(device):
    scene = scenes.make("align", num_boxes=1000)
    shape = scene.maps[0].shape
    description = describe(scene, "TfRoiFeatureGrad", _output_shapes=shapes(shape))
    with pytest.raises(tf.errors.OpError, match=r"result 1 .* missing"):
        call_handler(device, description, [np.int32(shape), scene.boxes, scene.upstream], shape)
