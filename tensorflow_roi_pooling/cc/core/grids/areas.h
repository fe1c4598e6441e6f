// Grid::kAreas: the exact mean of the interpolated map across a bin.
//
// The map is linear between two cells, so its mean over a piece of the bin that
// lies between them is its value at that piece's middle. Summing such pieces
// subtracts no two integrals, and so stays accurate for the thinnest bin.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_AREAS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_AREAS_H_

#include "tensorflow_roi_pooling/cc/core/grids/axis.h"

namespace tf_roi::area_grid {

// A bin's two ends count as its samples. It has none if it is empty, inverted
// or too long for float32.
TF_ROI_SHARED Axis Place(Edges edges, int32_t bins, int32_t size) {
  const float bin_size = (edges.to - edges.from) / static_cast<float>(bins);
  if (size == 0 || !(bin_size >= FLT_MIN && IsFinite(bin_size))) {
    return {0, 0, 0, size};
  }
  return {edges.from, bin_size, 2, size};
}

TF_ROI_SHARED float Offset(const Axis& axis, float sample) {
  return sample * axis.bin_size;
}

TF_ROI_SHARED Range Footprint(const Axis& axis, Range bins) {
  return CellsUnder(Span<Offset>(axis, bins), axis.size);
}

template <class Weight>
class Bin {
 public:
  // The part of the bin between a cell and the next.
  struct Piece {
    Weight share;     // Of the bin's length.
    Weight fraction;  // From the cell to the piece's middle.
    Weight along;     // The middle, from 0 at the bin's start to 1 at its end.
  };

  // A bin whose ends float32 cannot tell apart is the point where it starts.
  TF_ROI_SHARED explicit Bin(Interval ends)
      : low_(ends.low),
        high_(ends.high),
        inverse_(ends.high - ends.low > 0x1p-100f ? 1 / (high_ - low_) : 0) {}

  TF_ROI_SHARED Piece After(int32_t cell) const {
    const Weight near = static_cast<Weight>(cell);
    const Weight low = Clamp(near, low_, high_);
    const Weight high = Clamp(near + 1, low_, high_);
    const Weight share = inverse_ > 0 ? (high - low) * inverse_
                                      : low_ >= near && low_ < near + 1;
    return {share, (low - near) / 2 + (high - near) / 2,
            (low - low_) * inverse_ + share / 2};
  }

  TF_ROI_SHARED Weight WeightOf(int32_t cell) const {
    const Piece before = After(cell - 1), after = After(cell);
    return before.share * before.fraction + after.share * (1 - after.fraction);
  }

 private:
  Weight low_, high_, inverse_;
};

template <class Weight, class Visit>
TF_ROI_SHARED void ForEachTap(const Axis& axis, int32_t bin, Range clip,
                              Visit visit) {
  if (axis.samples == 0) return;
  const Interval ends = Span<Offset>(axis, {bin, bin + 1});
  const Bin<Weight> area(ends);
  const Range cells = CellsUnder(ends, axis.size).Clip(clip);
  TF_ROI_NO_UNROLL
  for (int32_t cell = cells.begin; cell < cells.end; ++cell) {
    const Weight weight = area.WeightOf(cell);
    if (weight != 0) visit(cell, weight);
  }
}

// As sample_grid::ForEachSlope, for each piece of a bin. One of a piece's two
// cells may be off the map.
template <class Sum, class Visit>
TF_ROI_SHARED void ForEachSlope(const Axis& axis, int32_t bin, int32_t bins,
                                Visit visit) {
  const Interval ends = Span<Offset>(axis, {bin, bin + 1});
  const Bin<Sum> area(ends);
  const Range cells = CellsUnder(ends, axis.size);
  TF_ROI_NO_UNROLL
  for (int32_t cell = cells.begin - 1; cell < cells.end; ++cell) {
    const auto piece = area.After(cell);
    if (piece.share != 0) visit(cell, piece.share, (bin + piece.along) / bins);
  }
}

}  // namespace tf_roi::area_grid

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_AREAS_H_
