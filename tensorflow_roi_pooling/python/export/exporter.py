"""The public function."""

import contextlib
import dataclasses
import functools
import importlib.util
import itertools
import math
import os
import sys
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from tensorflow_roi_pooling.python.export import (
    destination,
    frozen_graph,
    int8,
    remedies,
    rewrite,
    samples,
    verification,
)
from tensorflow_roi_pooling.python.export.errors import ExportError, converting
from tensorflow_roi_pooling.python.export.formats import (
    Format,
    Say,
    native,
    onnx,
    savedmodel,
    tflite,
)
from tensorflow_roi_pooling.python.export.samples import Sample, Samples
from tensorflow_roi_pooling.python.export.saved_model import Model
from tensorflow_roi_pooling.python.export.shapes import Shapes, fix_shapes
from tensorflow_roi_pooling.python.export.verification import Result

FORMATS: dict[str, Any] = {
    "savedmodel": savedmodel.SavedModel,
    "tflite": tflite.TFLite,
    "onnx": onnx.Onnx,
    "native": native.Native,
}
_SUFFIXES = {".tflite": "tflite", ".onnx": "onnx"}
_COMPARED_CALIBRATION_SAMPLES = 8


def export_model(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    to: str | None = None,
    overwrite: bool = False,
    shapes: Shapes | None = None,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    signature: str | None = None,
    keep_ops: Collection[str] = (),
    xla: bool = True,
    roi_nodes: bool = True,
    representative_dataset: Samples | None = None,
    check: Samples | None = None,
    tolerance: float | None = None,
    verbose: bool = True,
) -> None:
    """Writes a copy of a model that runs without this library, or a stock one that runs on it.

    `source` is never changed. `target` appears whole or not at all, and only after it has run
    beside the original: on `check`, or else on made-up inputs and the first calibration samples.

    Args:
        source: The folder that `model.export()` or `tf.saved_model.save()` wrote, or the file of
            a frozen graph.
        target: A folder for "savedmodel" and "native", else a file.
        to: "savedmodel" for stock TensorFlow and TensorFlow Serving, "tflite" for LiteRT's builtin
            ops, "onnx", which needs the `onnx` extra, or "native" to put TensorFlow's crops and
            suppressions on the kernels. By default what `target` ends in, or else "savedmodel".
        overwrite: Whether to replace an earlier file or SavedModel at `target`.
        shapes: Sizes to fix, by the name of the input, as in `{"images": (1, 640, 640, 3)}`. A size
            of None or -1 stays as it is.
        inputs: For a frozen graph, the tensors to feed, with or without ":0". By default the
            placeholders that the outputs need.
        outputs: For a frozen graph, the tensors to compute.
        signature: For "tflite" and "onnx", the one signature to convert. By default TFLite gets
            all, and ONNX gets "serving_default" or the only one.
        keep_ops: For "savedmodel" and "native", other libraries' ops that your server has.
        xla: For "savedmodel", whether XLA must be able to compile the result. Without that,
            stock ops stay, and suppression, adaptive sampling and gradients are faster on a CPU.
        roi_nodes: For "onnx", whether to use RoiAlign and MaxRoiPool nodes where they mean the
            same. Without them the model needs no RoI op from its runtime.
        representative_dataset: For "tflite", typical inputs, with which to quantise the layers to
            int8: a .npz file, a dict of arrays, an iterable of such dicts, or a function that
            returns one.
        check: Inputs, in the same forms, on which the export must give the original's results.
        tolerance: How far a float result may be off in that check, as a share of the largest in
            its output. By default 1e-4, or 0.1 for int8.
        verbose: Whether to name each step on standard error.

    Raises:
        ExportError: With the reason and, if one is to blame, the op.
    """
    source, target = Path(source), Path(target)
    to = _SUFFIXES.get(target.suffix.lower(), "savedmodel") if to is None else to
    keep_ops, inputs, outputs = map(_as_names, (keep_ops, inputs, outputs))
    is_int8 = representative_dataset is not None
    form = _choose_format(
        to, signature=signature, keep_ops=keep_ops, xla=xla, roi_nodes=roi_nodes, int8=is_int8
    )
    if tolerance is None:
        tolerance = 0.1 if is_int8 else 1e-4
    elif check is None or not 0 <= tolerance < math.inf:
        raise ExportError("a tolerance needs inputs to check, and must be finite and not negative")

    say = _narrator(verbose)
    cleanup = contextlib.ExitStack()
    try:
        say(f"Reading {source}")
        if graph := frozen_graph.read(source):
            model = cleanup.enter_context(frozen_graph.as_model(graph, inputs, outputs))
        else:
            source = source.parent if source.is_file() else source
            model = Model(source)
            if inputs or outputs:
                raise ExportError(
                    f"{source} is a SavedModel and no frozen graph, so it takes no --input or "
                    f"--output. Its signatures name them: {', '.join(model.signatures)}"
                )
        hindrance = _find_hindrance(model, form, keep_ops)
        if hindrance and check is not None:
            raise ExportError(f"the export cannot be checked: {hindrance}")
        if not form.is_folder or check is not None:
            model.choose_signatures(signature, form.holds_one_signature)
        if shapes:
            say("Fixing the shapes")
            fix_shapes(model, shapes)
        typical: list[Sample] = []
        if representative_dataset is not None:
            calibration = samples.read(representative_dataset, model, "representative_dataset")
            typical += itertools.islice(calibration, _COMPARED_CALIBRATION_SAMPLES)
        if check is None:
            any_count = is_int8 and verification.selects_by_value(model)
            difference = functools.partial(verification.in_form, any_count=any_count)
        else:
            difference = functools.partial(verification.in_values, tolerance=tolerance)

        staging = destination.staged(source, target, form.is_folder, overwrite)
        # The temporary model must go before a signal that `staging` has held back is raised again.
        with staging as fresh, remedies.suggested(model), cleanup:
            expected = None
            if hindrance:
                verification.report_unverified(hindrance)
            else:
                say("Running the original")
                expected = _run_original(model, check, typical)
            say("Replacing the RoI ops")
            form.write(model, fresh, say)
            verify = functools.partial(_verify, model, form, fresh, expected, say)
            if is_int8:
                verify(verification.in_form)
                say("Calibrating and quantising")
                calibration = itertools.chain(typical, calibration)
                fresh.write_bytes(int8.quantize(fresh.read_bytes(), calibration, model.signatures))
            verify(difference)
    except OSError as error:
        raise ExportError(f"cannot export {source} to {target}: {error}") from error
    finally:
        cleanup.close()


def _as_names(given: Collection[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())


def _choose_format(to: str, **options: Any) -> Format:
    """Gives the format those options that are not at their defaults."""
    if to not in FORMATS:
        raise ExportError(f"the format must be one of {', '.join(FORMATS)}, got {to!r}")
    defaults = {x.name: x.default for each in FORMATS.values() for x in dataclasses.fields(each)}
    given = {name: value for name, value in options.items() if value != defaults[name]}
    if misplaced := given.keys() - {field.name for field in dataclasses.fields(FORMATS[to])}:
        raise ExportError(f"the option {min(misplaced)} does not apply to the format {to}")
    return FORMATS[to](**given)


def _find_hindrance(model: Model, form: Format, keep_ops: Collection[str]) -> str:
    """Why this process could not run the export, or nothing. Refuses ops that no export takes."""
    absent = {op for meta in model.proto.meta_graphs for op in rewrite.check(meta, keep_ops)}
    if absent:
        return f"this process has not loaded the op {', '.join(sorted(absent))}"
    return "" if importlib.util.find_spec(form.runtime) else f"{form.runtime} is not installed"


def _run_original(model: Model, check: Samples | None, typical: list[Sample]) -> list[Result]:
    if check is not None:
        return verification.run_original(model, samples.read(check, model, "check"))
    return verification.try_original(model, itertools.chain(typical, samples.make_up(model)))


def _verify(
    model: Model,
    form: Format,
    path: Path,
    expected: list[Result] | None,
    say: Say,
    difference: verification.Difference,
) -> None:
    if expected is not None:
        say("Loading the export")
        with converting("the export does not load in its own runtime"):
            export = form.load(model, path)
        say(f"Comparing the export with the original on {len(expected)} samples")
        verification.compare(export, expected, difference)


def _narrator(verbose: bool) -> Say:
    start, numbers = time.monotonic(), itertools.count(1)

    def say(step: str) -> None:
        if verbose:
            seconds = time.monotonic() - start
            print(f"Step {next(numbers)}, at {seconds:.0f} s: {step}", file=sys.stderr, flush=True)

    return say
