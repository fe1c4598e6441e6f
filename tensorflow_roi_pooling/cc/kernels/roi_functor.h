// Runs a checked call on the core. TensorFlow's kernels and XLA's handlers, on
// CPU and GPU, differ only in where they get their memory and their device.

#ifndef TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_
#define TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_

#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow_op_kit/cc/device.h"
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

// The addresses of an op's tensors, in the op's order. TfRoiFeatureGrad's
// shapes keep their places, and are not read.
struct Buffers {
  absl::InlinedVector<const void*, 8> inputs;
  absl::InlinedVector<void*, 8> outputs;
  void* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

// The problem, with the boxes of `buffers` and what goes with them.
inline TfRoiProblem WithBoxes(const Signature& signature, const Plan& plan,
                              const Buffers& buffers) {
  TfRoiProblem problem = plan.problem;
  problem.boxes =
      static_cast<const float*>(buffers.inputs[signature.boxes_input()]);
  if (signature.has_indices()) {
    problem.box_indices = buffers.inputs[signature.indices_input()];
  }
  if (signature.has_mask()) {
    problem.box_mask =
        static_cast<const uint8_t*>(buffers.inputs[signature.mask_input()]);
  }
  if (signature.has_levels()) {
    problem.levels = buffers.inputs[signature.levels_input()];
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
                            const op_kit::Device& where,
                            const Buffers& buffers) {
  // As the pool's threads do, so that it never matters which thread ran a task.
  const tensorflow::port::ScopedFlushDenormal flush_denormals;
  const TfRoiDevice device = {
      where.is_cuda, where.num_threads, where.parallel_for,     where.pool,
      where.stream,  buffers.workspace, buffers.workspace_bytes};
  const TfRoiProblem problem = WithBoxes(signature, plan, buffers);
  const void* const* maps = buffers.inputs.data();
  void* const* outputs = buffers.outputs.data();
  const void* grad =
      signature.reads_grad() ? buffers.inputs[signature.grad_input()] : nullptr;
  const void* winners = signature.reads_winners()
                            ? buffers.inputs[signature.winners_input()]
                            : nullptr;
  TfRoiError error;
  int code = TF_ROI_OK;
  switch (signature.pass) {
    case Pass::kExtract:
    case Pass::kExtractWithWinners:
      code = tf_roi_forward(&problem, &device, maps, outputs[0],
                            signature.has_winners() ? outputs[1] : nullptr,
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
