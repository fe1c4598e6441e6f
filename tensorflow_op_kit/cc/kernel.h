// What an OpKernel needs in order to call a core. Includes no CUDA header.

#ifndef TENSORFLOW_OP_KIT_CC_KERNEL_H_
#define TENSORFLOW_OP_KIT_CC_KERNEL_H_

#include <cstdint>
#include <sstream>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/platform/threadpool.h"
#include "tensorflow_op_kit/cc/device.h"
#include "tensorflow_op_kit/cc/dtype.h"
#include "tensorflow_op_kit/cc/thread_pool.h"

#if TF_OP_KIT_CUDA
#include "xla/stream_executor/stream.h"

// In the core. The loader clears it where the GPUs cannot run the core's code.
TF_OP_KIT_EXPORT bool tf_op_kit_serves_gpu;
#endif

// TensorFlow's headers call these constructors of libstdc++ 9 and later, which
// that of manylinux_2_28 does not export. This gives the binding its own.
#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE >= 9
template std::basic_ostringstream<char>::basic_ostringstream();
template std::basic_stringstream<char>::basic_stringstream();
#endif

namespace op_kit {

// TensorFlow's stream on a GPU, and its intra-op thread pool on the CPU.
inline Device DeviceOf(tensorflow::OpKernelContext* context) {
#if TF_OP_KIT_CUDA
  if (context->device()->tensorflow_accelerator_device_info() != nullptr) {
    auto* stream = context->op_device_context()->stream();
    return CudaDevice(stream->platform_specific_handle().stream);
  }
#endif
  return CpuDevice<&tensorflow::thread::ThreadPool::NumThreads>(
      context->device()->tensorflow_cpu_worker_threads()->workers);
}

inline absl::StatusOr<Dtype> DtypeOf(tensorflow::DataType type) {
  if (type == tensorflow::DT_INT32) return Dtype::kInt32;
  if (type == tensorflow::DT_INT64) return Dtype::kInt64;
  if (type == tensorflow::DT_HALF) return Dtype::kFloat16;
  if (type == tensorflow::DT_BFLOAT16) return Dtype::kBFloat16;
  if (type == tensorflow::DT_FLOAT) return Dtype::kFloat32;
  if (type == tensorflow::DT_DOUBLE) return Dtype::kFloat64;
  return absl::InvalidArgumentError(absl::StrCat(
      "expected int32, int64 or a float of 16, 32 or 64 bits, got ",
      tensorflow::DataTypeString(type)));
}

// Turns a core's result, null or a message, into a status.
inline absl::Status CoreStatus(const char* op_name, const char* error) {
  if (error == nullptr) return absl::OkStatus();
  return absl::InternalError(absl::StrCat(op_name, ": ", error));
}

#if TF_OP_KIT_CUDA
// The device type for which to register a CUDA kernel: `type`, or else one that
// no device has, so that TensorFlow places the op on the CPU.
inline const char* IfGpuIsServed(const char* type) {
  return tf_op_kit_serves_gpu ? type : "UNSERVED_GPU";
}
#endif

}  // namespace op_kit

// Registers a kernel class for the CPU and, if the core has CUDA, for the GPU.
#define TF_OP_KIT_REGISTER_KERNEL(op_name, ...) \
  TF_OP_KIT_REGISTER_ON_("CPU", "GPU", op_name, __VA_ARGS__)

#if TF_OP_KIT_CUDA
#define TF_OP_KIT_REGISTER_ON_(cpu, gpu, op_name, ...)                        \
  REGISTER_KERNEL_BUILDER(Name(op_name).Device(cpu), __VA_ARGS__);            \
  REGISTER_KERNEL_BUILDER(Name(op_name).Device(::op_kit::IfGpuIsServed(gpu)), \
                          __VA_ARGS__)
#else
#define TF_OP_KIT_REGISTER_ON_(cpu, gpu, op_name, ...) \
  REGISTER_KERNEL_BUILDER(Name(op_name).Device(cpu), __VA_ARGS__)
#endif

#endif  // TENSORFLOW_OP_KIT_CC_KERNEL_H_
