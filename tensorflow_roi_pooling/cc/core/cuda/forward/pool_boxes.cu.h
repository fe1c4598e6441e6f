// How a block of roi_pooling's forward pass works through its boxes, for one
// slice of the channels.
//
// Warps take a few columns of a box at a time from a shared counter. A thread
// walks down one column of bins, and carries the row that a bin shares with the
// next. A `Cells` type says where the slice is read from, and how many lanes
// span it.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_BOXES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_BOXES_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/forward/direct_bin.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/forward/running_max.cu.h"

namespace tf_roi::cuda {

constexpr int kPoolThreads = kWarp * kWarp;

template <bool kCodes>
constexpr int kMostLoads = kCodes ? 4 : 5;

// A box as the block keeps it.
struct PoolBox {
  float y_start, y_bin_size, x_start, x_bin_size;
  int32_t image, row;

  TF_ROI_DEVICE Box box(const Plan& plan) const {
    return {{y_start, y_bin_size, 1, plan.heights[0]},
            {x_start, x_bin_size, 1, plan.widths[0]},
            {},
            image};
  }
};

// Reads rows of the cells `x`, kLoads at a time. A short row repeats its last
// cell, which cannot change a maximum.
template <class Cells, class Best, int kLoads, bool kMayBeWider>
class RowReader {
 public:
  TF_ROI_DEVICE RowReader(const Plan& plan, const Cells& cells, Range x)
      : plan_(plan), x_(x) {
    TF_ROI_UNROLL(k, kLoads) {
      columns_[k] = cells.From(plan, Min(x.begin + k, x.end - 1));
    }
  }

  TF_ROI_DEVICE Best Read(int32_t y) const {
    const int32_t first = y * plan_.widths[0];
    typename Cells::Cell cells[kLoads];
    TF_ROI_UNROLL(k, kLoads) cells[k] = columns_[k].Load(plan_, first);
    Best best = Best::Of(cells[0], first + x_.begin);
    TF_ROI_UNROLL(k, kLoads - 1) {
      best.Merge(Best::Of(cells[k + 1], first + x_.begin + k + 1));
    }
    // Shared memory answers too soon to be worth the repeated loads.
    constexpr int kStep = Cells::kShared ? 2 : kLoads;
    TF_ROI_NO_UNROLL
    for (int32_t x = x_.begin + kLoads; kMayBeWider && x < x_.end; x += kStep) {
      TF_ROI_UNROLL(k, Min(kStep, kLoads)) {
        cells[k] =
            columns_[0].Load(plan_, first + Min(x + k, x_.end - 1) - x_.begin);
      }
      TF_ROI_UNROLL(k, Min(kStep, kLoads))
        best.Merge(Best::Of(cells[k], first + x + k));
    }
    return best;
  }

 private:
  const Plan& plan_;
  const Range x_;
  Cells columns_[kLoads];
};

// Every lane of the warp calls this. One with no cells writes nothing. Returns
// whether a bin was empty or NaN, and so has yet to get its right value or
// code.
template <class T, int N, bool kCodes, int kLoads, class Cells>
TF_ROI_DEVICE bool WalkColumn(const Job& job, const Axis& y_axis,
                              const Cells& cells, Range x, int64_t offset) {
  using Best = RunningMax<T, N, kCodes>;
  const Plan& plan = job.plan;
  const RowReader<Cells, Best, kLoads, kLoads == kMostLoads<kCodes>> reader(
      plan, cells, x.empty() ? Range{0, 1} : x);
  const int32_t bin = threadIdx.x % kWarp;
  const Range lane_rows = cell_grid::CellsOf(y_axis, bin);
  const int32_t stride = plan.bins_x * plan.channels;
  bool unfinished = x.empty();
  Best last = {};
  int32_t y = 0;  // `last` is the row before it.
  TF_ROI_NO_UNROLL
  for (int32_t i = 0; i < plan.bins_y; ++i, offset += stride) {
    const int32_t begin = __shfl_sync(kAllLanes, lane_rows.begin, i);
    const int32_t end = __shfl_sync(kAllLanes, lane_rows.end, i);
    if (end <= begin) {
      unfinished = true;
      continue;
    }
    if (begin != y - 1) {
      last = reader.Read(begin);
      y = begin + 1;
    }
    Best best = last;
    TF_ROI_NO_UNROLL
    for (; y < end; ++y) {
      last = reader.Read(y);
      best.Merge(last);
    }
    if (x.empty()) continue;
    best.values().StorePastL1(static_cast<T*>(job.output) + offset);
    if constexpr (kCodes) {
      int32_t codes[N];
      TF_ROI_UNROLL(n, N) codes[n] = best.code(n);
      StoreWinners<N>(job, offset, codes);
      unfinished |= best.HasNan();
    }
  }
  return unfinished;
}

// Writes the bins of a column that WalkColumn did not, and the codes of NaNs.
template <class T, int N, bool kCodes>
TF_ROI_DEVICE void FinishColumn(const Job& job, const PoolBox& entry, int32_t j,
                                int32_t c) {
  const Plan& plan = job.plan;
  const Box box = entry.box(plan);
  TF_ROI_NO_UNROLL
  for (int32_t i = 0; i < plan.bins_y; ++i) {
    const int64_t offset = plan.BinOffset(entry.row, i, j) + c;
    T* output = static_cast<T*>(job.output) + offset;
    int32_t codes[N];
    TF_ROI_UNROLL(n, N) codes[n] = kNoWinner;
    if (box.image < 0 ||
        Footprint(plan, Grid::kCells, box, {{i, i + 1}, {j, j + 1}}).empty()) {
      Pack<T, N>::Filled(FillValue(box)).Store(output);
    } else if (kCodes && RunningMax<T, N, false>::Of(
                             *reinterpret_cast<const Pack<T, N>*>(output), 0)
                             .HasNan()) {
      DirectBin<T, N>(job, Grid::kCells, box, i, j, c).Maximum(codes);
    } else {
      continue;
    }
    if (kCodes) StoreWinners<N>(job, offset, codes);
  }
}

// Every thread calls this with a box, or with a negative row. Lists them from
// large to small, so that the last tasks are short, and returns their number.
TF_ROI_DEVICE int32_t ListBoxes(const Box& box, int32_t row, PoolBox* entries) {
  constexpr int kClasses = 8;
  __shared__ int32_t counts[kClasses];
  if (threadIdx.x < kClasses) counts[threadIdx.x] = 0;
  __syncthreads();
  const float cells = (box.y.bin_size + 1) * (box.x.bin_size + 1);
  const int32_t size = Clamp<float>(1.5f * __log2f(cells), 0, kClasses - 1);
  int32_t place = row >= 0 ? atomicAdd(&counts[size], 1) : 0, total = 0;
  __syncthreads();
  TF_ROI_UNROLL(other, kClasses) {
    total += counts[other];
    if (other > size) place += counts[other];
  }
  if (row >= 0) {
    entries[place] = {box.y.start,    box.y.bin_size, box.x.start,
                      box.x.bin_size, box.image,      row};
  }
  return total;
}

// Every thread calls this, after ListBoxes. cells_of(image, c) gives the Cells
// of a thread whose first channel is c.
template <class T, int N, bool kCodes, class CellsOf>
TF_ROI_DEVICE void PoolBoxes(const Job& job, uint32_t slice,
                             const PoolBox* entries, uint32_t count,
                             CellsOf cells_of) {
  using Cells = decltype(cells_of(0, 0));
  constexpr uint32_t kColumnsPerWarp = kWarp / Cells::kLanes;
  const Plan& plan = job.plan;
  __shared__ uint32_t next_task;
  if (threadIdx.x == 0) next_task = kPoolThreads / kWarp;
  __syncthreads();

  const uint32_t warps_per_box =
      CeilDiv<uint32_t>(plan.bins_x, kColumnsPerWarp);
  const uint32_t lane = threadIdx.x % kWarp;
  const int32_t c = (slice * Cells::kLanes + lane % Cells::kLanes) * N;
  for (uint32_t task = threadIdx.x / kWarp; task < count * warps_per_box;) {
    const PoolBox& entry = entries[task / warps_per_box];
    const int32_t j =
        task % warps_per_box * kColumnsPerWarp + lane / Cells::kLanes;
    const bool active = j < plan.bins_x && c < plan.channels;
    bool unfinished = true;
    if (entry.image >= 0) {
      const Box box = entry.box(plan);
      const Range x = active ? cell_grid::CellsOf(box.x, j) : Range{};
      const Cells cells = cells_of(box.image, Min(c, plan.channels - N));
      const int64_t offset = plan.BinOffset(entry.row, 0, j) + c;
      if (__all_sync(kAllLanes, x.size() <= 2)) {
        unfinished = WalkColumn<T, N, kCodes, 2>(job, box.y, cells, x, offset);
      } else if (__all_sync(kAllLanes, x.size() <= 3)) {
        unfinished = WalkColumn<T, N, kCodes, 3>(job, box.y, cells, x, offset);
      } else if (!kCodes && __all_sync(kAllLanes, x.size() <= 4)) {
        unfinished = WalkColumn<T, N, kCodes, 4>(job, box.y, cells, x, offset);
      } else {
        unfinished = WalkColumn<T, N, kCodes, kMostLoads<kCodes>>(
            job, box.y, cells, x, offset);
      }
    }
    if (active && unfinished) FinishColumn<T, N, kCodes>(job, entry, j, c);
    if (lane == 0) task = atomicAdd(&next_task, 1);
    task = __shfl_sync(kAllLanes, task, 0);
  }
  __syncthreads();
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_BOXES_CU_H_
