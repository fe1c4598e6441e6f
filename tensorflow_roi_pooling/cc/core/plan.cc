// The one validator of options, sizes and boxes. python/rules.py says the same
// of sizes for the portable path.

#include "tensorflow_roi_pooling/cc/core/plan.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cmath>
#include <cstring>
#include <iterator>

#include "tensorflow_roi_pooling/cc/core/geometry.h"
#include "tensorflow_roi_pooling/cc/core/sampling.h"

namespace tf_roi {
namespace {

constexpr int32_t kNumMethods = std::size(kMethods);

// float32 geometry cannot name the cells of a longer side.
constexpr int64_t kMaxMapSide = int64_t{1} << 24;
// Leaves kernels room to round a count up to a block in 32 bits.
constexpr int64_t kMaxCount = INT32_MAX - 65535;
// A volume's box may have as many bins as the largest crop.
constexpr int64_t kMaxBins = TF_ROI_MAX_CROP_SIZE * TF_ROI_MAX_CROP_SIZE;
// Leaves room to count a tensor's bytes, or even its bits, in an int64_t.
constexpr int64_t kMaxElements = int64_t{1} << 56;
// The least float32 whose logarithm matterport rounds up: just over sqrt(2).
constexpr float kPastHalfAnOctave = 0x1.6a09e8p0f;

int CheckRange(const char* name, int64_t value, int64_t low, int64_t high,
               const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, value >= low && value <= high,
                 "%s must be from %" PRId64 " to %" PRId64 ", got %" PRId64,
                 name, low, high, value);
  return TF_ROI_OK;
}

int CheckPositive(const char* name, float value, const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, IsFinite(value) && value > 0,
                 "%s must be finite and positive, got %g", name, value);
  return TF_ROI_OK;
}

// Sizes of 0 count as 1, so that partial products are safe too. The second is a
// depth, which only a volume shows.
int CheckElements(const char* name, bool is_volume,
                  const std::array<int64_t, 5>& shape,
                  const Reporter& reporter) {
  int64_t room = kMaxElements;
  for (int64_t size : shape) room /= std::max<int64_t>(size, 1);
  if (room > 0) return TF_ROI_OK;
  char depth[32] = "";
  if (is_volume) std::snprintf(depth, sizeof(depth), ", %" PRId64, shape[1]);
  return reporter.Fail(TF_ROI_INVALID_ARGUMENT,
                       "%s must have at most 2^56 elements, got [%" PRId64
                       "%s, %" PRId64 ", %" PRId64 ", %" PRId64 "]",
                       name, shape[0], depth, shape[2], shape[3], shape[4]);
}

// The least root of a box's area that reaches a map of `stride`. Comparing with
// it keeps log2, which devices round differently, out of the kernels.
float LevelThreshold(const TfRoiOptions& options, float stride) {
  const float level = static_cast<float>(std::log2(double{stride}));
  const auto from_bits = [](int32_t bits) {
    float value;
    std::memcpy(&value, &bits, sizeof(value));
    return value;
  };
  constexpr int32_t kInfinityBits = 0x7f800000;
  return from_bits(PartitionPoint(0, kInfinityBits, [&](int32_t bits) {
    const double ratio = from_bits(bits) / options.canonical_size;
    const float canonical = static_cast<float>(options.canonical_level);
    if (kMethods[options.method].has(Method::kExactLevels)) {
      const float octaves =
          static_cast<float>(std::log(ratio)) / static_cast<float>(M_LN2);
      return canonical + std::floor(octaves) < level;
    }
    const float octaves = static_cast<float>(std::log2(ratio));
    return (canonical + octaves) + 1e-6f < level;
  }));
}

// The bits that a sample's place in its bin takes along one axis.
int32_t SampleBits(const Plan& plan, const int32_t* sizes) {
  const int32_t samples =
      plan.sampling_ratio > 0
          ? plan.sampling_ratio
          : MaxSamplesAcross(*std::max_element(sizes, sizes + plan.num_maps));
  int32_t bits = 0;
  while ((1 << bits) < samples) ++bits;
  return bits;
}

// Whether the kernels have the plan's grid, reduction and channel mapping.
bool IsImplemented(const Plan& plan) {
  if (plan.is_volume) return IsPlainSampledMean(plan);
  switch (plan.grid) {
    case Grid::kCells:
      return plan.maximum != plan.position_sensitive;
    case Grid::kSamples:
      return !(plan.maximum && plan.position_sensitive);
    default:
      return !plan.maximum && !plan.position_sensitive;
  }
}

// Checks a pyramid's strides and the order of its maps, and sets its scales.
int PlanPyramid(const TfRoiOptions& options, const Reporter& reporter,
                Plan* plan) {
  for (int32_t map = 0; map < plan->num_maps; ++map) {
    const float stride = options.strides[map];
    TF_ROI_RETURN_IF_ERROR(CheckPositive("strides", stride, reporter));
    plan->scales[map] = {1.0f / stride, 1.0f / stride};
    if (map == 0) continue;
    TF_ROI_REQUIRE(reporter, stride > options.strides[map - 1],
                   "strides must increase, finest first, got %g after %g",
                   stride, options.strides[map - 1]);
    TF_ROI_REQUIRE(reporter,
                   plan->heights[map] <= plan->heights[map - 1] &&
                       plan->widths[map] <= plan->widths[map - 1],
                   "features must go from the finest map to the coarsest, got "
                   "one of %d x %d after one of %d x %d. "
                   "List them in that order, or give features and strides as "
                   "dicts with the same keys",
                   plan->heights[map], plan->widths[map],
                   plan->heights[map - 1], plan->widths[map - 1]);
    plan->level_thresholds[map] = LevelThreshold(options, stride);
  }
  return TF_ROI_OK;
}

// Outside a pyramid.
Scale ScaleOfMap(const TfRoiOptions& options, const Plan& plan, int32_t map) {
  const Scale size = {static_cast<float>(plan.heights[map]),
                      static_cast<float>(plan.widths[map])};
  if (kMethods[options.method].has(Method::kNormalized)) {
    return {size.y - 1, size.x - 1};
  }
  if (kBoxFormats[options.box_format].relative) return size;
  return {options.spatial_scale, options.spatial_scale_x != 0
                                     ? options.spatial_scale_x
                                     : options.spatial_scale};
}

float ScaleOfDepth(const TfRoiOptions& options, const Plan& plan) {
  if (kMethods[options.method].has(Method::kNormalized))
    return static_cast<float>(plan.depth - 1);
  return options.spatial_scale_z != 0 ? options.spatial_scale_z
                                      : options.spatial_scale;
}

// Model Garden takes each map to be half the one before, rounded down.
int32_t SizeRead(Border border, const int32_t* sizes, int32_t map) {
  if (border != Border::kExtend) return sizes[map];
  return std::min(std::max(sizes[0] >> map, 1), sizes[map]);
}

// Each option belongs to one border, and the others ignore it.
void PlanPoints(const TfRoiOptions& options, Plan* plan) {
  PointRule& rule = plan->points;
  rule.border = kMethods[options.method].border;
  const bool cuts = rule.border == Border::kCut;
  const bool fades = rule.border == Border::kFade;
  rule.nearest = cuts && options.nearest != 0;
  rule.align_corners = cuts || options.align_corners != 0;
  rule.sample_offset = options.sample_offset;
  rule.extrapolation_value = options.extrapolation_value;
  rule.samples_y = fades ? std::max(options.sampling_ratio, 1) : 1;
  rule.samples_x = fades && options.sampling_ratio_x > 0
                       ? options.sampling_ratio_x
                       : rule.samples_y;
  plan->sampling_ratio = std::max(rule.samples_y, rule.samples_x);
  plan->aligned = true;  // No box is stretched to a least size.
  for (int32_t map = 0; map < plan->num_maps; ++map) {
    rule.heights[map] = SizeRead(rule.border, plan->heights, map);
    rule.widths[map] = SizeRead(rule.border, plan->widths, map);
  }
}

int PlanMaps(const TfRoiProblem& problem, const Reporter& reporter,
             Plan* plan) {
  const TfRoiOptions& options = problem.options;
  const Method& method = kMethods[options.method];
  const int32_t max_maps = method.has_levels() ? TF_ROI_MAX_MAPS : 1;
  TF_ROI_REQUIRE(
      reporter, problem.num_maps >= 1 && problem.num_maps <= max_maps,
      "features must hold 1 to %d maps, got %d", max_maps, problem.num_maps);
  TF_ROI_RETURN_IF_ERROR(
      CheckRange("the batch size", problem.batch, 0, kMaxCount, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("the number of channels", problem.channels,
                                    0, kMaxCount, reporter));
  plan->num_maps = problem.num_maps;
  plan->batch = static_cast<int32_t>(problem.batch);
  plan->channels = static_cast<int32_t>(problem.channels);
  TF_ROI_REQUIRE(reporter, plan->channels % plan->channel_step() == 0,
                 "features must have a multiple of output height * width = %d "
                 "channels, got %d",
                 plan->bins(), plan->channels);
  plan->output_channels = plan->channels / plan->channel_step();

  const int64_t depth = plan->is_volume ? problem.depth : 1;
  TF_ROI_RETURN_IF_ERROR(
      CheckRange("the depth of features", depth, 0, kMaxMapSide, reporter));
  plan->depth = static_cast<int32_t>(depth);
  plan->scale_z = ScaleOfDepth(options, *plan);
  for (int32_t map = 0; map < plan->num_maps; ++map) {
    const int64_t height = problem.heights[map], width = problem.widths[map];
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("the height of features", height, 0, kMaxMapSide, reporter));
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("the width of features", width, 0, kMaxMapSide, reporter));
    TF_ROI_RETURN_IF_ERROR(CheckElements(
        "features", plan->is_volume,
        {problem.batch, depth, height, width, problem.channels}, reporter));
    if (plan->is_volume) {
      TF_ROI_RETURN_IF_ERROR(CheckRange(
          "batch x depth x height of features",
          Max<int64_t>(problem.batch, 1) * depth * Max<int64_t>(height, 1), 0,
          kMaxCount, reporter));
    }
    plan->heights[map] = static_cast<int32_t>(height);
    plan->widths[map] = static_cast<int32_t>(width);
  }
  plan->sample_code_shift = SampleBits(*plan, plan->widths);
  if (plan->grid == Grid::kPoints) PlanPoints(options, plan);
  if (method.has(Method::kPyramid)) return PlanPyramid(options, reporter, plan);
  for (int32_t map = 0; map < plan->num_maps; ++map) {
    plan->scales[map] = ScaleOfMap(options, *plan, map);
    // No size reaches NaN.
    plan->level_thresholds[map] =
        problem.level_source == TF_ROI_LEVEL_BY_IMAGE_SIZE
            ? std::ldexp(kPastHalfAnOctave, map - 3)
            : NAN;
  }
  return TF_ROI_OK;
}

int PlanBoxes(const TfRoiProblem& problem, const Reporter& reporter,
              Plan* plan) {
  TF_ROI_RETURN_IF_ERROR(CheckRange("the number of boxes", problem.num_boxes, 0,
                                    kMaxCount, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("index_source", problem.index_source, 0,
                                    TF_ROI_INDEX_BY_ORDER, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("level_source", problem.level_source, 0,
                                    TF_ROI_LEVEL_BY_IMAGE_SIZE, reporter));
  TF_ROI_REQUIRE(reporter,
                 problem.level_source != TF_ROI_LEVEL_BY_IMAGE_SIZE ||
                     kMethods[problem.options.method].has(Method::kSeveralMaps),
                 "only normalised boxes on several maps take image_meta");
  TF_ROI_REQUIRE(reporter,
                 problem.level_source == TF_ROI_LEVEL_BY_SIZE ||
                     kMethods[problem.options.method].has_levels(),
                 "only a pyramid has levels");
  TF_ROI_RETURN_IF_ERROR(
      CheckElements("the output", plan->is_volume,
                    {problem.num_boxes, plan->bins_z, plan->bins_y,
                     plan->bins_x, plan->output_channels},
                    reporter));
  plan->num_boxes = static_cast<int32_t>(problem.num_boxes);
  plan->index_source = problem.index_source;
  if (plan->index_source == TF_ROI_INDEX_BY_ORDER && plan->num_boxes > 0) {
    TF_ROI_REQUIRE(reporter,
                   plan->batch > 0 && plan->num_boxes % plan->batch == 0,
                   "without box_indices every image needs the same number of "
                   "boxes, got %d boxes for %d images",
                   plan->num_boxes, plan->batch);
    plan->boxes_per_image = plan->num_boxes / plan->batch;
  }
  plan->level_source = problem.level_source;
  plan->box_layout = kBoxFormats[problem.options.box_format].layout;
  plan->y_first = kBoxFormats[problem.options.box_format].y_first;
  plan->box_columns = NumCoordinates(plan->grid, plan->is_volume) +
                      (plan->index_source == TF_ROI_INDEX_COLUMN ? 1 : 0);
  plan->boxes = problem.boxes;
  plan->box_indices = problem.box_indices;
  plan->box_mask = problem.box_mask;
  plan->levels = problem.levels;
  return TF_ROI_OK;
}

int ReportBadRow(const Plan& plan, int32_t row, const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, IndexedImage(plan, row) == kInvalid,
                 "the level in row %d of levels must be in [0, %d), or -1 for "
                 "padding, got %" PRId64,
                 row, plan.num_maps, GivenLevel(plan, row));
  char value[32];
  if (plan.index_source == TF_ROI_INDEX_COLUMN) {
    std::snprintf(value, sizeof(value), "%.9g",
                  plan.boxes[int64_t{row} * plan.box_columns]);
  } else {
    std::snprintf(value, sizeof(value), "%" PRId64, IntegerIndex(plan, row));
  }
  return reporter.Fail(
      TF_ROI_INVALID_ARGUMENT,
      "the image index in row %d of %s must be a whole number in [0, %d), or "
      "-1 for padding, got %s",
      row, plan.index_source == TF_ROI_INDEX_COLUMN ? "boxes" : "box_indices",
      plan.batch, value);
}

}  // namespace

const char* MethodName(int32_t method) {
  return method >= 0 && method < kNumMethods ? kMethods[method].name : "RoI op";
}

int CheckOptions(const TfRoiOptions& options, const Reporter& reporter) {
  TF_ROI_RETURN_IF_ERROR(
      CheckRange("method", options.method, 0, kNumMethods - 1, reporter));
  const Method& method = kMethods[options.method];
  const int32_t max_size = method.grid == Grid::kPoints
                               ? TF_ROI_MAX_CROP_SIZE
                               : TF_ROI_MAX_OUTPUT_SIZE;
  for (int32_t size : {options.output_height, options.output_width}) {
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("output_size", size, 1, max_size, reporter));
  }
  if (method.has(Method::kVolume)) {
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("output_size", options.output_depth, 1, max_size, reporter));
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("the product of output_size",
                   int64_t{options.output_depth} * options.output_height *
                       options.output_width,
                   1, kMaxBins, reporter));
  }
  TF_ROI_RETURN_IF_ERROR(CheckRange("sampling_ratio", options.sampling_ratio,
                                    -1, TF_ROI_MAX_SAMPLING_RATIO, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("box_format", options.box_format, 0,
                                    std::size(kBoxFormats) - 1, reporter));
  const BoxFormat& format = kBoxFormats[options.box_format];
  TF_ROI_REQUIRE(reporter, format.axes == method.axes(),
                 "box_format must have %d axes, got '%s'", method.axes(),
                 format.name);
  if (method.grid == Grid::kPoints) {
    TF_ROI_RETURN_IF_ERROR(CheckRange("sampling_ratio_x",
                                      options.sampling_ratio_x, 0,
                                      TF_ROI_MAX_SAMPLING_RATIO, reporter));
    TF_ROI_REQUIRE(reporter, IsFinite(options.sample_offset),
                   "sample_offset must be finite, got %g",
                   options.sample_offset);
  }
  if (method.grid == Grid::kRotatedSamples) {
    TF_ROI_REQUIRE(reporter, options.box_format == TF_ROI_XYXY,
                   "box_format cannot be set: rotated boxes are always cx, cy, "
                   "w, h, angle");
    TF_ROI_REQUIRE(reporter, options.spatial_scale_x == 0,
                   "spatial_scale must be one number, as a rotated box scaled "
                   "by two is no rectangle");
  }
  if (!method.has(Method::kPyramid)) {
    TF_ROI_RETURN_IF_ERROR(
        CheckPositive("spatial_scale", options.spatial_scale, reporter));
    for (float scale : {options.spatial_scale_x, options.spatial_scale_z}) {
      if (scale == 0) continue;
      TF_ROI_RETURN_IF_ERROR(CheckPositive("spatial_scale", scale, reporter));
    }
    return TF_ROI_OK;
  }
  TF_ROI_REQUIRE(reporter, !format.relative,
                 "box_format must be absolute: scale relative boxes by "
                 "image_size first");
  return CheckPositive("canonical_size", options.canonical_size, reporter);
}

int MakePlan(const TfRoiProblem& problem, const Reporter& reporter,
             Plan* plan) {
  const TfRoiOptions& options = problem.options;
  TF_ROI_RETURN_IF_ERROR(CheckOptions(options, reporter));
  const Method& method = kMethods[options.method];
  TF_ROI_RETURN_IF_ERROR(CheckRange(
      "dtype", problem.dtype, 0,
      method.grid == Grid::kPoints ? TF_ROI_UINT8 : TF_ROI_FLOAT64, reporter));
  *plan = Plan{};
  plan->grid = method.grid;
  plan->position_sensitive = method.has(Method::kPositionSensitive);
  plan->is_volume = method.has(Method::kVolume);
  plan->maximum = method.is_maximum(options);
  TF_ROI_REQUIRE(reporter, IsImplemented(*plan),
                 "mode '%s' is not implemented for this op",
                 plan->maximum ? "max" : "avg");
  plan->aligned = method.has(Method::kAlwaysAligned) || options.aligned != 0;
  plan->clockwise = options.clockwise != 0;
  plan->bins_z = plan->is_volume ? options.output_depth : 1;
  plan->bins_y = options.output_height;
  plan->bins_x = options.output_width;
  plan->sampling_ratio =
      method.grid == Grid::kAreas ? 0 : std::max(options.sampling_ratio, 0);
  TF_ROI_RETURN_IF_ERROR(PlanMaps(problem, reporter, plan));
  return PlanBoxes(problem, reporter, plan);
}

int CheckWinners(const Plan& plan, int32_t winner_type,
                 const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, plan.maximum, "only a maximum has winners");
  TF_ROI_RETURN_IF_ERROR(CheckRange("winner_type", winner_type, 0,
                                    TF_ROI_WINNERS_UINT16, reporter));
  const bool narrow = winner_type == TF_ROI_WINNERS_UINT16;
  if (plan.grid == Grid::kCells) {
    return CheckRange(narrow ? "height x width, for a uint16 argmax,"
                             : "height x width, for an int32 argmax,",
                      plan.cells(0), 0,
                      narrow ? TF_ROI_MAX_UINT16_CELLS : INT32_MAX, reporter);
  }
  TF_ROI_REQUIRE(reporter, !narrow,
                 "the winners of mode 'max' must be int32, got uint16");
  TF_ROI_REQUIRE(reporter,
                 SampleBits(plan, plan.heights) + plan.sample_code_shift <= 31,
                 "features of %d x %d cells are over the limit for the "
                 "gradient of adaptive mode 'max'. Set sampling_ratio",
                 plan.heights[0], plan.widths[0]);
  return TF_ROI_OK;
}

int CheckBoxes(const Plan& plan, bool require_finite,
               const Reporter& reporter) {
  for (int32_t row = 0; row < plan.num_boxes; ++row) {
    const int32_t image = ReadImage(plan, row);
    if (image == kInvalid) return ReportBadRow(plan, row, reporter);
    if (image == kPadding || !require_finite) continue;
    const float* coordinates =
        Coordinates(plan, plan.grid, plan.is_volume, row);
    for (int32_t i = 0; i < NumCoordinates(plan.grid, plan.is_volume); ++i) {
      TF_ROI_REQUIRE(
          reporter, IsFinite(coordinates[i]),
          "the coordinates in row %d of boxes must be finite, got %g", row,
          coordinates[i]);
    }
  }
  return TF_ROI_OK;
}

}  // namespace tf_roi
