// Grid::kSamples: bilinear samples in the middles of equal parts of a bin.
//
// A sample more than one cell outside the map is 0, and still counts. Only the
// samples near the map are visited, so a huge box costs no more than one the
// size of the map.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_SAMPLES_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_SAMPLES_H_

#include "tensorflow_roi_pooling/cc/core/grids/axis.h"

namespace tf_roi::sample_grid {

TF_ROI_SHARED float HalfPixel(const Plan& plan) {
  return plan.aligned ? 0.5f : 0.0f;
}

// An unaligned box is at least one cell long.
TF_ROI_SHARED float Stretched(const Plan& plan, float length) {
  return plan.aligned ? length : Max(length, 1.0f);
}

// An aligned box may be empty or inverted. Then adaptive sampling takes no
// samples, and fixed sampling gives a mirrored crop. A subnormal bin is empty
// on every device, since TensorFlow's CPU threads flush it.
TF_ROI_SHARED Axis Divide(const Plan& plan, float start, float length,
                          int32_t bins, int32_t size) {
  const float bin_size = length / static_cast<float>(bins);
  const float adaptive = bin_size >= FLT_MIN ? ceilf(bin_size) : 0.0f;
  const float samples = plan.sampling_ratio > 0
                            ? static_cast<float>(plan.sampling_ratio)
                            : adaptive;
  return {start, bin_size, size > 0 ? samples : 0.0f, size};
}

TF_ROI_SHARED Axis Place(const Plan& plan, Edges edges, int32_t bins,
                         int32_t size) {
  const float start = edges.from - HalfPixel(plan);
  const float length = Stretched(plan, (edges.to - HalfPixel(plan)) - start);
  return Divide(plan, start, length, bins, size);
}

TF_ROI_SHARED float Offset(const Axis& axis, float sample) {
  return ((sample + 0.5f) * axis.bin_size) / axis.samples;
}

// Monotonic in `bin` and in `sample`, rounding included.
TF_ROI_SHARED float Position(const Axis& axis, int32_t bin, int32_t sample) {
  return BinStart(axis, bin) + Offset(axis, static_cast<float>(sample));
}

TF_ROI_SHARED Point Locate(float position, int32_t size) {
  if (!(position >= -1.0f && position <= static_cast<float>(size))) {
    return {-1, 0.0f};
  }
  const float clamped = ClampToMap(position, size);
  const int32_t cell = static_cast<int32_t>(clamped);
  return {cell, clamped - static_cast<float>(cell)};
}

TF_ROI_SHARED Point Locate(const Axis& axis, int32_t bin, int32_t sample) {
  return Locate(Position(axis, bin, sample), axis.size);
}

TF_ROI_SHARED Range Footprint(const Axis& axis, Range bins) {
  return CellsUnder(Span<Offset>(axis, bins), axis.size);
}

// Adaptive samples lie over half a cell apart. More fall on `cells` only past
// 2^24, where float32 runs them together; those weigh under 2^-22 in all.
TF_ROI_SHARED int32_t MostAcross(int32_t cells) { return 2 * cells + 64; }

// A few samples are cheaper to visit than to search.
TF_ROI_SHARED bool NeedsWindow(const Plan& plan, const Axis& axis) {
  return axis.samples > 16 && plan.sampling_ratio == 0;
}

// The samples of a bin that may lie in `interval`, which is `cells` long.
TF_ROI_SHARED Range Window(const Plan& plan, const Axis& axis, int32_t bin,
                           Interval interval, int32_t cells) {
  const int32_t count = static_cast<int32_t>(Min(axis.samples, 0x1p30f));
  if (!NeedsWindow(plan, axis)) return {0, count};
  const int32_t begin = PartitionPoint(0, count, [&](int32_t sample) {
    return Position(axis, bin, sample) < interval.low;
  });
  const int32_t most = Min(count, begin + MostAcross(cells));
  return {begin, PartitionPoint(begin, most, [&](int32_t sample) {
            return Position(axis, bin, sample) <= interval.high;
          })};
}

// The samples of a bin that may give weight to `cells`.
TF_ROI_SHARED Range Window(const Plan& plan, const Axis& axis, int32_t bin,
                           Range cells) {
  return Window(plan, axis, bin, Reach(cells), cells.size());
}

// Narrows a window to the samples that reach `cells`, however few it has.
TF_ROI_SHARED Range Narrowed(const Axis& axis, int32_t bin, Range window,
                             Range cells) {
  const Interval reach = Reach(cells);
  const bool rising = axis.bin_size >= 0;
  const int32_t begin =
      PartitionPoint(window.begin, window.end, [&](int32_t sample) {
        const float position = Position(axis, bin, sample);
        return rising ? position < reach.low : position > reach.high;
      });
  return {begin, PartitionPoint(begin, window.end, [&](int32_t sample) {
            const float position = Position(axis, bin, sample);
            return rising ? position <= reach.high : position >= reach.low;
          })};
}

// Calls visit(y, x, code) for the samples that bin (i, j) takes the maximum of,
// in row-major order, but may skip those that give no weight to the rows
// `clip`. One outside point stands for each run of samples that miss the map.
// The code is the sample's winner, whatever the clip.
template <class Visit>
TF_ROI_SHARED void ForEachCandidate(const Plan& plan, const Box& box, int32_t i,
                                    int32_t j, Range clip, Visit visit) {
  const Range rows = Window(plan, box.y, i, Range{0, box.y.size});
  const Range columns = Window(plan, box.x, j, Range{0, box.x.size});
  constexpr Point kOutside = {-1, 0.0f};
  if (rows.begin > 0 || columns.begin > 0) visit(kOutside, kOutside, kNoWinner);
  const Range near =
      clip.size() < box.y.size ? Narrowed(box.y, i, rows, clip) : rows;
  TF_ROI_NO_UNROLL
  for (int32_t row = near.begin; row < near.end; ++row) {
    const Point y = Locate(box.y, i, row);
    const uint32_t row_code = static_cast<uint32_t>(row - rows.begin)
                              << plan.sample_code_shift;
    TF_ROI_NO_UNROLL
    for (int32_t column = columns.begin; column < columns.end; ++column) {
      const Point x = Locate(box.x, j, column);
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

// A sample that is clamped to the map's border has no slope.
TF_ROI_SHARED Slope SlopeOf(const Axis& axis, int32_t bin, int32_t bins,
                            int32_t sample) {
  const float position = Position(axis, bin, sample);
  const Point point = Locate(position, axis.size);
  return {point.inside(), point.cell,
          point.cell + (position >= 0 && point.cell < axis.size - 1),
          point.fraction, (bin + (sample + 0.5f) / axis.samples) / bins};
}

// Calls visit(cell, share, place) for each sample of a bin that has the slope
// from `cell` to the next, with its share of the bin and its Slope::place.
template <class Sum, class Visit>
TF_ROI_SHARED void ForEachSlope(const Plan& plan, const Axis& axis, int32_t bin,
                                int32_t bins, Visit visit) {
  const Range window = Window(plan, axis, bin, Range{0, axis.size});
  const Sum share = Sum{1} / axis.samples;
  TF_ROI_NO_UNROLL
  for (int32_t sample = window.begin; sample < window.end; ++sample) {
    const Slope slope = SlopeOf(axis, bin, bins, sample);
    if (slope.inside && slope.high > slope.low) {
      visit(slope.low, share, slope.place);
    }
  }
}

}  // namespace tf_roi::sample_grid

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_GRIDS_SAMPLES_H_
