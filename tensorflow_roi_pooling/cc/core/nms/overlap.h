// How much two boxes overlap, for the CPU and CUDA alike.
//
// The kernels take a rule as a parameter. A rule reads a box into a Shape, and
// gives a shape's size, the size that two shapes share, and a cheap bound that
// is at least that. All is float32, rounded after each operation. The order of
// two shapes changes no bit, and there is no branch, so that loops vectorise.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_OVERLAP_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_OVERLAP_H_

#include <type_traits>

#include "tensorflow_op_kit/cc/dtype.h"
#include "tensorflow_roi_pooling/cc/core/box_rows.h"

// Before a short loop in a rule.
#ifdef __CUDA_ARCH__
#define TF_NMS_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define TF_NMS_UNROLL
#else
#define TF_NMS_UNROLL _Pragma("GCC unroll 8")
#endif

namespace tf_roi::nms {

// What a box's numbers mean, beyond what its rule says.
struct Reading {
  Layout layout;
  bool clockwise;
};

// `chosen ? a : b`. GCC would make that a branch, and then not vectorise the
// loop.
template <class T>
TF_ROI_SHARED T Select(bool chosen, T a, std::common_type_t<T> b) {
#ifdef __CUDA_ARCH__
  return chosen ? a : b;
#else
  using op_kit::BitCast;
  using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
  const Bits mask = -Bits{chosen};
  return BitCast<T>((BitCast<Bits>(a) & mask) | (BitCast<Bits>(b) & ~mask));
#endif
}

// TensorFlow's CPU threads flush subnormal numbers, so every device does.
template <class Real>
TF_ROI_SHARED Real Flushed(Real value) {
  constexpr Real kLeast = sizeof(Real) == 4 ? FLT_MIN : DBL_MIN;
  return Select<Real>(std::abs(value) < kLeast, 0, value);
}

// A shape has no NaN, so each device may take its one instruction. On CUDA the
// pipe for minima limits the kernels, so Positive does without it.
#ifdef __CUDA_ARCH__
TF_ROI_SHARED float Lesser(float a, float b) { return fminf(a, b); }
TF_ROI_SHARED float Greater(float a, float b) { return fmaxf(a, b); }
TF_ROI_SHARED float Positive(float a) { return fmaf(0.5f, a, 0.5f * fabsf(a)); }
#else
TF_ROI_SHARED float Lesser(float a, float b) { return Min(a, b); }
TF_ROI_SHARED float Greater(float a, float b) { return Max(a, b); }
TF_ROI_SHARED float Positive(float a) { return Select(a > 0, a, 0); }
#endif

// Given what Rule::Shared found, and the sum of the two sizes.
TF_ROI_SHARED float IouOf(float found, float sizes, float union_epsilon) {
  const float shared = Select(found >= FLT_MIN, found, 0);
  return shared / Select(shared > 0, (sizes - shared) + union_epsilon, 1);
}

template <class Rule>
TF_ROI_SHARED float Iou(const typename Rule::Shape& a,
                        const typename Rule::Shape& b, float union_epsilon) {
  return IouOf(Rule::Shared(a, b), Rule::Size(a) + Rule::Size(b),
               union_epsilon);
}

// exp(x) for x <= 0, within 2 ulp, and 0 below -87. The devices' own functions
// differ in the last bit, and would break ties differently.
TF_ROI_SHARED float Exp(float x) {
  const bool is_positive = x >= -87.0f;
  x = Select(is_positive, x, 0);
  const int32_t octaves = static_cast<int32_t>(x * 1.44269504f - 0.5f);
  // ln 2 in two parts, of which the first times `octaves` is exact.
  const float r = (x - octaves * 0.693359375f) + octaves * 2.12194440e-4f;
  float series = 1 / 5040.0f;
  series = series * r + 1 / 720.0f;
  series = series * r + 1 / 120.0f;
  series = series * r + 1 / 24.0f;
  series = series * r + 1 / 6.0f;
  series = series * r + 0.5f;
  const float power = op_kit::BitCast<float>((octaves + 127) << 23);
  return Select(is_positive, ((series * (r * r) + r) + 1) * power, 0);
}

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_OVERLAP_H_
