// The inner loops: the only code that differs between instruction sets.
//
// Most run over channels, for the list of cells that one bin reads. No path
// fuses a multiply with an add, so all of them give the same bits.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_LOOPS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_LOOPS_H_

#include <cstddef>
#include <cstdint>
#include <tuple>

#include "tensorflow_roi_pooling/cc/core/backend.h"
#include "tensorflow_roi_pooling/cc/core/grids/points.h"

namespace tf_roi::cpu {

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

constexpr size_t kCacheLine = 64;

// A band visits outputs and upstream gradients in runs too short for the
// processor to prefetch. Work on this many elements hides the wait for memory.
constexpr int64_t kPrefetchElements = 512;

// A cell that a bin reads; see ForEachCell.
template <class Sum>
struct Tap {
  int64_t offset;  // Of the bin's first channel there, in elements.
  Sum weight;
  int32_t code;
};

template <class Sum>
struct Taps {
  const Tap<Sum>* begin;
  const Tap<Sum>* end;
  int32_t channels;
  int32_t channel_step;  // In the map.
};

// A bin's winners: at most one pointer is set.
template <bool kConst>
struct WinnerSpan {
  template <class T>
  using Pointer = std::conditional_t<kConst, const T*, T*>;

  Pointer<int32_t> wide = nullptr;
  Pointer<uint16_t> narrow = nullptr;

  static WinnerSpan At(Pointer<void> winners, bool is_narrow, int64_t offset) {
    if (winners == nullptr) return {};
    if (is_narrow) {
      return {nullptr, static_cast<Pointer<uint16_t>>(winners) + offset};
    }
    return {static_cast<Pointer<int32_t>>(winners) + offset, nullptr};
  }
  explicit operator bool() const { return wide || narrow; }
};

// Part of one bin of a forward pass. A long list of taps comes in several
// parts, and `partial` and `partial_codes` carry the result between them.
template <class T>
struct Reduction {
  Taps<SumOf<T>> taps;
  const T* map;
  bool first, last;
  SumOf<T>* partial;
  int32_t* partial_codes;
  OutputOf<T>* output;
  WinnerSpan<true> given;
  WinnerSpan<false> chosen;
  // Whether a sum may bypass the cache. `output` is then whole lines of sums.
  bool streams;
};

// Makes what this thread has streamed visible to the others.
inline void FinishStreaming() {
#ifdef __x86_64__
  __builtin_ia32_sfence();
#endif
}

// The rest serves bin_rows.h.

// The taps of consecutive bins along one axis.
template <class Sum>
struct TapTable {
  const Tap<Sum>* taps;
  const int32_t* starts;  // Of each bin's taps, and then their end.
  int32_t bins;

  const Tap<Sum>* begin(int32_t n) const { return taps + starts[n]; }
  const Tap<Sum>* end(int32_t n) const { return begin(n + 1); }
  int32_t count(int32_t n) const { return starts[n + 1] - starts[n]; }
  bool empty() const { return starts[bins] == 0; }
};

// The extrapolation value's part in each bin of some rows of a box.
struct Extrapolations {
  const Plan& plan;
  const float *row_shares, *column_shares;  // On the map.

  template <class Sum>
  Sum At(int32_t i, int32_t j) const {
    return point_grid::Extrapolation<Sum>(plan, row_shares[i],
                                          column_shares[j]);
  }
};

// Some rows of a box's bins.
template <class Sum>
struct Bins {
  TapTable<Sum> rows, columns;
  int32_t channels;
  int32_t bin_stride;                    // In the output or its gradient.
  const Extrapolations* extrapolations;  // Null if all are 0.
  bool prefetches = false;               // The cells of the next row of bins.
};

constexpr int32_t kFewChannels = 4;
constexpr int32_t kMaxChunk = 16;
constexpr int32_t kRowsAhead = 4;

// The rows of the map that a row of bins reads, and the parts of them.
template <class Sum>
struct RowTaps {
  // kRowsAhead more follow the end, to be prefetched.
  const Tap<Sum>* begin;
  const Tap<Sum>* end;
  // The rising offsets of disjoint runs of Loops::chunk elements in a row.
  const int32_t* chunks;
  const int32_t* chunks_end;
  int32_t row_size;
};

template <class Sum>
struct LineTap {
  int32_t offset;
  Sum weight;
};

// Each cell written is the weighted sum of `width` cells read. A cell is read
// and written as kFewChannels elements, those past `channels` written as 0.
template <class Sum>
struct Resampling {
  const int32_t* targets;  // Rising offsets.
  int32_t count;
  const LineTap<Sum>* taps;  // [count, width]
  int32_t width;
  int32_t channels;
  // Memory to prefetch meanwhile, as the loop itself stays in the cache.
  const void* ahead;
  int32_t ahead_bytes;
};

template <class T>
struct Loops {
  using Sum = SumOf<T>;

  // The weighted sum of the taps; with `given`, of those that won.
  void (*sum)(const Reduction<T>&);
  // The greatest cell. NaN is greatest, and the first of equals wins.
  void (*max_of_cells)(const Reduction<T>&);
  // Likewise for sums of neighbouring taps with one code. kNoWinner is a 0.
  void (*max_of_samples)(const Reduction<T>&);
  // The transpose of `sum`. It prefetches the bin that is `ahead` elements on.
  void (*spread)(const Taps<Sum>&, const T* gradient, WinnerSpan<true> given,
                 int64_t ahead, Sum* map);
  Sum (*dot)(const T* a, const T* b, int32_t count);
  // Rounds to nearest, ties to even.
  void (*narrow)(const Sum* from, int64_t count, OutputOf<T>* to);
  void (*widen)(const T* from, int64_t count, Sum* to);

  // `sum` for each of the bins, and its transpose. `streams` is as in
  // Reduction.
  void (*sum_samples)(const Bins<Sum>&, const T* image, bool streams,
                      OutputOf<T>* output);
  void (*spread_samples)(const Bins<Sum>&, const T* gradient, Sum* sums);

  int32_t chunk;
  // Sets the chunks of `line` to the weighted sum of the rows.
  void (*blend_rows)(const RowTaps<Sum>&, const T* image, Sum* line);
  // Its transpose. It adds whole chunks even past the end of a row, but touches
  // only the `size` elements of `sums`.
  void (*spread_rows)(const RowTaps<Sum>&, const Sum* line, Sum* sums,
                      int64_t size);
  void (*resample)(const Resampling<Sum>&, const Sum* from, Sum* to);
};

// Bytes have only the loops of a forward pass without winners.
using LoopTable = std::tuple<Loops<Float16>, Loops<BFloat16>, Loops<float>,
                             Loops<double>, Loops<uint8_t>, Loops<Bool>>;

// The loops of the instruction set in use.
const LoopTable& CurrentLoops();

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_LOOPS_H_
