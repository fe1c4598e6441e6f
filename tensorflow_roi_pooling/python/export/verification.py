"""Compares an export's results with the original's."""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tensorflow_roi_pooling.python.export.errors import ExportError, blaming
from tensorflow_roi_pooling.python.export.samples import Sample
from tensorflow_roi_pooling.python.export.saved_model import Arrays, Model, Signatures


def run_original(model: Model, samples: Iterable[Sample]) -> list[tuple[Sample, Arrays]]:
    with blaming("the original model does not load, so there is nothing to check against"):
        original = model.load(model.folder)
    with blaming("the original model fails on the inputs of the check"):
        return [(sample, original[sample.signature](sample.inputs)) for sample in samples]


def compare(export: Signatures, results: list[tuple[Sample, Arrays]], tolerance: float) -> None:
    for (signature, inputs), expected in results:
        with blaming("the export fails on the inputs of the check"):
            found = export[signature](inputs)
        for name, wanted in expected.items():
            if difference := _difference(np.asarray(found[name]), np.asarray(wanted), tolerance):
                raise ExportError(
                    f"the output {name} of {signature} differs from the original's: {difference}"
                )


def _difference(found: np.ndarray, wanted: np.ndarray, tolerance: float) -> str | None:
    """Floats may be off by a share of the largest in the output. All else must be equal."""
    if found.shape != wanted.shape:
        return f"its shape is {found.shape}, and not {wanted.shape}"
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
