// Neighbouring channels that a thread loads and stores as one access.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_PACK_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_PACK_CU_H_

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "tensorflow_roi_pooling/cc/core/backend.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/primitives.cu.h"

namespace tf_roi::cuda {

// The elements in a 16-byte access.
template <class T>
constexpr int kWide = 16 / sizeof(T);

// N features or winners as they lie in memory. They are read and written as
// Values: sums, or int32_t.
template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Pack {
  // 16-bit elements stay two to a register.
  static constexpr bool kPaired = sizeof(T) == 2 && N > 1;
  static constexpr int kWords = kPaired ? N / 2 : N;
  using Word = std::conditional_t<kPaired, uint32_t, T>;
  using Value =
      std::conditional_t<std::is_integral_v<OutputOf<T>>, int32_t, SumOf<T>>;

  Word words[kWords];

  TF_ROI_DEVICE static Pack Load(const T* from) {
    Accesses accesses;
    TF_ROI_UNROLL(n, kAccesses) {
      accesses.bits[n] = __ldg(reinterpret_cast<const Bits*>(from) + n);
    }
    return BitCast<Pack>(accesses);
  }

  // The compiler may move Load down to its first use. This stays before a
  // barrier, so that several can be made to overlap.
  TF_ROI_DEVICE static Pack LoadNow(const T* from) {
    Accesses accesses;
    TF_ROI_UNROLL(n, kAccesses) {
      accesses.bits[n] = reinterpret_cast<const Bits*>(from)[n];
    }
    return BitCast<Pack>(accesses);
  }

  // Streaming: results are not read again, and would evict cells that are.
  TF_ROI_DEVICE void Store(T* to) const {
    const auto accesses = BitCast<Accesses>(*this);
    TF_ROI_UNROLL(n, kAccesses) {
      __stcs(reinterpret_cast<Bits*>(to) + n, accesses.bits[n]);
    }
  }

  // For a kernel that lives on L1. Volta brought the instruction.
  TF_ROI_DEVICE void StorePastL1(T* to) const {
    if constexpr (kBytes == 16 && TF_ROI_ARCH >= 700) {
      const auto bits = BitCast<uint4>(*this);
      asm volatile("st.global.L1::no_allocate.v4.u32 [%0], {%1, %2, %3, %4};"
                   :
                   : "l"(to), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
                   : "memory");
    } else if constexpr (kBytes == 8 && TF_ROI_ARCH >= 700) {
      const auto bits = BitCast<uint2>(*this);
      asm volatile("st.global.L1::no_allocate.v2.u32 [%0], {%1, %2};"
                   :
                   : "l"(to), "r"(bits.x), "r"(bits.y)
                   : "memory");
    } else {
      Store(to);
    }
  }

  TF_ROI_DEVICE static Pack Of(const Value* values) {
    Pack pack;
    TF_ROI_UNROLL(n, kWords) {
      if constexpr (!kPaired) {
        pack.words[n] = static_cast<T>(values[n]);
      } else {
        pack.words[n] = Pair(values[2 * n], values[2 * n + 1]);
      }
    }
    return pack;
  }

  TF_ROI_DEVICE static Pack Filled(Value value) {
    Value values[N];
    TF_ROI_UNROLL(n, N) values[n] = value;
    return Of(values);
  }

  TF_ROI_DEVICE Value operator[](int n) const {
    if constexpr (std::is_same_v<T, Bool>) {
      return words[n] != Bool::kFalse;
    } else if constexpr (!kPaired) {
      return static_cast<Value>(words[n]);
    } else if constexpr (std::is_same_v<T, __half>) {
      const auto pair = BitCast<__half2>(words[n / 2]);
      return n % 2 ? __high2float(pair) : __low2float(pair);
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      const uint32_t word = words[n / 2];
      return __uint_as_float(n % 2 ? word & 0xffff0000 : word << 16);
    } else {
      return n % 2 ? words[n / 2] >> 16 : words[n / 2] & 0xffff;
    }
  }

 private:
  static constexpr int kBytes = sizeof(T) * N;
  static constexpr int kAccesses = (kBytes + 15) / 16;
  using Bits = std::conditional_t<
      (kBytes > 4), std::conditional_t<kBytes == 8, uint2, uint4>,
      std::conditional_t<
          kBytes == 4, unsigned,
          std::conditional_t<kBytes == 2, unsigned short, uint8_t>>>;
  struct Accesses {
    Bits bits[kAccesses];
  };

  TF_ROI_DEVICE static uint32_t Pair(Value low, Value high) {
    if constexpr (std::is_same_v<T, __half>) {
      return BitCast<uint32_t>(__floats2half2_rn(low, high));
    } else if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return BitCast<uint32_t>(__floats2bfloat162_rn(low, high));
    } else {
      return __byte_perm(low, high, 0x5410);
    }
  }
};

// Reads the winners of N channels, in the call's type.
template <int N>
TF_ROI_DEVICE void LoadWinners(const Job& job, int64_t offset, int32_t* codes) {
  const auto load = [&](auto type) {
    using Winner = decltype(type);
    const auto pack =
        Pack<Winner, N>::Load(static_cast<const Winner*>(job.winners) + offset);
    TF_ROI_UNROLL(n, N) codes[n] = pack[n];
  };
  job.plan.narrow_winners() ? load(uint16_t{}) : load(int32_t{});
}

TF_ROI_SHARED int32_t WinnerBytes(const Plan& plan) {
  return plan.narrow_winners() ? sizeof(uint16_t) : sizeof(int32_t);
}

// Where the winner of an output goes.
TF_ROI_DEVICE void* WinnersAt(const Job& job, int64_t offset) {
  return AddBytes(job.output_winners, offset * WinnerBytes(job.plan));
}

// Writes the winners of N channels, in the call's type.
template <int N>
TF_ROI_DEVICE void StoreWinners(const Plan& plan, void* to,
                                const int32_t* codes) {
  if (plan.narrow_winners()) {
    Pack<uint16_t, N>::Of(codes).StorePastL1(static_cast<uint16_t*>(to));
  } else {
    Pack<int32_t, N>::Of(codes).StorePastL1(static_cast<int32_t*>(to));
  }
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_PACK_CU_H_
