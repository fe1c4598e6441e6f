// What each method and each box format is. python/methods.py has the same
// tables.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_METHODS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_METHODS_H_

#include <cstdint>

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

namespace tf_roi {

// Which cells a bin reads.
enum class Grid : int32_t {
  kCells,           // A rectangle of whole cells.
  kSamples,         // Bilinear samples along the map's axes.
  kRotatedSamples,  // Bilinear samples along the box's axes.
  kPoints,          // Evenly spaced samples along the map's, with a Border.
  kAreas,           // The whole bilinear surface, which is 0 off the map.
};

// What a sample of Grid::kPoints gives past the centres of the outermost cells.
enum class Border : int32_t {
  kCut,     // The extrapolation value.
  kFade,    // A blend with cells off the map, which hold that value.
  kExtend,  // The line through the first two cells, or else the last cell.
};

struct Method {
  enum Trait {
    kPyramid = 1,            // Several maps, finest first, and so levels.
    kPositionSensitive = 2,  // Each bin has channels of its own.
    kAlwaysAligned = 4,
    kBoxGradients = 8,    // When it takes a mean.
    kAlwaysMaximum = 16,  // The others take a mean, unless max_mode is set.
    kSeveralMaps = 32,    // Of any sizes. A box with no level takes the first.
    kNormalized = 64,     // 0 and 1 are the centres of its map's outer cells.
    kExactLevels = 128,   // No margin for a size that just misses a level.
    kVolume = 256,        // The map and the output have a depth.
  };

  const char* name;  // Of its Python function.
  Grid grid;
  int traits;
  Border border = Border::kCut;

  constexpr bool has(Trait trait) const { return (traits & trait) != 0; }
  constexpr int axes() const { return has(kVolume) ? 3 : 2; }
  constexpr bool has_levels() const {
    return has(kPyramid) || has(kSeveralMaps);
  }
  constexpr bool is_maximum(const TfRoiOptions& options) const {
    return has(kAlwaysMaximum) || options.max_mode != 0;
  }
};

// In the order of TfRoiMethod.
inline constexpr Method kMethods[] = {
    {"roi_pooling", Grid::kCells, Method::kAlwaysMaximum},
    {"roi_align", Grid::kSamples, Method::kBoxGradients},
    {"multilevel_roi_align", Grid::kSamples,
     Method::kPyramid | Method::kBoxGradients},
    {"roi_align_rotated", Grid::kRotatedSamples, 0},
    {"ps_roi_pooling", Grid::kCells, Method::kPositionSensitive},
    {"ps_roi_align", Grid::kSamples,
     Method::kPositionSensitive | Method::kAlwaysAligned},
    {"crop_and_resize", Grid::kPoints,
     Method::kSeveralMaps | Method::kNormalized | Method::kBoxGradients,
     Border::kCut},
    {"object_detection.multilevel_roi_align", Grid::kPoints,
     Method::kSeveralMaps | Method::kNormalized | Method::kBoxGradients,
     Border::kFade},
    {"model_garden.multilevel_crop_and_resize", Grid::kPoints,
     Method::kPyramid | Method::kExactLevels | Method::kBoxGradients,
     Border::kExtend},
    {"precise_roi_pooling", Grid::kAreas, Method::kBoxGradients},
    {"roi_align_3d", Grid::kSamples, Method::kVolume | Method::kBoxGradients},
    {"crop_and_resize_3d", Grid::kPoints,
     Method::kVolume | Method::kNormalized | Method::kBoxGradients,
     Border::kCut},
};

// What the two pairs of numbers in an upright box are.
enum class BoxLayout : uint8_t { kCorners, kCornerAndSize, kCenterAndSize };

struct BoxFormat {
  const char* name;
  BoxLayout layout;
  bool y_first;  // Before x, and so after any z.
  bool relative;
  int axes = 2;
};

// In the order of TfRoiBoxFormat.
inline constexpr BoxFormat kBoxFormats[] = {
    {"xyxy", BoxLayout::kCorners, false, false},
    {"yxyx", BoxLayout::kCorners, true, false},
    {"xywh", BoxLayout::kCornerAndSize, false, false},
    {"center_xywh", BoxLayout::kCenterAndSize, false, false},
    {"rel_xyxy", BoxLayout::kCorners, false, true},
    {"rel_yxyx", BoxLayout::kCorners, true, true},
    {"center_yxhw", BoxLayout::kCenterAndSize, true, false},
    {"rel_xywh", BoxLayout::kCornerAndSize, false, true},
    {"rel_center_xywh", BoxLayout::kCenterAndSize, false, true},
    {"xyzxyz", BoxLayout::kCorners, false, false, 3},
    {"zyxzyx", BoxLayout::kCorners, true, false, 3},
};

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_METHODS_H_
