// Chooses the CUDA kernel for a call, and turns CUDA's errors into messages.

#include "tensorflow_roi_pooling/cc/core/cuda/passes.cu.h"

#include <atomic>

namespace tf_roi::cuda {
namespace {

std::atomic<int64_t> launch_count{0};

bool IsAligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % 16 == 0;
}

cudaError_t DescribeGpu(Call* call) {
  int device = 0;
  TF_ROI_RETURN_IF_FAILED(cudaGetDevice(&device));
  TF_ROI_RETURN_IF_FAILED(cudaDeviceGetAttribute(
      &call->gpu.processors, cudaDevAttrMultiProcessorCount, device));
  return cudaDeviceGetAttribute(
      &call->gpu.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device);
}

cudaError_t Dispatch(Call call) {
  TF_ROI_RETURN_IF_FAILED(DescribeGpu(&call));
  if (call.pass == Pass::kBackward) {
    if (SuitsScatterBackward(call)) return ScatterBackward(call);
    if (SuitsNarrowBackward(call)) return NarrowBackward(call);
    return SuitsProductBackward(call) ? ProductBackward(call) : Backward(call);
  }
  if (call.pass == Pass::kBoxBackward) return BoxBackward(call);
  if (call.pass == Pass::kForward) {
    if (SuitsSensitiveForward(call)) return SensitiveForward(call);
    if (SuitsMeanForward(call)) return MeanForward(call);
    if (SuitsStagedPoolForward(call)) return StagedPoolForward(call);
    if (SuitsPoolForward(call)) return PoolForward(call);
  }
  return DirectForward(call);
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

}  // namespace

bool AllowsWidePacks(const Call& call) {
  const Plan& plan = call.plan;
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    if (!IsAligned(call.maps[map]) || !IsAligned(call.grad_maps[map])) {
      return false;
    }
  }
  return !plan.position_sensitive &&
         int64_t{plan.channels} * ElementBytes(call.dtype) % 16 == 0 &&
         IsAligned(call.output) && IsAligned(call.grad_output) &&
         IsAligned(call.winners) && IsAligned(call.output_winners);
}

bool HasSmallImages(const Call& call) {
  for (int32_t map = 0; map < call.plan.num_maps; ++map) {
    if (call.plan.ImageOffset(map, 1) * ElementBytes(call.dtype) > INT32_MAX) {
      return false;
    }
  }
  return true;
}

void CountLaunch() { launch_count.fetch_add(1, std::memory_order_relaxed); }

int64_t LaunchCount() { return launch_count.load(); }

int Version() { return CUDART_VERSION; }

int Run(const Call& call, const Reporter& reporter) {
  if (call.pass == Pass::kBackward) {
    const int64_t needed = WorkspaceBytes(call.plan);
    TF_ROI_REQUIRE(reporter,
                   call.device.workspace_bytes >= needed &&
                       IsAligned(call.device.workspace),
                   "the workspace must be %lld aligned bytes, got %lld",
                   static_cast<long long>(needed),
                   static_cast<long long>(call.device.workspace_bytes));
  }
  const cudaError_t status = Dispatch(call);
  return status == cudaSuccess ? TF_ROI_OK : ReportFailure(status, reporter);
}

}  // namespace tf_roi::cuda
