// Upright means whose bins are too light to pay for a list of taps each: those
// with one sample, and those of up to 4 channels.
//
// Their weights are separable, so a table of rows and a table of columns, made
// once for the box, serve all its bins. A loop then takes a whole row of bins.
// It reads each bin's cells straight from the map or, where bins of few
// channels share many of their cells, through a Line.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_BIN_ROWS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_BIN_ROWS_H_

#include <optional>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/axis_taps.h"
#include "tensorflow_roi_pooling/cc/core/cpu/line.h"
#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"

namespace tf_roi::cpu {

template <class T>
class BinRows {
 public:
  using Sum = SumOf<T>;

  BinRows(const Plan& plan, const Loops<T>& loops)
      : plan_(plan),
        loops_(loops),
        outgrows_cache_(OutgrowsCache(plan)),
        rows_(plan),
        columns_(plan),
        line_(plan, loops) {}

  // Writes the rows `bins` of a box. `output` is the first of them.
  void Pool(const Box& box, Range bins, const T* image, bool streams,
            OutputOf<T>* output) {
    const int32_t channels = plan_.channels;
    std::optional<Extrapolations> extrapolations;
    if (point_grid::Extrapolates(plan_))
      extrapolations.emplace(Extrapolate(box, bins));
    const Bins<Sum> tables = {
        rows_.ListRows(box, bins, WholeMap(box, plan_.is_volume).y,
                       int64_t{plan_.widths[box.map]} * channels),
        columns_.ListColumns(box, channels), channels, channels,
        extrapolations ? &*extrapolations : nullptr,
        // Nearer rows of bins read cells that the row before has fetched.
        outgrows_cache_ && fabsf(box.y.bin_size) >= 2};
    if (!HasOneSample(plan_) || MayUseLine()) {
      return line_.Pool(box, tables, image, output);
    }
    loops_.sum_samples(tables, image, streams, output);
  }

  // Adds a box's `gradient` to `sums`, which holds these `rows` and `channels`
  // of the map, with `cell_stride` elements to a cell. `footprint` holds every
  // row that the box reads.
  void Spread(const Box& box, Range footprint, const T* gradient, Range rows,
              Range channels, Sum* sums, int64_t cell_stride) {
    const Range bins = BinsNear(box, footprint, rows);
    const TapTable<Sum> row_taps =
        rows_.ListRows(box, bins, rows, plan_.widths[box.map] * cell_stride);
    if (row_taps.empty()) return;
    const Bins<Sum> tables = {row_taps, columns_.ListColumns(box, cell_stride),
                              channels.size(), plan_.channels, nullptr};
    gradient += plan_.BinOffset(0, bins.begin, 0) + channels.begin;
    // Samples that lie apart share no cell, so a line would only add a step.
    if (!HasOneSample(plan_) || (MayUseLine() && fabsf(box.x.bin_size) < 2)) {
      return line_.Spread(box, tables, gradient, sums, rows.size());
    }
    loops_.spread_samples(tables, gradient, sums);
  }

 private:
  // Listing this many rows of one sample takes no longer than a search.
  static constexpr int32_t kMostRowsUnsearched = 16;
  // A shorter row of bins, in elements, does not repay a Line's own tables.
  static constexpr int32_t kLeastLine = 128;

  bool MayUseLine() const {
    return plan_.channels <= kFewChannels &&
           plan_.bins_x * plan_.channels >= kLeastLine;
  }

  // Holds every row of bins that reads `rows` of the map.
  Range BinsNear(const Box& box, Range footprint, Range rows) const {
    const int32_t all = plan_.bin_rows();
    if (footprint.Clip(rows).size() == footprint.size()) return {0, all};
    if (HasOneSample(plan_) && all <= kMostRowsUnsearched) return {0, all};
    const auto reach = [&](Range bins) {
      return !RowFootprint(plan_, box, {bins, {0, plan_.bins_x}})
                  .y.Clip(rows)
                  .empty();
    };
    const int32_t first =
        PartitionPoint(0, all, [&](int32_t i) { return !reach({0, i + 1}); });
    return {first, PartitionPoint(first, all,
                                  [&](int32_t i) { return reach({i, all}); })};
  }

  Extrapolations Extrapolate(const Box& box, Range bins) {
    shares_.resize(bins.size() + plan_.bins_x);
    float* const rows = shares_.data();
    float* const columns = rows + bins.size();
    for (int32_t n = 0; n < bins.size(); ++n) {
      rows[n] = point_grid::RowShareOnMap(plan_, plan_.is_volume, box,
                                          bins.begin + n);
    }
    for (int32_t j = 0; j < plan_.bins_x; ++j) {
      columns[j] = point_grid::ShareOnMap(plan_, box.x, j);
    }
    return {plan_, rows, columns};
  }

  const Plan& plan_;
  const Loops<T>& loops_;
  const bool outgrows_cache_;
  AxisTaps<Sum> rows_, columns_;
  Line<T> line_;
  std::vector<float> shares_;
};

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_BIN_ROWS_H_
