// Turns bins into the lists of taps that the channel loops take.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_TAP_LISTER_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_TAP_LISTER_H_

#include <vector>

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cpu/loops.h"

namespace tf_roi::cpu {

// Lists what ForEachCell visits. Where the grid is separable it finds the taps
// of each axis once, and not for every bin.
template <class Sum>
class TapLister {
 public:
  // With `zeros`, a sample outside the map gives a tap with code kNoWinner.
  TapLister(const Plan& plan, bool zeros)
      : plan_(plan),
        zeros_(zeros),
        separable_(plan.grid == Grid::kCells ||
                   (plan.grid != Grid::kRotatedSamples && !plan.maximum)) {}

  // Taps will lie in `rows` of the map. Their offsets count from the first of
  // those rows, with `cell_stride` elements to a cell.
  void SetBox(const Box& box, Range rows, int64_t cell_stride) {
    box_ = box;
    clip_ = {rows, {0, box.x.size}};
    cell_stride_ = cell_stride;
    row_stride_ = RowCells(plan_, plan_.grid, box) * cell_stride;
    column_ends_.clear();
  }

  // Calls consume(j, begin, end, first, last) for each bin of row i. A long
  // list comes in several parts, and a sample is never split between two.
  template <class Consume>
  void ListRow(int32_t i, Consume consume) {
    if (separable_) ListAxes(i);
    for (int32_t j = 0; j < plan_.bins_x; ++j) {
      Tap<Sum>* end = taps_;
      bool first = true;
      const auto make_room = [&] {
        if (end < taps_ + kCapacity) return;
        consume(j, taps_, end, first, false);
        end = taps_;
        first = false;
      };
      const int64_t channel = plan_.FirstChannel(i, j);
      const auto add = [&](int32_t y, int32_t x, Sum weight, int32_t code) {
        *end++ = {RowOffset(y) + x * cell_stride_ + channel, weight, code};
      };
      if (separable_) {
        const Tap<Sum>* columns = columns_.data();
        for (const Tap<Sum> row : rows_) {
          for (int32_t n = column_ends_[j]; n < column_ends_[j + 1]; ++n) {
            make_room();
            *end++ = {row.offset + columns[n].offset + channel,
                      row.weight * columns[n].weight,
                      WrappingSum(row.code, columns[n].code)};
          }
        }
      } else if (zeros_) {
        sample_grid::ForEachCandidate(
            plan_, box_, i, j, WholeMap(box_).y,
            [&](Point y, Point x, int32_t code) {
              make_room();
              if (code == kNoWinner) *end++ = {0, 0, kNoWinner};
              ForEachCorner<Sum>(y, x, [&](int32_t row, int32_t column, Sum w) {
                add(row, column, w, code);
              });
            });
      } else {
        ForEachCell<Sum>(plan_, plan_.grid, plan_.maximum, box_, i, j, clip_,
                         [&](int32_t y, int32_t x, Sum weight, int32_t code) {
                           make_room();
                           add(y, x, weight, code);
                         });
      }
      consume(j, taps_, end, first, true);
    }
  }

 private:
  static constexpr int kCapacity = 256;

  // Codes overflow only on maps too large to have winners.
  static int32_t WrappingSum(int64_t a, int64_t b) {
    return static_cast<int32_t>(a + b);
  }

  int64_t RowOffset(int32_t y) const {
    return (y - clip_.y.begin) * row_stride_;
  }

  void ListAxes(int32_t i) {
    rows_.clear();
    ForEachRowTap<Sum>(
        plan_, plan_.grid, plan_.is_volume, box_, i, clip_.y,
        [&](int32_t y, Sum weight) {
          rows_.push_back({RowOffset(y), plan_.maximum ? 1 : weight,
                           WrappingSum(int64_t{y} * box_.x.size, 0)});
        });
    if (!column_ends_.empty()) return;
    columns_.clear();
    column_ends_.push_back(0);
    for (int32_t j = 0; j < plan_.bins_x; ++j) {
      ForEachTap<Sum>(plan_, plan_.grid, box_.x, j, clip_.x,
                      [&](int32_t x, Sum weight) {
                        columns_.push_back(
                            {x * cell_stride_, plan_.maximum ? 1 : weight, x});
                      });
      column_ends_.push_back(static_cast<int32_t>(columns_.size()));
    }
  }

  const Plan& plan_;
  const bool zeros_;
  const bool separable_;
  Box box_;
  Rect clip_;
  int64_t cell_stride_, row_stride_;
  std::vector<Tap<Sum>> rows_, columns_;
  std::vector<int32_t> column_ends_;  // Empty until the box's first row.
  Tap<Sum> taps_[kCapacity + 4];      // A sample may overshoot by its corners.
};

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_TAP_LISTER_H_
