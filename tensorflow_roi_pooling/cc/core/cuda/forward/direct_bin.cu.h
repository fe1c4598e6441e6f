// One bin of a forward pass, for N channels, straight from its definition.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_DIRECT_BIN_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_DIRECT_BIN_CU_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/pack.cu.h"

namespace tf_roi::cuda {

template <class T, int N, bool kVolume = false>
class DirectBin {
 public:
  using Sum = SumOf<T>;
  using Output = Pack<OutputOf<T>, N>;

  // Bin (i, j) of a box that has an image, from output channel `channel` on.
  TF_ROI_DEVICE DirectBin(const Job& job, Grid grid, const Box& box, int32_t i,
                          int32_t j, int32_t channel)
      : plan_(job.plan),
        grid_(grid),
        box_(box),
        i_(i),
        j_(j),
        cells_(static_cast<const T*>(job.maps[box.map]) +
               plan_.ImageOffset(box.map, box.image) +
               plan_.FirstChannel(i, j) + channel * plan_.channel_step()) {}

  TF_ROI_DEVICE Output Mean() const {
    Sum sums[N] = {};
    if (grid_ == Grid::kPoints && point_grid::Extrapolates(plan_)) {
      const Sum rest = point_grid::Extrapolation<Sum>(
          plan_, point_grid::RowShareOnMap(plan_, kVolume, box_, i_),
          point_grid::ShareOnMap(plan_, box_.x, j_));
      TF_ROI_UNROLL(n, N) sums[n] = rest;
    }
    ForEachCell<Sum>(
        plan_, grid_, false, box_, i_, j_, WholeMap(box_, kVolume),
        [&](int32_t y, int32_t x, Sum weight, int32_t) {
          Add(y, x, weight, sums);
        },
        kVolume);
    return Output::Of(sums);
  }

  // The value of the given winners.
  TF_ROI_DEVICE Output Select(const int32_t* codes) const {
    Sum sums[N] = {};
    ForEachCell<Sum>(plan_, grid_, true, box_, i_, j_, WholeMap(box_),
                     [&](int32_t y, int32_t x, Sum weight, int32_t code) {
                       const auto cell = Load(y, x);
                       TF_ROI_UNROLL(n, N) {
                         if (codes[n] != code) continue;
                         sums[n] = Fma(weight, cell[n], sums[n]);
                       }
                     });
    return Output::Of(sums);
  }

  // NaN is greatest, and the first of equals wins.
  TF_ROI_DEVICE Output Maximum(int32_t* codes) const {
    Sum best[N] = {};
    TF_ROI_UNROLL(n, N) codes[n] = kNoWinner;
    bool first = true;
    const auto consider = [&](const auto& values, int32_t code) {
      TF_ROI_UNROLL(n, N) {
        if (first || (!(values[n] <= best[n]) && best[n] == best[n])) {
          best[n] = values[n];
          codes[n] = code;
        }
      }
      first = false;
    };
    if (grid_ == Grid::kCells) {
      ForEachCell<Sum>(plan_, grid_, true, box_, i_, j_, WholeMap(box_),
                       [&](int32_t y, int32_t x, Sum, int32_t code) {
                         consider(Load(y, x), code);
                       });
    } else {
      sample_grid::ForEachCandidate(
          plan_, box_, i_, j_, WholeMap(box_).y,
          [&](Point y, Point x, int32_t code) {
            // Not fused, so that near ties fall as they do on the CPU.
            Sum sums[N] = {};
            ForEachCorner<Sum>(y, x,
                               [&](int32_t row, int32_t column, Sum weight) {
                                 const auto cell = Load(row, column);
                                 TF_ROI_UNROLL(n, N)
                                   sums[n] += weight * cell[n];
                               });
            consider(sums, code);
          });
    }
    return Output::Of(best);
  }

 private:
  TF_ROI_DEVICE Pack<T, N> Load(int32_t y, int32_t x) const {
    return Pack<T, N>::Load(cells_ +
                            (int64_t{y} * RowCells(plan_, grid_, box_) + x) *
                                plan_.channels);
  }

  TF_ROI_DEVICE void Add(int32_t y, int32_t x, Sum weight, Sum* sums) const {
    const auto cell = Load(y, x);
    TF_ROI_UNROLL(n, N) sums[n] = Fma(weight, cell[n], sums[n]);
  }

  const Plan& plan_;
  const Grid grid_;
  const Box& box_;
  const int32_t i_, j_;
  const T* const cells_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_DIRECT_BIN_CU_H_
