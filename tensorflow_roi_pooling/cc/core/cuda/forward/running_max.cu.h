// The greatest of the cells seen so far in N channels, and where it lies.
//
// NaN is the greatest value, but never takes the code: a caller that finds one
// and needs its place looks again.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_RUNNING_MAX_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_RUNNING_MAX_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/common/pack.cu.h"

// Ampere brought a maximum that keeps NaN, and arithmetic on bfloat16 pairs.
#define TF_ROI_HAS_NAN_MAX (TF_ROI_ARCH >= 800)

namespace tf_roi::cuda {

template <class Sum>
TF_ROI_DEVICE Sum MaxOrNan(Sum best, Sum value) {
#if TF_ROI_HAS_NAN_MAX
  if constexpr (std::is_same_v<Sum, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(best) : "f"(value));
    return best;
  }
#endif
  return value > best || value != value ? value : best;
}

// if (value > best) code = later, for codes that are not negative. A select
// would share one slow unit with the comparison and the maximum. As floats,
// 0 * code + later has the same bits, and runs on another.
template <class Sum>
TF_ROI_DEVICE void TakeIfGreater(Sum value, Sum best, int32_t later,
                                 int32_t& code) {
  if constexpr (std::is_same_v<Sum, float>) {
    float bits = __int_as_float(code);
    asm("{ .reg .pred p; setp.gt.f32 p, %1, %2; @p fma.rn.f32 %0, %0, 0.0, %3; "
        "}"
        : "+f"(bits)
        : "f"(value), "f"(best), "f"(__int_as_float(later)));
    code = __float_as_int(bits);
  } else if (value > best) {
    code = later;
  }
}

template <class T, int N, bool kCodes,
          bool kPairs = TF_ROI_HAS_NAN_MAX && Pack<T, N>::kPaired>
struct RunningMax {
  SumOf<T> best[N];
  int32_t codes[N];

  TF_ROI_DEVICE static RunningMax Of(const Pack<T, N>& cell, int32_t code) {
    RunningMax result;
    TF_ROI_UNROLL(n, N) {
      result.best[n] = cell[n];
      result.codes[n] = code;
    }
    return result;
  }

  // `later` loses ties.
  TF_ROI_DEVICE void Merge(const RunningMax& later) {
    TF_ROI_UNROLL(n, N) {
      if (kCodes)
        TakeIfGreater(later.best[n], best[n], later.codes[n], codes[n]);
      best[n] = MaxOrNan(best[n], later.best[n]);
    }
  }

  TF_ROI_DEVICE Pack<T, N> values() const { return Pack<T, N>::Of(best); }
  TF_ROI_DEVICE int32_t code(int n) const { return codes[n]; }
  TF_ROI_DEVICE bool HasNan() const {
    bool any = false;
    TF_ROI_UNROLL(n, N) any |= best[n] != best[n];
    return any;
  }
};

#if TF_ROI_HAS_NAN_MAX
// Two 16-bit channels to an instruction. Codes must fit 16 bits too.
template <class T, int N, bool kCodes>
struct RunningMax<T, N, kCodes, true> {
  using Pair =
      std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

  Pack<T, N> best;
  Pack<uint16_t, N> codes;

  TF_ROI_DEVICE static RunningMax Of(const Pack<T, N>& cell, int32_t code) {
    return {cell, Pack<uint16_t, N>::Filled(code)};
  }

  TF_ROI_DEVICE void Merge(const RunningMax& later) {
    TF_ROI_UNROLL(n, N / 2) {
      const auto old = BitCast<Pair>(best.words[n]);
      const auto next = BitCast<Pair>(later.best.words[n]);
      if (kCodes) {
        const uint32_t taken = __hgt2_mask(next, old);
        codes.words[n] =
            (later.codes.words[n] & taken) | (codes.words[n] & ~taken);
      }
      best.words[n] = BitCast<uint32_t>(__hmax2_nan(old, next));
    }
  }

  TF_ROI_DEVICE Pack<T, N> values() const { return best; }
  TF_ROI_DEVICE int32_t code(int n) const { return codes[n]; }
  TF_ROI_DEVICE bool HasNan() const {
    auto all = BitCast<Pair>(best.words[0]);
    TF_ROI_UNROLL(n, N / 2 - 1) {
      all = __hmax2_nan(all, BitCast<Pair>(best.words[n + 1]));
    }
    return !__hbeq2(all, all);
  }
};
#endif

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_RUNNING_MAX_CU_H_
