// The forward pass on the CPU.
//
// A task is a band, or a share of its boxes. It writes the rows of bins that
// start in the band, so each output has one writer. Further tasks fill the
// outputs of boxes that read nothing.
//
// Rows of bins mostly read too little for bands to pay. There a task is a run
// of the output's rows instead.

#include <algorithm>
#include <cstring>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/bin_rows.h"
#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"
#include "tensorflow_roi_pooling/cc/core/cpu/schedule.h"
#include "tensorflow_roi_pooling/cc/core/cpu/tap_lister.h"
#include "tensorflow_roi_pooling/cc/core/cpu/work.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"

namespace tf_roi::cpu {
namespace {

// Bins reach a few rows past their band, and all should fit a 1 MiB L2 cache.
constexpr int64_t kBandBytes = 256 << 10;
// A larger output would be read from memory only to be overwritten, and would
// evict the band. Streaming 15 MB of crops takes 3.0 ms against 6.2 on a Xeon,
// and 7.0 against 9.5 with the next op's read of them.
constexpr int64_t kLeastStreamedBytes = 8 << 20;
constexpr int64_t kIdleBoxesPerTask = 16;
constexpr int64_t kRunsPerThread = 16;

template <class T>
bool Streams(const Job& job) {
  const Plan& plan = job.plan;
  constexpr int64_t kBytes = sizeof(OutputOf<T>);
  return kBytes == sizeof(SumOf<T>) && !plan.position_sensitive &&
         reinterpret_cast<uintptr_t>(job.output) % kCacheLine == 0 &&
         plan.output_channels * kBytes % kCacheLine == 0 &&
         plan.outputs() * kBytes >= kLeastStreamedBytes;
}

// Each band makes its boxes' tables again. On an EPYC, keeping the map in cache
// repays that from cells of 1 KiB, unless a row has very few bins.
template <class T>
bool TakesBands(const Plan& plan) {
  return !TakesBinRows(plan) ||
         (plan.channels * sizeof(T) >= 1024 && plan.bins_x >= 4);
}

template <class T>
class ForwardWorker {
 public:
  using Sum = SumOf<T>;

  ForwardWorker(const Job& job, const Loops<T>& loops, const Schedule& schedule)
      : job_(job),
        plan_(job.plan),
        loops_(loops),
        schedule_(schedule),
        streams_(Streams<T>(job)),
        reduce_(job.plan.pass == TF_ROI_SELECT || !plan_.maximum ? loops.sum
                : plan_.grid == Grid::kCells ? loops.max_of_cells
                                             : loops.max_of_samples),
        lister_(plan_, reduce_ == loops.max_of_samples),
        mean_(plan_, loops) {}

  void operator()(int64_t task) {
    const int64_t parts = schedule_.parts();
    const int64_t band_tasks = schedule_.num_bands() * parts;
    if (task >= band_tasks) return FillIdleBoxes(task - band_tasks);
    const Band band = schedule_.band(task / parts);
    for (int64_t n = task % parts; n < band.end - band.begin; n += parts) {
      const Member& member = band.begin[n];
      if (!member.rows.Clip(band.rows).empty()) PoolBox(band, member);
    }
    if (streams_) FinishStreaming();
  }

 private:
  // The row whose band writes bin row i. Any row of the footprint is right;
  // one near the bins' cells is fast.
  int32_t HomeRow(const Box& box, int32_t i, Range rows) const {
    if (plan_.is_volume) {
      const auto cell = [](const Axis& axis, int32_t bin) {
        return static_cast<int32_t>(ClampToMap(BinStart(axis, bin), axis.size));
      };
      return Clamp(cell(box.z, i / plan_.bins_y) * box.y.size +
                       cell(box.y, i % plan_.bins_y),
                   rows.begin, rows.end - 1);
    }
    float y = box.y.start + static_cast<float>(i) * box.y.bin_size;
    if (plan_.grid == Grid::kRotatedSamples) y = box.rotation.center_y;
    return static_cast<int32_t>(Clamp(y, static_cast<float>(rows.begin),
                                      static_cast<float>(rows.end - 1)));
  }

  void PoolBox(const Band& band, const Member& member) {
    const Box box = ReadBox(plan_, member.box);
    const T* map = static_cast<const T*>(job_.maps[band.map]) +
                   plan_.ImageOffset(band.map, band.image);
    if (TakesBinRows(plan_)) return PoolBinRows(band, member, box, map);
    lister_.SetBox(box, WholeMap(box, plan_.is_volume).y, plan_.channels);
    const bool narrow = job_.plan.narrow_winners();
    for (int32_t i = 0; i < plan_.bin_rows(); ++i) {
      if (!band.rows.Contains(HomeRow(box, i, member.rows))) continue;
      lister_.ListRow(i, [&](int32_t j, const Tap<Sum>* begin,
                             const Tap<Sum>* end, bool first, bool last) {
        if (first && point_grid::Extrapolates(plan_)) {
          first = false;
          partial_.assign(
              plan_.output_channels,
              point_grid::Extrapolation<Sum>(
                  plan_,
                  point_grid::RowShareOnMap(plan_, plan_.is_volume, box, i),
                  point_grid::ShareOnMap(plan_, box.x, j)));
        }
        if (!last) {
          partial_.resize(plan_.output_channels);
          partial_codes_.resize(plan_.output_channels);
        }
        const int64_t bin = plan_.BinOffset(member.box, i, j);
        reduce_({{begin, end, plan_.output_channels, plan_.channel_step()},
                 map,
                 first,
                 last,
                 partial_.data(),
                 partial_codes_.data(),
                 static_cast<OutputOf<T>*>(job_.output) + bin,
                 WinnerSpan<true>::At(job_.winners, narrow, bin),
                 WinnerSpan<false>::At(job_.output_winners, narrow, bin),
                 streams_});
      });
    }
  }

  // Home rows only rise or only fall, so a band has one run of them.
  void PoolBinRows(const Band& band, const Member& member, const Box& box,
                   const T* map) {
    const auto is_home = [&](int32_t i) {
      return band.rows.Contains(HomeRow(box, i, member.rows));
    };
    Range bins = {0, plan_.bin_rows()};
    while (!bins.empty() && !is_home(bins.begin)) ++bins.begin;
    while (!bins.empty() && !is_home(bins.end - 1)) --bins.end;
    if (bins.empty()) return;
    mean_.Pool(box, bins, map, streams_,
               static_cast<OutputOf<T>*>(job_.output) +
                   plan_.BinOffset(member.box, bins.begin, 0));
  }

  void FillIdleBoxes(int64_t group) {
    const std::vector<int32_t>& boxes = schedule_.idle_boxes();
    const int64_t end =
        std::min<int64_t>((group + 1) * kIdleBoxesPerTask, boxes.size());
    const int64_t count = plan_.BinOffset(1, 0, 0);
    for (int64_t n = group * kIdleBoxesPerTask; n < end; ++n) {
      const OutputOf<T> element =
          job_.plan.pass == TF_ROI_SELECT
              ? OutputOf<T>{}
              : EmptyOutput(plan_, loops_, ReadBox(plan_, boxes[n]));
      const int64_t offset = boxes[n] * count;
      std::fill_n(static_cast<OutputOf<T>*>(job_.output) + offset, count,
                  element);
      const auto winners = WinnerSpan<false>::At(
          job_.output_winners, job_.plan.narrow_winners(), offset);
      if (winners.wide) std::fill_n(winners.wide, count, kNoWinner);
      if (winners.narrow) std::fill_n(winners.narrow, count, UINT16_MAX);
    }
  }

  const Job& job_;
  const Plan& plan_;
  const Loops<T>& loops_;
  const Schedule& schedule_;
  const bool streams_;
  void (*const reduce_)(const Reduction<T>&);
  TapLister<Sum> lister_;
  BinRows<T> mean_;
  std::vector<Sum> partial_;
  std::vector<int32_t> partial_codes_;
};

template <class T>
class RunWorker {
 public:
  RunWorker(const Job& job, const Loops<T>& loops, int32_t threads)
      : job_(job),
        plan_(job.plan),
        loops_(loops),
        threads_(threads),
        streams_(Streams<T>(job)),
        mean_(plan_, loops) {}

  void operator()(int64_t task) {
    // Tasks that run together lie far apart, so as not to fault in one page.
    const int64_t run = task % threads_ * kRunsPerThread + task / threads_;
    const int64_t rows = int64_t{plan_.num_boxes} * plan_.bin_rows();
    const int64_t runs = threads_ * kRunsPerThread;
    const int64_t begin = rows * run / runs;
    int32_t box = static_cast<int32_t>(begin / plan_.bin_rows());
    int32_t first = static_cast<int32_t>(begin % plan_.bin_rows());
    for (int64_t left = rows * (run + 1) / runs - begin; left > 0; first = 0) {
      const int32_t count = static_cast<int32_t>(
          std::min<int64_t>(left, plan_.bin_rows() - first));
      PoolRows(box++, {first, first + count});
      left -= count;
    }
    if (streams_) FinishStreaming();
  }

 private:
  void PoolRows(int32_t row, Range bins) {
    const Box box = ReadBox(plan_, row);
    OutputOf<T>* output = static_cast<OutputOf<T>*>(job_.output) +
                          plan_.BinOffset(row, bins.begin, 0);
    if (box.image >= 0) {
      const T* image = static_cast<const T*>(job_.maps[box.map]) +
                       plan_.ImageOffset(box.map, box.image);
      return mean_.Pool(box, bins, image, streams_, output);
    }
    std::fill_n(output, plan_.BinOffset(0, bins.size(), 0),
                EmptyOutput(plan_, loops_, box));
  }

  const Job& job_;
  const Plan& plan_;
  const Loops<T>& loops_;
  const int32_t threads_;
  const bool streams_;
  BinRows<T> mean_;
};

template <class T>
void ForwardAs(const Job& job, const Loops<T>& loops) {
  const Plan& plan = job.plan;
  const int32_t threads = NumThreads(job.device, plan);
  if (!TakesBands<T>(plan)) {
    return RunTasks(job.device, threads, threads * kRunsPerThread,
                    [&] { return RunWorker<T>(job, loops, threads); });
  }
  const Schedule schedule(plan, kBandBytes / sizeof(T), threads);
  const int64_t tasks =
      schedule.num_bands() * schedule.parts() +
      CeilDiv<int64_t>(schedule.idle_boxes().size(), kIdleBoxesPerTask);
  RunTasks(job.device, threads, tasks,
           [&] { return ForwardWorker<T>(job, loops, schedule); });
}

}  // namespace

void Forward(const Job& job) {
  ForMapDtype<Float16, BFloat16>(job.plan.dtype, [&](auto type) {
    ForwardAs(job,
              std::get<Loops<typename decltype(type)::type>>(CurrentLoops()));
  });
}

}  // namespace tf_roi::cpu
