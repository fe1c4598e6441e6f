// Splits the boxes of roi_pooling into runs of equal work, one for each block.
//
// A box's cost varies tenfold with its size. With one block on each
// multiprocessor, runs of equal length would leave most of them waiting for the
// slowest. Every block weighs the same span of boxes, and so finds its own run.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_BOX_RUNS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_BOX_RUNS_CU_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/primitives.cu.h"

namespace tf_roi::cuda {

class BoxRuns {
 public:
  static constexpr int kThreads = kWarp * kWarp;

  // There will be a multiple of `at_once` runs, some of which may be empty.
  BoxRuns(int32_t num_boxes, int32_t at_once)
      : span_boxes_(CeilDiv(num_boxes, CeilDiv(num_boxes, 2 * kThreads))),
        spans_(CeilDiv(num_boxes, span_boxes_)),
        runs_per_span_(Min(at_once, span_boxes_)) {}

  int64_t count() const { return int64_t{spans_} * runs_per_span_; }
  int32_t mean_boxes() const { return span_boxes_ / runs_per_span_; }

  // A box that is likely to be in `run`.
  TF_ROI_DEVICE int32_t Middle(const Plan& plan, uint32_t run) const {
    const Range span = Span(plan, run);
    return span.begin + span.size() * (2 * (run % runs_per_span_) + 1) /
                            (2 * runs_per_span_);
  }

  // Every thread of a block of kThreads calls this.
  TF_ROI_DEVICE Range Find(const Plan& plan, uint32_t run) const {
    const Range span = Span(plan, run);
    const int32_t share = CeilDiv(span.size(), kThreads);
    const int32_t first = span.begin + threadIdx.x * share;
    int32_t cost = 0;
    TF_ROI_NO_UNROLL
    for (int32_t row = first; row < Min(first + share, span.end); ++row) {
      cost += Cost(plan, row);
    }

    __shared__ int32_t warp_costs[kWarp];
    const int32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    const int32_t within_warp = RunningTotal(cost, lane);
    if (lane == kWarp - 1) warp_costs[warp] = within_warp;
    __syncthreads();
    const int32_t over_warps = RunningTotal(warp_costs[lane], lane);
    const int64_t total = __shfl_sync(kAllLanes, over_warps, kWarp - 1);
    const int64_t before = __shfl_sync(kAllLanes, over_warps, warp) -
                           warp_costs[warp] + within_warp - cost;
    const auto start_of = [&](int32_t part) {
      const int32_t threads =
          __syncthreads_count(before * runs_per_span_ < total * part);
      return Min(span.begin + threads * share, span.end);
    };
    const int32_t part = run % runs_per_span_;
    const int32_t begin = start_of(part);
    return {begin, start_of(part + 1)};
  }

 private:
  TF_ROI_DEVICE Range Span(const Plan& plan, uint32_t run) const {
    const int32_t begin = run / runs_per_span_ * span_boxes_;
    return {begin, Min(begin + span_boxes_, plan.num_boxes)};
  }

  // Roughly, the cells that a column of bins loads, and as much as 8 for a bin.
  // It is positive, and a span's total fits.
  TF_ROI_DEVICE static int32_t Cost(const Plan& plan, int32_t row) {
    const Box box = ReadBox(plan, Grid::kCells, row);
    const float rows = Min<float>(box.y.bin_size * plan.bins_y, box.y.size);
    const float columns = Min<float>(1.25f * box.x.bin_size, box.x.size);
    return 8 * plan.bins_y +
           static_cast<int32_t>(Min(rows * (columns + 2.5f), 0x1p18f));
  }

  int32_t span_boxes_, spans_, runs_per_span_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_BOX_RUNS_CU_H_
