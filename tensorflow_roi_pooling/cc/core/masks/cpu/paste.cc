// Pasting on the CPU. For each band of an image, it stretches the mask's rows
// across the window once, and blends two such lines into each row of pixels.

#include "tensorflow_roi_pooling/cc/core/masks/paste.h"

#include <algorithm>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/pages.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"

namespace tf_roi::masks {
namespace {

// The rows of one image that are written together.
constexpr int32_t kBandRows = 32;
// Fewer are not worth waking a thread for.
constexpr int64_t kLeastThreadedBytes = 1 << 19;

template <class Pixel>
class BandWriter {
 public:
  void Write(const Pasted<Pixel> mask, Range band) {
    std::fill(mask.Row(band.begin), mask.Row(band.end), mask.background);
    const Rect window = {mask.window.y.Clip(band), mask.window.x};
    if (window.empty()) return;
    columns_.resize(window.x.size());
    for (int32_t n = 0; n < window.x.size(); ++n) {
      columns_[n] = mask.x.Locate(window.x.begin + n);
    }
    for (Line& line : lines_) line.cell = -1;
    for (int32_t row = window.y.begin; row < window.y.end; ++row) {
      const Point point = mask.y.Locate(row);
      if (!point.inside()) continue;
      const float* const upper = LineOf(mask, point.cell);
      const float* const lower =
          LineOf(mask, point.cell + (point.fraction != 0));
      Pixel* const pixels = mask.Row(row) + window.x.begin;
      for (int32_t n = 0; n < window.x.size(); ++n) {
        pixels[n] = mask.ToPixel(Blend(point, [&](int32_t cell) {
          return (cell == point.cell ? upper : lower)[n];
        }));
      }
    }
  }

 private:
  struct Line {
    int32_t cell;
    std::vector<float> values;
  };

  const float* LineOf(const Pasted<Pixel>& mask, int32_t cell) {
    Line& line = lines_[cell % 2];
    if (line.cell != cell) {
      line.cell = cell;
      line.values.resize(columns_.size());
      const auto read = [cells = mask.Line(cell)](int32_t n) {
        return cells[n];
      };
      std::transform(columns_.begin(), columns_.end(), line.values.begin(),
                     [&](Point column) { return Blend(column, read); });
    }
    return line.values.data();
  }

  std::vector<Point> columns_;
  Line lines_[2];
};

template <class Pixel>
void RunAs(const Job& job) {
  const int64_t bands = CeilDiv<int64_t>(job.height, kBandRows),
                all_bands = job.num_masks * bands,
                bytes = job.num_masks * job.height * job.width * sizeof(Pixel);
  const bool is_threaded =
      job.device.parallel_for && bytes >= kLeastThreadedBytes;
  const int32_t threads = is_threaded ? Max(job.device.num_threads, 1) : 1;
  // Threads that share a new page wait for each other, so a task spans several.
  const int64_t tasks = Max<int64_t>(bytes / (2 * cpu::kHugePageBytes),
                                     2 * threads),
                run = CeilDiv(all_bands, tasks);
  cpu::AskForHugePages(job.images, bytes);
  cpu::RunTasks(job.device, threads, tasks, [&] {
    return [&, writer = BandWriter<Pixel>()](int64_t task) mutable {
      for (int64_t n = task * run; n < Min((task + 1) * run, all_bands); ++n) {
        const Pasted<Pixel> mask(job, n / bands);
        const int32_t top = n % bands * kBandRows;
        writer.Write(mask, {top, Min(top + kBandRows, mask.y.pixels)});
      }
    };
  });
}

}  // namespace

int RunOnCpu(const Job& job, const Reporter& reporter) {
  return cpu::ReportingMemory(reporter, [&] {
    ForPixel(job,
             [&](auto type) { RunAs<typename decltype(type)::type>(job); });
  });
}

}  // namespace tf_roi::masks
