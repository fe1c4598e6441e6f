"""The RoI ops in stock TensorFlow ops, for wherever the native kernels cannot go.

`table` flattens the maps, `rows` reads the boxes, and `levels` and `boxes` place them on the maps.
`terms` says which cells a bin reads, `sweep` loops over those, and `passes` builds the results and
their gradients on that loop.
"""

from tensorflow_roi_pooling.python.portable.extraction import Extraction
from tensorflow_roi_pooling.python.portable.levels import assign_levels

__all__ = ["Extraction", "assign_levels"]
