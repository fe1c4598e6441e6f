// What the C interface hands to the CPU and CUDA backends.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_JOB_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_JOB_H_

#include "tensorflow_op_kit/cc/dtype.h"
#include "tensorflow_roi_pooling/cc/core/backend.h"
#include "tensorflow_roi_pooling/cc/core/nms/nms_core.h"
#include "tensorflow_roi_pooling/cc/core/nms/rotated.h"
#include "tensorflow_roi_pooling/cc/core/nms/upright.h"

namespace tf_roi::nms {

// A checked problem with its tensors. It has at least one image.
struct Job : TfNmsTensors {
  TfNmsProblem problem;
  Reading reading;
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

// Returns run(Type<Rule>{}), for the rule of the problem's boxes.
template <class Run>
auto ForRule(const TfNmsProblem& problem, Run run) {
  if (problem.rotated) return run(Type<RotatedRule>{});
  return kBoxFormats[problem.box_format].axes == 3
             ? run(Type<UprightRule<3>>{})
             : run(Type<UprightRule<2>>{});
}

// Checked pairs, of which there is at least one.
struct PairJob : TfRotatedPairs {
  TfRoiDevice device;
  TfRoiGpuLimits gpu;  // The CUDA backend fills this in.

  TF_ROI_SHARED RotatedRule::Shape First(int64_t image, int64_t box) const {
    return Read(first, image * num_first + box);
  }
  TF_ROI_SHARED RotatedRule::Shape Second(int64_t image, int64_t box) const {
    return Read(second, image * num_second + box);
  }
  TF_ROI_SHARED float* Row(int64_t image, int64_t box) const {
    return iou + (image * num_first + box) * num_second;
  }
  TF_ROI_SHARED RotatedRule::Shape Read(const float* boxes, int64_t row) const {
    return RotatedRule::Read({{}, clockwise != 0},
                             boxes + row * RotatedRule::kColumns);
  }
};

int RunOnCpu(const Job& job, const Reporter& reporter);
int RunOnCpu(const PairJob& job, const Reporter& reporter);

// Defined only in a build with CUDA.
int RunOnCuda(Job job, const Reporter& reporter);
int RunOnCuda(PairJob job, const Reporter& reporter);
int64_t CudaWorkspaceBytes(const TfNmsProblem& problem);

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_JOB_H_
