// The CUDA kernels, as the table in dispatch.cu.cc sees them.
//
// A `CanRun` function says only whether its kernel gives the right result for a
// call, never whether it is fast. The other function launches the kernel.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_KERNELS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_KERNELS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

namespace tf_roi::cuda {

bool CanRunSensitiveForward(const Call& call);
cudaError_t SensitiveForward(const Call& call);

bool CanRunLargeBinForward(const Call& call);
cudaError_t LargeBinForward(const Call& call);

bool CanRunOneSampleForward(const Call& call);
cudaError_t OneSampleForward(const Call& call);

bool CanRunMeanForward(const Call& call);
cudaError_t MeanForward(const Call& call);

bool CanRunStagedPoolForward(const Call& call);
cudaError_t StagedPoolForward(const Call& call);

bool CanRunPoolForward(const Call& call);
cudaError_t PoolForward(const Call& call);

bool CanRunDirectForward(const Call& call);
cudaError_t DirectForward(const Call& call);

bool CanRunFewChannelBackward(const Call& call);
cudaError_t FewChannelBackward(const Call& call);

bool CanRunProductBackward(const Call& call);
cudaError_t ProductBackward(const Call& call);

bool CanRunGatherBackward(const Call& call);
cudaError_t GatherBackward(const Call& call);

bool CanRunBoxBackward(const Call& call);
cudaError_t BoxBackward(const Call& call);

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_KERNELS_CU_H_
