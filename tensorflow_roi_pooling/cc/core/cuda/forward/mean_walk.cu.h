// How a thread of the means' forward pass walks down its column of bins.
//
// A tap is a row or a column of the map with its weight. The thread reduces a
// row of cells across x once, and keeps the last two rows, which the next bin
// shares.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_MEAN_WALK_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_MEAN_WALK_CU_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/pack.cu.h"

namespace tf_roi::cuda {

constexpr int kPatchSide = kWarp / 2;
// For each axis of a patch. A box that needs more takes the direct loop.
constexpr int kTaps = 256;
// The taps that a thread loads together.
constexpr int kTapsAtOnce = 4;

template <class Sum>
struct alignas(2 * sizeof(Sum)) Tap {
  uint32_t offset_bytes;
  Sum weight;
};

template <class Sum>
struct alignas(16) TapBatch {
  Tap<Sum> taps[kTapsAtOnce];
};

struct Patches {
  int32_t rows, columns;  // Of bins in one.
  int32_t across, per_plane, per_box;
  uint32_t prefetch_bytes, map_bytes;
  bool prefetch_cells;
  int32_t taps_per_row, taps_per_column;  // Whole batches.
};

template <class Sum>
struct Tables {
  alignas(16) Tap<Sum> taps[2][kTaps];  // y, then x.
  int32_t counts[2][kPatchSide];
  int32_t loads;  // 2 to kTapsAtOnce: enough for the widest column, if any is.
  Box box;
  Range rows;  // Of bins.
};

// Lists the taps of a bin along one axis, as far as they fit, and counts them.
template <class Sum>
TF_ROI_DEVICE int32_t ListTaps(const Plan& plan, Grid grid, Axis axis,
                               int32_t bin, uint32_t first_bytes,
                               uint32_t stride_bytes, Tap<Sum>* taps,
                               int32_t capacity) {
  int32_t count = 0;
  ForEachTap<Sum>(plan, grid, axis, bin, {0, axis.size},
                  [&](int32_t cell, Sum weight) {
                    if (count < capacity)
                      taps[count] = {first_bytes + cell * stride_bytes, weight};
                    ++count;
                  });
  return count;
}

// Repeats the `count` taps of a column for each plane that bin k of a volume
// reads, as far as they fit, and counts them all.
template <class Sum>
TF_ROI_DEVICE int32_t RepeatInDepth(const Plan& plan, Grid grid, const Axis& z,
                                    int32_t k, uint32_t plane_bytes,
                                    Tap<Sum>* taps, int32_t count,
                                    int32_t capacity) {
  int32_t total = 0;
  const auto repeat = [&](Tap<Sum> plane, int32_t first) {
    TF_ROI_NO_UNROLL
    for (int32_t n = 0; n < count; ++n) {
      taps[first + n] = {plane.offset_bytes + taps[n].offset_bytes,
                         plane.weight * taps[n].weight};
    }
  };
  Tap<Sum> first_plane;  // Written last, over the column's own taps.
  ForEachTap<Sum>(plan, grid, z, k, {0, z.size}, [&](int32_t cell, Sum weight) {
    const Tap<Sum> plane = {cell * plane_bytes, weight};
    if (total == 0) {
      first_plane = plane;
    } else if (total + count <= capacity) {
      repeat(plane, total);
    }
    total += count;
  });
  if (total > 0 && total <= capacity) repeat(first_plane, 0);
  return total;
}

// Reduces rows of cells across x, kLoads taps at a time. There must be at least
// one. Fewer than a whole batch leave room to keep the taps in registers.
template <class T, int N, int kLoads>
class RowReducer {
 public:
  using Sum = SumOf<T>;

  TF_ROI_DEVICE RowReducer(const char* cells, const Tap<Sum>* taps,
                           int32_t count)
      : cells_(Pinned(cells)), taps_(taps), count_(count) {
    TF_ROI_UNROLL(k, kLoads) kept_[k] = taps[k];
  }

  template <int kRows>
  TF_ROI_DEVICE void Reduce(const uint32_t (&rows)[kRows],
                            Sum* const (&sums)[kRows]) const {
    TF_ROI_UNROLL(row, kRows)
      TF_ROI_UNROLL(n, N) sums[row][n] = 0;
    if constexpr (kLoads < kTapsAtOnce) return Add(rows, kept_, count_, sums);
    int32_t done = 0;
    TF_ROI_NO_UNROLL
    do {
      const auto batch = *reinterpret_cast<const TapBatch<Sum>*>(taps_ + done);
      Add(rows, batch.taps, count_ - done, sums);
      done += kTapsAtOnce;
    } while (done < count_);
  }

 private:
  template <int kRows>
  TF_ROI_DEVICE void Add(const uint32_t (&rows)[kRows], const Tap<Sum>* taps,
                         int32_t count, Sum* const (&sums)[kRows]) const {
    Pack<T, N> loaded[kRows][kLoads];
    TF_ROI_UNROLL(k, kLoads) {
      if (k > 0 && k >= count) continue;
      TF_ROI_UNROLL(row, kRows) {
        loaded[row][k] = Pack<T, N>::Load(reinterpret_cast<const T*>(
            cells_ + (rows[row] + taps[k].offset_bytes)));
      }
    }
    TF_ROI_UNROLL(k, kLoads) {
      if (k > 0 && k >= count) continue;
      TF_ROI_UNROLL(row, kRows)
        TF_ROI_UNROLL(n, N) {
          sums[row][n] = Fma(taps[k].weight, loaded[row][k][n], sums[row][n]);
        }
    }
  }

  const char* const cells_;
  const Tap<Sum>* const taps_;
  const int32_t count_;
  Tap<Sum> kept_[kLoads];
};

template <class T, int N, int kLoads>
TF_ROI_DEVICE void WalkColumn(const Tables<SumOf<T>>& tables,
                              const Patches& patches, int32_t rows,
                              const char* cells, OutputOf<T>* output,
                              int64_t output_stride) {
  using Sum = SumOf<T>;
  const int32_t x_count = tables.counts[1][threadIdx.y];
  const RowReducer<T, N, kLoads> reducer(
      cells, tables.taps[1] + threadIdx.y * patches.taps_per_column, x_count);
  // Single channels leave registers to load two rows at once.
  constexpr bool kPairs = N == 1;
  Sum older[N] = {}, newer[N] = {};
  uint32_t older_offset = UINT32_MAX, newer_offset = UINT32_MAX;
  TF_ROI_NO_UNROLL
  for (int32_t i = 0; i < rows; ++i, output += output_stride) {
    const Tap<Sum>* taps = tables.taps[0] + i * patches.taps_per_row;
    const int32_t count = x_count > 0 ? tables.counts[0][i] : 0;
    int32_t tap = 0;
    Sum sums[N] = {};
    const auto add = [&](const Sum* row) {
      const Sum weight = taps[tap++].weight;
      TF_ROI_UNROLL(n, N) sums[n] = Fma(weight, row[n], sums[n]);
    };
    if (tap < count && taps[tap].offset_bytes == older_offset) add(older);
    if (tap < count && taps[tap].offset_bytes == newer_offset) add(newer);
    TF_ROI_NO_UNROLL
    while (kPairs && tap + 1 < count) {
      older_offset = taps[tap].offset_bytes;
      newer_offset = taps[tap + 1].offset_bytes;
      reducer.template Reduce<2>({older_offset, newer_offset}, {older, newer});
      add(older);
      add(newer);
    }
    TF_ROI_NO_UNROLL
    while (tap < count) {
      TF_ROI_UNROLL(n, N) older[n] = newer[n];
      older_offset = newer_offset;
      newer_offset = taps[tap].offset_bytes;
      reducer.template Reduce<1>({newer_offset}, {newer});
      add(newer);
      if (kPairs) break;
    }
    Pack<OutputOf<T>, N>::Of(sums).Store(output);
  }
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_MEAN_WALK_CU_H_
