// Arithmetic on numbers and ranges, for the CPU and CUDA alike.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_RANGES_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_RANGES_H_

#include <cfloat>
#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#define TF_ROI_SHARED __host__ __device__ __forceinline__
#else
#define TF_ROI_SHARED inline __attribute__((always_inline))
#endif

// Before a short loop that nvcc would unroll at a great cost in code.
#ifdef __CUDA_ARCH__
#define TF_ROI_NO_UNROLL _Pragma("unroll 1")
#else
#define TF_ROI_NO_UNROLL
#endif

namespace tf_roi {

// Both return `b` if `a` is NaN.
template <class T>
TF_ROI_SHARED T Min(T a, T b) {
  return a < b ? a : b;
}
template <class T>
TF_ROI_SHARED T Max(T a, T b) {
  return a > b ? a : b;
}

// NaN becomes `low`.
template <class T>
TF_ROI_SHARED T Clamp(T value, T low, T high) {
  return Min(Max(value, low), high);
}

template <class T>
TF_ROI_SHARED T CeilDiv(T a, T b) {
  return (a + b - 1) / b;
}

TF_ROI_SHARED bool IsFinite(float value) { return fabsf(value) <= FLT_MAX; }

// [begin, end). Empty if end <= begin.
struct Range {
  int32_t begin, end;

  TF_ROI_SHARED int32_t size() const { return end - begin; }
  TF_ROI_SHARED bool empty() const { return end <= begin; }
  TF_ROI_SHARED bool Contains(int32_t i) const { return i >= begin && i < end; }
  TF_ROI_SHARED Range Clip(Range other) const {
    return {Max(begin, other.begin), Min(end, other.end)};
  }
};

struct Rect {
  Range y, x;

  TF_ROI_SHARED bool empty() const { return y.empty() || x.empty(); }
  TF_ROI_SHARED Rect Clip(const Rect& other) const {
    return {y.Clip(other.y), x.Clip(other.x)};
  }
};

// [low, high]
struct Interval {
  float low, high;
};

TF_ROI_SHARED Interval Ordered(float a, float b) {
  return {Min(a, b), Max(a, b)};
}

// The first index in [begin, end) for which `before` is false.
template <class Predicate>
TF_ROI_SHARED int32_t PartitionPoint(int32_t begin, int32_t end,
                                     Predicate before) {
  TF_ROI_NO_UNROLL
  while (begin < end) {
    const int32_t middle = begin + (end - begin) / 2;
    if (before(middle)) {
      begin = middle + 1;
    } else {
      end = middle;
    }
  }
  return begin;
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_RANGES_H_
