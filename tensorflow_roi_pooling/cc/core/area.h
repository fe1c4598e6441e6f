// The exact mean of the interpolated map across a bin, along one axis.
//
// The map is linear between two cells, so its mean over a piece of the bin that
// lies between them is its value at that piece's middle. Summing such pieces
// subtracts no two integrals, and so stays accurate for the thinnest bin.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_AREA_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_AREA_H_

#include "tensorflow_roi_pooling/cc/core/geometry.h"

namespace tf_roi {

template <class Weight>
class Area {
 public:
  // The part of the bin between a cell and the next.
  struct Piece {
    Weight share;     // Of the bin's length.
    Weight fraction;  // From the cell to the piece's middle.
    Weight along;     // The same from 0 at the bin's start to 1 at its end.
  };

  // A bin whose ends float32 cannot tell apart is the point where it starts.
  TF_ROI_SHARED Area(float low, float high)
      : low_(low),
        high_(high),
        inverse_(high - low > 0x1p-100f ? 1 / (high_ - low_) : 0) {}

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

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_AREA_H_
