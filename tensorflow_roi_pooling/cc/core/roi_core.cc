// The C interface: validate, then hand the pass to a backend.

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/backend.h"

#ifndef TF_OP_KIT_CUDA
#define TF_OP_KIT_CUDA 0
#endif

namespace tf_roi {
namespace {

constexpr bool kHasCuda = TF_OP_KIT_CUDA;

Reporter ReporterFor(const TfRoiOptions& options, TfRoiError* error) {
  return Reporter(MethodName(options.method), error);
}

bool HasOutput(const Plan& plan) {
  return plan.num_boxes > 0 && plan.output_channels > 0;
}

bool HasResults(const Call& call) {
  const Plan& plan = call.plan;
  if (call.pass == Pass::kBoxBackward) return plan.num_boxes > 0;
  if (call.pass != Pass::kBackward) return HasOutput(plan);
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    if (plan.ImageOffset(map, plan.batch) > 0) return true;
  }
  return false;
}

int CheckPass(const Call& call, const Method& method,
              const Reporter& reporter) {
  const Plan& plan = call.plan;
  TF_ROI_REQUIRE(reporter,
                 call.pass != Pass::kBoxBackward ||
                     (method.has(Method::kBoxGradients) && !plan.maximum),
                 "this op has no gradient to its boxes in this mode");
  TF_ROI_REQUIRE(reporter,
                 call.dtype != TF_ROI_UINT8 || call.pass == Pass::kForward,
                 "only the forward pass takes uint8");
  const bool reads_winners = call.pass == Pass::kSelect ||
                             (call.pass == Pass::kBackward && plan.maximum);
  TF_ROI_REQUIRE(reporter,
                 !reads_winners || call.winners != nullptr || !HasOutput(plan),
                 "the derivatives of a maximum need its winners");
  if (!reads_winners && call.output_winners == nullptr) return TF_ROI_OK;
  return CheckWinners(plan, call.winner_type, reporter);
}

// `call` has its pass and its single tensors set.
int Run(Call call, const TfRoiProblem& problem, const TfRoiDevice& device,
        const void* const* maps, void* const* grad_maps, TfRoiError* error) {
  const Reporter reporter = ReporterFor(problem.options, error);
  TF_ROI_RETURN_IF_ERROR(MakePlan(problem, reporter, &call.plan));
  call.dtype = problem.dtype;
  call.winner_type = problem.winner_type;
  call.device = device;
  if (maps != nullptr) std::copy_n(maps, problem.num_maps, call.maps);
  if (grad_maps != nullptr) {
    std::copy_n(grad_maps, problem.num_maps, call.grad_maps);
  }
  TF_ROI_RETURN_IF_ERROR(
      CheckPass(call, kMethods[problem.options.method], reporter));
  if (!call.plan.maximum) call.winners = nullptr;
  call.plan.points.divides_first = call.pass == Pass::kBoxBackward &&
                                   call.plan.points.border == Border::kCut;
  // The nearest cell has the box gradient of an interpolated one.
  if (call.pass == Pass::kBoxBackward) call.plan.points.nearest = false;
  if (!HasResults(call)) return TF_ROI_OK;
  if (!device.is_cuda) return cpu::Run(call, reporter);
  if constexpr (kHasCuda) return cuda::Run(call, reporter);
  return reporter.Fail(TF_ROI_DEVICE_ERROR,
                       "this build has no CUDA kernels. Install the release "
                       "wheel, or build where nvcc is on the PATH");
}

}  // namespace
}  // namespace tf_roi

using tf_roi::Call;
using tf_roi::Pass;
using tf_roi::Run;

int tf_roi_check_options(const TfRoiOptions* options, TfRoiError* error) {
  return CheckOptions(*options, tf_roi::ReporterFor(*options, error));
}

int tf_roi_check_problem(const TfRoiProblem* problem, TfRoiError* error) {
  tf_roi::Plan plan;
  return MakePlan(*problem, tf_roi::ReporterFor(problem->options, error),
                  &plan);
}

int tf_roi_check_boxes(const TfRoiProblem* problem, int require_finite,
                       TfRoiError* error) {
  const auto reporter = tf_roi::ReporterFor(problem->options, error);
  tf_roi::Plan plan;
  TF_ROI_RETURN_IF_ERROR(MakePlan(*problem, reporter, &plan));
  return CheckBoxes(plan, require_finite != 0, reporter);
}

int tf_roi_forward(const TfRoiProblem* problem, const TfRoiDevice* device,
                   const void* const* maps, void* output, void* winners,
                   TfRoiError* error) {
  Call call{};
  call.pass = Pass::kForward;
  call.output = output;
  call.output_winners = winners;
  return Run(call, *problem, *device, maps, nullptr, error);
}

int tf_roi_select(const TfRoiProblem* problem, const TfRoiDevice* device,
                  const void* const* maps, const void* winners, void* output,
                  TfRoiError* error) {
  Call call{};
  call.pass = Pass::kSelect;
  call.winners = winners;
  call.output = output;
  return Run(call, *problem, *device, maps, nullptr, error);
}

int64_t tf_roi_workspace_bytes(const TfRoiProblem* problem) {
  tf_roi::Plan plan;
  if (MakePlan(*problem, tf_roi::Reporter("", nullptr), &plan) == TF_ROI_OK) {
    if constexpr (tf_roi::kHasCuda)
      return tf_roi::cuda::WorkspaceBytes(plan, problem->dtype);
  }
  return 0;
}

int tf_roi_backward(const TfRoiProblem* problem, const TfRoiDevice* device,
                    const void* grad_output, const void* winners,
                    void* const* grad_maps, TfRoiError* error) {
  Call call{};
  call.pass = Pass::kBackward;
  call.grad_output = grad_output;
  call.winners = winners;
  return Run(call, *problem, *device, nullptr, grad_maps, error);
}

int tf_roi_box_backward(const TfRoiProblem* problem, const TfRoiDevice* device,
                        const void* const* maps, const void* grad_output,
                        float* grad_boxes, TfRoiError* error) {
  Call call{};
  call.pass = Pass::kBoxBackward;
  call.grad_output = grad_output;
  call.grad_boxes = grad_boxes;
  return Run(call, *problem, *device, maps, nullptr, error);
}

const char* tf_roi_cpu_isa(void) { return tf_roi::cpu::IsaName(); }

int tf_roi_set_cpu_isa(const char* name, TfRoiError* error) {
  return tf_roi::cpu::SetIsa(name,
                             tf_roi::Reporter("tensorflow_roi_pooling", error));
}

int tf_roi_cuda_version(void) {
  if constexpr (tf_roi::kHasCuda) return tf_roi::cuda::Version();
  return 0;
}

int64_t tf_roi_cuda_launch_count(void) {
  if constexpr (tf_roi::kHasCuda) return tf_roi::cuda::LaunchCount();
  return 0;
}
