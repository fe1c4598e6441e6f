"""Turns a SavedModel that uses the native ops into one that runs without this library.

A `frozen_graph` is first made into a SavedModel, and `shapes` fixes the sizes that are asked for.
For the converters, `old_control_flow` rebuilds TensorFlow 1's loops and branches.
`rewrite` swaps each RoI node for a function from `replacements`. One of the `formats` writes the
result, `verification` tries it on `samples`, and `destination` puts it in place.
"""

from tensorflow_roi_pooling.python.export.errors import ExportError
from tensorflow_roi_pooling.python.export.exporter import export_model

__all__ = ["ExportError", "export_model"]
