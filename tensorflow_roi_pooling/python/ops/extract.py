"""The steps that all the RoI functions share: convert, check, choose a path, restore the form."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python import portable, rules
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.methods import METHODS, Levels
from tensorflow_roi_pooling.python.ops import (
    arguments,
    inputs,
    native,
    pyramid,
    runtime,
    scaling,
    tensors,
)
from tensorflow_roi_pooling.python.portable.levels import assign_levels


def extract(
    method: str,
    /,
    features: Any,
    boxes: Any,
    output_size: Any,
    box_indices: Any = None,
    box_mask: Any = None,
    levels: Any = None,
    image_meta: tf.Tensor | None = None,
    image_size: Any = None,
    name: str | None = None,
    **keywords: Any,
) -> Any:
    """Runs a row of `METHODS` on the arguments of its public function, as the user gave them."""
    if METHODS[method].levels is Levels.ONE_MAP:
        features = [features]
    elif "strides" in keywords:
        layout = keywords.get("data_format", "channels_last")
        features, keywords["strides"] = pyramid.arrange(
            method, features, keywords["strides"], layout
        )
    else:
        features = pyramid.list_maps(method, features)
    settings = arguments.check(method, output_size, keywords)
    maps = inputs.convert_maps(method, features, settings.dtype)
    box_inputs = (boxes, box_indices, box_mask, levels, image_meta)
    call = RoiCall(settings.spec, maps, *box_inputs, settings.output_size, settings.validate_boxes)

    if (
        settings.is_one_op
        and (name is None or type(name) is str)
        and native.can_take_directly(call)
    ):
        # The kernel checks every shape and dtype, which in Python would take longer than it does.
        try:
            results = native.extract(call, settings.return_argmax)
        except tf.errors.InvalidArgumentError:
            _checked(call, settings)  # A wrong shape or dtype is a ValueError or a TypeError.
            raise
        return _with_dtype(results, settings)

    is_native = runtime.use_native(method, settings.implementation)
    with _name_scope(method, name) as scope:
        call, row_splits = _checked(call, settings)
        call = scaling.apply(call, settings.spatial_scale, image_size)
        results = (native.extract if is_native else _extract_portably)(call, settings.return_argmax)
        if settings.channels_first:
            results = [_to_channels_first(result, call.spec.kind.axes) for result in results]
        return _finish(_with_dtype(results, settings), name and scope, row_splits)


def choose_levels(
    boxes: Any, box_indices: Any, box_mask: Any, image_size: Any, name: Any, **rule: Any
) -> Any:
    """The levels that `extract` would choose for a pyramid's boxes."""
    is_rotated = arguments.check_flag("assign_levels", "rotated", rule.pop("rotated"))
    method = "multilevel_roi_align_rotated" if is_rotated else "multilevel_roi_align"
    rule["strides"] = pyramid.list_strides(method, rule["strides"])
    spec = arguments.check(method, 1, rule).spec
    with _name_scope(method, name) as scope:
        call, row_splits = inputs.convert_boxes(RoiCall(spec, [], boxes, box_indices, box_mask))
        checks = Checks(method, at_run_time=True)
        rules.check_boxes(checks, call, None)
        call = scaling.apply(call._replace(boxes=checks.after(call.boxes)), None, image_size)
        return _finish(assign_levels(call), name and scope, row_splits)


def _checked(call: RoiCall, settings: arguments.Settings) -> tuple[RoiCall, tf.Tensor | None]:
    """The call as the raw ops take it, checked as far as its shapes are known, and row splits."""
    if settings.channels_first:
        call = call._replace(maps=inputs.to_channels_last(call.spec, call.maps))
    call, row_splits = inputs.convert_boxes(call)
    checks = Checks(call.spec.method, at_run_time=False)
    rules.check_call(checks, call)
    if settings.return_argmax:
        rules.check_argmax(checks, call.maps[0])
    return call, row_splits


def _name_scope(method: str, name: Any) -> tf.name_scope:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{method}: name must be a string, got {name!r}")
    return tf.name_scope(method if name is None else name)


def _extract_portably(call: RoiCall, return_argmax: bool) -> Sequence[tf.Tensor]:
    call = call._replace(validate_boxes=call.validate_boxes and not tracing_for_xla())
    return portable.extract_with_winners(call) if return_argmax else [portable.extract(call)]


def _with_dtype(results: Sequence[tf.Tensor], settings: arguments.Settings) -> Any:
    """The output in the dtype that was asked for, or else the pair of it and its argmax."""
    if settings.return_argmax:
        return tuple(results)
    if settings.dtype is None or results[0].dtype is settings.dtype:
        return results[0]
    return tf.cast(results[0], settings.dtype)


def _finish(result: Any, scope: str | None, row_splits: tf.Tensor | None) -> Any:
    """Names a tensor or a pair of them, and groups their rows as ragged boxes were."""
    outputs = tensors.named(scope, tf.nest.flatten(result)) if scope else tf.nest.flatten(result)
    if row_splits is not None:
        outputs = [tf.RaggedTensor.from_row_splits(x, row_splits, validate=False) for x in outputs]
    return tf.nest.pack_sequence_as(result, outputs)


def _to_channels_first(output: tf.Tensor, axes: int) -> tf.Tensor:
    if output.shape.rank is not None:
        last = output.shape.rank - 1
        return tf.transpose(output, [*range(last - axes), last, *range(last - axes, last)])
    last = tf.rank(output) - 1
    order = [tf.range(last - axes), [last], tf.range(last - axes, last)]
    return tf.transpose(output, tf.concat(order, 0))
