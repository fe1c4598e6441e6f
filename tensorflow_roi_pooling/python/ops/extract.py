"""The steps that all the RoI functions share: convert, check, choose a path, restore the form."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python import portable, rules
from tensorflow_roi_pooling.python.call import RoiCall
from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.methods import METHODS, Levels
from tensorflow_roi_pooling.python.ops import arguments, inputs, native, pyramid, runtime, scaling
from tensorflow_roi_pooling.python.ops.raw import unclustered
from tensorflow_roi_pooling.python.ops.tensors import named
from tensorflow_roi_pooling.python.portable.levels import assign_levels

_ONE_MAP = {name for name, kind in METHODS.items() if kind.levels is Levels.ONE_MAP}


def extract(method: str, keywords: dict[str, Any]) -> Any:
    """Runs a row of `METHODS` on the arguments of its public function, as the user gave them.

    They come in a dict, which this empties of tensors: binding so many again would be slow.
    """
    take = keywords.pop
    features, boxes, size = take("features"), take("boxes"), take("output_size")
    indices, mask, levels = take("box_indices", None), take("box_mask", None), take("levels", None)
    meta, image_size, name = take("image_meta", None), take("image_size", None), take("name", None)
    if "strides" in keywords:
        layout, strides = keywords.get("data_format", "channels_last"), keywords["strides"]
        features, keywords["strides"] = pyramid.arrange(method, features, strides, layout)
    else:
        features = [features] if method in _ONE_MAP else pyramid.list_maps(method, features)
    settings = arguments.check(method, size, keywords)
    spec, size, validate = settings.spec, settings.output_size, settings.validate_boxes
    maps = inputs.convert_maps(method, features, settings.dtype)
    call = RoiCall(spec, maps, boxes, indices, mask, levels, meta, size, validate)

    has_good_name = name is None or type(name) is str
    if settings.is_one_op and has_good_name and native.can_take_directly(call):
        # The kernel checks every shape and dtype, which in Python would take longer than it does.
        try:
            results = native.extract(call, settings.return_argmax)
        except tf.errors.InvalidArgumentError:
            _checked(call, settings)  # A wrong shape or dtype is a ValueError or a TypeError.
            raise
        return _with_dtype(results, settings)

    is_native = runtime.use_native(method, settings.implementation)
    with name_scope(method, name) as scope:
        call, row_splits = _checked(call, settings)
        call = scaling.apply(call, settings.spatial_scale, image_size)
        if is_native:
            with unclustered(call):
                results = native.extract(call, settings.return_argmax)
        else:
            call = call._replace(validate_boxes=call.validate_boxes and not tracing_for_xla())
            run = portable.extract_with_winners if settings.return_argmax else portable.extract
            results = tf.nest.flatten(run(call))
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
    with name_scope(method, name) as scope:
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


def name_scope(method: str, name: Any) -> tf.name_scope:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{method}: name must be a string, got {name!r}")
    return tf.name_scope(method if name is None else name)


def _with_dtype(results: Sequence[tf.Tensor], settings: arguments.Settings) -> Any:
    """The output in the dtype that was asked for, or else the pair of it and its argmax."""
    if settings.return_argmax:
        return tuple(results)
    if settings.dtype is None or results[0].dtype is settings.dtype:
        return results[0]
    return tf.cast(results[0], settings.dtype)


def _finish(result: Any, scope: str | None, row_splits: tf.Tensor | None) -> Any:
    """Names a tensor or a pair of them, and groups their rows as ragged boxes were."""
    outputs = named(scope, tf.nest.flatten(result)) if scope else tf.nest.flatten(result)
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
