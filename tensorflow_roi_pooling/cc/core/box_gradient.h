// The gradient of an upright, sampled mean to its box, for the CPU and CUDA
// alike.
//
// A sample moves with the two corners in proportion to its place between them.
// The number of samples and the choice of map are constants.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_BOX_GRADIENT_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_BOX_GRADIENT_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"

namespace tf_roi {

// The gradient to where an axis starts and to its length, in cells.
template <class Sum>
struct AxisGradient {
  Sum start = 0, length = 0;
};

template <class Sum>
struct BoxGradient {
  AxisGradient<Sum> y, x, z;
};

// Adds one point's gradient along `axis`, from its differences along that axis
// at the low and high cells of `other`.
template <class Sum>
TF_ROI_SHARED void AddSlope(const Slope& axis, const Slope& other, Sum at_low,
                            Sum at_high, Sum share,
                            AxisGradient<Sum>* gradient) {
  if (axis.high == axis.low) return;
  const Sum slope = other.Blend(at_low, at_high);
  gradient->start += slope * share;
  gradient->length += slope * share * axis.place;
}

// Adds the gradient of a point that is inside on both axes.
template <class Sum, class Dot, class Total>
TF_ROI_SHARED void AddPointGradient(const Plan& plan, const Box& box,
                                    const Slope& y, const Slope& x, Dot dot,
                                    Total total, BoxGradient<Sum>* gradient) {
  const auto at = [&](int32_t row, int32_t column) -> Sum {
    const Rect map = {{0, box.y.size}, {0, box.x.size}};
    if (map.y.Contains(row) && map.x.Contains(column)) return dot(row, column);
    return point_grid::Extrapolates(plan)
               ? plan.points.extrapolation_value * total()
               : 0;
  };
  const Sum top_left = at(y.low, x.low), top_right = at(y.low, x.high);
  const Sum bottom_left = at(y.high, x.low), bottom_right = at(y.high, x.high);
  const Sum share = 1 / (Sum{box.y.samples} * box.x.samples);
  AddSlope(y, x, bottom_left - top_left, bottom_right - top_right, share,
           &gradient->y);
  AddSlope(x, y, top_right - top_left, bottom_right - bottom_left, share,
           &gradient->x);
}

template <class Sum, class Dot, class Total>
TF_ROI_SHARED void AddPointsGradient(const Plan& plan, const Box& box,
                                     int32_t i, int32_t j, Dot dot, Total total,
                                     BoxGradient<Sum>* gradient) {
  TF_ROI_NO_UNROLL
  for (int32_t down = 0; down < box.y.samples; ++down) {
    const Slope y =
        point_grid::SlopeOf(plan.points, box.y, i, plan.bins_y, down);
    TF_ROI_NO_UNROLL
    for (int32_t across = 0; y.inside && across < box.x.samples; ++across) {
      const Slope x =
          point_grid::SlopeOf(plan.points, box.x, j, plan.bins_x, across);
      if (x.inside) AddPointGradient(plan, box, y, x, dot, total, gradient);
    }
  }
}

// Adds the gradient of a volume's bin, whose samples lie between two planes.
template <class Sum, class Dot>
TF_ROI_SHARED void AddVolumeGradient(const Plan& plan, Grid grid,
                                     const Box& box, int32_t i, int32_t j,
                                     Dot dot, BoxGradient<Sum>* gradient) {
  const auto for_each = [&](const Axis& axis, int32_t bin, int32_t bins,
                            auto visit) {
    const Range window =
        sample_grid::Window(plan, axis, bin, Range{0, axis.size});
    TF_ROI_NO_UNROLL
    for (int32_t sample = window.begin; sample < window.end; ++sample) {
      const Slope slope =
          grid == Grid::kPoints
              ? point_grid::SlopeOf(plan.points, axis, bin, bins, sample)
              : sample_grid::SlopeOf(axis, bin, bins, sample);
      if (slope.inside) visit(slope);
    }
  };
  const auto add = [&](const Slope& z, const Slope& y, const Slope& x) {
    struct Edge {
      Sum near, far;  // In depth.
    };
    const auto at = [&](int32_t row, int32_t column) {
      return Edge{dot(z.low * box.y.size + row, column),
                  dot(z.high * box.y.size + row, column)};
    };
    const Edge top_left = at(y.low, x.low), top_right = at(y.low, x.high);
    const Edge bottom_left = at(y.high, x.low);
    const Edge bottom_right = at(y.high, x.high);
    const auto rise = [&](Edge from, Edge to) {
      return z.Blend(to.near - from.near, to.far - from.far);
    };
    const auto rise_in_depth = [&](Edge left, Edge right) {
      return x.Blend(left.far - left.near, right.far - right.near);
    };
    const Sum share = 1 / (Sum{box.z.samples} * box.y.samples * box.x.samples);
    AddSlope(z, y, rise_in_depth(top_left, top_right),
             rise_in_depth(bottom_left, bottom_right), share, &gradient->z);
    AddSlope(y, x, rise(top_left, bottom_left), rise(top_right, bottom_right),
             share, &gradient->y);
    AddSlope(x, y, rise(top_left, top_right), rise(bottom_left, bottom_right),
             share, &gradient->x);
  };
  for_each(box.z, i / plan.bins_y, plan.bins_z, [&](const Slope& z) {
    for_each(box.y, i % plan.bins_y, plan.bins_y, [&](const Slope& y) {
      for_each(box.x, j, plan.bins_x, [&](const Slope& x) { add(z, y, x); });
    });
  });
}

// Adds one bin's gradient along `axis`. line(cell) is the upstream gradient
// times what the bin would be if it read only that cell on this axis.
template <class Sum, class Line>
TF_ROI_SHARED void AddAxisGradient(const Plan& plan, Grid grid,
                                   const Axis& axis, int32_t bin, int32_t bins,
                                   Line line, AxisGradient<Sum>* gradient) {
  if (axis.samples == 0) return;
  const auto at = [&](int32_t cell) -> Sum {
    return grid != Grid::kAreas || Range{0, axis.size}.Contains(cell)
               ? line(cell)
               : 0;
  };
  int32_t last = -3;
  Sum near = 0, far = 0;  // The lines of `last` and of the cell after it.
  const auto add = [&](int32_t cell, Sum share, Sum place) {
    if (cell != last) {
      near = cell == last + 1 ? far : at(cell);
      far = at(cell + 1);
      last = cell;
    }
    const Sum slope = (far - near) * share;
    gradient->start += slope;
    gradient->length += slope * place;
  };
  if (grid == Grid::kAreas) {
    area_grid::ForEachSlope<Sum>(axis, bin, bins, add);
  } else {
    sample_grid::ForEachSlope<Sum>(plan, axis, bin, bins, add);
  }
}

// The sum of value(cell) over a bin's cells along one axis, by their weights.
template <class Sum, class Value>
TF_ROI_SHARED Sum Weigh(const Plan& plan, Grid grid, const Axis& axis,
                        int32_t bin, Value value) {
  Sum sum = 0;
  ForEachTap<Sum>(
      plan, grid, axis, bin, {0, axis.size},
      [&](int32_t cell, Sum weight) { sum += weight * value(cell); });
  return sum;
}

// Adds the gradient of the bin in row i and column j. dot(y, x) is the upstream
// gradient times the cell in that row and column, and total() the upstream
// gradient alone, both summed over channels.
template <class Sum, class Dot, class Total>
TF_ROI_SHARED void AddBinGradient(const Plan& plan, Grid grid, bool volume,
                                  const Box& box, int32_t i, int32_t j, Dot dot,
                                  Total total, BoxGradient<Sum>* gradient) {
  if (volume) return AddVolumeGradient(plan, grid, box, i, j, dot, gradient);
  if (grid == Grid::kPoints) {
    return AddPointsGradient(plan, box, i, j, dot, total, gradient);
  }
  const auto row = [&](int32_t y) {
    return Weigh<Sum>(plan, grid, box.x, j,
                      [&](int32_t x) { return dot(y, x); });
  };
  const auto column = [&](int32_t x) {
    return Weigh<Sum>(plan, grid, box.y, i,
                      [&](int32_t y) { return dot(y, x); });
  };
  AddAxisGradient(plan, grid, box.y, i, plan.bins_y, row, &gradient->y);
  AddAxisGradient(plan, grid, box.x, j, plan.bins_x, column, &gradient->x);
}

// Writes a box's row of `grad_boxes`: the transpose of ReadBox.
template <class Sum>
TF_ROI_SHARED void StoreBoxGradient(const Plan& plan, bool volume, int32_t row,
                                    const Box& box,
                                    const BoxGradient<Sum>& gradient,
                                    float* grad_boxes) {
  float* out = grad_boxes + int64_t{row} * plan.box_columns;
  if (plan.index_source == TF_ROI_INDEX_COLUMN) *out++ = 0;
  const float* given = Coordinates(plan, row, volume ? 6 : 4);
  const Columns columns(plan, volume);
  // Writes the two numbers of the axis that starts in `column`.
  const auto store = [&](int32_t column, float scale,
                         const AxisGradient<Sum>& axis) {
    const int32_t other = column + columns.apart;
    if (box.image < 0) {
      out[column] = out[other] = 0;
      return;
    }
    const auto [from, to] =
        ToEdges(plan.box_layout, given[column], given[other]);
    // An unaligned box under one cell long is stretched to a constant length.
    const bool stretched = plan.grid == Grid::kSamples && !plan.aligned &&
                           !(to * scale - from * scale >= 1.0f);
    const Sum both = axis.start * scale;
    const Sum far = stretched ? Sum{0} : axis.length * scale;
    const Sum near = both - far;
    out[column] =
        static_cast<float>(plan.box_layout == Layout::kCorners ? near : both);
    out[other] = static_cast<float>(
        plan.box_layout == Layout::kCenterAndSize ? (far - near) / 2 : far);
  };
  const Scale scale = plan.scales[box.map];
  store(columns.yx + plan.y_first, scale.x, gradient.x);
  store(columns.yx + !plan.y_first, scale.y, gradient.y);
  if (volume) store(columns.z, plan.scale_z, gradient.z);
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_BOX_GRADIENT_H_
