// Hands a suppression's tensors to the core. The kit calls this class on the
// CPU and the GPU: eagerly, in graphs and under XLA.

#include "tensorflow_op_kit/cc/op.h"
#include "tensorflow_roi_pooling/cc/kernels/roi_functor.h"
#include "tensorflow_roi_pooling/cc/ops/nms/nms_signature.h"

namespace tf_roi::binding::nms {
namespace {

class NmsOp : public op_kit::Op {
 public:
  absl::Status ReadAttributes(const op_kit::Attributes& attributes) override {
    return signature_.Read(&attributes);
  }

  absl::StatusOr<int64_t> ScratchBytes(
      const op_kit::Call& call) const override {
    const absl::StatusOr<TfNmsProblem> problem = ProblemOf(call);
    TF_RETURN_IF_ERROR(problem.status());
    return call.device.is_cuda ? tf_roi_nms_workspace_bytes(&*problem) : 0;
  }

  absl::Status Run(const op_kit::Call& call) const override {
    const absl::StatusOr<TfNmsProblem> problem = ProblemOf(call);
    TF_RETURN_IF_ERROR(problem.status());
    const TfNmsTensors tensors = {Data<float>(call, kBoxes),
                                  Data<void>(call, kScores),
                                  Data<float>(call, kIouThreshold),
                                  Data<double>(call, kScoreThreshold),
                                  Data<void>(call, kClasses),
                                  Data<uint8_t>(call, kMask),
                                  Data<float>(call, kSoftSigma),
                                  Data<int64_t>(call, kMaxPerClass),
                                  Data<int64_t>(call, kMaxCount),
                                  static_cast<int32_t*>(call.outputs[0].data),
                                  static_cast<int32_t*>(call.outputs[1].data),
                                  call.outputs[2].data,
                                  static_cast<float*>(call.outputs[3].data),
                                  static_cast<int32_t*>(call.outputs[4].data)};
    return RunCore(call, tf_roi_nms_run, &*problem, &tensors);
  }

 private:
  // Null if the node has no such input.
  template <typename T>
  const T* Data(const op_kit::Call& call, Input input) const {
    const int position = signature_.positions[input];
    return position < 0 ? nullptr
                        : static_cast<const T*>(call.inputs[position].data);
  }

  absl::StatusOr<TfNmsProblem> ProblemOf(const op_kit::Call& call) const {
    const op_kit::Dims& scores = call.inputs[kScores].dims;
    absl::StatusOr<TfNmsProblem> problem =
        signature_.Sized(scores[0], scores[1], scores[2]);
    if (!problem.ok()) return problem;
    const int mask = signature_.positions[kMask];
    problem->boxes_per_class = call.inputs[kBoxes].dims[2] != 1;
    problem->mask_per_class = mask >= 0 && call.inputs[mask].dims[2] != 1;
    return problem;
  }

  Signature signature_;
};

TF_OP_KIT_REGISTER_OP("TfRoiNms", NmsOp,
                      op_kit::kZeroPadding | op_kit::kReplayable);

}  // namespace
}  // namespace tf_roi::binding::nms
