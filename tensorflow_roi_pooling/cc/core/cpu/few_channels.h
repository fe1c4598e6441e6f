// The upright mean of up to 4 channels, which are too few to fill a vector.
//
// Its weights are separable, so a row of bins is computed in two steps. First
// the map's rows that it reads are blended into one line, in full vectors that
// run across the cells of all its bins. Then each bin sums its cells of that
// line, from a table made once for the box. The gradient takes the transposes
// of the two steps, in the other order.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_FEW_CHANNELS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_FEW_CHANNELS_H_

#include <algorithm>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"

namespace tf_roi::cpu {

inline bool IsFewChannelMean(const Plan& plan) {
  return IsPlainSampledMean(plan) && plan.channels <= kFewChannels;
}

template <class T>
class FewChannelMean {
 public:
  using Sum = SumOf<T>;

  FewChannelMean(const Plan& plan, const Loops<T>& loops)
      : plan_(plan),
        loops_(loops),
        bin_row_size_(int64_t{plan.bins_x} * plan.channels) {}

  // Writes the rows `bins` of a box. `output` is the first of them.
  void Pool(const Box& box, Range bins, const T* image, OutputOf<T>* output) {
    ListRows(box, bins, WholeMap(box, plan_.is_volume).y);
    ListColumns(box);
    TabulateByBin();
    std::fill(bin_row_.begin(), bin_row_.end(), Sum{0});
    if (point_grid::Extrapolates(plan_)) ListShares(box);
    const OutputOf<T> outside = EmptyOutput(plan_, loops_, box);
    for (int32_t n = 0; n < bins.size(); ++n, output += bin_row_size_) {
      const RowTaps<Sum> taps = Rows(n);
      if (taps.begin == taps.end) {
        std::fill_n(output, bin_row_size_, outside);
        continue;
      }
      loops_.blend_rows(taps, image, line());
      loops_.resample(Table(output + (n + 1 < bins.size()) * bin_row_size_),
                      line(), bin_row());
      loops_.narrow(point_grid::Extrapolates(plan_)
                        ? Extrapolate(box, bins.begin + n)
                        : bin_row(),
                    bin_row_size_, output);
    }
  }

  // Adds the gradient of the rows `bins` of a box to `sums`, which holds `rows`
  // of the map and then kMaxChunk spare elements. `gradient` is that of the
  // first row of bins.
  void Spread(const Box& box, Range bins, const T* gradient, Range rows,
              Sum* sums) {
    ListRows(box, bins, rows);
    if (row_ends_.back() == 0) return;
    ListColumns(box);
    TabulateByColumn();
    for (int32_t chunk : chunks_) {
      std::fill_n(line() + chunk, kMaxChunk, Sum{0});
    }
    for (int32_t n = 0; n < bins.size(); ++n, gradient += bin_row_size_) {
      const RowTaps<Sum> taps = Rows(n);
      if (taps.begin == taps.end) continue;
      loops_.widen(gradient, bin_row_size_, bin_row());
      loops_.resample(Table(gradient + (n + 1 < bins.size()) * bin_row_size_),
                      bin_row(), line());
      loops_.spread_rows(taps, line(), sums);
    }
  }

 private:
  // A cell of zeros lies before the line and before the row of bins. Short
  // entries of the table are padded with it, since a real cell may hold NaN.
  static constexpr LineTap<Sum> kZeroTap = {-kFewChannels, 0};

  // A bin or a column: its offset in its row, and how many taps it has.
  struct Place {
    int32_t offset, taps;
  };

  Sum* line() { return line_.data() + kFewChannels; }
  Sum* bin_row() { return bin_row_.data() + kFewChannels; }

  RowTaps<Sum> Rows(int32_t n) const {
    return {rows_.data() + row_ends_[n], rows_.data() + row_ends_[n + 1],
            chunks_.data(), chunks_.data() + chunks_.size(), line_size_};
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

  void ListShares(const Box& box) {
    shares_.clear();
    for (int32_t j = 0; j < plan_.bins_x; ++j) {
      shares_.insert(shares_.end(), plan_.channels,
                     point_grid::ShareOnMap(plan_, box.x, j));
    }
    extrapolated_.resize(bin_row_size_);
  }

  // A copy of the row of bins, with the extrapolation value's part added.
  const Sum* Extrapolate(const Box& box, int32_t i) {
    const float share_y =
        point_grid::RowShareOnMap(plan_, plan_.is_volume, box, i);
    const Sum* const sums = bin_row();
    for (int64_t n = 0; n < bin_row_size_; ++n) {
      extrapolated_[n] =
          sums[n] + point_grid::Extrapolation<Sum>(plan_, share_y, shares_[n]);
    }
    return extrapolated_.data();
  }

  void ListRows(const Box& box, Range bins, Range clip) {
    line_size_ = plan_.widths[box.map] * plan_.channels;
    rows_.clear();
    row_ends_.assign(1, 0);
    for (int32_t i = bins.begin; i < bins.end; ++i) {
      ForEachRowTap<Sum>(
          plan_, plan_.grid, plan_.is_volume, box, i, clip,
          [&](int32_t y, Sum weight) {
            rows_.push_back({int64_t{y - clip.begin} * line_size_, weight, 0});
          });
      row_ends_.push_back(static_cast<int32_t>(rows_.size()));
    }
    const Tap<Sum> last = rows_.empty() ? Tap<Sum>{} : rows_.back();
    rows_.insert(rows_.end(), kRowsAhead, last);
  }

  // Bins are listed from the left of the map, also if the box is mirrored.
  void ListColumns(const Box& box) {
    taps_.clear();
    bins_.clear();
    columns_.clear();
    cursor_ = 0;
    for (int32_t n = 0; n < plan_.bins_x; ++n) {
      const int32_t j = box.x.bin_size < 0 ? plan_.bins_x - 1 - n : n;
      int32_t count = 0;
      ForEachTap<Sum>(plan_, plan_.grid, box.x, j, {0, box.x.size},
                      [&](int32_t x, Sum weight) {
                        taps_.push_back({x * plan_.channels, weight});
                        ++columns_[FindColumn(x * plan_.channels)].taps;
                        ++count;
                      });
      if (count > 0) bins_.push_back({j * plan_.channels, count});
    }

    // Chunks skip what lies between samples that are far apart.
    chunks_.clear();
    int32_t covered = 0;
    for (const Place& column : columns_) {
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

  void ClearTable(const std::vector<Place>& places) {
    targets_.resize(places.size());
    table_width_ = 2;
    for (const Place& place : places) {
      table_width_ = std::max(table_width_, place.taps);
    }
    table_.assign(places.size() * table_width_, kZeroTap);
  }

  void TabulateByBin() {
    ClearTable(bins_);
    const bool mirrored =
        !bins_.empty() && bins_.front().offset > bins_.back().offset;
    const LineTap<Sum>* tap = taps_.data();
    for (size_t n = 0; n < bins_.size(); ++n) {
      const size_t entry = mirrored ? bins_.size() - 1 - n : n;
      targets_[entry] = bins_[n].offset;
      for (int32_t k = 0; k < bins_[n].taps; ++k) {
        table_[entry * table_width_ + k] = *tap++;
      }
    }
  }

  void TabulateByColumn() {
    ClearTable(columns_);
    for (size_t entry = 0; entry < columns_.size(); ++entry) {
      targets_[entry] = columns_[entry].offset;
      columns_[entry].taps = 0;
    }
    cursor_ = 0;
    const LineTap<Sum>* tap = taps_.data();
    for (const Place& bin : bins_) {
      for (int32_t k = 0; k < bin.taps; ++k, ++tap) {
        const size_t entry = FindColumn(tap->offset);
        table_[entry * table_width_ + columns_[entry].taps++] = {bin.offset,
                                                                 tap->weight};
      }
    }
  }

  const Plan& plan_;
  const Loops<T>& loops_;
  const int64_t bin_row_size_;
  int32_t line_size_ = 0;
  std::vector<Sum> line_, bin_row_, extrapolated_;
  std::vector<float> shares_;  // Across, for each element of a row of bins.

  std::vector<Tap<Sum>> rows_;
  std::vector<int32_t> row_ends_;

  std::vector<LineTap<Sum>> taps_;     // Those of `bins_`, in turn.
  std::vector<Place> bins_, columns_;  // Only those that have taps.
  size_t cursor_ = 0;
  std::vector<int32_t> chunks_;

  std::vector<int32_t> targets_;
  std::vector<LineTap<Sum>> table_;
  int32_t table_width_ = 0;
};

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_FEW_CHANNELS_H_
