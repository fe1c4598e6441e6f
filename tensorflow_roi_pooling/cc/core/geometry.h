// From a row of `boxes` to its place on a map, for the CPU and CUDA alike.
//
// Geometry is float32, rounded after each operation in the order written. The
// core is compiled without fused multiply-add so that devices agree on edges.
//
// Edge cases, for every op:
// - A false mask, image index -1 or level -1 is padding: zeros and no gradient,
//   whatever else the row holds.
// - Any other bad index or level, or a non-finite coordinate, gives NaN and no
//   gradient.
// - Finite coordinates may still overflow here. Every range test fails on NaN,
//   and every float is clamped before it becomes an integer.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GEOMETRY_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GEOMETRY_H_

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "tensorflow_roi_pooling/cc/core/plan.h"

namespace tf_roi {

// Values of Box::image for boxes that read nothing.
constexpr int32_t kPadding = -1;
constexpr int32_t kInvalid = -2;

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
  int32_t image;
  int32_t map;
  Border border;  // For Grid::kPoints.
  Axis z;         // In a volume.
};

struct Corners {
  float x1, y1, x2, y2;
};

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

TF_ROI_SHARED int32_t NumCoordinates(Grid grid, bool volume) {
  return volume ? 6 : grid == Grid::kRotatedSamples ? 5 : 4;
}

TF_ROI_SHARED const float* Coordinates(const Plan& plan, Grid grid, bool volume,
                                       int32_t row) {
  return plan.boxes + (int64_t{row} + 1) * plan.box_columns -
         NumCoordinates(grid, volume);
}

// Where an upright box's numbers lie among its coordinates: the first along y
// and x, which are neighbours, and along z. Each second one is `apart` further.
struct Columns {
  int32_t plane, z, apart;

  TF_ROI_SHARED Columns(const Plan& plan, bool volume)
      : plane(volume && plan.y_first),
        z(plan.y_first ? 0 : 2),
        apart(2 + volume) {}
};

TF_ROI_SHARED int64_t ReadInteger(const void* values, bool is_int32,
                                  int32_t row) {
  return is_int32 ? static_cast<const int32_t*>(values)[row]
                  : static_cast<const int64_t*>(values)[row];
}

TF_ROI_SHARED int64_t IntegerIndex(const Plan& plan, int32_t row) {
  return ReadInteger(plan.box_indices, plan.index_source == TF_ROI_INDEX_INT32,
                     row);
}

TF_ROI_SHARED bool HasGivenLevels(const Plan& plan) {
  return plan.level_source == TF_ROI_LEVEL_INT32 ||
         plan.level_source == TF_ROI_LEVEL_INT64;
}

// The level that the caller gave, or 0 if it gave none.
TF_ROI_SHARED int64_t GivenLevel(const Plan& plan, int32_t row) {
  if (!HasGivenLevels(plan)) return 0;
  return ReadInteger(plan.levels, plan.level_source == TF_ROI_LEVEL_INT32, row);
}

// The image that a box's index names, kPadding or kInvalid.
TF_ROI_SHARED int32_t IndexedImage(const Plan& plan, int32_t row) {
  if (plan.index_source == TF_ROI_INDEX_BY_ORDER) {
    return row / plan.boxes_per_image;
  }
  if (plan.index_source == TF_ROI_INDEX_COLUMN) {
    const float value = plan.boxes[int64_t{row} * plan.box_columns];
    if (!(value >= -1.0f && value < 2147483648.0f)) return kInvalid;
    const int32_t index = static_cast<int32_t>(value);
    return static_cast<float>(index) == value && index < plan.batch ? index
                                                                    : kInvalid;
  }
  const int64_t index = IntegerIndex(plan, row);
  return index >= -1 && index < plan.batch ? static_cast<int32_t>(index)
                                           : kInvalid;
}

// A box's image, kPadding or kInvalid.
TF_ROI_SHARED int32_t ReadImage(const Plan& plan, int32_t row) {
  const int32_t image = IndexedImage(plan, row);
  if (plan.box_mask != nullptr && plan.box_mask[row] == 0) return kPadding;
  const int64_t level = GivenLevel(plan, row);
  if (level == -1 || image == kPadding) return kPadding;
  return level >= 0 && level < plan.num_maps ? image : kInvalid;
}

struct Edges {
  float from, to;
};

// From an upright box's two numbers along one axis.
TF_ROI_SHARED Edges ToEdges(const Plan& plan, float first, float second) {
  switch (plan.box_layout) {
    case BoxLayout::kCorners:
      return {first, second};
    case BoxLayout::kCornerAndSize:
      return {first, first + second};
    default:
      return {first - second * 0.5f, first + second * 0.5f};
  }
}

TF_ROI_SHARED Corners ToCorners(const Plan& plan, const float* v) {
  const Edges a = ToEdges(plan, v[0], v[2]), b = ToEdges(plan, v[1], v[3]);
  return plan.y_first ? Corners{b.from, a.from, b.to, a.to}
                      : Corners{a.from, b.from, a.to, b.to};
}

// A box inverted on one axis has a NaN root, and so takes the finest map.
TF_ROI_SHARED int32_t ChooseMap(const Plan& plan, Grid grid, int32_t row,
                                const Corners& box) {
  if (plan.num_maps == 1) return 0;
  if (HasGivenLevels(plan)) return static_cast<int32_t>(GivenLevel(plan, row));
  float root = sqrtf((box.x2 - box.x1) * (box.y2 - box.y1));
  if (grid == Grid::kPoints &&
      plan.level_source == TF_ROI_LEVEL_BY_IMAGE_SIZE) {
    const float* image = static_cast<const float*>(plan.levels);
    root /= 224.0f / sqrtf(image[0] * image[1]);
  }
  int32_t map = 0;
  TF_ROI_NO_UNROLL
  while (map + 1 < plan.num_maps && root >= plan.level_thresholds[map + 1]) {
    ++map;
  }
  return map;
}

// Corners snap to cells, halves away from zero. An inverted box is one cell.
TF_ROI_SHARED Axis CellAxis(const Plan& plan, float from, float to,
                            int32_t bins, int32_t size) {
  const float start = roundf(from);
  const float far_corner = plan.position_sensitive ? 0.0f : 1.0f;
  const float length = Max(roundf(to) - start + far_corner, 1.0f);
  return {start, length / static_cast<float>(bins), 1.0f, size};
}

TF_ROI_SHARED float HalfPixel(const Plan& plan) {
  return plan.aligned ? 0.5f : 0.0f;
}

TF_ROI_SHARED float SampledLength(const Plan& plan, float length) {
  return plan.aligned ? length : Max(length, 1.0f);
}

// An aligned box may be empty or inverted. Then adaptive sampling takes no
// samples, and fixed sampling gives a mirrored crop.
TF_ROI_SHARED Axis SampleAxis(const Plan& plan, float start, float length,
                              int32_t bins, int32_t size) {
  const float bin_size = length / static_cast<float>(bins);
  const float samples = plan.sampling_ratio > 0
                            ? static_cast<float>(plan.sampling_ratio)
                            : Max(ceilf(bin_size), 0.0f);
  return {start, bin_size, size > 0 ? samples : 0.0f, size};
}

// The two samples of a bin are its ends. It has none if it is empty, inverted
// or too long for float32.
TF_ROI_SHARED Axis AreaAxis(float from, float to, int32_t bins, int32_t size) {
  const float bin_size = (to - from) / static_cast<float>(bins);
  if (size == 0 || !(bin_size >= FLT_MIN && IsFinite(bin_size))) {
    return {0, 0, 0, size};
  }
  return {from, bin_size, 2, size};
}

TF_ROI_SHARED Axis UprightAxis(const Plan& plan, Grid grid, float from,
                               float to, int32_t bins, int32_t size) {
  if (grid == Grid::kCells) return CellAxis(plan, from, to, bins, size);
  if (grid == Grid::kAreas) return AreaAxis(from, to, bins, size);
  const float start = from - HalfPixel(plan);
  const float length = SampledLength(plan, (to - HalfPixel(plan)) - start);
  return SampleAxis(plan, start, length, bins, size);
}

// With aligned corners this rounds as TensorFlow's CPU kernel does, which
// decides whether the last point of a box that ends on the map's edge is
// inside. An inverted box is mirrored, and one too long for float32 has no
// samples.
TF_ROI_SHARED Axis PointAxis(const PointRule& rule, float from, float to,
                             float scale, int32_t bins, int32_t samples,
                             int32_t size) {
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

TF_ROI_SHARED void PlacePoints(const Plan& plan, const Corners& corners,
                               Box* box) {
  const PointRule& rule = plan.points;
  const Scale scale = plan.scales[box->map];
  box->y = PointAxis(rule, corners.y1, corners.y2, scale.y, plan.bins_y,
                     rule.samples_y, rule.heights[box->map]);
  box->x = PointAxis(rule, corners.x1, corners.x2, scale.x, plan.bins_x,
                     rule.samples_x, rule.widths[box->map]);
  box->border = rule.border;
}

TF_ROI_SHARED void PlaceRotated(const Plan& plan, const float* v, Box* box) {
  const float scale = plan.scales[0].y;
  const float width = SampledLength(plan, v[2] * scale);
  const float height = SampledLength(plan, v[3] * scale);
  box->y =
      SampleAxis(plan, -height * 0.5f, height, plan.bins_y, plan.heights[0]);
  box->x = SampleAxis(plan, -width * 0.5f, width, plan.bins_x, plan.widths[0]);
  // Devices agree on these when they are rounded from double.
  const double angle = plan.clockwise ? -v[4] : v[4];
  box->rotation = {
      v[1] * scale - HalfPixel(plan), v[0] * scale - HalfPixel(plan),
      static_cast<float>(cos(angle)), static_cast<float>(sin(angle))};
}

TF_ROI_SHARED Axis DepthAxis(const Plan& plan, Grid grid, float from,
                             float to) {
  return grid == Grid::kPoints
             ? PointAxis(plan.points, from, to, plan.scale_z, plan.bins_z, 1,
                         plan.depth)
             : UprightAxis(plan, grid, from * plan.scale_z, to * plan.scale_z,
                           plan.bins_z, plan.depth);
}

// `grid` and `volume` are the plan's. Here and elsewhere a kernel passes them
// as constants, so that the code of the other cases is dropped.
TF_ROI_SHARED Box ReadBox(const Plan& plan, Grid grid, int32_t row,
                          bool volume = false) {
  const float* source = Coordinates(plan, grid, volume, row);
  const Columns columns(plan, volume);
  const float* near = source + columns.plane;
  const float* far = near + columns.apart;
  const float v[5] = {near[0], near[1], far[0], far[1],
                      grid == Grid::kRotatedSamples ? source[4] : 0.0f};
  const float z1 = volume ? source[columns.z] : 0.0f;
  const float z2 = volume ? source[columns.z + columns.apart] : 0.0f;
  Box box{};
  box.image = ReadImage(plan, row);
  if (box.image < 0) return box;
  if (!(IsFinite(v[0]) && IsFinite(v[1]) && IsFinite(v[2]) && IsFinite(v[3]) &&
        IsFinite(v[4]) && IsFinite(z1) && IsFinite(z2))) {
    box.image = kInvalid;
  } else if (grid == Grid::kRotatedSamples) {
    PlaceRotated(plan, v, &box);
  } else if (grid == Grid::kPoints) {
    const Corners corners = ToCorners(plan, v);
    box.map = ChooseMap(plan, grid, row, corners);
    PlacePoints(plan, corners, &box);
  } else {
    const Corners corners = ToCorners(plan, v);
    box.map = grid == Grid::kCells ? 0 : ChooseMap(plan, grid, row, corners);
    const Scale scale = plan.scales[box.map];
    box.y = UprightAxis(plan, grid, corners.y1 * scale.y, corners.y2 * scale.y,
                        plan.bins_y, plan.heights[box.map]);
    box.x = UprightAxis(plan, grid, corners.x1 * scale.x, corners.x2 * scale.x,
                        plan.bins_x, plan.widths[box.map]);
  }
  if (volume) box.z = DepthAxis(plan, grid, z1, z2);
  return box;
}

TF_ROI_SHARED Box ReadBox(const Plan& plan, int32_t row) {
  return ReadBox(plan, plan.grid, row, plan.is_volume);
}

// The cells from one row of a box's map to the next.
TF_ROI_SHARED int32_t RowCells(const Plan& plan, Grid grid, const Box& box) {
  return grid == Grid::kPoints ? plan.widths[box.map] : box.x.size;
}

// Every output of a box that has no image, and 0 for the others.
TF_ROI_SHARED float FillValue(const Box& box) {
  return box.image == kInvalid ? NAN : 0.0f;
}

// The output of a bin that reads no cell.
TF_ROI_SHARED float EmptyValue(const Plan& plan, const Box& box) {
  return box.image < 0 ? FillValue(box) : plan.points.extrapolation_value;
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GEOMETRY_H_
