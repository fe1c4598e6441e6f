"""The public function."""

import itertools
import math
import os
import sys
import time
from collections.abc import Callable, Collection
from pathlib import Path

from tensorflow_roi_pooling.python.export import (
    destination,
    onnx_model,
    rewrite,
    runtimes,
    samples,
    saved_model,
    tflite,
    verification,
)
from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.samples import Samples
from tensorflow_roi_pooling.python.library import LIBRARY

FORMATS = ("savedmodel", "tflite", "onnx", "native")
_FOLDERS = ("savedmodel", "native")
_SUFFIXES = {".tflite": "tflite", ".onnx": "onnx"}


def export_model(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    to: str | None = None,
    overwrite: bool = False,
    signature: str | None = None,
    keep_ops: Collection[str] = (),
    xla: bool = True,
    roi_nodes: bool = True,
    representative_dataset: Samples | None = None,
    check: Samples | None = None,
    tolerance: float | None = None,
    verbose: bool = True,
) -> None:
    """Writes a copy of a SavedModel that runs without this library, or a stock one that runs on it.

    `source` is never changed. `target` appears whole or not at all, and only after it has loaded
    in its own runtime, if that is installed.

    Args:
        source: The folder that `model.export()` or `tf.saved_model.save()` wrote.
        target: A folder for "savedmodel" and "native", else a file.
        to: "savedmodel" for stock TensorFlow and TensorFlow Serving, "tflite" for LiteRT's builtin
            ops, "onnx", which needs the `onnx` extra, or "native" to put TensorFlow's CropAndResize
            on this library's kernels. By default what `target` ends in, or else "savedmodel".
        overwrite: Whether to replace an earlier file or SavedModel at `target`.
        signature: For "tflite" and "onnx", the one signature to convert. By default TFLite gets
            all, and ONNX gets "serving_default" or the only one.
        keep_ops: For "savedmodel" and "native", other libraries' ops that your server has.
        xla: For "savedmodel", whether XLA must be able to compile the result. Without that,
            CropAndResize stays, and adaptive sampling and gradients are faster on a CPU.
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
    if to not in FORMATS:
        raise ExportError(f"the format must be one of {', '.join(FORMATS)}, got {to!r}")
    if isinstance(keep_ops, str):
        keep_ops = [keep_ops]
    is_int8 = representative_dataset is not None
    for what, is_misplaced in [
        ("choosing a signature", signature is not None and to in _FOLDERS),
        ("keeping ops", keep_ops and to not in _FOLDERS),
        ("turning off XLA", not xla and to != "savedmodel"),
        ("turning off RoI nodes", not roi_nodes and to != "onnx"),
        ("a representative dataset", is_int8 and to != "tflite"),
    ]:
        if is_misplaced:
            raise ExportError(f"{what} does not apply to the format {to}")
    if tolerance is None:
        tolerance = 0.1 if is_int8 else 1e-4
    elif check is None or not 0 <= tolerance < math.inf:
        raise ExportError("a tolerance needs inputs to check, and must be finite and not negative")
    if to == "native" and LIBRARY.failure:
        raise ExportError(f"the format native needs the compiled kernels, but {LIBRARY.failure}")

    say = _narrator(verbose)
    try:
        say(f"Reading {source}")
        model = saved_model.read(source)
        unregistered = {op for each in model.meta_graphs for op in rewrite.check(each, keep_ops)}
        absent = _absent_runtime(to, unregistered)
        if absent and check is not None:
            raise ExportError(f"the export cannot be checked: {absent}")
        if to not in _FOLDERS or check is not None:
            meta, chosen = saved_model.choose_signatures(model, signature, only_one=to == "onnx")
            served_tags = list(meta.meta_info_def.tags)
        if representative_dataset is not None:
            calibration = samples.read(representative_dataset, chosen, "representative_dataset")

        is_folder = to in _FOLDERS
        with destination.staged(source, target, is_folder=is_folder, overwrite=overwrite) as fresh:
            if check is not None:
                say("Running the original")
                calls = samples.read(check, chosen, "check")
                expected = verification.run_original(source, served_tags, calls)

            say("Replacing the RoI ops")
            if to == "tflite":
                tflite.write(meta, [*chosen], source, fresh, calibration if is_int8 else None, say)
            elif to == "onnx":
                onnx_model.write(meta, next(iter(chosen)), source, fresh, roi_nodes, say)
            else:
                for each in model.meta_graphs:
                    rewrite.for_tensorflow(each, native=to == "native", xla=xla)
                saved_model.write(model, source, fresh)

            say(f"Not loading the export: {absent}" if absent else "Loading the export")
            for each in () if absent else model.meta_graphs if is_folder else [meta]:
                loaded = verification.load(fresh, to, list(each.meta_info_def.tags))
                if check is not None and list(each.meta_info_def.tags) == served_tags:
                    names = sorted({sample.signature for sample, _ in expected})
                    say(f"Comparing {', '.join(names)} with the original")
                    verification.compare(loaded, to, expected, tolerance)
    except OSError as error:
        raise ExportError(f"cannot export {source} to {target}: {error}") from error


def _absent_runtime(to: str, unregistered: Collection[str]) -> str | None:
    if unregistered:
        return f"this process has not loaded the op {', '.join(sorted(unregistered))}"
    return None if runtimes.is_installed(to) else f"{runtimes.PACKAGES[to]} is not installed"


def _narrator(verbose: bool) -> Callable[[str], None]:
    start, numbers = time.monotonic(), itertools.count(1)

    def say(step: str) -> None:
        if verbose:
            seconds = time.monotonic() - start
            print(f"Step {next(numbers)}, at {seconds:.0f} s: {step}", file=sys.stderr, flush=True)

    return say
