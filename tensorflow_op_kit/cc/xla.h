// For an op that writes its own XLA code, where op.h would derive it: an
// XlaOpKernel emits a custom call when the function is compiled, and XLA calls
// the handler of that name each time it runs.
//
// Such a handler has only XLA's typed interface. So on TensorFlow 2.16 to 2.19,
// a package that includes this header is built without XLA kernels.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_H_
#define TENSORFLOW_OP_KIT_CC_XLA_H_

#include "tensorflow_op_kit/cc/xla/custom_call.h"
#include "tensorflow_op_kit/cc/xla/ffi.h"

namespace op_kit {

inline absl::StatusOr<Dtype> DtypeOf(xla::ffi::DataType type) {
  using Type = xla::ffi::DataType;
  if (type == Type::S32) return Dtype::kInt32;
  if (type == Type::S64) return Dtype::kInt64;
  if (type == Type::F16) return Dtype::kFloat16;
  if (type == Type::BF16) return Dtype::kBFloat16;
  if (type == Type::F32) return Dtype::kFloat32;
  if (type == Type::F64) return Dtype::kFloat64;
  return absl::InvalidArgumentError(absl::StrCat(
      "expected int32, int64 or a float of 16, 32 or 64 bits, got XLA type ",
      static_cast<int>(type)));
}

}  // namespace op_kit

// Registers `absl::Status function(const op_kit::Device&, ...)` as the handler
// `target`, for the CPU and CUDA. What follows declares the function's other
// parameters, as after xla::ffi::Ffi::Bind():
//   TF_OP_KIT_REGISTER_XLA_HANDLER("name", Run, Arg<Buffer>().Ret<Buffer>());
#define TF_OP_KIT_REGISTER_XLA_HANDLER(target, function, ...) \
  TF_OP_KIT_REGISTER_XLA_HANDLER_(__COUNTER__, target, function, __VA_ARGS__)
#define TF_OP_KIT_REGISTER_XLA_HANDLER_(id, ...) \
  TF_OP_KIT_REGISTER_XLA_HANDLER__(id, __VA_ARGS__)
#define TF_OP_KIT_REGISTER_XLA_HANDLER__(id, target, function, ...)          \
  [[maybe_unused]] static const bool op_kit_handler_##id =                   \
      ::op_kit::internal::RegisterHandlers<function>(                        \
          target,                                                            \
          ::xla::ffi::Ffi::Bind().Ctx<::xla::ffi::ThreadPool>().__VA_ARGS__, \
          ::xla::ffi::Ffi::Bind()                                            \
              .Ctx<::xla::ffi::PlatformStream<void*>>()                      \
              .__VA_ARGS__)

#endif  // TENSORFLOW_OP_KIT_CC_XLA_H_
