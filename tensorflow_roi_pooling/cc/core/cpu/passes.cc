#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"

#include "tensorflow_roi_pooling/cc/core/cpu/pages.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"

namespace tf_roi {
namespace {

using cpu::AskForHugePages;

void PrepareResults(const Job& job) {
  const Plan& plan = job.plan;
  const int64_t outputs = plan.outputs();
  const int32_t bytes = OutputBytes(job.plan.dtype);
  AskForHugePages(job.output, outputs * bytes);
  AskForHugePages(job.output_winners,
                  outputs * (job.plan.narrow_winners() ? 2 : 4));
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    AskForHugePages(job.grad_maps[map],
                    plan.ImageOffset(map, plan.batch) * bytes);
  }
}

}  // namespace

int RunOnCpu(const Job& job, const Reporter& reporter) {
  PrepareResults(job);
  return cpu::ReportingMemory(reporter, [&] {
    if (job.plan.pass == TF_ROI_BACKWARD) {
      cpu::Backward(job);
    } else if (job.plan.pass == TF_ROI_BOX_BACKWARD) {
      cpu::BoxBackward(job);
    } else {
      cpu::Forward(job);
    }
  });
}

}  // namespace tf_roi
