// Sums of floats in shared memory that come out the same in any order.
//
// A sum is an integer that spans the whole range of a float, in digits of 24
// bits. So adding never rounds, and threads may add with atomics.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_EXACT_SUMS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_EXACT_SUMS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/primitives.cu.h"

namespace tf_roi::cuda {

class ExactSums {
 public:
  // A multiple of 16.
  TF_ROI_SHARED static uint32_t Bytes(uint32_t count) {
    return CeilDiv(count * (kDigits + 1), 4u) * sizeof(uint4);
  }

  // Every thread of the block makes one, and then waits for the others.
  TF_ROI_DEVICE ExactSums(uint4* shared, uint32_t count)
      : words_(reinterpret_cast<int32_t*>(shared)), count_(count) {
    TF_ROI_NO_UNROLL
    for (uint32_t n = threadIdx.x; n < Bytes(count) / sizeof(uint4);
         n += blockDim.x) {
      shared[n] = {};
    }
  }

  // A sum takes up to 2^40 values.
  TF_ROI_DEVICE void Add(uint32_t sum, float value) const {
    if (!IsFinite(value)) {
      atomicOr(&flags(sum),
               (value < 0 ? 0 : kInfinity) | (value > 0 ? 0 : kMinusInfinity));
      return;
    }
    const uint32_t bits = __float_as_uint(fabsf(value));
    const uint32_t place = Max(bits >> 23, 1u) - 1;
    const int32_t significand = bits - (place << 23);
    const int64_t units = int64_t{value < 0 ? -significand : significand} *
                          (1 << place % kDigitBits);
    int32_t* low = &digit(sum, place / kDigitBits);
    const int32_t low_carry = AddToWord(low, units & ((1 << kDigitBits) - 1));
    const int32_t high_carry = AddToWord(low + count_, units >> kDigitBits);
    if (low_carry != 0) Carry(low + count_, count_, low_carry);
    if (high_carry != 0) Carry(low + 2 * count_, count_, high_carry);
  }

  TF_ROI_DEVICE float Total(uint32_t sum) const {
    double total = 0, unit = kLastUnit;
    TF_ROI_UNROLL(n, kDigits) {
      const int32_t units = digit(sum, kDigits - 1 - n);
      if (units != 0) total = Fma(double(units), unit, total);
      unit /= 1 << kDigitBits;
    }
    const int32_t seen = flags(sum);
    if (seen == 0) return total;
    return seen == kInfinity        ? INFINITY
           : seen == kMinusInfinity ? -INFINITY
                                    : NAN;
  }

 private:
  static constexpr uint32_t kDigitBits = 24, kDigits = 13;
  // The first digit's unit is the least float, 2^-149.
  static constexpr double kLastUnit = 0x1p139;
  // A NaN sets both.
  static constexpr int32_t kInfinity = 1, kMinusInfinity = 2;

  TF_ROI_DEVICE int32_t& digit(uint32_t sum, uint32_t n) const {
    return words_[n * count_ + sum];
  }
  TF_ROI_DEVICE int32_t& flags(uint32_t sum) const {
    return digit(sum, kDigits);
  }

  // Returns what the word lost by wrapping around, in units of the next digit.
  TF_ROI_DEVICE static int32_t AddToWord(int32_t* word, int32_t units) {
    const int64_t whole = int64_t{atomicAdd(word, units)} + units;
    return (whole - static_cast<int32_t>(whole)) >> kDigitBits;
  }

  // Out of line, because a warp does not come together again after a loop with
  // an atomic in it.
  __device__ __noinline__ static void Carry(int32_t* word, uint32_t step,
                                            int32_t units) {
    for (; units != 0; word += step) units = AddToWord(word, units);
  }

  int32_t* const words_;
  const uint32_t count_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_EXACT_SUMS_CU_H_
