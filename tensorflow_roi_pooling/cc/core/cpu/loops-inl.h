// The bodies of the loops that loops.h describes.
//
// loops.cc includes this once for each instruction set, inside that set's
// namespace, with TF_ROI_VECTOR_BYTES defined. A block is kCount vectors of
// kLanes channels, held in registers while the taps go by.

#include "tensorflow_roi_pooling/cc/core/cpu/vectors-inl.h"

#define TF_ROI_EACH_VECTOR(n) \
  _Pragma("GCC unroll 8") for (int n = 0; n < kCount; ++n)

#include "tensorflow_roi_pooling/cc/core/cpu/line_loops-inl.h"
#include "tensorflow_roi_pooling/cc/core/cpu/sample_loops-inl.h"

// Covers the channels with the largest blocks that fit.
template <class T, class Block, class... Arguments>
TF_ROI_SHARED void ForEachBlock(const Taps<SumOf<T>>& taps,
                                const Arguments&... arguments) {
  constexpr int kFull = kFullLanes<T>;
  constexpr bool kIsWidest = TF_ROI_VECTOR_BYTES >= 64;  // Twice the registers.
  const int32_t channels = taps.channels;
  int32_t c = 0;
  if (taps.channel_step == 1) {
    if constexpr (kIsWidest || Block::kKeepsOnlySums) {
      for (; c + 8 * kFull <= channels; c += 8 * kFull) {
        Block::template Run<kFull, 8>(c, taps, arguments...);
      }
    }
    if constexpr (!kIsWidest) {
      for (; c + 4 * kFull <= channels; c += 4 * kFull) {
        Block::template Run<kFull, 4>(c, taps, arguments...);
      }
    }
    for (; c + 2 * kFull <= channels; c += 2 * kFull) {
      Block::template Run<kFull, 2>(c, taps, arguments...);
    }
    for (; c + 4 <= channels && kFull >= 4; c += 4) {
      Block::template Run<(kFull >= 4 ? 4 : 1), 1>(c, taps, arguments...);
    }
  }
  for (; c < channels; ++c) Block::template Run<1, 1>(c, taps, arguments...);
}

template <int kLanes, class T>
TF_ROI_SHARED void Finish(Vector<SumOf<T>, kLanes> result,
                          const Reduction<T>& bin, int32_t c) {
  if (bin.last) {
    Store<kLanes>(result, bin.output + c);
  } else {
    Store<kLanes>(result, bin.partial + c);
  }
}

template <class T, bool kGiven>
struct SumBlock {
  using Sum = SumOf<T>;
  static constexpr bool kKeepsOnlySums = !kGiven;

  template <int kLanes, int kCount>
  static TF_ROI_SHARED void Run(int32_t c, const Taps<Sum>& taps,
                                const Reduction<T>& bin) {
    using Sums = Vector<Sum, kLanes>;
    if (!bin.streams)
      Prefetch<kCount * kLanes>(bin.output, c + kPrefetchElements);
    Sums sums[kCount];
    Vector<Code<Sum>, kLanes> codes[kCount] = {};
    TF_ROI_EACH_VECTOR(n) {
      const int32_t channel = c + n * kLanes;
      sums[n] = bin.first ? Sums{} : Load<kLanes>(bin.partial + channel);
      if (kGiven) codes[n] = LoadCodes<Sum, kLanes>(bin.given, channel);
    }
    for (const Tap<Sum>* tap = taps.begin; tap != taps.end; ++tap) {
      const T* cell = bin.map + (tap->offset + c * taps.channel_step);
      TF_ROI_EACH_VECTOR(n) {
        const Sums sum =
            sums[n] + tap->weight * Load<kLanes>(cell + n * kLanes);
        sums[n] = kGiven ? (codes[n] == tap->code ? sum : sums[n]) : sum;
      }
    }
    if constexpr (kLanes == kFullLanes<T> && std::is_same_v<OutputOf<T>, Sum>) {
      if (bin.streams && bin.last) {
        TF_ROI_EACH_VECTOR(n) Stream(sums[n], bin.output + c + n * kLanes);
        return;
      }
    }
    TF_ROI_EACH_VECTOR(n) Finish<kLanes>(sums[n], bin, c + n * kLanes);
  }
};

template <class T, bool kSamples, bool kChosen>
struct MaxBlock {
  using Sum = SumOf<T>;
  static constexpr bool kKeepsOnlySums = false;

  // Reads the candidate that starts at `tap`, and returns the next.
  template <int kLanes, int kCount>
  static TF_ROI_SHARED const Tap<Sum>* Read(const Tap<Sum>* tap,
                                            const Tap<Sum>* end, const T* map,
                                            int32_t c,
                                            Vector<Sum, kLanes>* values) {
    if (!kSamples) {
      const T* cell = map + (tap->offset + c);
      TF_ROI_EACH_VECTOR(n) values[n] = Load<kLanes>(cell + n * kLanes);
      return tap + 1;
    }
    TF_ROI_EACH_VECTOR(n) values[n] = Vector<Sum, kLanes>{};
    const int32_t code = tap->code;
    if (code == kNoWinner) return tap + 1;
    for (; tap != end && tap->code == code; ++tap) {
      const T* cell = map + (tap->offset + c);
      TF_ROI_EACH_VECTOR(n) {
        values[n] += tap->weight * Load<kLanes>(cell + n * kLanes);
      }
    }
    return tap;
  }

  template <int kLanes, int kCount>
  static TF_ROI_SHARED void Run(int32_t c, const Taps<Sum>& taps,
                                const Reduction<T>& bin) {
    using Sums = Vector<Sum, kLanes>;
    using Codes = Vector<Code<Sum>, kLanes>;
    Prefetch<kCount * kLanes>(bin.output, c + kPrefetchElements);
    if (kChosen) Prefetch<kCount * kLanes>(bin.chosen, c + kPrefetchElements);
    Sums best[kCount];
    Codes codes[kCount];
    const Tap<Sum>* tap = taps.begin;
    const Tap<Sum>* const end = taps.end;
    if (!bin.first) {
      TF_ROI_EACH_VECTOR(n) {
        best[n] = Load<kLanes>(bin.partial + c + n * kLanes);
        codes[n] = LoadCodes<Sum, kLanes>({bin.partial_codes}, c + n * kLanes);
      }
    } else {
      const Code<Sum> code = tap == end ? kNoWinner : tap->code;
      TF_ROI_EACH_VECTOR(n) {
        best[n] = Sums{};
        codes[n] = Broadcast<Codes>(code);
      }
      if (tap != end) tap = Read<kLanes, kCount>(tap, end, bin.map, c, best);
    }
    while (tap != end) {
      const Codes code = Broadcast<Codes>(Code<Sum>{tap->code});
      Sums values[kCount];
      tap = Read<kLanes, kCount>(tap, end, bin.map, c, values);
      TF_ROI_EACH_VECTOR(n) {
        // `larger` keeps a NaN that is there, but does not take a new one.
        const Sums larger = values[n] > best[n] ? values[n] : best[n];
        if (kChosen) {
          const Codes taken = values[n] <= best[n] ? codes[n] : code;
          codes[n] = best[n] != best[n] ? codes[n] : taken;
        }
        // A true comparison is all ones, which is a NaN.
        best[n] = (Sums)((Codes)larger | (values[n] != values[n]));
      }
    }
    TF_ROI_EACH_VECTOR(n) Finish<kLanes>(best[n], bin, c + n * kLanes);
    if (!kChosen) return;
    const WinnerSpan<false> to =
        bin.last ? bin.chosen : WinnerSpan<false>{bin.partial_codes};
    TF_ROI_EACH_VECTOR(n) StoreCodes<kLanes>(codes[n], to, c + n * kLanes);
  }
};

template <class T, bool kGiven>
struct SpreadBlock {
  using Sum = SumOf<T>;
  static constexpr bool kKeepsOnlySums = false;

  template <int kLanes, int kCount>
  static TF_ROI_SHARED void Run(int32_t c, const Taps<Sum>& taps,
                                const T* gradient, WinnerSpan<true> given,
                                int64_t ahead, Sum* map) {
    using Sums = Vector<Sum, kLanes>;
    using Codes = Vector<Code<Sum>, kLanes>;
    Sums values[kCount];
    Codes codes[kCount] = {};
    TF_ROI_EACH_VECTOR(n) {
      values[n] = Load<kLanes>(gradient + c + n * kLanes);
      if (kGiven) codes[n] = LoadCodes<Sum, kLanes>(given, c + n * kLanes);
    }
    Prefetch<kCount * kLanes>(gradient, c + ahead);
    if (kGiven) Prefetch<kCount * kLanes>(given, c + ahead);
    map += c * taps.channel_step;
    for (const Tap<Sum>*next = taps.begin, *end = taps.end; next != end;) {
      const Tap<Sum> tap = *next++;
      TF_ROI_EACH_VECTOR(n) {
        Sum* cell = map + tap.offset + n * kLanes;
        Sums term = tap.weight * values[n];
        if (kGiven) term = (Sums)((codes[n] == tap.code) & (Codes)term);
        Store<kLanes>(Load<kLanes>(cell) + term, cell);
      }
    }
  }
};

template <class T, class Block>
void ReduceLoop(const Reduction<T>& given) {
  const Reduction<T> bin = given;  // So that stores cannot alias its fields.
  ForEachBlock<T, Block>(bin.taps, bin);
}

template <class T>
void SumLoop(const Reduction<T>& bin) {
  if (bin.given) return ReduceLoop<T, SumBlock<T, true>>(bin);
  ReduceLoop<T, SumBlock<T, false>>(bin);
}

template <class T, bool kSamples>
void MaxLoop(const Reduction<T>& bin) {
  if (bin.chosen) return ReduceLoop<T, MaxBlock<T, kSamples, true>>(bin);
  ReduceLoop<T, MaxBlock<T, kSamples, false>>(bin);
}

template <class T>
void SpreadLoop(const Taps<SumOf<T>>& taps, const T* gradient,
                WinnerSpan<true> given, int64_t ahead, SumOf<T>* map) {
  if (given) {
    ForEachBlock<T, SpreadBlock<T, true>>(taps, gradient, given, ahead, map);
  } else {
    ForEachBlock<T, SpreadBlock<T, false>>(taps, gradient, given, ahead, map);
  }
}

// Keeps 16 partial sums at any vector width, so that the order is the same.
template <class T>
SumOf<T> DotLoop(const T* a, const T* b, int32_t count) {
  constexpr int kLanes = kFullLanes<T>, kCount = 16 / kLanes;
  Vector<SumOf<T>, kLanes> sums[kCount] = {};
  int32_t c = 0;
  for (; c + 16 <= count; c += 16) {
    TF_ROI_EACH_VECTOR(n) {
      sums[n] +=
          Load<kLanes>(a + c + n * kLanes) * Load<kLanes>(b + c + n * kLanes);
    }
  }
  SumOf<T> total = 0;
  for (int lane = 0; lane < 16; ++lane) {
    total += sums[lane / kLanes][lane % kLanes];
  }
  for (; c < count; ++c) total += (Load<1>(a + c) * Load<1>(b + c))[0];
  return total;
}

template <class From, class To>
void ConvertLoop(const From* from, int64_t count, To* to) {
  constexpr int kLanes = kFullLanes<To>;
  if (count < kLanes) {
    for (int64_t i = 0; i < count; ++i) Store<1>(Load<1>(from + i), to + i);
    return;
  }
  const int64_t last = count - kLanes;
  for (int64_t i = 0; i < last; i += kLanes) {
    Store<kLanes>(Load<kLanes>(from + i), to + i);
  }
  Store<kLanes>(Load<kLanes>(from + last), to + last);
}

template <class T, class Sum = SumOf<T>>
constexpr Loops<T> kLoopsOf = {
    SumLoop<T>,          MaxLoop<T, false>, MaxLoop<T, true>,
    SpreadLoop<T>,       DotLoop<T>,        ConvertLoop<Sum, T>,
    ConvertLoop<T, Sum>, SumSamplesLoop<T>, SpreadSamplesLoop<T>,
    kFullLanes<T>,       BlendRowsLoop<T>,  SpreadRowsLoop<Sum>,
    ResampleLoop<Sum>};

template <class T>
constexpr Loops<T> ByteLoops() {
  Loops<T> loops = {ReduceLoop<T, SumBlock<T, false>>,
                    ReduceLoop<T, MaxBlock<T, false, false>>,
                    ReduceLoop<T, MaxBlock<T, true, false>>};
  loops.narrow = ConvertLoop<float, float>;
  loops.sum_samples = SumSamplesLoop<T>;
  loops.chunk = kFullLanes<float>;
  loops.blend_rows = BlendRowsLoop<T>;
  loops.resample = ResampleLoop<float>;
  return loops;
}

// Constant, so that loading the library runs none of this set's instructions.
constexpr LoopTable kLoops = {kLoopsOf<Float16>,    kLoopsOf<BFloat16>,
                              kLoopsOf<float>,      kLoopsOf<double>,
                              ByteLoops<uint8_t>(), ByteLoops<Bool>()};

#undef TF_ROI_EACH_VECTOR
