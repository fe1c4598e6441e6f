// Small tools for device code.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_PRIMITIVES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_PRIMITIVES_CU_H_

#include <cstring>
#include <type_traits>

#include "tensorflow_roi_pooling/cc/core/ranges.h"

// The architecture being compiled for, or 0 in the host's pass.
#ifdef __CUDA_ARCH__
#define TF_ROI_ARCH __CUDA_ARCH__
#else
#define TF_ROI_ARCH 0
#endif

#define TF_ROI_DEVICE __device__ __forceinline__
// Unrolled, so that the arrays it indexes stay in registers.
#define TF_ROI_UNROLL(n, count) \
  _Pragma("unroll") for (int n = 0; n < (count); ++n)

namespace tf_roi::cuda {

constexpr int kWarp = 32;
constexpr uint32_t kCacheLineBytes = 128;
constexpr unsigned kAllLanes = 0xffffffff;

template <class To, class From>
TF_ROI_DEVICE To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

// The core is compiled without contraction, so sums ask for it by name.
TF_ROI_DEVICE float Fma(float a, float b, float c) { return fmaf(a, b, c); }
TF_ROI_DEVICE double Fma(double a, double b, double c) { return fma(a, b, c); }

// `value` must be positive.
TF_ROI_DEVICE int32_t FloorPowerOfTwo(int32_t value) {
  return 1 << (31 - __clz(value));
}

// The sum of `value` over this lane and those before it.
template <class T>
TF_ROI_DEVICE T RunningTotal(T value, int32_t lane) {
  TF_ROI_UNROLL(step, 5) {
    const T before = __shfl_up_sync(kAllLanes, value, 1 << step);
    if (lane >= 1 << step) value += before;
  }
  return value;
}

// Divides by a number that the host knows, as long as their product has at most
// 63 bits.
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(uint32_t value)
      : factor_(CeilDiv<uint64_t>(1ull << 63, Max(value, 1u))), value_(value) {}

  struct Result {
    uint64_t quotient;
    uint32_t remainder;
  };
  TF_ROI_DEVICE Result Divide(uint64_t number) const {
    const uint64_t quotient = __umul64hi(2 * number, factor_);
    return {quotient, uint32_t(number) - uint32_t(quotient) * value_};
  }
  TF_ROI_SHARED uint32_t value() const { return value_; }

 private:
  uint64_t factor_ = 0;
  uint32_t value_ = 0;
};

// Keeps an address in registers. Left alone, the compiler builds it again from
// its parts at every use, which takes four instructions instead of one.
template <class T>
TF_ROI_DEVICE T* Pinned(T* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

template <class T>
TF_ROI_DEVICE T* PinnedShared(T* address) {
  uint32_t bits = __cvta_generic_to_shared(address);
  asm("" : "+r"(bits));
  return static_cast<T*>(__cvta_shared_to_generic(bits));
}

template <class T>
TF_ROI_DEVICE T* AddBytes(T* address, uint64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(address) + bytes);
}

// `count` times `bytes` on, in one instruction. In a loop the compiler would
// widen `bytes` first, and then need two.
template <class T>
TF_ROI_DEVICE T* Step(T* address, uint32_t count, uint32_t bytes) {
  uint64_t product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(count), "r"(bytes));
  return AddBytes(address, product);
}

TF_ROI_DEVICE void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

template <class Element>
TF_ROI_DEVICE void PrefetchElements(const void* tensor, int64_t first,
                                    int32_t count) {
  const Element* elements = static_cast<const Element*>(tensor) + first;
  TF_ROI_NO_UNROLL
  for (int32_t n = 0; n < count; n += kCacheLineBytes / sizeof(Element)) {
    Prefetch(elements + n);
  }
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_PRIMITIVES_CU_H_
