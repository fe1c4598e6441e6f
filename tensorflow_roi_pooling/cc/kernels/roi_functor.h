// Runs a plan on the core. TensorFlow's kernels and XLA's handlers, on CPU and
// GPU, differ only in where they get their memory and their device.

#ifndef TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_
#define TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_

#include <cstdint>

#include "absl/status/status.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/denormal.h"
#include "tensorflow_op_kit/cc/call.h"
#include "tensorflow_roi_pooling/cc/ops/roi_shapes.h"

namespace tf_roi::binding {

// Tells a kernel's constructor its op, which a registration cannot.
template <typename Kernel, RawOp kOp>
class WithOp : public Kernel {
 public:
  explicit WithOp(tensorflow::OpKernelConstruction* context)
      : Kernel(context, kOp) {}
};

// Calls run(arguments..., device, error), a function of the core.
template <typename Run, typename... Arguments>
absl::Status RunCore(const op_kit::Call& call, Run run,
                     Arguments... arguments) {
  // As the pool's threads do, so that it never matters which thread ran a task.
  const tensorflow::port::ScopedFlushDenormal flush_denormals;
  const op_kit::Device& where = call.device;
  const TfRoiDevice device = {
      where.is_cuda, where.num_threads, where.parallel_for, where.pool,
      where.stream,  call.scratch,      call.scratch_bytes};
  TfRoiError error;
  return CoreStatus(run(arguments..., &device, &error), error);
}

// Null if the node has no such input.
template <typename T = void>
const T* DataOf(const Signature& signature, const op_kit::Call& call,
                Input input) {
  if (!signature.has(input)) return nullptr;
  return static_cast<const T*>(call.inputs[signature.position(input)].data);
}

inline TfRoiBoxes BoxesOf(const Signature& signature,
                          const op_kit::Call& call) {
  const float* meta = DataOf<float>(signature, call, kMeta);
  return {
      DataOf<float>(signature, call, kBoxes), DataOf(signature, call, kIndices),
      DataOf<uint8_t>(signature, call, kMask), DataOf(signature, call, kLevels),
      meta ? meta + kMetaHeightColumn : nullptr};
}

inline absl::Status RunPlan(const Signature& signature, const TfRoiPlan& plan,
                            const op_kit::Call& call) {
  const TfRoiBoxes boxes = BoxesOf(signature, call);
  TfRoiTensors tensors = {};
  tensors.grad_output = DataOf(signature, call, kGrad);
  tensors.winners = DataOf(signature, call, kWinners);
  for (int m = 0; m < signature.num_maps(); ++m) {
    if (signature.op == RawOp::kFeatureGrad) {
      tensors.grad_maps[m] = call.outputs[m].data;
    } else {
      tensors.maps[m] = call.inputs[m].data;
    }
  }
  if (signature.op == RawOp::kBoxGrad) {
    tensors.grad_boxes = static_cast<float*>(call.outputs[0].data);
  } else if (signature.op != RawOp::kFeatureGrad) {
    tensors.output = call.outputs[0].data;
    if (call.outputs.size() > 1) tensors.output_winners = call.outputs[1].data;
  }
  return RunCore(call, tf_roi_run, &plan, &boxes, &tensors);
}

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_KERNELS_ROI_FUNCTOR_H_
