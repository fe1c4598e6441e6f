"""What a model can be exported to. Each file here holds one `Format`."""

import abc
from collections.abc import Callable
from pathlib import Path

from tensorflow_roi_pooling.python.export.saved_model import Model, Signatures

Say = Callable[[str], None]


class Format(abc.ABC):
    """A subclass is a dataclass, whose fields are the options of `export_model` that it takes."""

    is_folder = False
    holds_one_signature = False
    runtime = "tensorflow"
    """The module that `load` needs."""

    @abc.abstractmethod
    def write(self, model: Model, target: Path, say: Say) -> None:
        """Changes the graphs of `model` as it needs, and names its slow steps through `say`."""

    def load(self, model: Model, path: Path) -> Signatures:
        """Loads the export of `model` on the CPU, under the model's own names."""
        return model.load(path)
