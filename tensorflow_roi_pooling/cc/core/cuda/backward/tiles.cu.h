// The square tiles into which the backward pass cuts the maps.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILES_CU_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/form.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/pack.cu.h"

namespace tf_roi::cuda {

// The side of a tile whose threads span channels. No tile is smaller.
constexpr int kTileSide = 4;
constexpr int kTileCells = kTileSide * kTileSide;

struct Tile {
  int32_t map;
  int32_t plane;  // As in Plan::PlaneOffset.
  Rect cells;
};

// The values of Tile::plane that a box may read.
template <class F>
TF_ROI_DEVICE Range PlanesUnder(const Plan& plan, const Box& box) {
  if (!F::kVolume) return {box.image, box.image + 1};
  const Range deep = Footprint(plan, F::grid(plan), box.z, {0, plan.bins_z});
  const int32_t first = box.image * plan.depth;
  return {first + deep.begin, first + deep.end};
}

// Numbers the tiles, coarsest map first: its tiles have the most bins, and so
// should not be left for last.
class Tiling {
 public:
  Tiling() = default;

  // `side` is a power of two.
  Tiling(const Plan& plan, int32_t side) : shift_(__builtin_ctz(side)) {
    for (int32_t map = plan.num_maps - 1; map >= 0; --map) {
      down_[map] = Divisor(CeilDiv(plan.heights[map], side));
      across_[map] = Divisor(CeilDiv(plan.widths[map], side));
      first_[map] = count_;
      count_ += uint64_t{down_[map].value()} * across_[map].value() *
                plan.batch * plan.depth;
    }
  }

  TF_ROI_SHARED uint64_t count() const { return count_; }
  TF_ROI_SHARED int32_t shift() const { return shift_; }
  TF_ROI_SHARED int32_t side() const { return 1 << shift_; }

  TF_ROI_DEVICE Tile Find(const Plan& plan, uint64_t number) const {
    int32_t map = 0;
    TF_ROI_NO_UNROLL
    while (number < first_[map]) ++map;
    const auto [line, column] = across_[map].Divide(number - first_[map]);
    const auto [plane, row] = down_[map].Divide(line);
    const int32_t y = row << shift_, x = column << shift_;
    return {map,
            int32_t(plane),
            {{y, Min(y + side(), plan.heights[map])},
             {x, Min(x + side(), plan.widths[map])}}};
  }

  // Calls visit(tiles) for each row of tiles under `cells` of a plane, as
  // far as they are among the `count` from `first` on, and counted from there.
  template <class Visit>
  TF_ROI_DEVICE void ForEachRow(int32_t map, int32_t plane, const Rect& cells,
                                uint64_t first, int32_t count,
                                Visit visit) const {
    if (cells.empty()) return;
    const int64_t across = across_[map].value();
    const int32_t left = cells.x.begin >> shift_;
    const int32_t width = ((cells.x.end - 1) >> shift_) + 1 - left;
    const int64_t top_row =
        first_[map] + int64_t{plane} * down_[map].value() * across - first;
    int64_t begin = top_row + (cells.y.begin >> shift_) * across + left;
    const int64_t end = Min<int64_t>(
        top_row + (((cells.y.end - 1) >> shift_) + 1) * across, count);
    if (end <= 0) return;
    if (begin + width <= 0)
      begin += (across_[map].Divide(-begin - width).quotient + 1) * across;
    TF_ROI_NO_UNROLL
    for (; begin < end; begin += across) {
      visit(Range{int32_t(Max<int64_t>(begin, 0)),
                  int32_t(Min<int64_t>(begin + width, count))});
    }
  }

 private:
  int32_t shift_ = 0;
  Divisor down_[TF_ROI_MAX_MAPS], across_[TF_ROI_MAX_MAPS];
  uint64_t first_[TF_ROI_MAX_MAPS] = {};
  uint64_t count_ = 0;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILES_CU_H_
