// The overlap rule of boxes along the axes, in the plane or in a volume.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_UPRIGHT_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_UPRIGHT_H_

#include "tensorflow_roi_pooling/cc/core/nms/overlap.h"

namespace tf_roi::nms {

template <int kAxes>
struct UprightRule {
  static constexpr int kColumns = 2 * kAxes;
  static constexpr bool kTurns = false;

  // The near corner, then the far one.
  struct alignas(kColumns % 4 == 0 ? 16 : 8) Shape {
    float v[kColumns];
  };

  // A box with no finite size becomes a point, which overlaps nothing.
  TF_ROI_SHARED static Shape Read(Reading reading, const float* box) {
    Shape shape;
    for (int axis = 0; axis < kAxes; ++axis) {
      const Edges edges = ToEdges(reading.layout, box[axis], box[axis + kAxes]);
      shape.v[axis] = Min(edges.from, edges.to);
      shape.v[axis + kAxes] = Max(edges.from, edges.to);
    }
    const float size = Size(shape);
    return size >= FLT_MIN && size <= FLT_MAX ? shape : Shape{};
  }

  TF_ROI_SHARED static float Size(const Shape& a) {
    float size = Side(a, 0) * Side(a, 1);
    if constexpr (kAxes == 3) size = Flushed(size) * Side(a, 2);
    return size;
  }

  // Where the boxes are apart this may be negative, which counts as 0.
  TF_ROI_SHARED static float Bound(const Shape& a, const Shape& b) {
    float size = Positive(Across(a, b, 0));
    if constexpr (kAxes == 3) size *= Positive(Across(a, b, 1));
    return size * Across(a, b, kAxes - 1);
  }

  TF_ROI_SHARED static float Shared(const Shape& a, const Shape& b) {
    float size = Positive(Across(a, b, 0)) * Across(a, b, 1);
    if constexpr (kAxes == 3) {
      size = Select(size >= FLT_MIN, size, 0) * Across(a, b, 2);
    }
    return size;
  }

 private:
  TF_ROI_SHARED static float Side(const Shape& a, int axis) {
    return a.v[axis + kAxes] - a.v[axis];
  }
  TF_ROI_SHARED static float Across(const Shape& a, const Shape& b, int axis) {
    return Lesser(a.v[axis + kAxes], b.v[axis + kAxes]) -
           Greater(a.v[axis], b.v[axis]);
  }
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_UPRIGHT_H_
