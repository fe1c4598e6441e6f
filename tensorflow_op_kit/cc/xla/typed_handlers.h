// Runs a described call on XLA's typed interface, from TensorFlow 2.20 on.
// untyped_handlers.h defines the same three names for the releases before.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_TYPED_HANDLERS_H_
#define TENSORFLOW_OP_KIT_CC_XLA_TYPED_HANDLERS_H_

#include <algorithm>
#include <string>
#include <string_view>

#include "tensorflow/compiler/tf2xla/type_util.h"
#include "tensorflow_op_kit/cc/xla/description.h"
#include "tensorflow_op_kit/cc/xla/ffi.h"

namespace op_kit::internal {

inline bool Holds(const xla::ffi::AnyBuffer& buffer, const Array& array) {
  xla::PrimitiveType type;
  const auto dims = buffer.dimensions();
  // The FFI numbers its types as XLA does.
  return tensorflow::DataTypeToPrimitiveType(array.type, &type).ok() &&
         static_cast<int>(buffer.element_type()) == type &&
         std::equal(dims.begin(), dims.end(), array.dims.begin(),
                    array.dims.end());
}

inline absl::Status Handle(const Device& device,
                           xla::ffi::RemainingArgs operands,
                           xla::ffi::RemainingRets results,
                           std::string_view description) {
  const auto found = Prepare(description, device.is_cuda);
  TF_RETURN_IF_ERROR(found.status());
  const Prepared& prepared = **found;
  const auto refuse = [&](const char* role, size_t index) {
    return absl::InvalidArgumentError(absl::StrCat(
        prepared.op_name, ": ", role, " ", index,
        " of the custom call is missing, or has the wrong type or shape"));
  };
  absl::InlinedVector<void*, 16> addresses;
  const size_t num_operands = prepared.call.inputs.size();
  for (size_t i = 0; i < num_operands; ++i) {
    auto buffer = operands.get<xla::ffi::AnyBuffer>(i);
    if (!buffer.has_value() || !Holds(*buffer, prepared.call.inputs[i])) {
      return refuse("operand", i);
    }
    addresses.push_back(buffer->untyped_data());
  }
  for (size_t i = 0; i < prepared.num_results(); ++i) {
    auto buffer = results.get<xla::ffi::AnyBuffer>(i);
    if (!buffer.has_value() || !Holds(**buffer, prepared.result(i))) {
      return refuse("result", i);
    }
    addresses.push_back((*buffer)->untyped_data());
  }
  return prepared.Run(device, addresses.data(),
                      addresses.data() + num_operands);
}

inline constexpr auto kInterface = xla::API_VERSION_TYPED_FFI;

inline std::string BackendConfig(const std::string& description) {
  return absl::StrCat("{description = \"", description, "\"}");
}

inline bool RegisterTarget(const char* target, unsigned traits) {
  namespace ffi = xla::ffi;
  const auto bind = [](auto with_device) {
    return std::move(with_device)
        .RemainingArgs()
        .RemainingRets()
        .template Attr<std::string_view>("description");
  };
  return RegisterHandlers<Handle>(
      target, bind(ffi::Ffi::Bind().Ctx<ffi::ThreadPool>()),
      bind(ffi::Ffi::Bind().Ctx<ffi::PlatformStream<void*>>()),
      traits & kReplayable ? XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE
                           : 0);
}

}  // namespace op_kit::internal

#endif  // TENSORFLOW_OP_KIT_CC_XLA_TYPED_HANDLERS_H_
