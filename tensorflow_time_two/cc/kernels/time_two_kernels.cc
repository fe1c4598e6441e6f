// Hands the op's tensors to the core. The kit calls this class on the CPU and
// the GPU: eagerly, in graphs and under XLA.

#include "tensorflow_op_kit/cc/op.h"
#include "tensorflow_time_two/cc/core/time_two.h"

namespace {

class TimeTwoOp : public op_kit::Op {
 public:
  absl::Status ReadAttributes(const op_kit::Attributes& attributes) override {
    return attributes.GetAttr("T", &dtype_);
  }

  absl::Status Run(const op_kit::Call& call) const override {
    const op_kit::Array& x = call.inputs[0];
    const op_kit::Array& y = call.outputs[0];
    const char* error =
        tf_time_two_run(call.device, {dtype_, x.size(), x.data, y.data});
    return op_kit::CoreStatus("time_two", error);
  }

 private:
  op_kit::Dtype dtype_;
};

// Each trait is a promise, which call.h in the kit spells out. Drop any that
// stops being true when the op changes.
TF_OP_KIT_REGISTER_OP("KitTimeTwo", TimeTwoOp,
                      op_kit::kInPlace | op_kit::kZeroPadding |
                          op_kit::kReplayable);

}  // namespace
