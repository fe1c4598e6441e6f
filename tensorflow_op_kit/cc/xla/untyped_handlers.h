// Runs a described call on XLA's older interface, for TensorFlow 2.16 to 2.19.
// It passes bare addresses, has one kind of error, and has no way to offer a
// call to a command buffer.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_UNTYPED_HANDLERS_H_
#define TENSORFLOW_OP_KIT_CC_XLA_UNTYPED_HANDLERS_H_

#include <string>

#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/device_factory.h"
#include "tensorflow/core/public/session_options.h"
#include "tensorflow_op_kit/cc/xla/description.h"
#include "xla/service/custom_call_status_internal.h"
#include "xla/service/custom_call_target_registry.h"
#include "xla/service/hlo.pb.h"

namespace op_kit::internal {

// The interface passes no thread pool. Every CPU device of a process shares the
// intra-op one, so this makes a device, and keeps it.
inline Device IntraOpThreads() {
  static const tensorflow::Device* const device =
      tensorflow::DeviceFactory::NewDevice("CPU", tensorflow::SessionOptions(),
                                           "/job:localhost/replica:0/task:0")
          .release();
  return CpuDevice<&tensorflow::thread::ThreadPool::NumThreads>(
      device->tensorflow_cpu_worker_threads()->workers);
}

// XlaCustomCallStatusSetFailure would do this, but is not exported.
inline bool Succeeded(const absl::Status& result, XlaCustomCallStatus* status) {
  if (!result.ok()) status->message = std::string(result.message());
  return result.ok();
}

// `result` is the address of the only result, or else an array of addresses.
inline void HandleOnCpu(void* result, const void** operands, const char* text,
                        size_t length, XlaCustomCallStatus* status) {
  const auto found = Prepare({text, length}, /*is_cuda=*/false);
  if (!Succeeded(found.status(), status)) return;
  void** results =
      (*found)->num_results() == 1 ? &result : static_cast<void**>(result);
  Succeeded((*found)->Run(IntraOpThreads(), operands, results), status);
}

// In `buffers`, the results follow the operands.
inline void HandleOnCuda(void* stream, void** buffers, const char* text,
                         size_t length, XlaCustomCallStatus* status) {
  const auto found = Prepare({text, length}, /*is_cuda=*/true);
  if (!Succeeded(found.status(), status)) return;
  void** results = buffers + (*found)->call.inputs.size();
  Succeeded((*found)->Run(CudaDevice(stream), buffers, results), status);
}

// The version before this one passes no string on the CPU.
inline constexpr auto kInterface = xla::API_VERSION_STATUS_RETURNING_UNIFIED;

inline std::string BackendConfig(const std::string& description) {
  return description;
}

inline bool RegisterTarget(const char* target, unsigned /*traits*/) {
  auto* registry = xla::CustomCallTargetRegistry::Global();
  registry->Register(target, reinterpret_cast<void*>(HandleOnCpu), "Host");
#if TF_OP_KIT_CUDA
  registry->Register(target, reinterpret_cast<void*>(HandleOnCuda), "CUDA");
#endif
  return true;
}

}  // namespace op_kit::internal

#endif  // TENSORFLOW_OP_KIT_CC_XLA_UNTYPED_HANDLERS_H_
