// The gradient to the maps on the CPU.
//
// A task owns a band, or a range of its channels. It sums into a buffer that
// stays in cache, then writes the band once. Rows of bins, whose sums are too
// few to repay that copy, go straight into the band where they can. Each cell
// gets its terms in the order of boxes and bins however the work is divided, so
// the result does not depend on the number of threads.

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/backward_tasks.h"
#include "tensorflow_roi_pooling/cc/core/cpu/bin_rows.h"
#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"
#include "tensorflow_roi_pooling/cc/core/cpu/tap_lister.h"
#include "tensorflow_roi_pooling/cc/core/cpu/work.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"

namespace tf_roi::cpu {
namespace {

// Most of a 1 MiB L2 cache.
constexpr int64_t kBandBytes = 700 << 10;

template <class T>
class BackwardWorker {
 public:
  using Sum = SumOf<T>;

  BackwardWorker(const Job& job, const Loops<T>& loops,
                 const std::vector<BackwardTask>& tasks)
      : job_(job),
        plan_(job.plan),
        loops_(loops),
        tasks_(tasks),
        lister_(plan_, false),
        mean_(plan_, loops) {}

  void operator()(int64_t task) {
    const Band& band = tasks_[task].band;
    const Range channels = tasks_[task].channels;
    const int64_t width = plan_.widths[band.map];
    const int64_t cells = band.rows.size() * width;
    const int32_t depth = channels.size() * plan_.channel_step();
    T* out = static_cast<T*>(job_.grad_maps[band.map]) +
             plan_.ImageOffset(band.map, band.image) +
             band.rows.begin * width * plan_.channels +
             channels.begin * plan_.channel_step();
    if constexpr (std::is_same_v<T, Sum>) {
      if (TakesBinRows(plan_) && depth == plan_.channels) {
        std::fill_n(out, cells * depth, Sum{0});
        return SpreadBoxes(band, channels, out, depth);
      }
    }

    // Cells a multiple of 1 KiB apart would crowd into a few sets of the cache.
    const int64_t stride =
        depth +
        (depth * sizeof(Sum) % 1024 == 0 ? kCacheLine / sizeof(Sum) : 0);
    Sum* sums = Zeros(cells * stride);
    SpreadBoxes(band, channels, sums, stride);
    if (stride == plan_.channels && stride == depth)
      return loops_.narrow(sums, cells * depth, out);
    for (int64_t cell = 0; cell < cells; ++cell) {
      loops_.narrow(sums + cell * stride, depth, out + cell * plan_.channels);
    }
  }

 private:
  // Aligned, so that no vector straddles two cache lines.
  Sum* Zeros(size_t count) {
    buffer_.assign(count + kCacheLine / sizeof(Sum), 0);
    void* start = buffer_.data();
    size_t space = buffer_.size() * sizeof(Sum);
    return static_cast<Sum*>(
        std::align(kCacheLine, count * sizeof(Sum), start, space));
  }

  void SpreadBoxes(const Band& band, Range channels, Sum* sums,
                   int64_t stride) {
    const bool takes_bin_rows = TakesBinRows(plan_);
    for (const Member* member = band.begin; member != band.end; ++member) {
      if (member->rows.Clip(band.rows).empty()) continue;
      if (takes_bin_rows) {
        mean_.Spread(ReadBox(plan_, member->box), member->rows,
                     static_cast<const T*>(job_.grad_output) +
                         plan_.BinOffset(member->box, 0, 0),
                     band.rows, channels, sums, stride);
      } else {
        SpreadBox(member->box, band.rows, channels, sums, stride);
      }
    }
  }

  void SpreadBox(int32_t row, Range rows, Range channels, Sum* sums,
                 int64_t stride) {
    const Box box = ReadBox(plan_, row);
    const int32_t step = plan_.channel_step();
    const int64_t ahead = CeilDiv<int64_t>(kPrefetchElements, channels.size()) *
                          plan_.output_channels;
    lister_.SetBox(box, rows, stride);
    for (int32_t i = 0; i < plan_.bin_rows(); ++i) {
      const Rect cells =
          RowFootprint(plan_, box, {{i, i + 1}, {0, plan_.bins_x}});
      if (cells.y.Clip(rows).empty()) continue;
      lister_.ListRow(i, [&](int32_t j, const Tap<Sum>* begin,
                             const Tap<Sum>* end, bool, bool) {
        if (begin == end) return;
        const int64_t bin = plan_.BinOffset(row, i, j) + channels.begin;
        loops_.spread(
            {begin, end, channels.size(), step},
            static_cast<const T*>(job_.grad_output) + bin,
            WinnerSpan<true>::At(job_.winners, job_.plan.narrow_winners(), bin),
            ahead, sums);
      });
    }
  }

  const Job& job_;
  const Plan& plan_;
  const Loops<T>& loops_;
  const std::vector<BackwardTask>& tasks_;
  TapLister<Sum> lister_;
  BinRows<T> mean_;
  std::vector<Sum> buffer_;
};

template <class T>
void BackwardAs(const Job& job, const Loops<T>& loops) {
  const Plan& plan = job.plan;
  const int32_t threads = NumThreads(job.device, plan);
  const int64_t band_elements = kBandBytes / sizeof(SumOf<T>);
  // With rows of bins each band makes its boxes' tables again, so bands start
  // tall, and only the heavy ones are cut.
  const Schedule schedule(plan, band_elements,
                          TakesBinRows(plan) ? 1 : threads);
  const std::vector<BackwardTask> tasks =
      ListBackwardTasks(plan, schedule, band_elements, threads);
  RunTasks(job.device, threads, tasks.size(),
           [&] { return BackwardWorker<T>(job, loops, tasks); });
}

}  // namespace

void Backward(const Job& job) {
  WithLoops(job, [&](const auto& loops) { BackwardAs(job, loops); });
}

}  // namespace tf_roi::cpu
