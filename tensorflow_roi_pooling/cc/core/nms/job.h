// What the C interface hands to the CPU and CUDA backends.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_JOB_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_JOB_H_

#include "tensorflow_op_kit/cc/dtype.h"
#include "tensorflow_roi_pooling/cc/core/backend.h"
#include "tensorflow_roi_pooling/cc/core/nms/nms_core.h"

namespace tf_roi::nms {

// A checked problem with its tensors. It has at least one image.
struct Job : TfNmsTensors {
  TfNmsProblem problem;
  Layout layout;
  TfRoiDevice device;
  TfRoiGpuLimits gpu;  // The CUDA backend fills this in.

  // Of one image.
  TF_ROI_SHARED int32_t num_scores() const {
    return static_cast<int32_t>(problem.num_boxes * problem.num_classes);
  }
};

// The most boxes that an image can keep.
TF_ROI_SHARED int64_t MostKept(const TfNmsProblem& problem) {
  return Min(problem.max_output_size, problem.num_boxes * problem.num_classes);
}

// Returns run(Type<T>{}), where T is the type of the job's scores.
template <class Run>
auto ForScores(const Job& job, Run run) {
  return ForDtype<op_kit::Float16, op_kit::BFloat16>(job.problem.dtype, run);
}

int RunOnCpu(const Job& job, const Reporter& reporter);

// Defined only in a build with CUDA.
int RunOnCuda(Job job, const Reporter& reporter);
int64_t CudaWorkspaceBytes(const TfNmsProblem& problem);

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_JOB_H_
