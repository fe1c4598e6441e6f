// Runs numbered tasks on the caller's thread pool.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_WORKERS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_WORKERS_H_

#include <algorithm>
#include <atomic>
#include <new>

#include "tensorflow_roi_pooling/cc/core/backend.h"

namespace tf_roi::cpu {

// Each thread makes one worker, which holds its scratch memory, and calls
// worker(task) on tasks from a shared counter. Throws std::bad_alloc on the
// calling thread if a worker did.
template <class MakeWorker>
void RunTasks(const TfRoiDevice& device, int32_t threads, int64_t tasks,
              MakeWorker make_worker) {
  std::atomic<int64_t> next{0};
  std::atomic<bool> out_of_memory{false};
  auto work = [&] {
    try {
      auto worker = make_worker();
      for (int64_t task; (task = next.fetch_add(1)) < tasks;) worker(task);
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  if (threads > 1 && tasks > 1) {
    device.parallel_for(
        device.pool, static_cast<int32_t>(std::min<int64_t>(threads, tasks)),
        [](void* argument, int32_t) {
          (*static_cast<decltype(work)*>(argument))();
        },
        &work);
  } else {
    work();
  }
  if (out_of_memory) throw std::bad_alloc();
}

// Calls run(), and returns a TfRoiCode.
template <class Run>
int ReportingMemory(const Reporter& reporter, Run run) {
  try {
    run();
  } catch (const std::bad_alloc&) {
    return reporter.Fail(TF_ROI_OUT_OF_MEMORY,
                         "out of host memory for scratch space");
  }
  return TF_ROI_OK;
}

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_WORKERS_H_
