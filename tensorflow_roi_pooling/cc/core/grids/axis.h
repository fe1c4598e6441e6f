// What the grids share: a box as it lies on its map, and bilinear samples.
//
// Each grid's header has up to four parts, mostly along one axis:
// - Place gives the Axis of a box.
// - Its taps are the cells that a bin reads, with their weights.
// - Footprint holds every cell that some consecutive bins read.
// - Its slopes give the gradient to the box.
//
// Geometry is float32, rounded after each operation in the order written. The
// core is compiled without fused multiply-add so that devices agree on edges.
// Finite coordinates may still overflow here. Every range test fails on NaN,
// and every float is clamped before it becomes an integer.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_AXIS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_AXIS_H_

#include "tensorflow_roi_pooling/cc/core/box_rows.h"

namespace tf_roi {

constexpr int32_t kNoWinner = -1;

// A box along one axis, in cells.
struct alignas(16) Axis {
  float start;  // From a rotated box's centre. For points, the first of them.
  float bin_size;
  float samples;  // Per bin. A float, because a huge box outgrows any integer.
  int32_t size;   // Of the map, as far as boxes read it.
};

struct Rotation {
  float center_y, center_x, cos, sin;
};

struct Box {
  Axis y, x;
  Rotation rotation;
  int32_t image;  // Or kPadding or kInvalid.
  int32_t map;
  Axis z;  // In a volume.
};

TF_ROI_SHARED float BinStart(const Axis& axis, int32_t bin) {
  return axis.start + static_cast<float>(bin) * axis.bin_size;
}

// From the first sample of `bins` to the last. offset(axis, sample) is how far
// a sample lies from the start of its bin.
template <float (*offset)(const Axis&, float)>
TF_ROI_SHARED Interval Span(const Axis& axis, Range bins) {
  const float first = BinStart(axis, bins.begin) + offset(axis, 0.0f);
  const float last =
      BinStart(axis, bins.end - 1) + offset(axis, axis.samples - 1.0f);
  return Ordered(Clamp(first, -FLT_MAX, FLT_MAX),
                 Clamp(last, -FLT_MAX, FLT_MAX));
}

TF_ROI_SHARED float ClampToMap(float position, int32_t size) {
  return Clamp(position, 0.0f, static_cast<float>(size - 1));
}

// Holds every cell that `samples` read. Unless they are `unbounded`, those more
// than a cell off the map read none.
TF_ROI_SHARED Range CellsUnder(Interval samples, int32_t size,
                               bool unbounded = false) {
  if (!unbounded &&
      !(samples.high >= -1.0f && samples.low <= static_cast<float>(size))) {
    return {0, 0};
  }
  const auto cell = [&](float position) {
    return static_cast<int32_t>(ClampToMap(position, size));
  };
  return {cell(samples.low), Min(cell(samples.high) + 2, size)};
}

// Holds every sample that gives weight to `cells`.
TF_ROI_SHARED Interval Reach(Range cells) {
  return {static_cast<float>(cells.begin - 1), static_cast<float>(cells.end)};
}

// A sample along one axis: weight on_map - fraction on `cell`, and `fraction`
// on the next, which exists unless `fraction` is 0.
struct Point {
  int32_t cell;      // -1 outside the map.
  float fraction;    // Negative where Border::kExtend extrapolates.
  float on_map = 1;  // Less only where Border::kFade leaves the map.

  TF_ROI_SHARED bool inside() const { return cell >= 0; }
};

// Calls visit(y, x, weight) for the cells of one sample.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachCorner(Point y, Point x, Visit visit) {
  if (!y.inside() || !x.inside()) return;
  const Weight bottom = y.fraction, top = 1 - bottom;
  const Weight right = x.fraction, left = 1 - right;
  visit(y.cell, x.cell, top * left);
  if (right != 0) visit(y.cell, x.cell + 1, top * right);
  if (bottom != 0) visit(y.cell + 1, x.cell, bottom * left);
  if (bottom != 0 && right != 0) visit(y.cell + 1, x.cell + 1, bottom * right);
}

// Calls visit(cell, weight) for the taps in `clip` of a bin's mean, given the
// Point locate(sample) of each sample in `window`. Neighbouring samples merge,
// so that a bin reads each cell once.
template <class Weight, class Locate, class Visit>
TF_ROI_SHARED void MergeSamples(const Axis& axis, Range window, Range clip,
                                Locate locate, Visit visit) {
  if (window.empty()) return;
  const Weight share = Weight{1} / axis.samples;
  int32_t cell = -2;
  Weight weight = 0, next = 0;  // So far, of `cell` and of the one after it.
  TF_ROI_NO_UNROLL
  for (int32_t step = 0; step <= window.size(); ++step) {
    // A last point, beyond every map, sends out what has been gathered.
    const Point point = step == window.size()
                            ? Point{INT32_MAX, 0.0f}
                            : locate(axis.bin_size < 0 ? window.end - 1 - step
                                                       : window.begin + step);
    if (!point.inside()) continue;
    TF_ROI_NO_UNROLL
    while (cell != point.cell) {
      if (weight != 0 && clip.Contains(cell)) visit(cell, weight * share);
      cell = next != 0 ? cell + 1 : point.cell;
      weight = next;
      next = 0;
    }
    weight += Weight{point.on_map} - point.fraction;
    next += point.fraction;
  }
}

// The two cells whose difference is a sample's slope along one axis. They are
// the same cell where the sample has no slope.
struct Slope {
  bool inside;
  int32_t low, high;
  float fraction;  // The weight of `high`.
  float place;     // From 0 at the box's first corner to 1 at its last.

  template <class Sum>
  TF_ROI_SHARED Sum Blend(Sum at_low, Sum at_high) const {
    return fraction == 0 ? at_low : at_low + fraction * (at_high - at_low);
  }
};

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_AXIS_H_
