"""Runs an export beside the original, and refuses it if their results differ."""

import re
import sys
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.export.errors import ExportError, blaming, converting
from tensorflow_roi_pooling.python.export.samples import Sample
from tensorflow_roi_pooling.python.export.saved_model import Arrays, Model, Signatures

Difference = Callable[[np.ndarray, np.ndarray], str | None]
"""Says how an output of the export differs from the original's, if that matters."""

_MISORDERED_MAPS = r"\S+ features must go from the finest map to the coarsest[^\n]*"
_SELECTING_OPS = r"Where|NonMaxSuppression|Unique|DynamicPartition|Greater|Less"


class Result(NamedTuple):
    sample: Sample
    outputs: Arrays


def run_original(model: Model, samples: Iterable[Sample]) -> list[Result]:
    """The results for the inputs of a check, on all of which the original must run."""
    with blaming("the original model does not load, so there is nothing to check against"):
        original = model.load(model.folder)
    with blaming("the original model fails on the inputs of the check"):
        return [Result(sample, original[sample.signature](sample.inputs)) for sample in samples]


def try_original(model: Model, samples: Iterable[Sample]) -> list[Result]:
    """The results for those inputs on which the original runs. Reports a signature with none."""
    results, errors = [], dict.fromkeys(model.signatures, "its inputs cannot be made up")
    try:
        original = model.load(model.folder)
    except Exception as error:  # TensorFlow's errors have no common class.
        report_unverified(f"the original does not load: {_cause(error)}")
        return []
    for sample in samples:
        try:
            results.append(Result(sample, original[sample.signature](sample.inputs)))
        except Exception as error:
            # Made-up images are equally large, so the model is to blame, whatever its inputs are.
            if misordered := re.search(_MISORDERED_MAPS, str(error)):
                raise ExportError(f"the original model fails: {misordered[0]}") from error
            errors[sample.signature] = _cause(error)
    for name in sorted(errors.keys() - {result.sample.signature for result in results}):
        report_unverified(
            f"the original's signature {name} cannot run on made-up inputs ({errors[name]}). "
            "Give real ones with --check, or check"
        )
    if not errors:
        report_unverified("the model has no signature")
    return results


def report_unverified(reason: str) -> None:
    print(f"Warning: the export is not compared with the original: {reason}", file=sys.stderr)


def compare(export: Signatures, results: Iterable[Result], difference: Difference) -> None:
    for (signature, inputs), expected in results:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in inputs.items())
        with converting(f"the original runs on the inputs {shapes}, but the export fails"):
            found = export[signature](inputs)
        for name, wanted in expected.items():
            if how := difference(np.asarray(found[name]), np.asarray(wanted)):
                raise ExportError(
                    f"the output {name} of {signature} differs from the original's: {how}. "
                    f"The inputs were {shapes}"
                )


def selects_by_value(model: Model) -> bool:
    """Whether values that are a little off could change how many results the model gives."""
    return any(re.match(_SELECTING_OPS, node.op) for node in model.needed_nodes())


def in_form(found: np.ndarray, wanted: np.ndarray, any_count: bool = False) -> str | None:
    """Another shape, or a NaN that the original lacks. With `any_count`, sizes may differ."""
    if found.shape != wanted.shape:
        is_allowed = any_count and found.ndim == wanted.ndim
        return None if is_allowed else f"its shape is {found.shape}, and not {wanted.shape}"
    if wanted.dtype.kind in "fV" and (count := np.sum(np.isnan(found) & ~np.isnan(wanted))):
        return f"it is NaN in {count} of {wanted.size} elements where the original is not"
    return None


def in_values(found: np.ndarray, wanted: np.ndarray, tolerance: float) -> str | None:
    """Floats may be off by a share of the largest in the output. All else must be equal."""
    if found.shape != wanted.shape:
        return in_form(found, wanted)
    if wanted.dtype.kind in "OSU":
        found, wanted = (np.vectorize(tf.compat.as_bytes, [object])(x) for x in (found, wanted))
    gaps, excess = found != wanted, ""
    if wanted.dtype.kind in "fV":  # bfloat16 is a V.
        share = tolerance + float(np.spacing(np.ones((), wanted.dtype)))
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        allowed = share * np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        with np.errstate(invalid="ignore"):
            is_close = np.isclose(found, wanted, rtol=0, atol=allowed, equal_nan=True)
            gaps = np.where(is_close, 0, np.abs(found - wanted))
        excess = (
            f". That is off by {gaps.max(initial=0):.3g}, and a tolerance of {tolerance:g} "
            f"allows {allowed:.3g}"
        )
    if not (count := np.count_nonzero(gaps)):
        return None
    worst = np.unravel_index(np.argmax(gaps), wanted.shape)
    return (
        f"in {count} of {wanted.size} elements. At {[*map(int, worst)]} it is {found[worst]}, "
        f"and not {wanted[worst]}{excess}"
    )


def _cause(error: Exception) -> str:
    """TensorFlow puts the cause of a failure after the node's traceback, and before its name."""
    lines = str(error).partition("\t [[{{")[0].strip().splitlines()
    return lines[-1].strip()[:300] if lines else type(error).__name__
