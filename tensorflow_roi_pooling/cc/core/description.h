// Written by `make generate` from python/limits.py, methods.py and spec.py,
// which say what each name means. Edit those.
// clang-format off

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_DESCRIPTION_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_DESCRIPTION_H_

#include <stdint.h>

#define TF_ROI_MAX_MAPS 8
#define TF_ROI_MAX_OUTPUT_SIZE 4096
#define TF_ROI_MAX_CROP_SIZE 16384
#define TF_ROI_MAX_BINS 268435456
#define TF_ROI_MAX_SAMPLING_RATIO 256
#define TF_ROI_MAX_MAP_SIDE 16777216
#define TF_ROI_MAX_COUNT 2147418112
#define TF_ROI_MAX_ELEMENTS 72057594037927936
#define TF_ROI_MAX_UINT16_CELLS 65535

enum TfRoiMethod { TF_ROI_POOLING, TF_ROI_ALIGN, TF_ROI_MULTILEVEL_ALIGN, TF_ROI_ALIGN_ROTATED, TF_ROI_PS_POOLING, TF_ROI_PS_ALIGN, TF_ROI_CROP_AND_RESIZE, TF_ROI_OBJECT_DETECTION_MULTILEVEL_ALIGN, TF_ROI_MODEL_GARDEN_MULTILEVEL_CROP_AND_RESIZE, TF_ROI_PRECISE_POOLING, TF_ROI_ALIGN_3D, TF_ROI_CROP_AND_RESIZE_3D, TF_ROI_MATTERPORT_PYRAMID_ALIGN, TF_ROI_MULTILEVEL_POOLING, TF_ROI_MULTILEVEL_ALIGN_ROTATED };
enum TfRoiBoxFormat { TF_ROI_XYXY, TF_ROI_YXYX, TF_ROI_XYWH, TF_ROI_CENTER_XYWH, TF_ROI_REL_XYXY, TF_ROI_REL_YXYX, TF_ROI_CENTER_YXHW, TF_ROI_REL_XYWH, TF_ROI_REL_CENTER_XYWH, TF_ROI_XYZXYZ, TF_ROI_ZYXZYX };
enum TfRoiMode { TF_ROI_AVG, TF_ROI_MAX };

typedef struct TfRoiFloats {
  int32_t size;
  float values[TF_ROI_MAX_MAPS];
} TfRoiFloats;

typedef struct TfRoiOptions {
  int32_t method;
  int32_t output_height;
  int32_t output_width;
  int32_t box_format;
  float spatial_scale;
  int32_t sampling_ratio;
  uint8_t aligned;
  int32_t mode;
  uint8_t clockwise;
  int32_t finest_stride;
  float canonical_size;
  int32_t canonical_level;
  uint8_t box_gradients;
  float spatial_scale_x;
  TfRoiFloats strides;
  uint8_t nearest;
  float extrapolation_value;
  uint8_t align_corners;
  float sample_offset;
  int32_t sampling_ratio_x;
  int32_t output_depth;
  float spatial_scale_z;
} TfRoiOptions;

// For REGISTER_OP.
#define TF_ROI_OPTION_ATTRIBUTES \
  .Attr("method: string") \
  .Attr("output_height: int") \
  .Attr("output_width: int") \
  .Attr("box_format: string = 'xyxy'") \
  .Attr("spatial_scale: float = 1.0") \
  .Attr("sampling_ratio: int = 0") \
  .Attr("aligned: bool = true") \
  .Attr("mode: string = 'avg'") \
  .Attr("clockwise: bool = false") \
  .Attr("finest_stride: int = 1") \
  .Attr("canonical_size: float = 224.0") \
  .Attr("canonical_level: int = 4") \
  .Attr("box_gradients: bool = false") \
  .Attr("spatial_scale_x: float = 0.0") \
  .Attr("strides: list(float) = []") \
  .Attr("nearest: bool = false") \
  .Attr("extrapolation_value: float = 0.0") \
  .Attr("align_corners: bool = false") \
  .Attr("sample_offset: float = 0.5") \
  .Attr("sampling_ratio_x: int = 0") \
  .Attr("output_depth: int = 0") \
  .Attr("spatial_scale_z: float = 0.0")

#ifdef __cplusplus
namespace tf_roi {

enum class Grid : uint8_t { kCells, kSamples, kRotatedSamples, kPoints, kAreas };
enum class Border : uint8_t { kCut, kFade, kExtend };
enum class Levels : uint8_t { kOneMap, kFirst, kBySize, kByExactSize, kBySizeInImage };
enum class Extent : uint8_t { kWhole, kHalved };
enum class Layout : uint8_t { kCorners, kCornerAndSize, kCenterAndSize };
enum class Real : uint8_t { kFinite, kPositive, kPositiveOrZero };

// A bit for each option.
namespace option {
inline constexpr uint64_t kMethod = uint64_t{1} << 0;
inline constexpr uint64_t kOutputHeight = uint64_t{1} << 1;
inline constexpr uint64_t kOutputWidth = uint64_t{1} << 2;
inline constexpr uint64_t kBoxFormat = uint64_t{1} << 3;
inline constexpr uint64_t kSpatialScale = uint64_t{1} << 4;
inline constexpr uint64_t kSamplingRatio = uint64_t{1} << 5;
inline constexpr uint64_t kAligned = uint64_t{1} << 6;
inline constexpr uint64_t kMode = uint64_t{1} << 7;
inline constexpr uint64_t kClockwise = uint64_t{1} << 8;
inline constexpr uint64_t kFinestStride = uint64_t{1} << 9;
inline constexpr uint64_t kCanonicalSize = uint64_t{1} << 10;
inline constexpr uint64_t kCanonicalLevel = uint64_t{1} << 11;
inline constexpr uint64_t kBoxGradients = uint64_t{1} << 12;
inline constexpr uint64_t kSpatialScaleX = uint64_t{1} << 13;
inline constexpr uint64_t kStrides = uint64_t{1} << 14;
inline constexpr uint64_t kNearest = uint64_t{1} << 15;
inline constexpr uint64_t kExtrapolationValue = uint64_t{1} << 16;
inline constexpr uint64_t kAlignCorners = uint64_t{1} << 17;
inline constexpr uint64_t kSampleOffset = uint64_t{1} << 18;
inline constexpr uint64_t kSamplingRatioX = uint64_t{1} << 19;
inline constexpr uint64_t kOutputDepth = uint64_t{1} << 20;
inline constexpr uint64_t kSpatialScaleZ = uint64_t{1} << 21;
}  // namespace option

struct Method {
  Grid grid;
  uint64_t options;
  Levels levels;
  int axes;
  bool always_maximum;
  bool position_sensitive;
  bool normalized;
  bool reads_bytes;
  Border border;
  Extent extent;
  bool always_aligns_corners;
  bool slopes_divide_first;
  bool pyramid;
  int max_size;
  int columns;
};

inline constexpr Method kMethods[] = {
  // roi_pooling
  {Grid::kCells, option::kSpatialScale, Levels::kOneMap, 2, true, false, false, false, Border::kCut, Extent::kWhole, false, false, false, 4096, 4},
  // roi_align
  {Grid::kSamples, option::kSpatialScale | option::kSamplingRatio | option::kAligned | option::kMode | option::kBoxGradients, Levels::kOneMap, 2, false, false, false, true, Border::kCut, Extent::kWhole, false, false, false, 4096, 4},
  // multilevel_roi_align
  {Grid::kSamples, option::kStrides | option::kCanonicalSize | option::kCanonicalLevel | option::kSamplingRatio | option::kAligned | option::kMode | option::kBoxGradients, Levels::kBySize, 2, false, false, false, false, Border::kCut, Extent::kWhole, false, false, true, 4096, 4},
  // roi_align_rotated
  {Grid::kRotatedSamples, option::kSpatialScale | option::kSamplingRatio | option::kAligned | option::kClockwise, Levels::kOneMap, 2, false, false, false, false, Border::kCut, Extent::kWhole, false, false, false, 4096, 5},
  // ps_roi_pooling
  {Grid::kCells, option::kSpatialScale, Levels::kOneMap, 2, false, true, false, false, Border::kCut, Extent::kWhole, false, false, false, 4096, 4},
  // ps_roi_align
  {Grid::kSamples, option::kSpatialScale | option::kSamplingRatio, Levels::kOneMap, 2, false, true, false, false, Border::kCut, Extent::kWhole, false, false, false, 4096, 4},
  // crop_and_resize
  {Grid::kPoints, option::kNearest | option::kExtrapolationValue | option::kBoxGradients, Levels::kFirst, 2, false, false, true, true, Border::kCut, Extent::kWhole, true, true, false, 16384, 4},
  // object_detection.multilevel_roi_align
  {Grid::kPoints, option::kSamplingRatio | option::kSamplingRatioX | option::kAlignCorners | option::kExtrapolationValue | option::kBoxGradients, Levels::kFirst, 2, false, false, true, true, Border::kFade, Extent::kWhole, false, false, false, 16384, 4},
  // model_garden.multilevel_crop_and_resize
  {Grid::kPoints, option::kStrides | option::kSampleOffset | option::kBoxGradients, Levels::kByExactSize, 2, false, false, false, true, Border::kExtend, Extent::kHalved, false, false, true, 16384, 4},
  // precise_roi_pooling
  {Grid::kAreas, option::kSpatialScale | option::kBoxGradients, Levels::kOneMap, 2, false, false, false, false, Border::kCut, Extent::kWhole, false, false, false, 4096, 4},
  // roi_align_3d
  {Grid::kSamples, option::kSpatialScale | option::kSamplingRatio | option::kAligned | option::kBoxGradients, Levels::kOneMap, 3, false, false, false, false, Border::kCut, Extent::kWhole, false, false, false, 4096, 6},
  // crop_and_resize_3d
  {Grid::kPoints, option::kNearest | option::kExtrapolationValue | option::kBoxGradients, Levels::kOneMap, 3, false, false, true, true, Border::kCut, Extent::kWhole, true, true, false, 16384, 6},
  // matterport.pyramid_roi_align
  {Grid::kPoints, 0, Levels::kBySizeInImage, 2, false, false, true, true, Border::kCut, Extent::kWhole, true, true, false, 16384, 4},
  // multilevel_roi_pooling
  {Grid::kCells, option::kStrides | option::kCanonicalSize | option::kCanonicalLevel, Levels::kBySize, 2, true, false, false, false, Border::kCut, Extent::kWhole, false, false, true, 4096, 4},
  // multilevel_roi_align_rotated
  {Grid::kRotatedSamples, option::kStrides | option::kCanonicalSize | option::kCanonicalLevel | option::kSamplingRatio | option::kAligned | option::kClockwise, Levels::kBySize, 2, false, false, false, false, Border::kCut, Extent::kWhole, false, false, true, 4096, 5},
};

struct BoxFormat {
  Layout layout;
  bool y_first;
  bool relative;
  int axes;
};

inline constexpr BoxFormat kBoxFormats[] = {
  // xyxy
  {Layout::kCorners, false, false, 2},
  // yxyx
  {Layout::kCorners, true, false, 2},
  // xywh
  {Layout::kCornerAndSize, false, false, 2},
  // center_xywh
  {Layout::kCenterAndSize, false, false, 2},
  // rel_xyxy
  {Layout::kCorners, false, true, 2},
  // rel_yxyx
  {Layout::kCorners, true, true, 2},
  // center_yxhw
  {Layout::kCenterAndSize, true, false, 2},
  // rel_xywh
  {Layout::kCornerAndSize, false, true, 2},
  // rel_center_xywh
  {Layout::kCenterAndSize, false, true, 2},
  // xyzxyz
  {Layout::kCorners, false, false, 3},
  // zyxzyx
  {Layout::kCorners, true, false, 3},
};

inline constexpr TfRoiOptions kDefaultOptions = {{}, {}, {}, TF_ROI_XYXY, 1.0, 0, true, TF_ROI_AVG, false, 1, 224.0, 4, false, 0.0, {}, false, 0.0, false, 0.5, 0, 0, 0.0};
inline constexpr uint64_t kListedOptions = option::kAlignCorners | option::kAligned | option::kBoxGradients | option::kCanonicalLevel | option::kCanonicalSize | option::kClockwise | option::kExtrapolationValue | option::kMode | option::kNearest | option::kSampleOffset | option::kSamplingRatio | option::kSamplingRatioX | option::kSpatialScale | option::kStrides;

struct Unlimited {};
struct Between { int32_t low, high; };
struct OneOf { const char* const* names; int32_t count; };

inline constexpr const char* kMethodNames[] = {"roi_pooling", "roi_align", "multilevel_roi_align", "roi_align_rotated", "ps_roi_pooling", "ps_roi_align", "crop_and_resize", "object_detection.multilevel_roi_align", "model_garden.multilevel_crop_and_resize", "precise_roi_pooling", "roi_align_3d", "crop_and_resize_3d", "matterport.pyramid_roi_align", "multilevel_roi_pooling", "multilevel_roi_align_rotated"};
inline constexpr const char* kBoxFormatNames[] = {"xyxy", "yxyx", "xywh", "center_xywh", "rel_xyxy", "rel_yxyx", "center_yxhw", "rel_xywh", "rel_center_xywh", "xyzxyz", "zyxzyx"};
inline constexpr const char* kModeNames[] = {"avg", "max"};

// Calls visit(bit, name, field, limit) for each option until one gives true.
template <class Visit>
bool AnyOption(Visit visit) {
  return
    visit(option::kMethod, "method", &TfRoiOptions::method, OneOf{kMethodNames, 15}) ||
    visit(option::kOutputHeight, "output_height", &TfRoiOptions::output_height, Unlimited{}) ||
    visit(option::kOutputWidth, "output_width", &TfRoiOptions::output_width, Unlimited{}) ||
    visit(option::kBoxFormat, "box_format", &TfRoiOptions::box_format, OneOf{kBoxFormatNames, 11}) ||
    visit(option::kSpatialScale, "spatial_scale", &TfRoiOptions::spatial_scale, Real::kPositive) ||
    visit(option::kSamplingRatio, "sampling_ratio", &TfRoiOptions::sampling_ratio, Between{-1, 256}) ||
    visit(option::kAligned, "aligned", &TfRoiOptions::aligned, Unlimited{}) ||
    visit(option::kMode, "mode", &TfRoiOptions::mode, OneOf{kModeNames, 2}) ||
    visit(option::kClockwise, "clockwise", &TfRoiOptions::clockwise, Unlimited{}) ||
    visit(option::kFinestStride, "finest_stride", &TfRoiOptions::finest_stride, Unlimited{}) ||
    visit(option::kCanonicalSize, "canonical_size", &TfRoiOptions::canonical_size, Real::kPositive) ||
    visit(option::kCanonicalLevel, "canonical_level", &TfRoiOptions::canonical_level, Between{-64, 64}) ||
    visit(option::kBoxGradients, "box_gradients", &TfRoiOptions::box_gradients, Unlimited{}) ||
    visit(option::kSpatialScaleX, "spatial_scale_x", &TfRoiOptions::spatial_scale_x, Real::kPositiveOrZero) ||
    visit(option::kStrides, "strides", &TfRoiOptions::strides, Unlimited{}) ||
    visit(option::kNearest, "nearest", &TfRoiOptions::nearest, Unlimited{}) ||
    visit(option::kExtrapolationValue, "extrapolation_value", &TfRoiOptions::extrapolation_value, Unlimited{}) ||
    visit(option::kAlignCorners, "align_corners", &TfRoiOptions::align_corners, Unlimited{}) ||
    visit(option::kSampleOffset, "sample_offset", &TfRoiOptions::sample_offset, Real::kFinite) ||
    visit(option::kSamplingRatioX, "sampling_ratio_x", &TfRoiOptions::sampling_ratio_x, Between{0, 256}) ||
    visit(option::kOutputDepth, "output_depth", &TfRoiOptions::output_depth, Unlimited{}) ||
    visit(option::kSpatialScaleZ, "spatial_scale_z", &TfRoiOptions::spatial_scale_z, Real::kPositiveOrZero);
}

}  // namespace tf_roi
#endif

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_DESCRIPTION_H_
