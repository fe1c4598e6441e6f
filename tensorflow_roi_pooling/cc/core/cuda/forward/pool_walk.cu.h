// How a thread of roi_pooling's forward pass walks down one column of bins.
//
// It carries the row of cells that a bin shares with the next. The kernel is
// limited by the instructions that it issues, so all that is the same for a
// whole column is worked out before the walk, and rare cases after it. A
// `Cells` type says where the slice is read from, and how many lanes span it.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_WALK_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_WALK_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/forward/direct_bin.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/forward/running_max.cu.h"

namespace tf_roi::cuda {

// A box in few enough words to keep in shared memory.
struct alignas(8) PoolBox {
  float y_start, y_bin_size, x_start, x_bin_size;
  int32_t image, row;

  TF_ROI_DEVICE Box box(const Plan& plan) const {
    return {{y_start, y_bin_size, 1, plan.heights[0]},
            {x_start, x_bin_size, 1, plan.widths[0]},
            {},
            image};
  }
};

// What the host works out for a kernel in which `lanes` span a cell.
struct PoolLayout {
  Divisor warps_per_box;
  uint32_t cell_bytes, image_bytes;     // In the map.
  uint32_t output_bytes, winner_bytes;  // Of a row of a box's bins.

  PoolLayout(const Plan& plan, int32_t lanes)
      : warps_per_box(CeilDiv(plan.bins_x * lanes, kWarp)),
        cell_bytes(plan.channels * ElementBytes(plan.dtype)),
        image_bytes(plan.cells(0) * cell_bytes),
        output_bytes(plan.bins_x * cell_bytes),
        winner_bytes(plan.bins_x * plan.channels * WinnerBytes(plan)) {}
};

// Column j of a box, for N channels from c on. A lane past the last column or
// channel repeats that, and writes the same values.
template <class T, int N, bool kCodes, class CellsOf>
class PoolColumn {
 public:
  TF_ROI_DEVICE PoolColumn(const Job& job, const PoolLayout& layout,
                           CellsOf cells_of, const PoolBox& entry, int32_t j,
                           int32_t c)
      : job_(job),
        layout_(layout),
        cells_of_(cells_of),
        entry_(entry),
        j_(Min(j, job.plan.bins_x - 1)),
        c_(Min(c, job.plan.channels - N)) {}

  // Every lane of the warp calls this, for the same box.
  TF_ROI_DEVICE void Pool() const {
    const Plan& plan = job_.plan;
    bool is_whole = false;
    if (entry_.image >= 0) {
      const Range x = cell_grid::CellsOf(entry_.box(plan).x, j_);
      const auto within = [&](int32_t cells) {
        return __all_sync(kAllLanes, x.size() <= cells);
      };
      // The number of loads at a time that wastes the fewest.
      is_whole = within(2)                 ? Walk<2, false>(x)
                 : within(3)               ? Walk<3, false>(x)
                 : within(4)               ? Walk<4, false>(x)
                 : within(5) || !within(8) ? Walk<5, true>(x)
                 : within(6)               ? Walk<3, true>(x)
                                           : Walk<4, true>(x);
    }
    __syncwarp();
    if (!is_whole) Finish();
  }

 private:
  using Cell = Pack<T, N>;
  using Best = RunningMax<T, N, kCodes>;

  // Left alone, the compiler works a value out again in every step of a loop,
  // to save its register.
  TF_ROI_DEVICE static int32_t Settled(int32_t value) {
    return __shfl_xor_sync(kAllLanes, value, 0);
  }

  // The cells from code `first` to `first + last`, kLoads at a time. A short
  // row repeats its last cell, which cannot change a maximum.
  template <int kLoads, bool kMayBeWider, class Cells>
  TF_ROI_DEVICE static Best ReadRow(const Cells& image, uint32_t first,
                                    int32_t last) {
    Cell cells[kLoads];
    uint32_t codes[kLoads];
    const auto load = [&](int32_t x) {
      TF_ROI_UNROLL(k, kLoads) {
        codes[k] = first + (x + k == 0 ? 0 : Min(x + k, last));
        cells[k] = image.Load(codes[k]);
      }
    };
    load(0);
    Best best = Best::Of(cells[0], first);
    TF_ROI_UNROLL(k, kLoads - 1)
      best.Merge(Best::Of(cells[k + 1], codes[k + 1]));
    TF_ROI_NO_UNROLL
    for (int32_t x = kLoads; kMayBeWider && x <= last; x += kLoads) {
      load(x);
      TF_ROI_UNROLL(k, kLoads) best.Merge(Best::Of(cells[k], codes[k]));
    }
    return best;
  }

  // Returns false if a bin was empty or NaN, and so has yet to get its right
  // value or code.
  template <int kLoads, bool kMayBeWider>
  TF_ROI_DEVICE bool Walk(Range x) const {
    const Plan& plan = job_.plan;
    const auto image = cells_of_(entry_.image, c_);
    // Each lane has the rows of one bin, which begin with the last row of the
    // bin before, or else just after it.
    const int32_t lane = threadIdx.x % kWarp, width = plan.widths[0];
    const Range rows = cell_grid::CellsOf(entry_.box(plan).y, lane);
    const int32_t ends = Settled(rows.end * width);
    const uint32_t shared_with_next = __ballot_sync(
        kAllLanes, (__shfl_down_sync(kAllLanes, rows.begin, 1) < rows.end) &
                       (lane + 1 < plan.bins_y));
    uint32_t is_whole =
        __all_sync(kAllLanes, lane >= plan.bins_y || !rows.empty()) &
        !x.empty();
    const int32_t last_x = Settled(Max(x.size() - 1, 0));
    int32_t code =
        __shfl_sync(kAllLanes, rows.begin, 0) * width + Min(x.begin, width - 1);
    T* output = Pinned(static_cast<T*>(job_.output) + Offset(0));
    void* winners = kCodes ? Pinned(WinnersAt(job_, Offset(0))) : nullptr;
    TF_ROI_NO_UNROLL
    for (int32_t i = 0; i < plan.bins_y;) {
      Best last = Best::Of(Cell::Filled(-INFINITY), code);
      TF_ROI_NO_UNROLL
      do {
        Best best = last;
        TF_ROI_NO_UNROLL
        for (const int32_t end = __shfl_sync(kAllLanes, ends, i); code < end;
             code += width) {
          last = ReadRow<kLoads, kMayBeWider>(image, code, last_x);
          best.Merge(last);
        }
        best.values().StorePastL1(output);
        output = AddBytes(output, layout_.output_bytes);
        if constexpr (kCodes) {
          int32_t codes[N];
          TF_ROI_UNROLL(n, N) codes[n] = best.code(n);
          StoreWinners<N>(plan, winners, codes);
          winners = AddBytes(winners, layout_.winner_bytes);
          if (best.HasNan()) is_whole = 0;
        }
      } while (shared_with_next >> i++ & 1);
    }
    return is_whole;
  }

  // Writes the empty bins, and the codes of NaNs.
  TF_ROI_DEVICE void Finish() const {
    const Plan& plan = job_.plan;
    const Box box = entry_.box(plan);
    TF_ROI_NO_UNROLL
    for (int32_t i = 0; i < plan.bins_y; ++i) {
      T* const output = static_cast<T*>(job_.output) + Offset(i);
      int32_t codes[N];
      TF_ROI_UNROLL(n, N) codes[n] = kNoWinner;
      if (box.image < 0 ||
          Footprint(plan, Grid::kCells, box, {{i, i + 1}, {j_, j_ + 1}})
              .empty()) {
        Cell::Filled(FillValue(box)).Store(output);
      } else if (kCodes &&
                 Best::Of(*reinterpret_cast<const Cell*>(output), 0).HasNan()) {
        DirectBin<T, N>(job_, Grid::kCells, box, i, j_, c_).Maximum(codes);
      } else {
        continue;
      }
      if (kCodes) StoreWinners<N>(plan, WinnersAt(job_, Offset(i)), codes);
    }
  }

  // As Plan::BinOffset, since a box's outputs can be counted in 32 bits.
  TF_ROI_DEVICE int64_t Offset(int32_t i) const {
    const Plan& plan = job_.plan;
    const uint32_t line = plan.bins_x * plan.channels;
    return uint64_t{uint32_t(entry_.row)} * (plan.bins_y * line) +
           (i * line + j_ * plan.channels + c_);
  }

  const Job& job_;
  const PoolLayout& layout_;
  const CellsOf cells_of_;
  const PoolBox& entry_;
  const int32_t j_, c_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_WALK_CU_H_
