// Hands the op's tensors to the core, on every device and in every mode.

#include "tensorflow_op_kit/cc/op.h"
#include "tensorflow_zero_out/cc/core/zero_out.h"

namespace {

class ZeroOutOp : public op_kit::Op {
 public:
  absl::Status Run(const op_kit::Call& call) const override {
    const op_kit::Array& x = call.inputs[0];
    const auto dtype = op_kit::DtypeOf(x.type);
    TF_RETURN_IF_ERROR(dtype.status());
    const char* error = tf_zero_out_run(call.device, *dtype, x.size(), x.data,
                                        call.outputs[0].data);
    return op_kit::CoreStatus("zero_out", error);
  }
};

TF_OP_KIT_REGISTER_OP("KitZeroOut", ZeroOutOp,
                      op_kit::kZeroPadding | op_kit::kReplayable);

}  // namespace
