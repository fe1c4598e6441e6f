"""Any XLA program can name the custom call, so its handler trusts nothing that it is given."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from tests.ops import scenes
from tests.support import running

pytestmark = running.needs_xla

SCENE = scenes.make("align")
ATTRIBUTES = {
    "pass": 0,
    "num_maps": 1,
    "dtype": tf.float32.as_datatype_enum,
    "index_dtype": 0,
    "mask_dtype": 0,
    "level_dtype": 0,
    "winner_dtype": 0,
    "method": 1,
    "output_height": 3,
    "output_width": 2,
    "box_format": 0,
    "spatial_scale": 0.5,
    "sampling_ratio": 0,
    "aligned": 1,
    "max_mode": 0,
    "clockwise": 0,
    "spatial_scale_x": 0.0,
    **{f"stride_{m}": 2.0**m for m in range(8)},
    "canonical_size": 224.0,
    "canonical_level": 4,
}


def tensor_type(shape, dtype):
    return f"tensor<{'x'.join(map(str, shape))}xf{8 * np.dtype(dtype).itemsize}>"


def call_handler(device, operands=None, shape=SCENE.output_shape, dtype="float32", **changes):
    """Runs a hand-written program of one custom call. An attribute of None is left out."""
    operands = [SCENE.maps[0], SCENE.boxes] if operands is None else operands
    attributes = ", ".join(
        f"{name} = {value} : {'f32' if isinstance(value, float) else 'i32'}"
        for name, value in {**ATTRIBUTES, **changes}.items()
        if value is not None
    )
    names = [f"%arg{position}" for position in range(len(operands))]
    types = [tensor_type(operand.shape, operand.dtype) for operand in operands]
    result = tensor_type(shape, dtype)
    module = f"""module {{
      func.func public @main({", ".join(map(": ".join, zip(names, types, strict=True)))})
          -> {result} {{
        %0 = stablehlo.custom_call @tf_roi({", ".join(names)})
            {{api_version = 4 : i32, backend_config = {{{attributes}}}}}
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
    SCENE.check_output(call_handler(device))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"operands": SCENE.maps}, "operand 1 .* missing"),
        ({"operands": [SCENE.maps[0].astype("f2"), SCENE.boxes]}, "operand 0 .* wrong type"),
        ({"operands": [SCENE.maps[0][0], SCENE.boxes]}, "features must have shape"),
        ({"operands": [SCENE.maps[0], SCENE.boxes[:, 2:]]}, "boxes must have shape"),
        ({"shape": (11, 3, 2, 5)}, "result 0 .* wrong type or shape"),
        ({"dtype": "float16"}, "result 0 .* wrong type or shape"),
        ({"aligned": None}, "the attribute aligned is missing"),
        ({"method": 6}, "method must be from 0"),
        ({"method": -1}, "method must be from 0"),
        ({"pass": 5}, "no op has this pass"),
        ({"index_dtype": 7}, "no op has this pass and these dtypes"),
        ({"num_maps": 2**30, "method": 2}, "1 to 8 maps"),
        ({"output_height": -3}, "output_size must be from 1"),
        ({"pass": 1, "method": 0, "winner_dtype": 3}, "result 1 .* missing"),
        (
            {"pass": 3, "operands": [SCENE.boxes, SCENE.upstream[1:]], "shape": (2, 11, 14, 5)},
            "grad must have the output's shape",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_call(changes, message, device):
    with pytest.raises(tf.errors.OpError, match=message):
        call_handler(device, **changes)


@pytest.mark.gpu
def test_a_gradient_without_its_workspace(device):
    scene = scenes.make("align", num_boxes=1000)
    operands = [scene.boxes, scene.random_output()]
    with pytest.raises(tf.errors.OpError, match="workspace"):
        call_handler(device, operands, SCENE.maps[0].shape, **{"pass": 3})
