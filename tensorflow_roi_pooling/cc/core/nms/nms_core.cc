// Checks a suppression, and hands it to a backend.

#include "tensorflow_roi_pooling/cc/core/nms/job.h"

#ifndef TF_OP_KIT_CUDA
#define TF_OP_KIT_CUDA 0
#endif

using namespace tf_roi;

int tf_roi_nms_check(const TfNmsProblem* problem, TfRoiError* error) {
  const Reporter reporter("nms", error);
  TF_ROI_REQUIRE_RANGE(reporter, "dtype", problem->dtype, 0, TF_ROI_FLOAT64);
  TF_ROI_REQUIRE_RANGE(reporter, "box_format", problem->box_format, 0,
                       int32_t{std::size(kBoxFormats)} - 1);
  TF_ROI_REQUIRE(reporter, kBoxFormats[problem->box_format].axes == 2,
                 "box_format must have 2 axes, got '%s'",
                 kBoxFormatNames[problem->box_format]);
  TF_ROI_REQUIRE(reporter, problem->union_epsilon >= 0,
                 "union_epsilon must not be negative, got %g",
                 problem->union_epsilon);
  const struct {
    const char* name;
    int64_t size;
  } counts[] = {{"the batch size", problem->batch},
                {"the number of boxes", problem->num_boxes},
                {"the number of classes", problem->num_classes},
                {"max_output_size", problem->max_output_size}};
  for (const auto& [name, size] : counts) {
    TF_ROI_REQUIRE_RANGE(reporter, name, size, 0, TF_ROI_MAX_COUNT);
  }
  const int64_t scores = problem->num_boxes * problem->num_classes;
  TF_ROI_REQUIRE_RANGE(reporter, "boxes x classes", scores, 0,
                       TF_ROI_MAX_COUNT);
  TF_ROI_REQUIRE(reporter,
                 problem->batch * Max(scores, problem->max_output_size) <=
                     TF_ROI_MAX_ELEMENTS,
                 "the scores and the results must have at most 2^56 rows");
  return TF_ROI_OK;
}

int64_t tf_roi_nms_workspace_bytes(
    [[maybe_unused]] const TfNmsProblem* problem) {
  if constexpr (TF_OP_KIT_CUDA) return nms::CudaWorkspaceBytes(*problem);
  return 0;
}

int tf_roi_nms_run(const TfNmsProblem* problem, const TfNmsTensors* tensors,
                   const TfRoiDevice* device, TfRoiError* error) {
  const Reporter reporter("nms", error);
  const nms::Job job = {
      *tensors, *problem, kBoxFormats[problem->box_format].layout, *device, {}};
  if (problem->batch == 0) return TF_ROI_OK;
  if (!device->is_cuda) return nms::RunOnCpu(job, reporter);
  if constexpr (TF_OP_KIT_CUDA) return nms::RunOnCuda(job, reporter);
  return reporter.Fail(TF_ROI_DEVICE_ERROR, "this build has no CUDA kernels");
}
