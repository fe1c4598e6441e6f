// Grid::kRotatedSamples: the samples of samples.h, along a rotated box's own
// axes. Their weights are not separable, and they have no slopes.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_ROTATED_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_ROTATED_H_

#include "tensorflow_roi_pooling/cc/core/grids/samples.h"

namespace tf_roi::rotated_grid {

// `v` is cx, cy, w, h, angle. The box has its map.
TF_ROI_SHARED void Place(const Plan& plan, const float* v, Box* box) {
  const float scale = plan.scales[box->map].y;
  const auto place = [&](float side, int32_t bins, int32_t size) {
    const float length = sample_grid::Stretched(plan, side * scale);
    return sample_grid::Divide(plan, -length * 0.5f, length, bins, size);
  };
  box->y = place(v[3], plan.bins_y, plan.read_heights[box->map]);
  box->x = place(v[2], plan.bins_x, plan.read_widths[box->map]);
  const float shift = sample_grid::HalfPixel(plan);
  // Devices agree on a sine and a cosine that are rounded from double.
  const double angle = plan.clockwise ? -v[4] : v[4];
  box->rotation = {v[1] * scale - shift, v[0] * scale - shift,
                   static_cast<float>(cos(angle)),
                   static_cast<float>(sin(angle))};
}

// On the map, the point at `v` down and `u` across the box.
TF_ROI_SHARED float MapY(const Rotation& r, float v, float u) {
  return (v * r.cos - u * r.sin) + r.center_y;
}
TF_ROI_SHARED float MapX(const Rotation& r, float v, float u) {
  return (v * r.sin + u * r.cos) + r.center_x;
}

// A rectangle of cells, as its middle seen from the box's centre and its half
// sides. Those have a margin for the samples' reach and for rounding.
struct Target {
  float dy, dx, half_y, half_x;

  TF_ROI_SHARED Target(const Rotation& r, const Rect& cells) {
    const float margin =
        2.0f + 1e-6f * (fabsf(r.center_y) + fabsf(r.center_x) +
                        static_cast<float>(cells.y.end + cells.x.end));
    dy = 0.5f * (cells.y.begin + cells.y.end) - r.center_y;
    dx = 0.5f * (cells.x.begin + cells.x.end) - r.center_x;
    half_y = 0.5f * cells.y.size() + margin;
    half_x = 0.5f * cells.x.size() + margin;
  }

  // The rectangle's shadow on the direction (y, x).
  TF_ROI_SHARED Interval Along(float y, float x) const {
    const float middle = dy * y + dx * x;
    const float half = half_y * fabsf(y) + half_x * fabsf(x);
    return {middle - half, middle + half};
  }
};

// Calls visit(y, x) for the samples of bin (i, j) that may reach `clip`.
template <class Visit>
TF_ROI_SHARED void ForEachSample(const Plan& plan, const Box& box, int32_t i,
                                 int32_t j, const Rect& clip, Visit visit) {
  using sample_grid::Locate, sample_grid::Position, sample_grid::Window;
  const Rotation& r = box.rotation;
  const Target target(r, clip);
  const int32_t cells = clip.y.size() + clip.x.size();
  const Range rows = Window(plan, box.y, i, target.Along(r.cos, r.sin), cells);
  TF_ROI_NO_UNROLL
  for (int32_t row = rows.begin; row < rows.end; ++row) {
    const float v = Position(box.y, i, row);
    // Where this row of samples crosses the rectangle.
    Interval crossing = {-FLT_MAX, FLT_MAX};
    const auto confine = [&](float slope, float offset, float half_side) {
      if (slope == 0) return;
      const Interval slab =
          Ordered((offset - half_side) / slope, (offset + half_side) / slope);
      crossing = {Max(slab.low, crossing.low), Min(slab.high, crossing.high)};
    };
    if (sample_grid::NeedsWindow(plan, box.x)) {
      confine(-r.sin, target.dy - v * r.cos, target.half_y);
      confine(r.cos, target.dx - v * r.sin, target.half_x);
    }
    const Range columns = Window(plan, box.x, j, crossing, cells);
    TF_ROI_NO_UNROLL
    for (int32_t column = columns.begin; column < columns.end; ++column) {
      const float u = Position(box.x, j, column);
      visit(Locate(MapY(r, v, u), box.y.size),
            Locate(MapX(r, v, u), box.x.size));
    }
  }
}

TF_ROI_SHARED Rect Footprint(const Box& box, const Rect& bins) {
  const Interval v = Span<sample_grid::Offset>(box.y, bins.y);
  const Interval u = Span<sample_grid::Offset>(box.x, bins.x);
  const Rotation& r = box.rotation;
  const auto rising = [](Interval interval, bool keep) {
    return keep ? interval : Interval{interval.high, interval.low};
  };
  const Interval vy = rising(v, r.cos >= 0), uy = rising(u, r.sin <= 0);
  const Interval vx = rising(v, r.sin >= 0), ux = rising(u, r.cos >= 0);
  return {CellsUnder({MapY(r, vy.low, uy.low), MapY(r, vy.high, uy.high)},
                     box.y.size),
          CellsUnder({MapX(r, vx.low, ux.low), MapX(r, vx.high, ux.high)},
                     box.x.size)};
}

}  // namespace tf_roi::rotated_grid

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_ROTATED_H_
