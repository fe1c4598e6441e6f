// Grid::kPoints: evenly spaced samples, which follow a Border off the map.
//
// The extrapolation value gets whatever weight of a bin no cell has.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_POINTS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_POINTS_H_

#include "tensorflow_roi_pooling/cc/core/grids/axis.h"

namespace tf_roi::point_grid {

// `edges` are not scaled yet, because the order of the roundings decides
// whether the last point of a box that ends on the map's edge is inside. An
// inverted box is mirrored, and one too long for float32 has no samples.
TF_ROI_SHARED Axis Place(const PointRule& rule, Edges edges, float scale,
                         int32_t bins, int32_t samples, int32_t size) {
  const auto [from, to] = edges;
  const int32_t points = bins * samples;
  const float length = (to - from) * scale;
  float start = from * scale, step = 0;
  if (!rule.align_corners) {
    step = length / static_cast<float>(points);
    start += rule.sample_offset * step;
  } else if (points > 1) {
    const float steps = static_cast<float>(points - 1);
    step = rule.divides_first ? (to - from) * (scale / steps) : length / steps;
  } else {
    start = (0.5f * (from + to)) * scale;
  }
  const float bin_size = step * static_cast<float>(samples);
  if (size == 0 || !IsFinite(start + static_cast<float>(bins) * bin_size)) {
    return {0, 0, 0, size};
  }
  return {start, bin_size, static_cast<float>(samples), size};
}

TF_ROI_SHARED float Offset(const Axis& axis, float sample) {
  return (sample * axis.bin_size) / axis.samples;
}

TF_ROI_SHARED float Position(const Axis& axis, int32_t bin, int32_t sample) {
  return BinStart(axis, bin) + Offset(axis, static_cast<float>(sample));
}

// This has no branch, so that a kernel can overlap the work of several points.
TF_ROI_SHARED Point LocateAt(const PointRule& rule, float position,
                             int32_t size) {
  const float clamped = ClampToMap(position, size);
  const int32_t cell = static_cast<int32_t>(clamped);
  const bool fades = rule.border == Border::kFade;
  const bool extends = rule.border == Border::kExtend;
  const float on_map =
      fades ? Max(1.0f - fabsf(position - clamped), 0.0f) : 1.0f;
  const bool inside = (position == clamped) | extends | (fades & (on_map > 0));
  const float fraction = (extends & (position < 0) & (size > 1))
                             ? position
                             : clamped - static_cast<float>(cell);
  return {inside ? cell + (rule.nearest & (fraction >= 0.5f)) : -1,
          rule.nearest ? 0.0f : fraction, on_map};
}

TF_ROI_SHARED Point Locate(const PointRule& rule, const Axis& axis, int32_t bin,
                           int32_t sample) {
  return LocateAt(rule, Position(axis, bin, sample), axis.size);
}

// On Border::kExtend, points read the map from however far away.
TF_ROI_SHARED Range Footprint(const PointRule& rule, const Axis& axis,
                              Range bins) {
  return CellsUnder(Span<Offset>(axis, bins), axis.size,
                    rule.border == Border::kExtend);
}

// Holds every point that gives weight to `cells`, of `size` in all.
TF_ROI_SHARED Interval Reach(const PointRule& rule, Range cells, int32_t size) {
  Interval reach = tf_roi::Reach(cells);
  if (rule.border != Border::kExtend) return reach;
  if (cells.begin <= 1) reach.low = -INFINITY;
  if (cells.Contains(size - 1)) reach.high = INFINITY;
  return reach;
}

// Whether any output has an Extrapolation. That is rare, so kernels ask first.
TF_ROI_SHARED bool Extrapolates(const Plan& plan) {
  return plan.points.extrapolation_value != 0;
}

// The share of a bin that lies on the map, along one axis.
TF_ROI_SHARED float ShareOnMap(const Plan& plan, const Axis& axis,
                               int32_t bin) {
  float total = 0;
  TF_ROI_NO_UNROLL
  for (int32_t sample = 0; sample < axis.samples; ++sample) {
    const Point point = Locate(plan.points, axis, bin, sample);
    if (point.inside()) total += point.on_map;
  }
  return total / Max(axis.samples, 1.0f);
}

// ShareOnMap for row i of a box's bins.
TF_ROI_SHARED float RowShareOnMap(const Plan& plan, bool volume, const Box& box,
                                  int32_t i) {
  if (!volume) return ShareOnMap(plan, box.y, i);
  return ShareOnMap(plan, box.z, i / plan.bins_y) *
         ShareOnMap(plan, box.y, i % plan.bins_y);
}

// What a bin with these shares on the map adds to its cells. It is 0 for a bin
// that is wholly on the map, even if the extrapolation value is NaN.
template <class Sum>
TF_ROI_SHARED Sum Extrapolation(const Plan& plan, float share_y,
                                float share_x) {
  const Sum rest = 1 - Sum{share_y} * share_x;
  return rest == 0 ? 0 : rest * plan.points.extrapolation_value;
}

// On Border::kFade, one of the slope's cells may be off the map.
TF_ROI_SHARED Slope SlopeOf(const PointRule& rule, const Axis& axis,
                            int32_t bin, int32_t bins, int32_t sample) {
  const float position = Position(axis, bin, sample);
  const float clamped = ClampToMap(position, axis.size);
  bool inside = true;
  int32_t low = static_cast<int32_t>(clamped);
  int32_t high = Min(low + 1, axis.size - 1);
  if (rule.border == Border::kCut) {
    inside = position == clamped;
    high = low + (clamped > static_cast<float>(low));
  } else if (rule.border == Border::kFade) {
    inside = position >= -1.0f && position < static_cast<float>(axis.size);
    low -= position < 0;
    high = low + 1;
  }
  const float index = static_cast<float>(bin) * axis.samples + sample;
  const float points = static_cast<float>(bins) * axis.samples;
  return {inside, low, high,
          high > low ? position - static_cast<float>(low) : 0.0f,
          !rule.align_corners ? (index + rule.sample_offset) / points
          : points > 1        ? index / (points - 1)
                              : 0.5f};
}

}  // namespace tf_roi::point_grid

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_POINTS_H_
