"""The forward pass on the native kernels. It saves winners only if something will read them."""

from collections.abc import Sequence

import tensorflow as tf

from tensorflow_roi_pooling.python import private
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.checks import dims
from tensorflow_roi_pooling.python.library import LIBRARY
from tensorflow_roi_pooling.python.limits import MAX_UINT16_CELLS
from tensorflow_roi_pooling.python.methods import Grid
from tensorflow_roi_pooling.python.ops import raw


def can_take_directly(call: RoiCall) -> bool:
    """Whether the kernels are loaded, and the call is an eager one with no boxes to convert."""
    for value in (call.box_indices, call.box_mask, call.levels):
        if value is not None and not isinstance(value, tf.Tensor):
            return False
    is_ready = private.is_eager_with_elements(call.boxes)  # Empty boxes may lack an axis.
    is_ready = is_ready and call.boxes.dtype is tf.float32
    return is_ready and LIBRARY.ops is not None and tf.executing_eagerly()


def extract(call: RoiCall, return_argmax: bool) -> Sequence[tf.Tensor]:
    """Returns the output, and after it any winners: with `return_argmax`, the argmax."""
    if not private.is_watched(call.maps):
        return raw.extract_with_winners(call) if return_argmax else [raw.extract(call)]
    if call.spec.box_gradients or not tf.executing_eagerly():
        return _for_training(call, return_argmax)

    # Left to itself, an eager tape would keep the maps alive, and would fill a tensor of zeros as
    # the gradient of the winners. So it is shown only the output, and a lean backward function.
    with private.unrecorded():
        results = _for_training(call, return_argmax)
    winners = results[1] if call.spec.is_maximum else None
    lean = call._replace(maps=(), map_shapes=list(map(dims, call.maps)), winners=winners)
    private.record(
        "TfRoiExtract", results[0], call.maps, lambda g: raw.feature_grad(lean._replace(grad=g))
    )
    return results


def with_cheapest_winners(call: RoiCall) -> Sequence[tf.Tensor]:
    """The output of a maximum, and winners that only its gradient will read.

    TensorFlow moves int32 to host memory between eager ops and between functions. But it is the
    only one of the three dtypes that a GPU can keep in the lists through which loops pass tensors.
    """
    dtype = tf.uint32
    match call.spec.kind.grid, dims(call.maps[0]):
        case _ if private.in_loop_gradient():
            dtype = tf.int32
        case Grid.CELLS, (_, int(height), int(width), _) if height * width <= MAX_UINT16_CELLS:
            dtype = tf.uint16
    return raw.extract_with_winners(call._replace(winner_dtype=dtype))


def _for_training(call: RoiCall, return_argmax: bool) -> Sequence[tf.Tensor]:
    if return_argmax:
        return raw.extract_with_winners(call)
    return with_cheapest_winners(call) if call.spec.is_maximum else [raw.extract(call)]
