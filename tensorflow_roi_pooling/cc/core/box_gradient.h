// The gradient of an average-mode align to its box, for the CPU and CUDA alike.
//
// A sample moves with the two corners in proportion to its place between them.
// The number of samples and the choice of map are constants, and a sample that
// is clamped to the map's border has no slope along that axis.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_BOX_GRADIENT_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_BOX_GRADIENT_H_

#include "tensorflow_roi_pooling/cc/core/sampling.h"

namespace tf_roi {

// The gradient to where an axis starts and to its length, in cells.
template <class Sum>
struct AxisGradient {
  Sum start = 0, length = 0;
};

template <class Sum>
struct BoxGradient {
  AxisGradient<Sum> y, x;
};

// Adds one bin's gradient along `axis`. dot(a, b) is the upstream gradient
// times the cell at `a` on `axis` and `b` on `other`, summed over channels.
template <class Sum, class Dot>
TF_ROI_SHARED void AddAxisGradient(const Plan& plan, const Axis& axis,
                                   int32_t bin, int32_t bins, const Axis& other,
                                   int32_t other_bin, Dot dot,
                                   AxisGradient<Sum>* gradient) {
  const auto line = [&](int32_t cell) {
    Sum sum = 0;
    ForEachTap<Sum>(
        plan, Grid::kSamples, other, other_bin, {0, other.size},
        [&](int32_t across, Sum weight) { sum += weight * dot(cell, across); });
    return sum;
  };
  const Range window = SampleWindow(plan, axis, bin, Range{0, axis.size});
  int32_t cell = -2;  // `near` is its line, and `far` the one after.
  Sum near = 0, far = 0;
  TF_ROI_NO_UNROLL
  for (int32_t sample = window.begin; sample < window.end; ++sample) {
    const float position =
        SamplePosition(axis, bin, static_cast<float>(sample));
    if (!(position >= 0 && position < static_cast<float>(axis.size - 1))) {
      continue;
    }
    const int32_t next_cell = static_cast<int32_t>(position);
    if (next_cell != cell) {
      near = next_cell == cell + 1 ? far : line(next_cell);
      far = line(next_cell + 1);
      cell = next_cell;
    }
    const Sum slope = (far - near) / axis.samples;
    gradient->start += slope;
    gradient->length +=
        slope * (bin + (sample + Sum{0.5}) / axis.samples) / bins;
  }
}

// Adds the gradient of bin (i, j). dot(y, x) is as above.
template <class Sum, class Dot>
TF_ROI_SHARED void AddBinGradient(const Plan& plan, const Box& box, int32_t i,
                                  int32_t j, Dot dot,
                                  BoxGradient<Sum>* gradient) {
  AddAxisGradient(plan, box.y, i, plan.bins_y, box.x, j, dot, &gradient->y);
  AddAxisGradient(
      plan, box.x, j, plan.bins_x, box.y, i,
      [&](int32_t x, int32_t y) { return dot(y, x); }, &gradient->x);
}

// Writes a box's row of `grad_boxes`: the transpose of ReadBox.
template <class Sum>
TF_ROI_SHARED void StoreBoxGradient(const Plan& plan, int32_t row,
                                    const Box& box,
                                    const BoxGradient<Sum>& gradient,
                                    float* grad_boxes) {
  float* out = grad_boxes + int64_t{row} * plan.box_columns;
  if (plan.index_source == TF_ROI_INDEX_COLUMN) *out++ = 0;
  if (box.image < 0) {
    out[0] = out[1] = out[2] = out[3] = 0;
    return;
  }
  // Writes the axis's two numbers, which are two columns apart.
  const auto store = [&](float from, float to, float scale,
                         const AxisGradient<Sum>& axis, float* first) {
    // An unaligned box under one cell long is stretched to a constant length.
    const bool stretched =
        !plan.aligned && !(to * scale - from * scale >= 1.0f);
    const Sum both = axis.start * scale;
    const Sum far = stretched ? Sum{0} : axis.length * scale;
    const Sum near = both - far;
    first[0] = static_cast<float>(
        plan.box_layout == BoxLayout::kCorners ? near : both);
    first[2] = static_cast<float>(
        plan.box_layout == BoxLayout::kCenterAndSize ? (far - near) / 2 : far);
  };
  const Corners corners =
      ToCorners(plan, Coordinates(plan, Grid::kSamples, row));
  const Scale scale = plan.scales[box.map];
  store(corners.x1, corners.x2, scale.x, gradient.x,
        out + (plan.y_first ? 1 : 0));
  store(corners.y1, corners.y2, scale.y, gradient.y,
        out + (plan.y_first ? 0 : 1));
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_BOX_GRADIENT_H_
