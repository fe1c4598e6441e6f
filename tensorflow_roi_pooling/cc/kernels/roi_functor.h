// Runs a checked call on the core. TensorFlow's kernels and XLA's handlers, on
// CPU and GPU, differ only in where they get their memory and their device.

#ifndef TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_
#define TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_

#include <cstdint>

#include "absl/status/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow_op_kit/cc/call.h"
#include "tensorflow_roi_pooling/cc/core/roi_core.h"
#include "tensorflow_roi_pooling/cc/ops/roi_shapes.h"
#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"

namespace tf_roi::binding {

// Gives a kernel's constructor its pass, which a registration cannot.
template <typename Kernel, Pass kPass>
class WithPass : public Kernel {
 public:
  explicit WithPass(tensorflow::OpKernelConstruction* context)
      : Kernel(context, kPass) {}
};

// The problem, with the boxes of `call` and what goes with them.
inline TfRoiProblem WithBoxes(const Signature& signature, const Plan& plan,
                              const op_kit::Call& call) {
  TfRoiProblem problem = plan.problem;
  problem.boxes =
      static_cast<const float*>(call.inputs[signature.boxes_input()].data);
  if (signature.has_indices()) {
    problem.box_indices = call.inputs[signature.indices_input()].data;
  }
  if (signature.has_mask()) {
    problem.box_mask =
        static_cast<const uint8_t*>(call.inputs[signature.mask_input()].data);
  }
  if (signature.has_levels()) {
    problem.levels = call.inputs[signature.levels_input()].data;
  } else if (signature.has_meta() && problem.num_boxes > 0) {
    problem.levels =
        static_cast<const float*>(call.inputs[signature.meta_input()].data) +
        kMetaHeightColumn;
  }
  return problem;
}

// The scratch memory that the call needs on a GPU.
inline int64_t WorkspaceBytes(const Signature& signature, const Plan& plan) {
  return signature.pass == Pass::kFeatureGrad
             ? tf_roi_workspace_bytes(&plan.problem)
             : 0;
}

inline absl::Status RunPass(const Signature& signature, const Plan& plan,
                            const op_kit::Call& call) {
  // As the pool's threads do, so that it never matters which thread ran a task.
  const tensorflow::port::ScopedFlushDenormal flush_denormals;
  const op_kit::Device& where = call.device;
  const TfRoiDevice device = {
      where.is_cuda, where.num_threads, where.parallel_for, where.pool,
      where.stream,  call.scratch,      call.scratch_bytes};
  const TfRoiProblem problem = WithBoxes(signature, plan, call);
  const void* maps[TF_ROI_MAX_MAPS] = {};
  for (int m = 0; m < signature.num_maps; ++m) maps[m] = call.inputs[m].data;
  void* outputs[TF_ROI_MAX_MAPS] = {};
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    outputs[i] = call.outputs[i].data;
  }
  const void* grad = signature.reads_grad()
                         ? call.inputs[signature.grad_input()].data
                         : nullptr;
  const void* winners = signature.reads_winners()
                            ? call.inputs[signature.winners_input()].data
                            : nullptr;
  TfRoiError error;
  int code = TF_ROI_OK;
  switch (signature.pass) {
    case Pass::kExtract:
    case Pass::kCrop:
    case Pass::kExtractWithWinners:
      code = tf_roi_forward(&problem, &device, maps, outputs[0], outputs[1],
                            &error);
      break;
    case Pass::kSelect:
      code =
          tf_roi_select(&problem, &device, maps, winners, outputs[0], &error);
      break;
    case Pass::kFeatureGrad:
      code = tf_roi_backward(&problem, &device, grad, winners, outputs, &error);
      break;
    case Pass::kBoxGrad:
      code = tf_roi_box_backward(&problem, &device, maps, grad,
                                 static_cast<float*>(outputs[0]), &error);
      break;
  }
  return CoreStatus(code, error);
}

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_
