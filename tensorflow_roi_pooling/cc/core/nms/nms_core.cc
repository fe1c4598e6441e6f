// Checks a suppression or a rotated IoU, and hands it to a backend.

#include "tensorflow_roi_pooling/cc/core/nms/job.h"

using namespace tf_roi;

int tf_roi_nms_check(const TfNmsProblem* problem, TfRoiError* error) {
  const Reporter reporter("nms", error);
  TF_ROI_REQUIRE_RANGE(reporter, "dtype", problem->dtype, 0, TF_ROI_FLOAT64);
  TF_ROI_REQUIRE_RANGE(reporter, "box_format", problem->box_format, 0,
                       int32_t{std::size(kBoxFormats)} - 1);
  TF_ROI_REQUIRE(reporter,
                 !problem->rotated || problem->box_format == TF_ROI_XYXY,
                 "box_format cannot be set: rotated boxes are always cx, cy, "
                 "w, h, angle");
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
  if (problem->batch == 0) return TF_ROI_OK;
  const nms::Reading reading = {kBoxFormats[problem->box_format].layout,
                                problem->clockwise != 0};
  return RunOnDevice(nms::Job{*tensors, *problem, reading, *device, {}},
                     Reporter("nms", error));
}

int tf_roi_rotated_iou(const TfRotatedPairs* pairs, const TfRoiDevice* device,
                       TfRoiError* error) {
  const Reporter reporter("rotated_iou", error);
  for (const int64_t count :
       {pairs->batch, pairs->num_first, pairs->num_second}) {
    TF_ROI_REQUIRE_RANGE(reporter, "the numbers of images and boxes", count, 0,
                         TF_ROI_MAX_COUNT);
    if (count == 0) return TF_ROI_OK;
  }
  return RunOnDevice(nms::PairJob{*pairs, *device, {}}, reporter);
}
