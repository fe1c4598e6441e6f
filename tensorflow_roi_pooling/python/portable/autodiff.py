"""A custom gradient that every kind of differentiation either honours or refuses."""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tensorflow_roi_pooling.python import private

Gradient = Callable[[tf.Tensor], list[tf.Tensor]]

GUARD = "an_exported_roi_op_cannot_be_differentiated"
"""Names the node that refuses. Exports keep the name, though not the message."""

_LOST = (
    "the gradient of a portable RoI op is a tf.custom_gradient, and it has been lost. Around "
    "tf.vectorized_map, differentiate inside the mapped function or use tf.map_fn. An exported "
    "model cannot be differentiated: train the original"
)


def with_gradient(result: tf.Tensor, sources: Sequence[tf.Tensor], gradient: Gradient) -> tf.Tensor:
    """Returns `result`, which autodiff could not follow, as a function of `sources`."""

    @tf.custom_gradient
    def attach(*sources: tf.Tensor) -> tuple[tf.Tensor, Gradient]:
        # Reached only where the custom gradient is lost, which would otherwise give zeros.
        dependent = tf.identity_n([result, *sources])[0]
        return tf.raw_ops.PreventGradient(input=dependent, message=_LOST, name=GUARD), gradient

    # In a graph, forward mode would differentiate the ops above and ignore the custom gradient.
    with private.unrecorded():
        output = attach(*sources)
    private.record("PortableRoi", output, sources, gradient)
    return output
