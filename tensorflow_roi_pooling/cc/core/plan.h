// A validated problem, in the form that the CPU and CUDA kernels read.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_PLAN_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_PLAN_H_

#include <cstdint>

#include "tensorflow_roi_pooling/cc/core/methods.h"
#include "tensorflow_roi_pooling/cc/core/roi_core.h"
#include "tensorflow_roi_pooling/cc/core/status.h"

#ifdef __CUDACC__
#define TF_ROI_SHARED __host__ __device__ __forceinline__
#else
#define TF_ROI_SHARED inline __attribute__((always_inline))
#endif

// Before a short loop that nvcc would unroll at a great cost in code.
#ifdef __CUDA_ARCH__
#define TF_ROI_NO_UNROLL _Pragma("unroll 1")
#else
#define TF_ROI_NO_UNROLL
#endif

namespace tf_roi {

// Cells per unit of the boxes.
struct Scale {
  float y, x;
};

// What only Grid::kPoints has.
struct PointRule {
  Border border;
  bool nearest;
  bool align_corners;
  // Whether a step is the box's length times cells per step. TensorFlow rounds
  // so in the gradient to the boxes alone, which decides the points that have a
  // slope there.
  bool divides_first;
  float sample_offset;
  float extrapolation_value;
  int32_t samples_y, samples_x;  // Per bin.
  // The part of each map that boxes read. Only Border::kExtend leaves some out.
  int32_t heights[TF_ROI_MAX_MAPS], widths[TF_ROI_MAX_MAPS];
};

// Kernels never look at the method. They see it as a grid, a reduction (mean
// or maximum) and a channel mapping.
//
// A volume lies in memory as a map whose rows are those of each slice in turn,
// and so does its output. "Row" means one of those wherever a volume is served.
struct Plan {
  Grid grid;
  bool maximum;
  bool position_sensitive;
  bool aligned;
  bool clockwise;
  bool is_volume;
  int32_t bins_z, bins_y, bins_x;  // Outside a volume, bins_z and depth are 1.
  int32_t sampling_ratio;  // 0 is adaptive. The larger, if the axes differ.
  int32_t sample_code_shift;

  int32_t num_maps;
  int32_t batch;
  int32_t channels, output_channels;
  int32_t depth;
  int32_t heights[TF_ROI_MAX_MAPS], widths[TF_ROI_MAX_MAPS];
  Scale scales[TF_ROI_MAX_MAPS];
  float scale_z;
  // A box takes the last map whose threshold the root of its area reaches. With
  // TF_ROI_LEVEL_BY_IMAGE_SIZE that root is in units of 224 pixels.
  float level_thresholds[TF_ROI_MAX_MAPS];

  int32_t num_boxes;
  int32_t boxes_per_image;
  BoxLayout box_layout;
  bool y_first;
  int32_t box_columns;
  int32_t index_source;
  int32_t level_source;
  const float* boxes;
  const void* box_indices;
  const uint8_t* box_mask;
  const void* levels;

  PointRule points;

  TF_ROI_SHARED int32_t bin_rows() const { return bins_z * bins_y; }
  TF_ROI_SHARED int32_t bins() const { return bin_rows() * bins_x; }
  TF_ROI_SHARED int32_t rows(int32_t map) const { return depth * heights[map]; }

  // The cells in one image of a map.
  TF_ROI_SHARED int64_t cells(int32_t map) const {
    return int64_t{rows(map)} * widths[map];
  }

  // The offset of a slice in a map, in elements. They count on through the
  // batch, so outside a volume a slice is an image.
  TF_ROI_SHARED int64_t SliceOffset(int32_t map, int32_t slice) const {
    return int64_t{slice} * heights[map] * widths[map] * channels;
  }
  TF_ROI_SHARED int64_t ImageOffset(int32_t map, int32_t image) const {
    return SliceOffset(map, image * depth);
  }

  // The offset of a bin in the output, in elements.
  TF_ROI_SHARED int64_t BinOffset(int32_t box, int32_t i, int32_t j) const {
    return (int64_t{box} * bins() + (i * bins_x + j)) * output_channels;
  }

  // Output channel c of bin (i, j) reads map channel
  // FirstChannel(i, j) + c * channel_step().
  TF_ROI_SHARED int32_t FirstChannel(int32_t i, int32_t j) const {
    return position_sensitive ? i * bins_x + j : 0;
  }
  TF_ROI_SHARED int32_t channel_step() const {
    return position_sensitive ? bins() : 1;
  }
};

// The name of the op's Python function, for messages.
const char* MethodName(int32_t method);

int CheckOptions(const TfRoiOptions& options, const Reporter& reporter);

// Validates `problem` and fills `plan`. No size derived from a plan overflows.
int MakePlan(const TfRoiProblem& problem, const Reporter& reporter, Plan* plan);

// Checks that the plan is a maximum whose winners fit `winner_type`.
int CheckWinners(const Plan& plan, int32_t winner_type,
                 const Reporter& reporter);

// Checks the values of boxes in host memory.
int CheckBoxes(const Plan& plan, bool require_finite, const Reporter& reporter);

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_PLAN_H_
