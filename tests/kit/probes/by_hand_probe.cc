// An op with its own lowering and handler, as release 0.1.0 had them written.

#include "tensorflow_op_kit/cc/xla.h"

namespace {

using xla::ffi::AnyBuffer;

REGISTER_OP("ByHandProbe")
    .Input("x: float")
    .Output("y: float")
    .SetShapeFn(tensorflow::shape_inference::UnchangedShape);

class ByHandLowering : public tensorflow::XlaOpKernel {
 public:
  using XlaOpKernel::XlaOpKernel;

  void Compile(tensorflow::XlaOpKernelContext* context) override {
    const xla::XlaOp x = context->Input(0);
    const auto shape = context->builder()->GetShape(x);
    OP_REQUIRES_OK(context, shape.status());
    const xla::XlaOp y = op_kit::CallHandler(context->builder(), "by_hand", {x},
                                             *shape, "{value = 7 : i64}");
    context->SetOutput(0, op_kit::WithSizesOf(x, y));
  }
};

absl::Status Fill(const op_kit::Device&, AnyBuffer x,
                  xla::ffi::Result<AnyBuffer> y, int64_t value) {
  std::fill_n(static_cast<float*>(y->untyped_data()), x.element_count(), value);
  return op_kit::DtypeOf(x.element_type()).status();
}

TF_OP_KIT_REGISTER_XLA_KERNEL("ByHandProbe", ByHandLowering);
TF_OP_KIT_REGISTER_XLA_HANDLER(
    "by_hand", Fill, Arg<AnyBuffer>().Ret<AnyBuffer>().Attr<int64_t>("value"));

}  // namespace
