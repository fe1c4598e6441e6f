// What the host side of every kernel needs to launch it.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_LAUNCH_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_LAUNCH_CU_H_

#include <cuda_runtime.h>

#include "tensorflow_roi_pooling/cc/core/cuda/common/form.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/pack.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/tuning.h"

namespace tf_roi::cuda {

#define TF_ROI_RETURN_IF_FAILED(call)           \
  do {                                          \
    const cudaError_t status_ = (call);         \
    if (status_ != cudaSuccess) return status_; \
  } while (false)

constexpr int64_t kMaxGridX = INT32_MAX;
constexpr int64_t kMaxGridY = 65535;

inline bool IsAligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

// Whether every access of the call may be 16 bytes wide.
bool AllowsWidePacks(const Job& job);

// Whether offsets within one image fit 31 bits, in bytes.
bool HasSmallImages(const Job& job);

// Lets `kernel` have all the shared memory that a block can, but for
// `static_bytes`. Calls on other threads set the same, and so do not race.
template <class Kernel>
cudaError_t AllowMostSharedMemory(Kernel kernel, int static_bytes = 0) {
  int device = 0, most = 0;
  TF_ROI_RETURN_IF_FAILED(cudaGetDevice(&device));
  TF_ROI_RETURN_IF_FAILED(cudaDeviceGetAttribute(
      &most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  return cudaFuncSetAttribute(
      kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most - static_bytes);
}

// The least size of the fewest parts, of at most `limit`, that cover `total`.
inline int32_t EvenPart(int32_t total, int32_t limit) {
  return CeilDiv(total, CeilDiv(total, limit));
}

TfRoiCudaControl ReadControl();

// The current GPU's limits, as far as those in `lower` do not lower them.
cudaError_t DescribeGpu(const TfRoiGpuLimits& lower, TfRoiGpuLimits* gpu);

// These two return a TfRoiCode.
int CheckWorkspace(const TfRoiDevice& device, int64_t needed,
                   const Reporter& reporter);
int ReportFailure(cudaError_t status, const Reporter& reporter);

// Describes the GPU, and returns the TfRoiCode of launch().
template <class Launch>
int WithGpu(TfRoiGpuLimits* gpu, const Reporter& reporter, Launch launch) {
  cudaError_t status = DescribeGpu(ReadControl().limits, gpu);
  if (status == cudaSuccess) status = launch();
  return status == cudaSuccess ? TF_ROI_OK : ReportFailure(status, reporter);
}

struct Shape {
  dim3 grid, block;
  size_t shared_bytes = 0;
};

// Launches a kernel on the device's stream, and keeps a record of that.
cudaError_t LaunchRecorded(const void* kernel, const Shape& shape,
                           const TfRoiDevice& device, const TfRoiGpuLimits& gpu,
                           void** arguments);

// Fills in all but `launch->kernel`.
cudaError_t DescribeLastLaunch(TfRoiCudaLaunch* launch);

// A job has a `device` and its `gpu` limits.
template <class AnyJob, class... Arguments>
cudaError_t Launch(void (*kernel)(AnyJob, Arguments...), const Shape& shape,
                   const AnyJob& job, Arguments... arguments) {
  void* pointers[] = {const_cast<AnyJob*>(&job), &arguments...};
  return LaunchRecorded(reinterpret_cast<const void*>(kernel), shape,
                        job.device, job.gpu, pointers);
}

template <class T, int N>
struct PackType {
  using type = T;
  static constexpr int size = N;
};

// Returns run(PackType<T, N>{}) for a float dtype, with N of 1 or kWide<T>.
template <class Run>
cudaError_t ForPack(const Job& job, bool wide, Run run) {
  return ForDtype<__half, __nv_bfloat16>(job.plan.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    return wide ? run(PackType<T, kWide<T>>{}) : run(PackType<T, 1>{});
  });
}

// As ForPack, for the maps of a forward pass. Bytes are read one at a time.
template <class Run>
cudaError_t ForMapPack(const Job& job, bool wide, Run run) {
  if (job.plan.dtype == TF_ROI_UINT8) return run(PackType<uint8_t, 1>{});
  if (job.plan.dtype == TF_ROI_BOOL) return run(PackType<Bool, 1>{});
  return ForPack(job, wide, run);
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_LAUNCH_CU_H_
