"""Feature maps as one matrix, so that every op reads them with a gather of rows."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tensorflow_roi_pooling.python.portable.shapes import Size, product, sizes_of, with_shape
from tensorflow_roi_pooling.python.spec import RoiSpec


class Table(NamedTuple):
    """The cells of all maps, in order, after one row of zeros.

    Whatever has weight 0 reads the row of zeros, so that a NaN cell stays out of other bins.
    """

    rows: tf.Tensor
    """[rows, output channels], in the dtype of sums, or uint8 if the maps are uint8 or bool."""
    num_rows: Size
    dtype: tf.DType
    """That of sums."""
    rows_per_cell: int
    """One for each bin if the op is position sensitive, else 1."""
    batch: Size
    map_sizes: tf.Tensor
    """int32 [maps, axes]."""
    first_cells: tf.Tensor
    """int64 [maps]: how many cells come before each map."""


def build_table(spec: RoiSpec, maps: Sequence[tf.Tensor]) -> Table:
    """Stacks the cells of checked maps."""
    dtype = tf.float64 if maps[0].dtype == tf.float64 else tf.float32
    stored = dtype if maps[0].dtype.is_floating else tf.uint8
    shapes = [sizes_of(features, spec.kind.axes + 2) for features in maps]
    batch, *_, channels = shapes[0]
    rows_per_cell = 1
    if spec.kind.position_sensitive:
        rows_per_cell = spec.bins
        channels //= rows_per_cell

    parts = [tf.zeros([1, channels], stored)]
    first_cells = [tf.constant(0, tf.int64)]
    for features, shape in zip(maps, shapes, strict=True):
        cells = product(tf.cast(size, tf.int64) for size in shape[:-1])
        length = tf.cast(shape[-1] // rows_per_cell, tf.int64)
        if rows_per_cell > 1:
            features = tf.transpose(tf.reshape(features, [cells, length, rows_per_cell]), [0, 2, 1])
        parts.append(tf.cast(tf.reshape(features, [cells * rows_per_cell, length]), stored))
        first_cells.append(first_cells[-1] + cells)
    known_channels = channels if isinstance(channels, int) else None
    rows = with_shape(tf.concat(parts, 0), [None, known_channels])
    known_rows = rows.shape.as_list()[0]
    return Table(
        rows=rows,
        num_rows=tf.shape(rows, tf.int64)[0] if known_rows is None else known_rows,
        dtype=dtype,
        rows_per_cell=rows_per_cell,
        batch=batch,
        map_sizes=tf.stack([tf.stack(shape[1:-1]) for shape in shapes]),
        first_cells=tf.stack(first_cells[:-1]),
    )
