// The IoU of every pair of rotated boxes, on the CPU. A task is some rows of an
// image's result, and vectors span its columns.

#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/pages.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"
#include "tensorflow_roi_pooling/cc/core/nms/cpu/lanes.h"

namespace tf_roi::nms {
namespace {

using Rule = RotatedRule;

constexpr int64_t kPairsPerTask = 1 << 15;

class RowWriter {
 public:
  explicit RowWriter(const PairJob& job) : job_(job) {}

  void Write(int64_t image, int64_t begin, int64_t end) {
    if (image != image_) ReadColumns(image);
    for (int64_t row = begin; row < end; ++row) {
      WriteRow(job_.First(image, row), job_.Row(image, row));
    }
  }

 private:
  void ReadColumns(int64_t image) {
    image_ = image;
    blocks_.resize(CeilDiv<int64_t>(job_.num_second, kLanes));
    for (int64_t n = 0; n < job_.num_second; ++n) {
      blocks_[n / kLanes].Set(n % kLanes, job_.Second(image, n), 0);
    }
  }

  void WriteRow(const Rule::Shape& shape, float* row) const {
    Vectorised(isa_, [&, shape]() TF_NMS_LOOP {
      for (int64_t first = 0; first < job_.num_second; first += kLanes) {
        const Lanes<Rule>& block = blocks_[first / kLanes];
        uint32_t may = 0;
        for (int lane = 0; lane < kLanes; ++lane) {
          may |= Rule::Bound(shape, block.shape(lane)) > 0;
        }
        float ious[kLanes] = {};
        if (may) {
          for (int lane = 0; lane < kLanes; ++lane) {
            ious[lane] = Flushed(Iou<Rule>(shape, block.shape(lane), 0));
          }
        }
        std::copy_n(ious, Min<int64_t>(job_.num_second - first, kLanes),
                    row + first);
      }
    });
  }

  const PairJob& job_;
  const cpu::Isa isa_ = cpu::CurrentIsa();
  int64_t image_ = -1;
  std::vector<Lanes<Rule>> blocks_;
};

}  // namespace

int RunOnCpu(const PairJob& job, const Reporter& reporter) {
  const int64_t rows =
      CeilDiv(kPairsPerTask, Max<int64_t>(job.num_second, kLanes));
  const int64_t parts = CeilDiv(job.num_first, rows);
  const int64_t pairs = job.batch * job.num_first * job.num_second;
  const bool is_threaded = job.device.parallel_for && pairs > kPairsPerTask;
  cpu::AskForHugePages(job.iou, pairs * sizeof(float));
  return cpu::ReportingMemory(reporter, [&] {
    cpu::RunTasks(job.device, is_threaded ? job.device.num_threads : 1,
                  job.batch * parts, [&] {
                    return [&, writer = RowWriter(job)](int64_t task) mutable {
                      const int64_t begin = task % parts * rows;
                      writer.Write(task / parts, begin,
                                   Min(begin + rows, job.num_first));
                    };
                  });
  });
}

}  // namespace tf_roi::nms
