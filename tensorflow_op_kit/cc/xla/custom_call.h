// Emits a custom call, and deals with the padding that it sees.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_CUSTOM_CALL_H_
#define TENSORFLOW_OP_KIT_CC_XLA_CUSTOM_CALL_H_

#include <string>
#include <vector>

// This brings in xla_builder.h, whose own path differs among releases.
#include "tensorflow/compiler/tf2xla/xla_op_kernel.h"
#include "tensorflow_op_kit/cc/kernel.h"
#include "xla/layout_util.h"

namespace op_kit {

// A dimension whose size depends on data is stored padded to a bound, and a
// custom call sees the whole bound. What the padding holds is unspecified.
inline xla::XlaOp WithPaddingVisible(xla::XlaOp value) {
  xla::XlaBuilder* builder = value.builder();
  const absl::StatusOr<xla::Shape> shape = builder->GetShape(value);
  if (!shape.ok()) return builder->ReportError(shape.status());
  for (size_t i = 0; i < shape->dimensions().size(); ++i) {
    if (shape->is_dynamic_dimension(i)) {
      value = xla::RemoveDynamicDimension(value, i);
    }
  }
  return value;
}

// Hides the padding of `value` again, in the dimensions where `like` has some.
inline xla::XlaOp WithSizesOf(xla::XlaOp like, xla::XlaOp value) {
  xla::XlaBuilder* builder = like.builder();
  const absl::StatusOr<xla::Shape> shape = builder->GetShape(like);
  if (!shape.ok()) return builder->ReportError(shape.status());
  for (size_t i = 0; i < shape->dimensions().size(); ++i) {
    if (shape->is_dynamic_dimension(i)) {
      value = xla::SetDimensionSize(value, xla::GetDimensionSize(like, i), i);
    }
  }
  return value;
}

// Emits a call to the handler `target`, with every array dense and row-major,
// and its padding visible. `result` may be a tuple. For the typed interface,
// `attributes` is an MLIR dictionary, such as "{size = 7 : i64}".
inline xla::XlaOp CallHandler(
    xla::XlaBuilder* builder, const std::string& target,
    std::vector<xla::XlaOp> operands, xla::Shape result,
    const std::string& attributes = "",
    xla::CustomCallApiVersion interface = xla::API_VERSION_TYPED_FFI) {
  std::vector<xla::Shape> layouts;
  for (xla::XlaOp& operand : operands) {
    operand = WithPaddingVisible(operand);
    const absl::StatusOr<xla::Shape> shape = builder->GetShape(operand);
    if (!shape.ok()) return builder->ReportError(shape.status());
    layouts.push_back(xla::LayoutUtil::GetWithDefaultLayout(*shape));
  }
  result.clear_dynamic_dimensions();
  return xla::CustomCallWithLayout(
      builder, target, operands, xla::LayoutUtil::GetWithDefaultLayout(result),
      layouts, attributes, /*has_side_effect=*/false,
      /*output_operand_aliasing=*/{}, /*literal=*/nullptr, xla::SCHEDULE_NONE,
      interface);
}

}  // namespace op_kit

// Registers an XlaOpKernel class. REGISTER_XLA_OP is no use to a library: it
// has no effect once any tf.function has run.
#define TF_OP_KIT_REGISTER_XLA_KERNEL(op_name, ...) \
  TF_OP_KIT_REGISTER_ON_("XLA_CPU_JIT", "XLA_GPU_JIT", op_name, __VA_ARGS__)

#endif  // TENSORFLOW_OP_KIT_CC_XLA_CUSTOM_CALL_H_
