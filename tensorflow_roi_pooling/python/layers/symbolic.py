"""Output shapes for the functional API, found by tracing the op.

So the shape rules have one home, and a wrong shape gets the op's own error as the model is built.
"""

from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf


def infer_outputs(call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """What `call(*args, **kwargs)` returns, as `KerasTensor`s. The arguments may hold some too."""
    leaves = tf.nest.flatten((args, kwargs))
    specs = {i: _to_spec(x) for i, x in enumerate(leaves) if isinstance(x, keras.KerasTensor)}

    def call_with(placeholders: dict[int, Any]) -> Any:
        values = [placeholders.get(i, leaf) for i, leaf in enumerate(leaves)]
        traced_args, traced_kwargs = tf.nest.pack_sequence_as((args, kwargs), values)
        return call(*traced_args, **traced_kwargs)

    traced = tf.function(call_with, autograph=False).get_concrete_function(specs)
    return tf.nest.map_structure(_to_keras_tensor, traced.structured_outputs)


def from_shapes(shapes: Any, dtype: str) -> Any:
    """Turns a shape, or a list or dict of shapes, into `KerasTensor`s. None stays None."""
    if shapes is None:
        return None
    if isinstance(shapes, Mapping):
        return {key: from_shapes(shape, dtype) for key, shape in shapes.items()}
    if any(isinstance(item, (list, tuple, tf.TensorShape)) for item in shapes):
        return [from_shapes(shape, dtype) for shape in shapes]
    return keras.KerasTensor(tuple(shapes), dtype)


def _to_spec(tensor: keras.KerasTensor) -> tf.TypeSpec:
    if getattr(tensor, "ragged", False):  # Early releases of Keras 3 have no ragged tensors.
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, ragged_rank=1)
    return tf.TensorSpec(tensor.shape, tensor.dtype)


def _to_keras_tensor(tensor: Any) -> keras.KerasTensor:
    form = {"ragged": True} if isinstance(tensor, tf.RaggedTensor) else {}
    return keras.KerasTensor(tuple(tensor.shape), tensor.dtype.name, **form)
