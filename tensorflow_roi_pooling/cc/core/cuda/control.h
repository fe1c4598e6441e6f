// Lets a test or a benchmark steer the choice of CUDA kernels, for the whole
// process. Only a core that was built with CUDA has these functions.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_CONTROL_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_CONTROL_H_

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

#ifdef __cplusplus
extern "C" {
#endif

// All that the kernels ask about a GPU.
typedef struct TfRoiGpuLimits {
  int32_t processors;
  int32_t block_shared_bytes;
  int32_t processor_shared_bytes;
} TfRoiGpuLimits;

typedef struct TfRoiCudaControl {
  // Indices of kernels, or -1. A call that the forced kernel cannot run fails,
  // unless it is of another pass. The skipped kernel is never preferred.
  int32_t forced, skipped;
  // Each that is positive lowers the GPU's own.
  TfRoiGpuLimits limits;
} TfRoiCudaControl;

typedef struct TfRoiCudaLaunch {
  int32_t kernel;  // Its index, or -1 if none has run.
  int32_t block_threads;
  int32_t block_registers;
  int32_t block_shared_bytes;
} TfRoiCudaLaunch;

// The name of a kernel, or null past the last.
TF_ROI_EXPORT const char* tf_roi_cuda_kernel_name(int32_t index);

TF_ROI_EXPORT void tf_roi_cuda_set_control(const TfRoiCudaControl* control);

// Describes the kernel that ran last. Returns a TfRoiCode.
TF_ROI_EXPORT int tf_roi_cuda_last_launch(TfRoiCudaLaunch* launch);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_CONTROL_H_
