// The CUDA passes, and what they share to launch a kernel.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_PASSES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_PASSES_CU_H_

#include <cuda_runtime.h>

#include "tensorflow_roi_pooling/cc/core/cuda/pack.cu.h"

namespace tf_roi::cuda {

#define TF_ROI_RETURN_IF_FAILED(call)           \
  do {                                          \
    const cudaError_t status_ = (call);         \
    if (status_ != cudaSuccess) return status_; \
  } while (false)

constexpr int64_t kMaxGridX = INT32_MAX;
constexpr int64_t kMaxGridY = 65535;

// Each returns the status of its launches. A `Suits` function says whether the
// specialised pass after it can take the call; DirectForward and Backward take
// any.
cudaError_t DirectForward(const Call& call);  // And Pass::kSelect.
bool SuitsSensitiveForward(const Call& call);
cudaError_t SensitiveForward(const Call& call);
bool SuitsMeanForward(const Call& call);
cudaError_t MeanForward(const Call& call);
bool SuitsPoolForward(const Call& call);
cudaError_t PoolForward(const Call& call);
bool SuitsStagedPoolForward(const Call& call);
cudaError_t StagedPoolForward(const Call& call);
bool SuitsNarrowBackward(const Call& call);
cudaError_t NarrowBackward(const Call& call);
bool SuitsScatterBackward(const Call& call);
cudaError_t ScatterBackward(const Call& call);
bool SuitsProductBackward(const Call& call);
cudaError_t ProductBackward(const Call& call);
cudaError_t Backward(const Call& call);
cudaError_t BoxBackward(const Call& call);

// Whether every access of the call may be 16 bytes wide.
bool AllowsWidePacks(const Call& call);

// Whether offsets within one image fit 31 bits, in bytes.
bool HasSmallImages(const Call& call);

// Lets `kernel` have all the shared memory that a block can, but for
// `static_bytes`. Calls on other threads set the same, and so do not race.
template <class Kernel>
cudaError_t AllowMostSharedMemory(Kernel kernel, const Call& call,
                                  int static_bytes = 0) {
  return cudaFuncSetAttribute(kernel,
                              cudaFuncAttributeMaxDynamicSharedMemorySize,
                              call.gpu.shared_bytes - static_bytes);
}

// The least size of the fewest parts, of at most `limit`, that cover `total`.
inline int32_t EvenPart(int32_t total, int32_t limit) {
  return CeilDiv(total, CeilDiv(total, limit));
}

void CountLaunch();

struct Shape {
  dim3 grid, block;
  size_t shared_bytes = 0;
};

template <class... Arguments>
cudaError_t Launch(void (*kernel)(Call, Arguments...), const Shape& shape,
                   const Call& call, Arguments... arguments) {
  void* pointers[] = {const_cast<Call*>(&call), &arguments...};
  const cudaError_t status = cudaLaunchKernel(
      reinterpret_cast<const void*>(kernel), shape.grid, shape.block, pointers,
      shape.shared_bytes, static_cast<cudaStream_t>(call.device.stream));
  if (status == cudaSuccess) CountLaunch();
  return status;
}

template <class T, int N>
struct PackType {
  using type = T;
  static constexpr int size = N;
};

// Returns run(PackType<T, N>{}) for the call's dtype, with N of 1 or kWide<T>.
template <class Run>
cudaError_t ForPack(const Call& call, bool wide, Run run) {
  return ForDtype<__half, __nv_bfloat16>(call.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    return wide ? run(PackType<T, kWide<T>>{}) : run(PackType<T, 1>{});
  });
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_PASSES_CU_H_
