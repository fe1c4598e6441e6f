// Registers a function as a handler on XLA's typed interface, the FFI.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_FFI_H_
#define TENSORFLOW_OP_KIT_CC_XLA_FFI_H_

#include <string>
#include <utility>

#include "tensorflow_op_kit/cc/kernel.h"
#include "xla/ffi/api/ffi.h"

namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();  // Not every release's api/ffi.h has it.
}

namespace op_kit {

inline Device DeviceOf(xla::ffi::ThreadPool& pool) {
  return CpuDevice<&xla::ffi::ThreadPool::num_threads>(&pool);
}

inline Device DeviceOf(void* stream) { return CudaDevice(stream); }

namespace internal {

// `binding` starts with the platform's thread pool or stream.
template <auto kFunction, typename Binding>
bool RegisterHandler(const char* target, const char* platform,
                     Binding&& binding, XLA_FFI_Handler_Traits traits = 0) {
  namespace ffi = xla::ffi;
  const auto call = [](auto resource, auto... arguments) -> ffi::Error {
    const absl::Status status =
        kFunction(DeviceOf(resource), std::move(arguments)...);
    // XLA numbers its error codes as Abseil does.
    return {static_cast<ffi::ErrorCode>(status.code()),
            std::string(status.message())};
  };
  // Never destroyed: XLA may still be running when the process exits.
  static auto* const handler = std::move(binding).To(call).release();
  XLA_FFI_Handler* entry = [](XLA_FFI_CallFrame* frame) {
    return handler->Call(frame);
  };
  return ffi::Ffi::RegisterStaticHandler(ffi::GetXlaFfiApi(), target, platform,
                                         entry, traits) == nullptr;
}

template <auto kFunction, typename Host, typename Cuda>
bool RegisterHandlers(const char* target, Host&& host, Cuda&& cuda,
                      [[maybe_unused]] XLA_FFI_Handler_Traits cuda_traits = 0) {
  bool ok = RegisterHandler<kFunction>(target, "Host", std::move(host));
#if TF_OP_KIT_CUDA
  ok &=
      RegisterHandler<kFunction>(target, "CUDA", std::move(cuda), cuda_traits);
#endif
  return ok;
}

}  // namespace internal
}  // namespace op_kit

#endif  // TENSORFLOW_OP_KIT_CC_XLA_FFI_H_
