#include "tensorflow_roi_pooling/cc/core/cpu/schedule.h"

#include <algorithm>
#include <numeric>

namespace tf_roi::cpu {
namespace {

// Bands differ in cost, so each thread needs several to even out.
constexpr int64_t kTasksPerThread = 6;

}  // namespace

Schedule::Schedule(const Plan& plan, int64_t band_elements, int32_t threads)
    : plan_(plan) {
  const int64_t wanted_tasks = threads > 1 ? threads * kTasksPerThread : 1;
  first_band_[0] = 0;
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    const int64_t height = plan.rows(map);
    const int64_t row = int64_t{plan.widths[map]} * plan.channels;
    int64_t bands = 0;
    band_rows_[map] = 1;
    if (height > 0 && row > 0) {
      const int64_t rows =
          std::min(band_elements / row, plan.batch * height / wanted_tasks);
      band_rows_[map] = static_cast<int32_t>(Clamp<int64_t>(rows, 1, height));
      bands = plan.batch * CeilDiv<int64_t>(height, band_rows_[map]);
    }
    first_band_[map + 1] = first_band_[map] + bands;
  }
  parts_ = static_cast<int32_t>(
      CeilDiv(wanted_tasks, std::max<int64_t>(num_bands(), 1)));
  GroupBoxes();
}

// A stable counting sort by map and image.
void Schedule::GroupBoxes() {
  struct Entry {
    int64_t group;  // Its map and image.
    Member member;
  };
  std::vector<Entry> entries;
  entries.reserve(plan_.num_boxes);
  for (int32_t row = 0; row < plan_.num_boxes; ++row) {
    const Box box = ReadBox(plan_, row);
    const Rect cells =
        box.image < 0
            ? Rect{}
            : RowFootprint(plan_, box,
                           {{0, plan_.bin_rows()}, {0, plan_.bins_x}});
    if (cells.empty()) {
      idle_boxes_.push_back(row);
    } else {
      entries.push_back({int64_t{box.map} * plan_.batch + box.image,
                         {row, cells.y, cells.x.size()}});
    }
  }
  if (num_bands() == 0) return;
  first_member_.resize(int64_t{plan_.num_maps} * plan_.batch + 1);
  for (const Entry& entry : entries) ++first_member_[entry.group];
  std::partial_sum(first_member_.begin(), first_member_.end(),
                   first_member_.begin());
  members_.resize(entries.size());
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry) {
    members_[--first_member_[entry->group]] = entry->member;
  }
}

Band Schedule::band(int64_t index) const {
  int32_t map = 0;
  while (index >= first_band_[map + 1]) ++map;
  index -= first_band_[map];
  const int32_t height = plan_.rows(map), rows = band_rows_[map];
  const int32_t per_image =
      static_cast<int32_t>(CeilDiv<int64_t>(height, rows));
  const int32_t image = static_cast<int32_t>(index / per_image);
  const int32_t first_row = static_cast<int32_t>(index % per_image) * rows;
  const int64_t group = int64_t{map} * plan_.batch + image;
  return {map,
          image,
          {first_row, first_row + std::min(rows, height - first_row)},
          members_.data() + first_member_[group],
          members_.data() + first_member_[group + 1]};
}

}  // namespace tf_roi::cpu
