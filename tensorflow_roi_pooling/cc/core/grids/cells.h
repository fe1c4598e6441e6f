// Grid::kCells: a bin is a rectangle of whole cells, and has no slopes.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_CELLS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_CELLS_H_

#include "tensorflow_roi_pooling/cc/core/grids/axis.h"

namespace tf_roi::cell_grid {

// Edges snap to cells, halves away from zero. An inverted box is one cell.
TF_ROI_SHARED Axis Place(const Plan& plan, Edges edges, int32_t bins,
                         int32_t size) {
  const float start = roundf(edges.from);
  const float far_corner = plan.position_sensitive ? 0.0f : 1.0f;
  const float length = Max(roundf(edges.to) - start + far_corner, 1.0f);
  return {start, length / static_cast<float>(bins), 1.0f, size};
}

// Exactly the cells of `bins`.
TF_ROI_SHARED Range Footprint(const Axis& axis, Range bins) {
  const float size = static_cast<float>(axis.size);
  const float begin = floorf(static_cast<float>(bins.begin) * axis.bin_size);
  const float end = ceilf(static_cast<float>(bins.end) * axis.bin_size);
  return {static_cast<int32_t>(Clamp(axis.start + begin, 0.0f, size)),
          static_cast<int32_t>(Clamp(axis.start + end, 0.0f, size))};
}

TF_ROI_SHARED Range CellsOf(const Axis& axis, int32_t bin) {
  return Footprint(axis, {bin, bin + 1});
}

template <class Weight, class Visit>
TF_ROI_SHARED void ForEachTap(const Axis& axis, int32_t bin, Range clip,
                              Visit visit) {
  const Range all = CellsOf(axis, bin);
  if (all.empty()) return;
  const Weight weight = Weight{1} / static_cast<Weight>(all.size());
  const Range cells = all.Clip(clip);
  TF_ROI_NO_UNROLL
  for (int32_t cell = cells.begin; cell < cells.end; ++cell) {
    visit(cell, weight);
  }
}

// Calls visit(y, x, code) for the cells in `clip` that bin (i, j) takes the
// maximum of, in row-major order.
template <class Visit>
TF_ROI_SHARED void ForEachCandidate(const Box& box, int32_t i, int32_t j,
                                    const Rect& clip, Visit visit) {
  const Rect cells = Rect{CellsOf(box.y, i), CellsOf(box.x, j)}.Clip(clip);
  TF_ROI_NO_UNROLL
  for (int32_t y = cells.y.begin; y < cells.y.end; ++y) {
    TF_ROI_NO_UNROLL
    for (int32_t x = cells.x.begin; x < cells.x.end; ++x) {
      visit(y, x, static_cast<int32_t>(int64_t{y} * box.x.size + x));
    }
  }
}

}  // namespace tf_roi::cell_grid

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_CELLS_H_
