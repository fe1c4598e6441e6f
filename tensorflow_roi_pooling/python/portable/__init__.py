"""The RoI ops in stock TensorFlow ops, for wherever the native kernels cannot go.

`table` flattens the maps, `rows` reads the boxes, and `levels` and `boxes` place them on the maps.
`terms` and `points` say which cells a bin reads. `unrolled` visits those in a static graph, and
`sweep` in a loop. `passes` builds the results and their gradients on either, and `windows` finds
the maxima of rectangles without visiting their cells.
"""

from tensorflow_roi_pooling.python.portable.extraction import Extraction, loop_remedy, needs_loop
from tensorflow_roi_pooling.python.portable.levels import assign_levels

__all__ = ["Extraction", "assign_levels", "loop_remedy", "needs_loop"]
