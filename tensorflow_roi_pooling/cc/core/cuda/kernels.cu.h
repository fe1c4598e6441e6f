// The CUDA kernels, as the table in dispatch.cu.cc sees them.
//
// A `CanRun` function says only whether its kernel gives the right result for a
// call, never whether it is fast. The other function launches the kernel.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_KERNELS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_KERNELS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

namespace tf_roi::cuda {

bool CanRunSensitiveForward(const Job& job);
cudaError_t SensitiveForward(const Job& job);

bool CanRunLargeBinForward(const Job& job);
cudaError_t LargeBinForward(const Job& job);

bool CanRunOneSampleForward(const Job& job);
cudaError_t OneSampleForward(const Job& job);

bool CanRunMeanForward(const Job& job);
cudaError_t MeanForward(const Job& job);

bool CanRunStagedPoolForward(const Job& job);
cudaError_t StagedPoolForward(const Job& job);

bool CanRunPoolForward(const Job& job);
cudaError_t PoolForward(const Job& job);

bool CanRunDirectForward(const Job& job);
cudaError_t DirectForward(const Job& job);

bool CanRunFewChannelBackward(const Job& job);
cudaError_t FewChannelBackward(const Job& job);

bool CanRunProductBackward(const Job& job);
cudaError_t ProductBackward(const Job& job);

bool CanRunGatherBackward(const Job& job);
cudaError_t GatherBackward(const Job& job);

bool CanRunBoxBackward(const Job& job);
cudaError_t BoxBackward(const Job& job);

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_KERNELS_CU_H_
