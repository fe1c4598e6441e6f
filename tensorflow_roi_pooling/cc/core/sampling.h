// Which cells a bin reads, and with what weights, for the CPU and CUDA alike.
//
// Edge cases, for every op:
// - A bin with no cell or no sample gives 0 and has no gradient.
// - A sample more than one cell outside the map is 0, and still counts.
//   Grid::kPoints follows its Border instead, and gives the extrapolation value
//   the weight that no cell has.
// - A cell of weight 0 is not read, so a NaN or infinity there does no harm.
// - Only samples near the map are visited, so a huge box costs no more than
//   one the size of the map.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_SAMPLING_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_SAMPLING_H_

#include "tensorflow_roi_pooling/cc/core/area.h"
#include "tensorflow_roi_pooling/cc/core/geometry.h"

namespace tf_roi {

constexpr int32_t kNoWinner = -1;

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

TF_ROI_SHARED Rect WholeMap(const Box& box, bool volume = false) {
  return {{0, volume ? box.z.size * box.y.size : box.y.size}, {0, box.x.size}};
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

// The cells of consecutive bins of a Grid::kCells axis.
TF_ROI_SHARED Range BinCells(const Axis& axis, Range bins) {
  const float size = static_cast<float>(axis.size);
  const float begin = floorf(static_cast<float>(bins.begin) * axis.bin_size);
  const float end = ceilf(static_cast<float>(bins.end) * axis.bin_size);
  return {static_cast<int32_t>(Clamp(axis.start + begin, 0.0f, size)),
          static_cast<int32_t>(Clamp(axis.start + end, 0.0f, size))};
}

TF_ROI_SHARED float BinStart(const Axis& axis, int32_t bin) {
  return axis.start + static_cast<float>(bin) * axis.bin_size;
}

// From the start of its bin.
TF_ROI_SHARED float SampleOffset(const Axis& axis, float sample,
                                 Grid grid = Grid::kSamples) {
  if (grid == Grid::kAreas) return sample * axis.bin_size;
  const float steps = grid == Grid::kPoints ? sample : sample + 0.5f;
  return (steps * axis.bin_size) / axis.samples;
}

// Monotonic in `bin` and in `sample`, rounding included.
TF_ROI_SHARED float SamplePosition(const Axis& axis, int32_t bin, float sample,
                                   Grid grid = Grid::kSamples) {
  return BinStart(axis, bin) + SampleOffset(axis, sample, grid);
}

// [low, high]
struct Interval {
  float low, high;
};

TF_ROI_SHARED Interval Between(float a, float b) {
  return {Min(a, b), Max(a, b)};
}

// From the first sample of `bins` to the last.
TF_ROI_SHARED Interval SampleExtent(Grid grid, const Axis& axis, Range bins) {
  const float first = SamplePosition(axis, bins.begin, 0.0f, grid);
  const float last =
      SamplePosition(axis, bins.end - 1, axis.samples - 1.0f, grid);
  return Between(Clamp(first, -FLT_MAX, FLT_MAX),
                 Clamp(last, -FLT_MAX, FLT_MAX));
}

TF_ROI_SHARED float ClampToMap(float position, int32_t size) {
  return Clamp(position, 0.0f, static_cast<float>(size - 1));
}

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

// Whether a box's samples read the map from however far away.
TF_ROI_SHARED bool IsUnbounded(Grid grid, const Box& box) {
  return grid == Grid::kPoints && box.border == Border::kExtend;
}

// Reach for such a box.
TF_ROI_SHARED Interval UnboundedReach(Range cells, int32_t size) {
  Interval reach = Reach(cells);
  if (cells.begin <= 1) reach.low = -INFINITY;
  if (cells.Contains(size - 1)) reach.high = INFINITY;
  return reach;
}

// Adaptive samples lie over half a cell apart. More fall on `cells` only past
// 2^24, where float32 runs them together; those weigh under 2^-22 in all.
TF_ROI_SHARED int32_t MaxSamplesAcross(int32_t cells) { return 2 * cells + 64; }

// A few samples are cheaper to visit than to search.
TF_ROI_SHARED bool NeedsWindow(const Plan& plan, const Axis& axis) {
  return axis.samples > 16 && plan.sampling_ratio == 0;
}

// The samples of a bin that may lie in `interval`, which is `cells` long.
TF_ROI_SHARED Range SampleWindow(const Plan& plan, const Axis& axis,
                                 int32_t bin, Interval interval,
                                 int32_t cells) {
  const int32_t count = static_cast<int32_t>(Min(axis.samples, 0x1p30f));
  if (!NeedsWindow(plan, axis)) return {0, count};
  const auto position = [&](int32_t sample) {
    return SamplePosition(axis, bin, static_cast<float>(sample));
  };
  const int32_t begin = PartitionPoint(0, count, [&](int32_t sample) {
    return position(sample) < interval.low;
  });
  const int32_t end = PartitionPoint(
      begin, Min(count, begin + MaxSamplesAcross(cells)),
      [&](int32_t sample) { return position(sample) <= interval.high; });
  return {begin, end};
}

TF_ROI_SHARED Range SampleWindow(const Plan& plan, const Axis& axis,
                                 int32_t bin, Range cells) {
  return SampleWindow(plan, axis, bin, Reach(cells), cells.size());
}

// A sample along one axis: weight 1 - fraction on `cell`, and `fraction` on
// the next, which exists unless `fraction` is 0.
struct Point {
  int32_t cell;    // -1 outside the map.
  float fraction;  // Negative where Border::kExtend extrapolates.
  // In place of that 1. Less only on Border::kFade, where `fraction` is 0.
  float on_map = 1;

  TF_ROI_SHARED bool inside() const { return cell >= 0; }
};

TF_ROI_SHARED bool IsInside(float position, int32_t size) {
  return position >= -1.0f && position <= static_cast<float>(size);
}

TF_ROI_SHARED Point Locate(float position, int32_t size) {
  if (!IsInside(position, size)) return {-1, 0.0f};
  const float clamped = ClampToMap(position, size);
  const int32_t cell = static_cast<int32_t>(clamped);
  return {cell, clamped - static_cast<float>(cell)};
}

TF_ROI_SHARED Point LocateSample(const Axis& axis, int32_t bin,
                                 int32_t sample) {
  return Locate(SamplePosition(axis, bin, static_cast<float>(sample)),
                axis.size);
}

// It has no branch, so that a kernel can overlap the work of several points.
TF_ROI_SHARED Point LocatePoint(const PointRule& rule, float position,
                                int32_t size) {
  const float clamped = ClampToMap(position, size);
  const int32_t cell = static_cast<int32_t>(clamped);
  const bool fades = rule.border == Border::kFade;
  const bool extends = rule.border == Border::kExtend;
  const float on_map =
      fades ? Max(1.0f - fabsf(position - clamped), 0.0f) : 1.0f;
  const bool inside = (position == clamped) | extends | (fades & (on_map > 0));
  const float fraction = extends & (position < 0) & (size > 1)
                             ? position
                             : clamped - static_cast<float>(cell);
  return {inside ? cell + (rule.nearest & (fraction >= 0.5f)) : -1,
          rule.nearest ? 0.0f : fraction, on_map};
}

// A sample of either of the upright, sampled grids.
TF_ROI_SHARED Point LocateSample(const Plan& plan, Grid grid, const Axis& axis,
                                 int32_t bin, int32_t sample) {
  if (grid != Grid::kPoints) return LocateSample(axis, bin, sample);
  return LocatePoint(
      plan.points, SamplePosition(axis, bin, static_cast<float>(sample), grid),
      axis.size);
}

// Whether any output has a term besides its cells. That is rare, so kernels
// look once, and only then call the next three.
TF_ROI_SHARED bool Extrapolates(const Plan& plan) {
  return plan.points.extrapolation_value != 0;
}

// The share of a bin of points that lies on the map, along one axis.
TF_ROI_SHARED float ShareOnMap(const Plan& plan, const Axis& axis,
                               int32_t bin) {
  float total = 0;
  TF_ROI_NO_UNROLL
  for (int32_t sample = 0; sample < axis.samples; ++sample) {
    const Point point = LocateSample(plan, Grid::kPoints, axis, bin, sample);
    if (point.inside()) total += point.on_map;
  }
  return total / Max(axis.samples, 1.0f);
}

// The same for row i of a box's bins.
TF_ROI_SHARED float RowShareOnMap(const Plan& plan, bool volume, const Box& box,
                                  int32_t i) {
  if (!volume) return ShareOnMap(plan, box.y, i);
  return ShareOnMap(plan, box.z, i / plan.bins_y) *
         ShareOnMap(plan, box.y, i % plan.bins_y);
}

// That term. It is 0 for a bin on the map, even if the value is NaN.
template <class Sum>
TF_ROI_SHARED Sum Extrapolation(const Plan& plan, float share_y,
                                float share_x) {
  const Sum rest = 1 - Sum{share_y} * share_x;
  return rest == 0 ? 0 : rest * plan.points.extrapolation_value;
}

// Calls visit(cell, weight) for the cells that the mean of an upright bin reads
// along one axis. Bilinear weights are separable, so neighbouring samples merge
// and a bin reads each cell once, instead of four cells for each sample.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachTap(const Plan& plan, Grid grid, const Axis& axis,
                              int32_t bin, Range clip, Visit visit) {
  if (grid == Grid::kCells) {
    const Range all = BinCells(axis, {bin, bin + 1});
    if (all.empty()) return;
    const Weight weight = Weight{1} / static_cast<Weight>(all.size());
    const Range cells = all.Clip(clip);
    TF_ROI_NO_UNROLL
    for (int32_t cell = cells.begin; cell < cells.end; ++cell) {
      visit(cell, weight);
    }
    return;
  }
  if (grid == Grid::kAreas) {
    if (axis.samples == 0) return;
    const Interval ends = SampleExtent(grid, axis, {bin, bin + 1});
    const Area<Weight> area(ends.low, ends.high);
    const Range cells = CellsUnder(ends, axis.size).Clip(clip);
    TF_ROI_NO_UNROLL
    for (int32_t cell = cells.begin; cell < cells.end; ++cell) {
      const Weight weight = area.WeightOf(cell);
      if (weight != 0) visit(cell, weight);
    }
    return;
  }
  const Range window = SampleWindow(plan, axis, bin, clip);
  if (window.empty()) return;
  const Weight share = Weight{1} / axis.samples;
  int32_t cell = -2;  // `weight` gathers for it, and `next` for the one after.
  Weight weight = 0, next = 0;
  TF_ROI_NO_UNROLL
  for (int32_t step = 0; step <= window.size(); ++step) {
    // A last point, beyond every map, sends out what has been gathered.
    const Point point =
        step == window.size()
            ? Point{INT32_MAX, 0.0f}
            : LocateSample(plan, grid, axis, bin,
                           axis.bin_size < 0 ? window.end - 1 - step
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

// The slices that hold some of a volume's `rows`.
TF_ROI_SHARED Range SlicesOf(Range rows, int32_t height) {
  return {rows.begin / height, (rows.end - 1) / height + 1};
}

// ForEachTap for the rows of the map that row i of a box's bins reads.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachRowTap(const Plan& plan, Grid grid, bool volume,
                                 const Box& box, int32_t i, Range clip,
                                 Visit visit) {
  if (!volume) return ForEachTap<Weight>(plan, grid, box.y, i, clip, visit);
  if (clip.empty()) return;
  const int32_t height = box.y.size;
  ForEachTap<Weight>(
      plan, grid, box.z, i / plan.bins_y, SlicesOf(clip, height),
      [&](int32_t z, Weight wz) {
        const int32_t first = z * height;
        const Range rows =
            Range{clip.begin - first, clip.end - first}.Clip({0, height});
        ForEachTap<Weight>(
            plan, grid, box.y, i % plan.bins_y, rows,
            [&](int32_t y, Weight wy) { visit(first + y, wz * wy); });
      });
}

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

// Those of a bin's `samples` that may give weight to `cells`.
TF_ROI_SHARED Range SamplesNear(const Axis& axis, int32_t bin, Range samples,
                                Range cells) {
  const Interval reach = Reach(cells);
  const bool rising = axis.bin_size >= 0;
  const auto position = [&](int32_t sample) {
    return SamplePosition(axis, bin, static_cast<float>(sample));
  };
  const int32_t begin =
      PartitionPoint(samples.begin, samples.end, [&](int32_t sample) {
        return rising ? position(sample) < reach.low
                      : position(sample) > reach.high;
      });
  const int32_t end = PartitionPoint(begin, samples.end, [&](int32_t sample) {
    return rising ? position(sample) <= reach.high
                  : position(sample) >= reach.low;
  });
  return {begin, end};
}

// Calls visit(y, x, code) for the samples of an upright bin in row-major order,
// but may skip those that give no weight to the rows `clip`. One outside point
// stands for each run of samples that miss the map. The code is the sample's
// winner, whatever the clip.
template <class Visit>
TF_ROI_SHARED void ForEachSample(const Plan& plan, const Box& box, int32_t i,
                                 int32_t j, Range clip, Visit visit) {
  const Range rows = SampleWindow(plan, box.y, i, Range{0, box.y.size});
  const Range columns = SampleWindow(plan, box.x, j, Range{0, box.x.size});
  constexpr Point kOutside = {-1, 0.0f};
  if (rows.begin > 0 || columns.begin > 0) visit(kOutside, kOutside, kNoWinner);
  const Range near =
      clip.size() < box.y.size ? SamplesNear(box.y, i, rows, clip) : rows;
  TF_ROI_NO_UNROLL
  for (int32_t row = near.begin; row < near.end; ++row) {
    const Point y = LocateSample(box.y, i, row);
    const uint32_t row_code = static_cast<uint32_t>(row - rows.begin)
                              << plan.sample_code_shift;
    TF_ROI_NO_UNROLL
    for (int32_t column = columns.begin; column < columns.end; ++column) {
      const Point x = LocateSample(box.x, j, column);
      const uint32_t code = row_code | (column - columns.begin);
      visit(y, x,
            y.inside() && x.inside() ? static_cast<int32_t>(code) : kNoWinner);
    }
    if (static_cast<float>(columns.end) < box.x.samples) {
      visit(kOutside, kOutside, kNoWinner);
    }
  }
  if (static_cast<float>(rows.end) < box.y.samples) {
    visit(kOutside, kOutside, kNoWinner);
  }
}

template <class Visit>
TF_ROI_SHARED void ForEachSample(const Plan& plan, const Box& box, int32_t i,
                                 int32_t j, Visit visit) {
  ForEachSample(plan, box, i, j, Range{0, box.y.size}, visit);
}

// The point at `v` down and `u` across a rotated box.
TF_ROI_SHARED float RotatedY(const Rotation& r, float v, float u) {
  return (v * r.cos - u * r.sin) + r.center_y;
}
TF_ROI_SHARED float RotatedX(const Rotation& r, float v, float u) {
  return (v * r.sin + u * r.cos) + r.center_x;
}

// Cells as a middle, seen from a rotated box's centre, and two half sides with
// a margin for the samples' reach and for rounding.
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

  // Its shadow on the direction (y, x).
  TF_ROI_SHARED Interval Along(float y, float x) const {
    const float middle = dy * y + dx * x;
    const float half = half_y * fabsf(y) + half_x * fabsf(x);
    return {middle - half, middle + half};
  }
};

// Calls visit(y, x) for the samples of a rotated bin that may reach `clip`.
template <class Visit>
TF_ROI_SHARED void ForEachRotatedSample(const Plan& plan, const Box& box,
                                        int32_t i, int32_t j, const Rect& clip,
                                        Visit visit) {
  const Rotation& r = box.rotation;
  const Target target(r, clip);
  const int32_t cells = clip.y.size() + clip.x.size();
  const Range rows =
      SampleWindow(plan, box.y, i, target.Along(r.cos, r.sin), cells);
  TF_ROI_NO_UNROLL
  for (int32_t row = rows.begin; row < rows.end; ++row) {
    const float v = SamplePosition(box.y, i, static_cast<float>(row));
    // Where this row of samples crosses the rectangle.
    Interval crossing = {-FLT_MAX, FLT_MAX};
    const auto confine = [&](float slope, float offset, float half_side) {
      if (slope == 0) return;
      const Interval slab =
          Between((offset - half_side) / slope, (offset + half_side) / slope);
      crossing = {Max(slab.low, crossing.low), Min(slab.high, crossing.high)};
    };
    if (NeedsWindow(plan, box.x)) {
      confine(-r.sin, target.dy - v * r.cos, target.half_y);
      confine(r.cos, target.dx - v * r.sin, target.half_x);
    }
    const Range columns = SampleWindow(plan, box.x, j, crossing, cells);
    TF_ROI_NO_UNROLL
    for (int32_t column = columns.begin; column < columns.end; ++column) {
      const float u = SamplePosition(box.x, j, static_cast<float>(column));
      visit(Locate(RotatedY(r, v, u), box.y.size),
            Locate(RotatedX(r, v, u), box.x.size));
    }
  }
}

// Calls visit(y, x, weight, code) for the cells of a bin that lie in `clip`:
// the definition of every op, which the fast kernels only rearrange. A mean is
// the weighted sum of them all, plus any Extrapolation. A maximum is the
// greatest of the sums that share a code, and that code is its winner.
// `maximum` and `volume` are the plan's.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachCell(const Plan& plan, Grid grid, bool maximum,
                               const Box& box, int32_t i, int32_t j,
                               const Rect& clip, Visit visit,
                               bool volume = false) {
  const auto visit_sample = [&](Point y, Point x, Weight share, int32_t code) {
    ForEachCorner<Weight>(y, x, [&](int32_t row, int32_t column, Weight w) {
      if (clip.y.Contains(row) && clip.x.Contains(column)) {
        visit(row, column, w * share, code);
      }
    });
  };
  if (grid == Grid::kRotatedSamples) {
    if (box.y.samples == 0 || box.x.samples == 0) return;
    const Weight share = Weight{1} / box.y.samples / box.x.samples;
    ForEachRotatedSample(plan, box, i, j, clip, [&](Point y, Point x) {
      visit_sample(y, x, share, kNoWinner);
    });
  } else if (!maximum) {
    ForEachRowTap<Weight>(
        plan, grid, volume, box, i, clip.y, [&](int32_t y, Weight wy) {
          ForEachTap<Weight>(
              plan, grid, box.x, j, clip.x,
              [&](int32_t x, Weight wx) { visit(y, x, wy * wx, kNoWinner); });
        });
  } else if (grid == Grid::kSamples) {
    ForEachSample(plan, box, i, j, clip.y, [&](Point y, Point x, int32_t code) {
      visit_sample(y, x, 1, code);
    });
  } else {
    const Range rows = BinCells(box.y, {i, i + 1}).Clip(clip.y);
    const Range columns = BinCells(box.x, {j, j + 1}).Clip(clip.x);
    TF_ROI_NO_UNROLL
    for (int32_t y = rows.begin; y < rows.end; ++y) {
      TF_ROI_NO_UNROLL
      for (int32_t x = columns.begin; x < columns.end; ++x) {
        visit(y, x, Weight{1},
              static_cast<int32_t>(int64_t{y} * box.x.size + x));
      }
    }
  }
}

// A rectangle that holds every cell that a block of bins reads. In a volume,
// both are taken within one slice.
TF_ROI_SHARED Rect Footprint(Grid grid, const Box& box, const Rect& bins) {
  if (grid == Grid::kCells) {
    return {BinCells(box.y, bins.y), BinCells(box.x, bins.x)};
  }
  if (box.y.samples == 0 || box.x.samples == 0) return {};
  const Interval v = SampleExtent(grid, box.y, bins.y);
  const Interval u = SampleExtent(grid, box.x, bins.x);
  if (grid != Grid::kRotatedSamples) {
    const bool unbounded = IsUnbounded(grid, box);
    return {CellsUnder(v, box.y.size, unbounded),
            CellsUnder(u, box.x.size, unbounded)};
  }
  const Rotation& r = box.rotation;
  const auto rising = [](Interval interval, bool keep) {
    return keep ? interval : Interval{interval.high, interval.low};
  };
  const Interval vy = rising(v, r.cos >= 0), uy = rising(u, r.sin <= 0);
  const Interval vx = rising(v, r.sin >= 0), ux = rising(u, r.cos >= 0);
  return {
      CellsUnder({RotatedY(r, vy.low, uy.low), RotatedY(r, vy.high, uy.high)},
                 box.y.size),
      CellsUnder({RotatedX(r, vx.low, ux.low), RotatedX(r, vx.high, ux.high)},
                 box.x.size)};
}

// Holds every slice that `bins` of a volume's depth read.
TF_ROI_SHARED Range DepthFootprint(Grid grid, const Box& box, Range bins) {
  if (box.z.samples == 0) return {};
  return CellsUnder(SampleExtent(grid, box.z, bins), box.z.size);
}

// Footprint in rows, which may span slices.
TF_ROI_SHARED Rect RowFootprint(const Plan& plan, const Box& box,
                                const Rect& bins) {
  if (!plan.is_volume) return Footprint(plan.grid, box, bins);
  const Range deep = SlicesOf(bins.y, plan.bins_y);
  const int32_t first = deep.begin * plan.bins_y;
  const Range down = deep.size() == 1
                         ? Range{bins.y.begin - first, bins.y.end - first}
                         : Range{0, plan.bins_y};
  const Range slices = DepthFootprint(plan.grid, box, deep);
  const Rect cells = Footprint(plan.grid, box, {down, bins.x});
  if (slices.empty() || cells.empty()) return {};
  return {{slices.begin * box.y.size + cells.y.begin,
           (slices.end - 1) * box.y.size + cells.y.end},
          cells.x};
}

// Whether a bin is a mean of the bilinear surface with separable weights, which
// reads the same channels as every other.
TF_ROI_SHARED bool IsPlainSampledMean(const Plan& plan) {
  return plan.grid != Grid::kCells && plan.grid != Grid::kRotatedSamples &&
         !plan.maximum && !plan.position_sensitive;
}

// Of one slice of the output.
TF_ROI_SHARED Rect AllBins(const Plan& plan) {
  return {{0, plan.bins_y}, {0, plan.bins_x}};
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_SAMPLING_H_
