#include "tensorflow_roi_pooling/cc/core/cpu/backward_tasks.h"

#include <algorithm>
#include <numeric>

#include "tensorflow_roi_pooling/cc/core/cpu/work.h"

namespace tf_roi::cpu {
namespace {

// Each part lists the taps again, which costs about as much as 64 channels do.
// So fewer are taken only from a single row. Both are whole cache lines.
constexpr int32_t kChannelsPerPart = 64;
constexpr int32_t kLeastChannels = 32;
// A box of samples this light spends most of its time on its tables.
constexpr double kLightBox = 4096;

// Costs count the cells that are written, for all channels.
double BoxCost(const Plan& plan, const Member& member) {
  if (HasOneSample(plan)) return 4.0 * BoxWork(plan) / plan.channels;
  return 4.0 * plan.bins() +
         static_cast<double>(member.rows.size()) * member.columns;
}

// A task is halved if it has more than a thread's share divided by this. Each
// band makes its boxes' tables again, so light boxes get about one a thread.
double TasksPerShare(const Plan& plan) {
  return HasOneSample(plan) && BoxWork(plan) < kLightBox ? 0.8 : 2;
}

class TaskList {
 public:
  TaskList(const Plan& plan, double most) : plan_(plan), most_(most) {}

  // Estimates the cost of each row of the band's image.
  void SetImage(const Band& band) {
    costs_.assign(plan_.rows(band.map) + 2, 0.0);
    costs_[1] = plan_.widths[band.map];
    for (const Member* member = band.begin; member != band.end; ++member) {
      const double cost = BoxCost(plan_, *member) / member->rows.size();
      costs_[member->rows.begin + 1] += cost;
      costs_[member->rows.end + 1] -= cost;
    }
    // From steps to the costs of rows, and from those to their running total.
    std::partial_sum(costs_.begin(), costs_.end(), costs_.begin());
    std::partial_sum(costs_.begin(), costs_.end(), costs_.begin());
  }

  void Add(Band band, Range channels) {
    const Range rows = band.rows;
    const double cost = (costs_[rows.end] - costs_[rows.begin]) *
                        channels.size() / plan_.output_channels;
    // Rows of bins repeat little work in another band, and much in another
    // part.
    const bool splits_channels =
        rows.size() == 1
            ? channels.size() > kLeastChannels
            : channels.size() > kChannelsPerPart && !TakesBinRows(plan_);
    if (cost > most_ && splits_channels) {
      const int32_t unit = rows.size() > 1 ? kChannelsPerPart : kLeastChannels;
      const int32_t middle =
          channels.begin + CeilDiv(channels.size() / 2, unit) * unit;
      Add(band, {channels.begin, middle});
      Add(band, {middle, channels.end});
    } else if (cost > most_ && rows.size() > 1) {
      const int32_t middle = Middle(rows);
      for (Range half : {Range{rows.begin, middle}, Range{middle, rows.end}}) {
        band.rows = half;
        Add(band, channels);
      }
    } else {
      tasks.push_back({band, channels});
    }
  }

  std::vector<BackwardTask> tasks;

 private:
  // One sample a bin may get as few tasks as threads, which must then be equal.
  int32_t Middle(Range rows) const {
    if (!HasOneSample(plan_)) return rows.begin + rows.size() / 2;
    const double half = (costs_[rows.begin] + costs_[rows.end]) / 2;
    return PartitionPoint(rows.begin + 1, rows.end - 1,
                          [&](int32_t y) { return costs_[y] < half; });
  }

  const Plan& plan_;
  const double most_;
  std::vector<double> costs_;  // Of all the rows before each.
};

}  // namespace

std::vector<BackwardTask> ListBackwardTasks(const Plan& plan,
                                            const Schedule& schedule,
                                            int64_t band_elements,
                                            int32_t threads) {
  double total = 0;
  for (const Member& member : schedule.members()) {
    total += BoxCost(plan, member);
  }
  int64_t widest = 0;
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    total += static_cast<double>(plan.batch) * plan.cells(map);
    widest = std::max<int64_t>(widest, plan.widths[map]);
  }
  // Channels are also split if one row outgrows the cache.
  const int64_t parts = CeilDiv(widest * plan.channels, band_elements);
  const int32_t part_channels =
      kChannelsPerPart * static_cast<int32_t>(CeilDiv<int64_t>(
                             plan.output_channels, kChannelsPerPart * parts));

  TaskList list(
      plan, threads > 1 ? total / (threads * TasksPerShare(plan)) : INFINITY);
  for (int64_t index = 0; index < schedule.num_bands(); ++index) {
    const Band band = schedule.band(index);
    if (band.rows.begin == 0) list.SetImage(band);
    for (int32_t first = 0, count; first < plan.output_channels;
         first += count) {
      count = std::min(part_channels, plan.output_channels - first);
      list.Add(band, {first, first + count});
    }
  }
  return std::move(list.tasks);
}

}  // namespace tf_roi::cpu
