#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"

#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tf_roi::cpu {
namespace {

// A large result is often fresh from the system, and faulting it in 4 KiB at a
// time takes several times as long as computing it. This is only advice, so its
// failure does not matter.
void AskForHugePages([[maybe_unused]] void* tensor,
                     [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor);
  const uintptr_t begin = (address + kPage - 1) / kPage * kPage;
  const uintptr_t end = (address + bytes) / kPage * kPage;
  if (tensor != nullptr && end > begin) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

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

int Run(const Job& job, const Reporter& reporter) {
  PrepareResults(job);
  try {
    if (job.plan.pass == TF_ROI_BACKWARD) {
      Backward(job);
    } else if (job.plan.pass == TF_ROI_BOX_BACKWARD) {
      BoxBackward(job);
    } else {
      Forward(job);
    }
  } catch (const std::bad_alloc&) {
    return reporter.Fail(TF_ROI_OUT_OF_MEMORY,
                         "out of host memory for scratch space");
  }
  return TF_ROI_OK;
}

}  // namespace tf_roi::cpu
