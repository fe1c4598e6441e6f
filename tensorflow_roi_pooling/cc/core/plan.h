// A checked problem, in the form that the CPU and CUDA kernels read.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_PLAN_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_PLAN_H_

#include <cstdint>

#include "tensorflow_roi_pooling/cc/core/ranges.h"
#include "tensorflow_roi_pooling/cc/core/roi_core.h"
#include "tensorflow_roi_pooling/cc/core/status.h"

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
  // Method::slopes_divide_first, in the pass that it rules.
  bool divides_first;
  float sample_offset;
  float extrapolation_value;
  int32_t samples_y, samples_x;  // Per bin.
};

// Kernels never look at the method. They see a grid, a reduction (mean or
// maximum) and a channel mapping.
//
// A volume is a stack of planes. It lies in memory as a map whose rows are
// those of each plane in turn, and so does its output. "Row" means one of those
// wherever a volume is served.
struct Plan {
  int32_t pass, dtype, winner_type;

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
  // The part of each map that boxes read: see Method::extent.
  int32_t read_heights[TF_ROI_MAX_MAPS], read_widths[TF_ROI_MAX_MAPS];
  Scale scales[TF_ROI_MAX_MAPS];
  float scale_z;
  // A box takes the last map whose threshold the root of its area reaches. With
  // TfRoiBoxes::image_size, that root is in units of the canonical size.
  float level_thresholds[TF_ROI_MAX_MAPS];

  int32_t num_boxes;
  int32_t boxes_per_image;
  Layout box_layout;
  bool y_first;
  int32_t box_columns;  // With any index column.
  int32_t index_source;
  int32_t level_source;
  TfRoiBoxes boxes;  // Set for each run.

  PointRule points;

  // As ResolveOptions left them. A grid may read an option straight from here.
  TfRoiOptions options;

  TF_ROI_SHARED bool has_bytes() const { return dtype >= TF_ROI_UINT8; }
  TF_ROI_SHARED bool narrow_winners() const {
    return winner_type == TF_ROI_WINNERS_UINT16;
  }
  TF_ROI_SHARED int32_t bin_rows() const { return bins_z * bins_y; }
  TF_ROI_SHARED int32_t bins() const { return bin_rows() * bins_x; }
  TF_ROI_SHARED int32_t rows(int32_t map) const { return depth * heights[map]; }
  TF_ROI_SHARED int64_t outputs() const { return BinOffset(num_boxes, 0, 0); }

  // The cells in one image of a map.
  TF_ROI_SHARED int64_t cells(int32_t map) const {
    return int64_t{rows(map)} * widths[map];
  }

  // The offset of a plane in a map, in elements. Planes count on through the
  // batch, so outside a volume a plane is an image.
  TF_ROI_SHARED int64_t PlaneOffset(int32_t map, int32_t plane) const {
    return int64_t{plane} * heights[map] * widths[map] * channels;
  }
  TF_ROI_SHARED int64_t ImageOffset(int32_t map, int32_t image) const {
    return PlaneOffset(map, image * depth);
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

// Checks `problem`, and fills a zeroed `plan`. No size derived from a plan
// overflows.
int MakePlan(TfRoiProblem problem, const Reporter& reporter, Plan* plan);

// Two steps of MakePlan. The first checks the options, and resets those that
// the method does not have. The second sets each map's scales and threshold.
int ResolveOptions(const Reporter& reporter, TfRoiOptions* options);
int PlanLevels(const TfRoiOptions& options, const Reporter& reporter,
               Plan* plan);

// Checks the values of boxes in host memory.
int CheckBoxes(const Plan& plan, bool require_finite, const Reporter& reporter);

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_PLAN_H_
