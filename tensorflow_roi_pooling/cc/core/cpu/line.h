// A row of bins of up to 4 channels, which are too few to fill a vector.
//
// It is computed in two steps. First the map's rows that it reads are blended
// into one line, in full vectors that run across the cells of all its bins.
// Then each bin sums its cells of that line. The gradient takes the transposes
// of the two steps, in the other order.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_LINE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_LINE_H_

#include <algorithm>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"

namespace tf_roi::cpu {

template <class T>
class Line {
 public:
  using Sum = SumOf<T>;

  Line(const Plan& plan, const Loops<T>& loops)
      : plan_(plan),
        loops_(loops),
        bin_row_size_(int64_t{plan.bins_x} * plan.channels) {}

  // Writes the rows of bins in `bins`.
  void Pool(const Box& box, const Bins<Sum>& bins, const T* image,
            OutputOf<T>* output) {
    ListColumns(box, bins.columns);
    TabulateByBin(bins.columns);
    std::fill(bin_row_.begin(), bin_row_.end(), Sum{0});
    const TapTable<Sum>& rows = bins.rows;
    for (int32_t i = 0; i < rows.bins; ++i, output += bin_row_size_) {
      if (rows.count(i) == 0) {
        std::fill_n(output, bin_row_size_, EmptyOutput(plan_, loops_, box));
        continue;
      }
      loops_.blend_rows(Rows(rows, i), image, line());
      loops_.resample(Table(output + (i + 1 < rows.bins) * bin_row_size_),
                      line(), bin_row());
      loops_.narrow(bins.extrapolations ? Extrapolate(*bins.extrapolations, i)
                                        : bin_row(),
                    bin_row_size_, output);
    }
  }

  // Adds their gradient to `sums`, which holds `sum_rows` rows of the map.
  void Spread(const Box& box, const Bins<Sum>& bins, const T* gradient,
              Sum* sums, int32_t sum_rows) {
    ListColumns(box, bins.columns);
    TabulateByColumn(box, bins.columns);
    for (int32_t chunk : chunks_) {
      std::fill_n(line() + chunk, kMaxChunk, Sum{0});
    }
    const TapTable<Sum>& rows = bins.rows;
    for (int32_t i = 0; i < rows.bins; ++i, gradient += bin_row_size_) {
      if (rows.count(i) == 0) continue;
      loops_.widen(gradient, bin_row_size_, bin_row());
      loops_.resample(Table(gradient + (i + 1 < rows.bins) * bin_row_size_),
                      bin_row(), line());
      loops_.spread_rows(Rows(rows, i), line(), sums,
                         int64_t{sum_rows} * line_size_);
    }
  }

 private:
  // A cell of zeros lies before the line and before the row of bins. Short
  // entries of the table are padded with it, since a real cell may hold NaN.
  static constexpr LineTap<Sum> kZeroTap = {-kFewChannels, 0};

  struct Column {
    int32_t offset, taps;
  };

  Sum* line() { return line_.data() + kFewChannels; }
  Sum* bin_row() { return bin_row_.data() + kFewChannels; }

  RowTaps<Sum> Rows(const TapTable<Sum>& rows, int32_t n) const {
    return {rows.begin(n), rows.end(n), chunks_.data(),
            chunks_.data() + chunks_.size(), line_size_};
  }

  Resampling<Sum> Table(const OutputOf<T>* next_bin_row) const {
    return {targets_.data(),
            static_cast<int32_t>(targets_.size()),
            table_.data(),
            table_width_,
            plan_.channels,
            next_bin_row,
            static_cast<int32_t>(bin_row_size_ * sizeof(*next_bin_row))};
  }

  // A copy of the row of bins, with the extrapolation value's part added.
  const Sum* Extrapolate(const Extrapolations& extrapolations, int32_t i) {
    extrapolated_.resize(bin_row_size_);
    const Sum* const sums = bin_row();
    for (int32_t j = 0, at = 0; j < plan_.bins_x; ++j) {
      const Sum value = extrapolations.At<Sum>(i, j);
      for (int32_t c = 0; c < plan_.channels; ++c, ++at) {
        extrapolated_[at] = sums[at] + value;
      }
    }
    return extrapolated_.data();
  }

  // Calls visit(bin, column, weight) for each tap, with the index of its
  // column. Bins go from the left of the map, also if the box is mirrored.
  template <class Visit>
  void ForEachColumnTap(const Box& box, const TapTable<Sum>& taps,
                        Visit visit) {
    cursor_ = 0;
    for (int32_t n = 0; n < plan_.bins_x; ++n) {
      const int32_t j = box.x.bin_size < 0 ? plan_.bins_x - 1 - n : n;
      for (const Tap<Sum>*tap = taps.begin(j), *end = taps.end(j); tap != end;
           ++tap) {
        visit(j, FindColumn(static_cast<int32_t>(tap->offset)), tap->weight);
      }
    }
  }

  void ListColumns(const Box& box, const TapTable<Sum>& taps) {
    line_size_ = plan_.widths[box.map] * plan_.channels;
    columns_.clear();
    ForEachColumnTap(box, taps, [&](int32_t, size_t column, Sum) {
      ++columns_[column].taps;
    });

    // Chunks skip what lies between samples that are far apart.
    chunks_.clear();
    int32_t covered = 0;
    for (const Column& column : columns_) {
      covered = std::max(covered, column.offset);
      for (; covered < column.offset + plan_.channels;
           covered += loops_.chunk) {
        chunks_.push_back(covered);
      }
    }
    const size_t size = kFewChannels + line_size_ + kMaxChunk + kFewChannels;
    if (line_.size() < size) line_.resize(size);
    bin_row_.resize(kFewChannels + bin_row_size_ + kFewChannels);
  }

  // The index in `columns_`, which stays sorted. It is near the last one found.
  size_t FindColumn(int32_t offset) {
    size_t at = cursor_;
    while (at > 0 && columns_[at - 1].offset >= offset) --at;
    while (at < columns_.size() && columns_[at].offset < offset) ++at;
    if (at == columns_.size()) {
      columns_.push_back({offset, 0});
    } else if (columns_[at].offset != offset) {
      columns_.insert(columns_.begin() + at, {offset, 0});
    }
    return cursor_ = at;
  }

  void ClearTable(size_t entries, int32_t width) {
    targets_.resize(entries);
    table_width_ = width;
    table_.assign(entries * width, kZeroTap);
  }

  // Only the bins that have taps get an entry.
  void TabulateByBin(const TapTable<Sum>& taps) {
    int32_t width = 2, entries = 0;
    for (int32_t j = 0; j < taps.bins; ++j) {
      width = std::max(width, taps.count(j));
      entries += taps.count(j) > 0;
    }
    ClearTable(entries, width);
    for (int32_t j = 0, entry = 0; j < taps.bins; ++j) {
      if (taps.count(j) == 0) continue;
      LineTap<Sum>* to = &table_[int64_t{entry} * width];
      for (const Tap<Sum>*tap = taps.begin(j), *end = taps.end(j); tap != end;
           ++tap) {
        *to++ = {static_cast<int32_t>(tap->offset), tap->weight};
      }
      targets_[entry++] = j * plan_.channels;
    }
  }

  void TabulateByColumn(const Box& box, const TapTable<Sum>& taps) {
    int32_t width = 2;
    for (const Column& column : columns_) width = std::max(width, column.taps);
    ClearTable(columns_.size(), width);
    for (size_t entry = 0; entry < columns_.size(); ++entry) {
      targets_[entry] = columns_[entry].offset;
      columns_[entry].taps = 0;
    }
    ForEachColumnTap(box, taps, [&](int32_t j, size_t column, Sum weight) {
      table_[column * table_width_ + columns_[column].taps++] = {
          j * plan_.channels, weight};
    });
  }

  const Plan& plan_;
  const Loops<T>& loops_;
  const int64_t bin_row_size_;
  int32_t line_size_ = 0;
  std::vector<Sum> line_, bin_row_, extrapolated_;

  std::vector<Column> columns_;  // Only those that have taps.
  size_t cursor_ = 0;
  std::vector<int32_t> chunks_;

  std::vector<int32_t> targets_;
  std::vector<LineTap<Sum>> table_;
  int32_t table_width_ = 0;
};

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_LINE_H_
