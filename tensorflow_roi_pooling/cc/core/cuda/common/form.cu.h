// The geometry that a kernel is compiled for, so that it holds no other's code.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_FORM_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_FORM_CU_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/primitives.cu.h"

namespace tf_roi::cuda {

template <Grid kFormGrid, bool kIsVolume = false>
struct Form {
  static constexpr Grid kGrid = kFormGrid;
  static constexpr bool kVolume = kIsVolume;

  // Samples and points share the kernels of a volume, which halves their code.
  TF_ROI_DEVICE static Grid grid(const Plan& plan) {
    return kVolume && plan.grid == Grid::kPoints ? Grid::kPoints : kGrid;
  }

  TF_ROI_DEVICE static Box ReadBox(const Plan& plan, int32_t row) {
    return tf_roi::ReadBox(plan, grid(plan), row, kVolume);
  }
};

using VolumeForm = Form<Grid::kSamples, true>;

// Returns run(Form{}) for a plan whose grid is neither cells nor rotated.
template <class Run>
cudaError_t ForUprightForm(const Plan& plan, Run run) {
  if (plan.is_volume) return run(VolumeForm{});
  if (plan.grid == Grid::kPoints) return run(Form<Grid::kPoints>{});
  if (plan.grid == Grid::kAreas) return run(Form<Grid::kAreas>{});
  return run(Form<Grid::kSamples>{});
}

// As ForUprightForm, for any grid but cells.
template <class Run>
cudaError_t ForBilinearForm(const Plan& plan, Run run) {
  if (plan.grid == Grid::kRotatedSamples)
    return run(Form<Grid::kRotatedSamples>{});
  return ForUprightForm(plan, run);
}

template <class Run>
cudaError_t ForAnyForm(const Plan& plan, Run run) {
  if (plan.grid == Grid::kCells) return run(Form<Grid::kCells>{});
  return ForBilinearForm(plan, run);
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_COMMON_FORM_CU_H_
