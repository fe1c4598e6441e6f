"""The steps that all the RoI functions share: convert, check, choose a path, restore the form."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tensorflow_op_kit import tracing_for_xla
from tensorflow_roi_pooling.python import portable, rules
from tensorflow_roi_pooling.python.checks import Checks
from tensorflow_roi_pooling.python.ops import arguments, inputs, native, runtime, scaling
from tensorflow_roi_pooling.python.spec import Boxes, RoiSpec


def extract(
    spec: RoiSpec,
    features: Sequence[Any],
    given: Boxes,
    data_format: str,
    implementation: str,
    validate_boxes: bool,
    name: str | None,
    *,
    return_argmax: bool = False,
    spatial_scale: Any = 1.0,
    image_size: Any = None,
    size: tf.Tensor | None = None,
) -> Any:
    """Runs `spec` on a list of maps.

    `size` is the output's, if the spec leaves that to run time. The other arguments are those of
    the public functions.
    """
    has_plain_options = (
        data_format in ("channels_last", "NHWC")
        and implementation in ("auto", "native")
        and validate_boxes is False
        and (name is None or type(name) is str)
        and not scaling.is_needed(spec, spatial_scale)
    )
    if has_plain_options and native.can_take_directly(features, given):
        # The kernel checks all that the steps below do, so those are needed only to word an error.
        try:
            results = native.extract(spec, features, given, False, return_argmax, size)
            return tuple(results) if return_argmax else results[0]
        except tf.errors.InvalidArgumentError:
            pass

    method = spec.method
    channels_first = arguments.is_channels_first(method, data_format)
    validate = arguments.check_flag(method, "validate_boxes", validate_boxes)
    is_native = runtime.use_native(method, implementation)
    with _name_scope(method, name):
        maps = inputs.convert_maps(method, features, channels_first)
        boxes, row_splits = inputs.convert_boxes(spec, given, maps[0])
        checks = Checks(method, at_run_time=False)
        rules.check_call(checks, spec, maps, boxes)
        if return_argmax:
            rules.check_argmax(checks, maps[0])
        spec, coordinates = scaling.apply(spec, boxes.coordinates, spatial_scale, image_size)

        run = native.extract if is_native else _extract_portably
        boxes = boxes._replace(coordinates=coordinates)
        results = run(spec, maps, boxes, validate, return_argmax, size)

        if channels_first:
            results = [_to_channels_first(result, spec.kind.axes) for result in results]
        results = [_regroup(result, row_splits) for result in results]
    return tuple(results) if return_argmax else results[0]


def choose_levels(spec: RoiSpec, given: Boxes, image_size: Any, name: str | None) -> Any:
    """The levels that `extract` would choose for a pyramid's `spec`."""
    with _name_scope(spec.method, name):
        boxes, row_splits = inputs.convert_boxes(spec, given, None)
        checks = Checks(spec.method, at_run_time=True)
        rules.check_boxes(checks, spec, boxes, None)
        boxes = checks.after(boxes)
        spec, coordinates = scaling.apply(spec, boxes.coordinates, 1.0, image_size)
        levels = portable.assign_levels(spec, boxes._replace(coordinates=coordinates))
        return _regroup(levels, row_splits)


def _name_scope(method: str, name: Any) -> tf.name_scope:
    if name is not None and not isinstance(name, str):
        raise TypeError(f"{method}: name must be a string, got {name!r}")
    return tf.name_scope(method if name is None else name)


def _extract_portably(
    spec: RoiSpec,
    maps: Sequence[tf.Tensor],
    boxes: Boxes,
    validate: bool,
    return_argmax: bool,
    size: tf.Tensor | None,
) -> Sequence[tf.Tensor]:
    validate = validate and not tracing_for_xla()
    extraction = portable.Extraction(spec, maps, boxes, validate, size)
    return extraction.output_and_winners() if return_argmax else [extraction.output()]


def _regroup(output: tf.Tensor, row_splits: tf.Tensor | None) -> Any:
    if row_splits is None:
        return output
    return tf.RaggedTensor.from_row_splits(output, row_splits, validate=False)


def _to_channels_first(output: tf.Tensor, axes: int) -> tf.Tensor:
    if output.shape.rank is not None:
        last = output.shape.rank - 1
        return tf.transpose(output, [*range(last - axes), last, *range(last - axes, last)])
    last = tf.rank(output) - 1
    order = [tf.range(last - axes), [last], tf.range(last - axes, last)]
    return tf.transpose(output, tf.concat(order, 0))
