"""A SavedModel whose stock crops and suppressions run on this library's kernels."""

import dataclasses
from collections.abc import Collection
from pathlib import Path

from tensorflow_roi_pooling.python.export import replacements, rewrite
from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.formats import Format, Say
from tensorflow_roi_pooling.python.export.saved_model import Model
from tensorflow_roi_pooling.python.library import LIBRARY


@dataclasses.dataclass
class Native(Format):
    keep_ops: Collection[str] = ()
    is_folder = True

    def __post_init__(self) -> None:
        if failure := LIBRARY.failure:
            raise ExportError(f"the format native needs the compiled kernels, but {failure}")

    def write(self, model: Model, target: Path, say: Say) -> None:
        for meta in model.proto.meta_graphs:
            rewrite.replace_ops(meta, replacements.STOCK_OPS, replacements.natively)
        model.write(target)
