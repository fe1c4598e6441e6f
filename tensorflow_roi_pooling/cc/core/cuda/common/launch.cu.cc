// Describes the GPU, launches kernels and counts them, and words failures.

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

#include <mutex>

namespace tf_roi::cuda {
namespace {

std::mutex mutex;
TfRoiCudaControl process_control = {-1, -1, {}};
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

TfRoiCudaControl ReadControl() {
  const std::lock_guard lock(mutex);
  return process_control;
}

cudaError_t DescribeGpu(const TfRoiGpuLimits& lower, TfRoiGpuLimits* gpu) {
  int device = 0;
  TF_ROI_RETURN_IF_FAILED(cudaGetDevice(&device));
  const auto read = [&](cudaDeviceAttr attribute,
                        int32_t TfRoiGpuLimits::* limit) {
    const cudaError_t status =
        cudaDeviceGetAttribute(&(gpu->*limit), attribute, device);
    if (lower.*limit > 0) gpu->*limit = Min(gpu->*limit, lower.*limit);
    return status;
  };
  TF_ROI_RETURN_IF_FAILED(
      read(cudaDevAttrMultiProcessorCount, &TfRoiGpuLimits::processors));
  TF_ROI_RETURN_IF_FAILED(read(cudaDevAttrMaxSharedMemoryPerBlockOptin,
                               &TfRoiGpuLimits::block_shared_bytes));
  return read(cudaDevAttrMaxSharedMemoryPerMultiprocessor,
              &TfRoiGpuLimits::processor_shared_bytes);
}

int CheckWorkspace(const TfRoiDevice& device, int64_t needed,
                   const Reporter& reporter) {
  TF_ROI_REQUIRE(
      reporter, device.workspace_bytes >= needed && IsAligned(device.workspace),
      "the workspace must be %" PRId64 " aligned bytes, got %" PRId64, needed,
      device.workspace_bytes);
  return TF_ROI_OK;
}

int ReportFailure(cudaError_t status, const Reporter& reporter) {
  if (status == cudaErrorInsufficientDriver ||
      status == cudaErrorUnsupportedPtxVersion) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return reporter.Fail(TF_ROI_DEVICE_ERROR,
                         "the kernels were built with CUDA %d.%d, and the "
                         "NVIDIA driver supports only CUDA %d.%d. Update the "
                         "driver, or build with an older toolkit",
                         Version() / 1000, Version() % 1000 / 10, driver / 1000,
                         driver % 1000 / 10);
  }
  return reporter.Fail(
      status == cudaErrorMemoryAllocation ? TF_ROI_OUT_OF_MEMORY
                                          : TF_ROI_DEVICE_ERROR,
      "a CUDA kernel failed to launch: %s%s", cudaGetErrorString(status),
      status == cudaErrorNoKernelImageForDevice
          ? ". Give this GPU's architecture to configure.sh, and build again"
          : "");
}

cudaError_t LaunchRecorded(const void* kernel, const Shape& shape,
                           const TfRoiDevice& device, const TfRoiGpuLimits& gpu,
                           void** arguments) {
  // As a GPU would whose limit this is.
  if (shape.shared_bytes > size_t(gpu.block_shared_bytes))
    return cudaErrorInvalidValue;
  TF_ROI_RETURN_IF_FAILED(cudaLaunchKernel(
      kernel, shape.grid, shape.block, arguments, shape.shared_bytes,
      static_cast<cudaStream_t>(device.stream)));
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

void tf_roi_cuda_set_control(const TfRoiCudaControl* control) {
  const std::lock_guard lock(tf_roi::cuda::mutex);
  tf_roi::cuda::process_control = *control;
}
