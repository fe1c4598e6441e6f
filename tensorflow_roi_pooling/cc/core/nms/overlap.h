// How much two boxes overlap, for the CPU and CUDA alike.
//
// The kernels take a rule as a parameter. A rule reads a box into a Shape, and
// gives a shape's size, the size that two shapes share, and a cheap bound that
// is at least that. All is float32, rounded after each operation.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_OVERLAP_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_OVERLAP_H_

#include <type_traits>

#include "tensorflow_op_kit/cc/dtype.h"
#include "tensorflow_roi_pooling/cc/core/box_rows.h"

namespace tf_roi::nms {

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

struct UprightRule {
  static constexpr int kColumns = 4;

  // The near corner, then the far one.
  struct alignas(16) Shape {
    float v[kColumns];
  };

  // A box with no finite area becomes a point, which overlaps nothing.
  TF_ROI_SHARED static Shape Read(Layout layout, const float* box) {
    const Edges a = ToEdges(layout, box[0], box[2]);
    const Edges b = ToEdges(layout, box[1], box[3]);
    const Shape shape = {{Min(a.from, a.to), Min(b.from, b.to),
                          Max(a.from, a.to), Max(b.from, b.to)}};
    const float area = Size(shape);
    return area >= FLT_MIN && area <= FLT_MAX ? shape : Shape{};
  }

  TF_ROI_SHARED static float Size(const Shape& a) {
    return (a.v[2] - a.v[0]) * (a.v[3] - a.v[1]);
  }

  // Where the boxes are apart this may be negative, which counts as 0.
  TF_ROI_SHARED static float Bound(const Shape& a, const Shape& b) {
    return Positive(Across(a, b, 0)) * Across(a, b, 1);
  }

  TF_ROI_SHARED static float Shared(const Shape& a, const Shape& b) {
    return Bound(a, b);
  }

 private:
  // A shape has no NaN, so each device may take its one instruction. On CUDA
  // the pipe for minima limits the kernels, so Positive does without it.
#ifdef __CUDA_ARCH__
  TF_ROI_SHARED static float Lesser(float a, float b) { return fminf(a, b); }
  TF_ROI_SHARED static float Greater(float a, float b) { return fmaxf(a, b); }
  TF_ROI_SHARED static float Positive(float a) {
    return fmaf(0.5f, a, 0.5f * fabsf(a));
  }
#else
  TF_ROI_SHARED static float Lesser(float a, float b) { return Min(a, b); }
  TF_ROI_SHARED static float Greater(float a, float b) { return Max(a, b); }
  TF_ROI_SHARED static float Positive(float a) { return Select(a > 0, a, 0); }
#endif

  TF_ROI_SHARED static float Across(const Shape& a, const Shape& b, int axis) {
    return Lesser(a.v[axis + 2], b.v[axis + 2]) - Greater(a.v[axis], b.v[axis]);
  }
};

template <class Rule>
TF_ROI_SHARED float Iou(const typename Rule::Shape& a,
                        const typename Rule::Shape& b, float union_epsilon) {
  const float found = Rule::Shared(a, b);
  const float shared = Select(found >= FLT_MIN, found, 0);
  const float both = (Rule::Size(a) + Rule::Size(b) - shared) + union_epsilon;
  return shared / Select(shared > 0, both, 1);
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
