// A block's sums for one tile, in shared memory.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_SUMS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_SUMS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/tiles.cu.h"

namespace tf_roi::cuda {

// One thread's N sums in each cell, to which no other thread adds. If kTogether
// they are neighbours, for rules that update them at once. Otherwise a thread
// keeps to one bank, for rules whose channels go to different cells.
template <class SumType, int kChannels, bool kTogether, int kLength = kTileSide>
class TileSums {
 public:
  using Sum = SumType;
  static constexpr int N = kChannels, kSide = kLength, kCells = kSide * kSide;
  using Values = Pack<Sum, N>;
  static constexpr uint32_t kCellBytes = sizeof(Values) * kWarp;
  static constexpr uint32_t kThreadBytes = sizeof(Values) * kCells;

  TF_ROI_DEVICE TileSums(void* shared, uint32_t thread)
      : first_(static_cast<Sum*>(shared) + thread / kWarp * kWarpSums +
               thread % kWarp * (kTogether ? N : 1)) {}

  // Every thread calls this.
  TF_ROI_DEVICE static void ClearAll(void* shared) {
    constexpr int kStores = kThreadBytes / sizeof(uint4);
    uint4* const first = static_cast<uint4*>(shared) +
                         threadIdx.x / kWarp * kWarp * kStores +
                         threadIdx.x % kWarp;
    TF_ROI_UNROLL(n, kStores) first[n * kWarp] = {};
  }

  TF_ROI_DEVICE Sum& At(uint32_t cell, int32_t n) const {
    return first_[cell * kCellSums + n * (kTogether ? 1 : kWarp)];
  }

  TF_ROI_DEVICE Values Get(uint32_t cell) const {
    Values values;
    if constexpr (kTogether) {
      values = reinterpret_cast<const Values&>(At(cell, 0));
    } else {
      TF_ROI_UNROLL(n, N) values.words[n] = At(cell, n);
    }
    return values;
  }

  TF_ROI_DEVICE void Set(uint32_t cell, const Values& values) const {
    static_assert(kTogether);
    reinterpret_cast<Values&>(At(cell, 0)) = values;
  }

 private:
  static constexpr uint32_t kCellSums = N * kWarp;
  static constexpr uint32_t kWarpSums = kCellSums * kCells;

  Sum* const first_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_SUMS_CU_H_
