// Hands the tensors of a pasting to the core, on every device and in every
// mode.

#include "tensorflow_op_kit/cc/op.h"
#include "tensorflow_roi_pooling/cc/core/masks/paste_core.h"
#include "tensorflow_roi_pooling/cc/kernels/roi_functor.h"

namespace tf_roi::binding::masks {
namespace {

class PasteOp : public op_kit::Op {
 public:
  absl::Status Run(const op_kit::Call& call) const override {
    const op_kit::Array &masks = call.inputs[0], &boxes = call.inputs[1],
                        &canvas = call.inputs[2], &images = call.outputs[0];
    const bool has_threshold = images.type == tensorflow::DT_BOOL;
    const TfPasteCall paste = {
        boxes.size() / 4,
        masks.dims.end()[-2],
        masks.dims.end()[-1],
        canvas.dims[0],
        canvas.dims[1],
        static_cast<const float*>(masks.data),
        static_cast<const float*>(boxes.data),
        has_threshold ? static_cast<const float*>(call.inputs[3].data)
                      : nullptr,
        images.data};
    return RunCore(call, tf_roi_paste_masks, &paste);
  }
};

TF_OP_KIT_REGISTER_OP("TfRoiPasteMasks", PasteOp,
                      op_kit::kZeroPadding | op_kit::kReplayable);

}  // namespace
}  // namespace tf_roi::binding::masks
