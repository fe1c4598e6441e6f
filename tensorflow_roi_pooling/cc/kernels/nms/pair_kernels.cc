// Hands the tensors of a rotated IoU to the core, on every device and in every
// mode.

#include "tensorflow_op_kit/cc/op.h"
#include "tensorflow_roi_pooling/cc/core/nms/nms_core.h"
#include "tensorflow_roi_pooling/cc/kernels/roi_functor.h"

namespace tf_roi::binding::pairs {
namespace {

class RotatedIouOp : public op_kit::Op {
 public:
  absl::Status ReadAttributes(const op_kit::Attributes& attributes) override {
    return attributes.GetAttr("clockwise", &clockwise_);
  }

  absl::Status Run(const op_kit::Call& call) const override {
    const op_kit::Array& iou = call.outputs[0];
    const int64_t rows = iou.dims.end()[-2], columns = iou.dims.end()[-1];
    const TfRotatedPairs pairs = {
        iou.size() / (rows * columns),
        rows,
        columns,
        clockwise_,
        static_cast<const float*>(call.inputs[0].data),
        static_cast<const float*>(call.inputs[1].data),
        static_cast<float*>(iou.data)};
    return RunCore(call, tf_roi_rotated_iou, &pairs);
  }

 private:
  bool clockwise_ = false;
};

TF_OP_KIT_REGISTER_OP("TfRoiRotatedIou", RotatedIouOp,
                      op_kit::kZeroPadding | op_kit::kReplayable);

}  // namespace
}  // namespace tf_roi::binding::pairs
