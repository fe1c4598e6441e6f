// The cells that each bin of an upright mean reads along one axis of a box.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_AXIS_TAPS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_AXIS_TAPS_H_

#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/work.h"

namespace tf_roi::cpu {

template <class Sum>
class AxisTaps {
 public:
  explicit AxisTaps(const Plan& plan)
      : plan_(plan), one_sample_(HasOneSample(plan)) {}

  // Lists the taps in `clip`. Their offsets count from its first row, with
  // `stride` elements to a row. kRowsAhead more offsets follow the last. A
  // table lasts until the next is listed.
  TF_ROI_SHARED TapTable<Sum> ListRows(const Box& box, Range bins, Range clip,
                                       int64_t stride) {
    List(box.y, bins, clip, stride, [&](int32_t i, Range rows, auto visit) {
      ForEachRowTap<Sum>(plan_, plan_.grid, plan_.is_volume, box, i, rows,
                         visit);
    });
    const int32_t count = starts_[bins.size()];
    const int64_t last = count > 0 ? taps_[count - 1].offset : 0;
    for (int32_t n = 0; n < kRowsAhead; ++n) taps_[count + n].offset = last;
    return {taps_.data(), starts_.data(), bins.size()};
  }

  TF_ROI_SHARED TapTable<Sum> ListColumns(const Box& box, int64_t stride) {
    const Range clip = {0, box.x.size};
    List(box.x, {0, plan_.bins_x}, clip, stride,
         [&](int32_t j, Range columns, auto visit) {
           ForEachTap<Sum>(plan_, plan_.grid, box.x, j, columns, visit);
         });
    return {taps_.data(), starts_.data(), plan_.bins_x};
  }

 private:
  template <class ForEach>
  TF_ROI_SHARED void List(const Axis& axis, Range bins, Range clip,
                          int64_t stride, ForEach for_each_tap) {
    if (starts_.size() <= static_cast<size_t>(bins.size())) {
      starts_.resize(bins.size() + 1);
      taps_.resize(2 * starts_.size() + kRowsAhead);
    }
    if (one_sample_) return ListSamples(axis, bins, clip, stride);
    size_t count = 0;
    for (int32_t n = 0; n < bins.size(); ++n) {
      for_each_tap(bins.begin + n, clip, [&](int32_t cell, Sum weight) {
        if (count + kRowsAhead == taps_.size()) taps_.resize(2 * taps_.size());
        taps_[count++] = {(cell - clip.begin) * stride, weight, 0};
      });
      starts_[n + 1] = static_cast<int32_t>(count);
    }
  }

  // What ForEachTap gives for one sample. Small crops spend much of their time
  // here, so the rule of `crop_and_resize` is compiled as a constant.
  TF_ROI_SHARED void ListSamples(const Axis& axis, Range bins, Range clip,
                                 int64_t stride) {
    if (axis.samples == 0) clip = {};
    const Axis one = {axis.start, axis.bin_size, 1, axis.size};
    const auto list = [&](auto locate) {
      Tap<Sum>* const taps = taps_.data();
      int32_t count = 0;
      const auto add = [&](int32_t cell, Sum weight) {
        if (clip.Contains(cell) && weight != 0) {
          taps[count++] = {(cell - clip.begin) * stride, weight, 0};
        }
      };
      for (int32_t n = 0; n < bins.size(); ++n) {
        if (const Point point = locate(bins.begin + n); point.inside()) {
          add(point.cell, Sum{point.on_map} - point.fraction);
          add(point.cell + 1, point.fraction);
        }
        starts_[n + 1] = count;
      }
    };
    if (plan_.grid == Grid::kPoints && plan_.points.border == Border::kCut &&
        !plan_.points.nearest) {
      list([&](int32_t bin) {
        return point_grid::Locate({Border::kCut}, one, bin, 0);
      });
    } else {
      list([&](int32_t bin) {
        return LocateSample(plan_, plan_.grid, one, bin, 0);
      });
    }
  }

  const Plan& plan_;
  const bool one_sample_;
  std::vector<Tap<Sum>> taps_;
  std::vector<int32_t> starts_;
};

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_AXIS_TAPS_H_
