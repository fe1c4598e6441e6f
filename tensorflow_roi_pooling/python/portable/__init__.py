"""The RoI ops in stock TensorFlow ops, for wherever the native kernels cannot go.

`table` flattens the maps, `rows` reads the boxes, and `levels` and `boxes` place them on the maps.
`terms`, `points` and `areas` say which cells a bin reads. `unrolled` visits those in a static
graph, and `sweep` in a loop. `passes` builds the results and their gradients on either, and
`windows` finds the maxima of rectangles without visiting their cells.

Until it is returned, a volume's output is [boxes, rows, width, channels], like any other. Its rows
are those of each slice in turn.
"""

from tensorflow_roi_pooling.python.portable.extraction import *  # noqa: F403
