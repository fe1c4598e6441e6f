"""Adds to the failure of a conversion what may cure it."""

import contextlib
from collections.abc import Iterator

import tensorflow as tf

from tensorflow_roi_pooling.python.export import graphs, shapes
from tensorflow_roi_pooling.python.export.errors import ConversionError
from tensorflow_roi_pooling.python.export.saved_model import Model


@contextlib.contextmanager
def suggested(model: Model) -> Iterator[None]:
    """Looks at `model` on entry, since the ops that replace ours have loops of their own."""
    advice = [*_for_unknown_sizes(model), *_for_loops(model)]
    try:
        yield
    except ConversionError as error:
        error.args = ("\n".join([str(error), *advice]),)
        raise


def _for_unknown_sizes(model: Model) -> Iterator[str]:
    inputs = {
        name: tf.TensorShape(info.tensor_shape)
        for signature in model.signatures.values()
        for name, info in sorted(signature.inputs.items())
    }
    options = [
        f"--shape {name}={shapes.as_option(shape) if shape else '?,...'}"
        for name, shape in inputs.items()
        if not shape.is_fully_defined()
    ]
    if options:
        yield (
            "The model's inputs have unknown sizes, which a converter often cannot take. Fix them "
            f"with `shapes`, or with a number for each ? in: {' '.join(options)}"
        )


def _for_loops(model: Model) -> Iterator[str]:
    if loops := [node.name for node in model.needed_nodes() if node.op in graphs.LOOPS]:
        yield (
            f"The model has a loop (node {min(loops)!r}), which a converter often cannot take. If "
            "that is a detection library's suppression, call roi.enable() before building the "
            "model, and save it again: the loop then becomes one op"
        )
