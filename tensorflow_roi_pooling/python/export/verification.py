"""Loads an export, and compares its results with the original's, before it takes its place."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from tensorflow_roi_pooling.python.export import onnx_model, runtimes
from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.export.runtimes import Arrays
from tensorflow_roi_pooling.python.export.samples import Sample


def load(path: Path, to: str, tags: list[str]) -> runtimes.Signatures:
    with blaming("the export does not load in its own runtime"):
        return runtimes.load(path, to, tags)


def run_original(
    source: Path, tags: list[str], samples: Iterable[Sample]
) -> list[tuple[Sample, Arrays]]:
    with blaming("the original model does not load, so there is nothing to check against"):
        original = runtimes.load(source, "savedmodel", tags)
    with blaming("the original model fails on the inputs of the check"):
        return [(sample, original[sample.signature](sample.inputs)) for sample in samples]


def compare(
    export: runtimes.Signatures,
    to: str,
    expectations: list[tuple[Sample, Arrays]],
    tolerance: float,
) -> None:
    for sample, expected in expectations:
        with blaming("the export fails on the inputs of the check"):
            found = export["serving_default" if to == "onnx" else sample.signature](sample.inputs)
        for name, wanted in expected.items():
            key = onnx_model.output_name(name, [*sample.inputs], expected) if to == "onnx" else name
            if difference := _difference(np.asarray(found[key]), np.asarray(wanted), tolerance):
                raise ExportError(
                    f"the output {name} of {sample.signature} differs from the original's: "
                    f"{difference}"
                )


def _difference(found: np.ndarray, wanted: np.ndarray, tolerance: float) -> str | None:
    """Floats may be off by a share of the largest in the output. All else must be equal."""
    if found.shape != wanted.shape:
        return f"its shape is {found.shape}, and not {wanted.shape}"
    if wanted.dtype.kind in "OSU":
        found, wanted = (np.vectorize(_as_bytes, [object])(x) for x in (found, wanted))
    if wanted.dtype.kind not in "fV":  # bfloat16 is a V.
        gaps, allowed, excess = found != wanted, 0.0, ""
    else:
        last_place = float(np.spacing(np.ones((), wanted.dtype)))
        found, wanted = found.astype(np.float64), wanted.astype(np.float64)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        allowed = (tolerance + last_place) * largest
        with np.errstate(invalid="ignore"):
            gaps = np.nan_to_num(np.abs(found - wanted), nan=np.inf, posinf=np.inf)
        gaps = np.where((found == wanted) | (np.isnan(found) & np.isnan(wanted)), 0, gaps)
        excess = (
            f". That is off by {gaps.max(initial=0):.3g}, and a tolerance of {tolerance:g} "
            f"allows {allowed:.3g}"
        )
    if not (count := np.count_nonzero(gaps > allowed)):
        return None
    worst = np.unravel_index(np.argmax(gaps), wanted.shape)
    return (
        f"in {count} of {wanted.size} elements. At {[*map(int, worst)]} it is {found[worst]}, "
        f"and not {wanted[worst]}{excess}"
    )


def _as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text
