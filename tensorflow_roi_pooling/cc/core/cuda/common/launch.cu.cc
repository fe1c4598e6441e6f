// Launches kernels, and counts them.

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

#include <mutex>

namespace tf_roi::cuda {
namespace {

std::mutex mutex;
int64_t launch_count = 0;
const void* last_kernel = nullptr;
Shape last_shape;

}  // namespace

bool AllowsWidePacks(const Job& job) {
  const Plan& plan = job.plan;
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    if (!IsAligned(job.maps[map]) || !IsAligned(job.grad_maps[map])) {
      return false;
    }
  }
  return !plan.position_sensitive &&
         int64_t{plan.channels} * ElementBytes(job.plan.dtype) % 16 == 0 &&
         IsAligned(job.output) && IsAligned(job.grad_output) &&
         IsAligned(job.winners) && IsAligned(job.output_winners);
}

bool HasSmallImages(const Job& job) {
  for (int32_t map = 0; map < job.plan.num_maps; ++map) {
    if (job.plan.ImageOffset(map, 1) * ElementBytes(job.plan.dtype) >
        INT32_MAX) {
      return false;
    }
  }
  return true;
}

cudaError_t LaunchRecorded(const void* kernel, const Shape& shape,
                           const Job& job, void** arguments) {
  // As a GPU would whose limit this is.
  if (shape.shared_bytes > size_t(job.gpu.block_shared_bytes))
    return cudaErrorInvalidValue;
  TF_ROI_RETURN_IF_FAILED(cudaLaunchKernel(
      kernel, shape.grid, shape.block, arguments, shape.shared_bytes,
      static_cast<cudaStream_t>(job.device.stream)));
  const std::lock_guard lock(mutex);
  ++launch_count;
  last_kernel = kernel;
  last_shape = shape;
  return cudaSuccess;
}

cudaError_t DescribeLastLaunch(TfRoiCudaLaunch* launch) {
  const std::lock_guard lock(mutex);
  if (last_kernel == nullptr) return cudaSuccess;
  cudaFuncAttributes compiled;
  TF_ROI_RETURN_IF_FAILED(cudaFuncGetAttributes(&compiled, last_kernel));
  const dim3 block = last_shape.block;
  launch->block_threads = block.x * block.y * block.z;
  launch->block_registers = launch->block_threads * compiled.numRegs;
  launch->block_shared_bytes =
      compiled.sharedSizeBytes + last_shape.shared_bytes;
  return cudaSuccess;
}

int64_t LaunchCount() {
  const std::lock_guard lock(mutex);
  return launch_count;
}

}  // namespace tf_roi::cuda
