// The C interface: hands a plan and its tensors to a backend.

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

#include <cstring>

#include "tensorflow_roi_pooling/cc/core/backend.h"
#include "tensorflow_roi_pooling/cc/core/cpu/isa.h"

using namespace tf_roi;

namespace {

constexpr bool kHasCuda = TF_OP_KIT_CUDA;

Plan Open(const TfRoiPlan& opaque, const TfRoiBoxes& boxes = {}) {
  static_assert(sizeof(Plan) <= sizeof(TfRoiPlan));
  Plan plan;
  std::memcpy(&plan, &opaque, sizeof(plan));
  plan.boxes = boxes;
  return plan;
}

bool HasResults(const Plan& plan) {
  if (plan.pass == TF_ROI_BOX_BACKWARD) return plan.num_boxes > 0;
  if (plan.pass != TF_ROI_BACKWARD) return plan.outputs() > 0;
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    if (plan.ImageOffset(map, plan.batch) > 0) return true;
  }
  return false;
}

}  // namespace

int tf_roi_plan(const TfRoiProblem* problem, TfRoiPlan* opaque,
                TfRoiError* error) {
  Plan plan{};
  const int code =
      MakePlan(*problem, Reporter(problem->options.method, error), &plan);
  std::memcpy(opaque, &plan, sizeof(plan));
  return code;
}

int64_t tf_roi_workspace_bytes([[maybe_unused]] const TfRoiPlan* plan) {
  if constexpr (kHasCuda) return cuda::WorkspaceBytes(Open(*plan));
  return 0;
}

int tf_roi_check_boxes(const TfRoiPlan* opaque, const TfRoiBoxes* boxes,
                       int require_finite, TfRoiError* error) {
  const Plan plan = Open(*opaque, *boxes);
  return CheckBoxes(plan, require_finite != 0,
                    Reporter(plan.options.method, error));
}

int tf_roi_run(const TfRoiPlan* plan, const TfRoiBoxes* boxes,
               const TfRoiTensors* tensors, const TfRoiDevice* device,
               TfRoiError* error) {
  const Job job = {*tensors, Open(*plan, *boxes), *device, {}};
  if (!HasResults(job.plan)) return TF_ROI_OK;
  return RunOnDevice(job, Reporter(job.plan.options.method, error));
}

const char* tf_roi_cpu_isa(void) { return cpu::IsaName(); }

int tf_roi_set_cpu_isa(const char* name, TfRoiError* error) {
  return cpu::SetIsa(name, Reporter("tensorflow_roi_pooling", error));
}

int tf_roi_cuda_version(void) {
  if constexpr (kHasCuda) return cuda::Version();
  return 0;
}

int64_t tf_roi_cuda_launch_count(void) {
  if constexpr (kHasCuda) return cuda::LaunchCount();
  return 0;
}
