// The one validator of options, sizes and boxes.

#include "tensorflow_roi_pooling/cc/core/plan.h"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstring>
#include <initializer_list>

#include "tensorflow_roi_pooling/cc/core/geometry.h"
#include "tensorflow_roi_pooling/cc/core/sampling.h"

namespace tf_roi {
namespace {

struct Method {
  const char* name;
  Grid grid;
  bool position_sensitive;
};

// In the order of TfRoiMethod.
constexpr Method kMethods[] = {
    {"roi_pooling", Grid::kCells, false},
    {"roi_align", Grid::kSamples, false},
    {"multilevel_roi_align", Grid::kSamples, false},
    {"roi_align_rotated", Grid::kRotatedSamples, false},
    {"ps_roi_pooling", Grid::kCells, true},
    {"ps_roi_align", Grid::kSamples, true},
};
constexpr int32_t kNumMethods = sizeof(kMethods) / sizeof(kMethods[0]);

// float32 geometry cannot name the cells of a longer side.
constexpr int64_t kMaxMapSide = int64_t{1} << 24;
// Leaves kernels room to round a count up to a block in 32 bits.
constexpr int64_t kMaxCount = INT32_MAX - 65535;
constexpr int64_t kMaxElements = int64_t{1} << 59;

bool IsRelative(int32_t box_format) {
  return box_format == TF_ROI_REL_XYXY || box_format == TF_ROI_REL_YXYX;
}

int CheckRange(const char* name, int64_t value, int64_t low, int64_t high,
               const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, value >= low && value <= high,
                 "%s must be from %" PRId64 " to the limit of %" PRId64
                 ", got %" PRId64,
                 name, low, high, value);
  return TF_ROI_OK;
}

int CheckPositive(const char* name, float value, const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, IsFinite(value) && value > 0,
                 "%s must be finite and positive, got %g", name, value);
  return TF_ROI_OK;
}

int CheckElements(const char* name, std::initializer_list<int64_t> shape,
                  const Reporter& reporter) {
  // Empty dimensions count as 1, so that partial products are safe too.
  double elements = 1;
  for (int64_t size : shape) elements *= std::max<int64_t>(size, 1);
  TF_ROI_REQUIRE(reporter, elements <= static_cast<double>(kMaxElements),
                 "the shape of %s is too large: %g elements, over the limit of "
                 "2^59",
                 name, elements);
  return TF_ROI_OK;
}

// The least root of a box's area that gets at least `level`. Comparing with it
// keeps log2, which devices round differently, out of the kernels.
float LevelThreshold(const TfRoiOptions& options, int32_t level) {
  const auto from_bits = [](int32_t bits) {
    float value;
    std::memcpy(&value, &bits, sizeof(value));
    return value;
  };
  constexpr int32_t kInfinityBits = 0x7f800000;
  return from_bits(PartitionPoint(0, kInfinityBits, [&](int32_t bits) {
    const double ratio = from_bits(bits) / options.canonical_size;
    const float octaves = static_cast<float>(std::log2(ratio));
    const float canonical = static_cast<float>(options.canonical_level);
    return (canonical + octaves) + 1e-6f < static_cast<float>(level);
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

int PlanMaps(const TfRoiProblem& problem, const Reporter& reporter,
             Plan* plan) {
  const TfRoiOptions& options = problem.options;
  const bool pyramid = options.method == TF_ROI_MULTILEVEL_ALIGN;
  TF_ROI_RETURN_IF_ERROR(CheckRange("the number of feature maps",
                                    problem.num_maps, 1,
                                    pyramid ? TF_ROI_MAX_MAPS : 1, reporter));
  TF_ROI_RETURN_IF_ERROR(
      CheckRange("the batch size", problem.batch, 0, kMaxCount, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("the number of channels", problem.channels,
                                    0, kMaxCount, reporter));
  plan->num_maps = problem.num_maps;
  plan->batch = static_cast<int32_t>(problem.batch);
  plan->channels = static_cast<int32_t>(problem.channels);
  TF_ROI_REQUIRE(reporter, plan->channels % plan->channel_step() == 0,
                 "the channels of features must be a multiple of output_size "
                 "%d x %d = %d, got %d",
                 plan->bins_y, plan->bins_x, plan->bins(), plan->channels);
  plan->output_channels = plan->channels / plan->channel_step();

  for (int32_t map = 0; map < plan->num_maps; ++map) {
    const int64_t height = problem.heights[map], width = problem.widths[map];
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("the height of features", height, 0, kMaxMapSide, reporter));
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("the width of features", width, 0, kMaxMapSide, reporter));
    TF_ROI_RETURN_IF_ERROR(CheckElements(
        "features", {problem.batch, height, width, problem.channels},
        reporter));
    plan->heights[map] = static_cast<int32_t>(height);
    plan->widths[map] = static_cast<int32_t>(width);
    if (pyramid) {
      const int32_t level = __builtin_ctz(options.finest_stride) + map;
      plan->scales[map] = std::ldexp(1.0f, -level);
      if (map > 0) plan->level_thresholds[map] = LevelThreshold(options, level);
    } else {
      plan->scales[map] =
          IsRelative(options.box_format) ? 1.0f : options.spatial_scale;
    }
  }
  plan->sample_code_shift = SampleBits(*plan, plan->widths);
  return TF_ROI_OK;
}

int PlanBoxes(const TfRoiProblem& problem, const Reporter& reporter,
              Plan* plan) {
  TF_ROI_RETURN_IF_ERROR(CheckRange("the number of boxes", problem.num_boxes, 0,
                                    kMaxCount, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("index_source", problem.index_source, 0,
                                    TF_ROI_INDEX_BY_ORDER, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckElements(
      "the output", {problem.num_boxes, plan->bins(), plan->output_channels},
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
  plan->box_format = problem.options.box_format;
  plan->box_columns = NumCoordinates(plan->grid) +
                      (plan->index_source == TF_ROI_INDEX_COLUMN ? 1 : 0);
  plan->boxes = problem.boxes;
  plan->box_indices = problem.box_indices;
  return TF_ROI_OK;
}

int ReportBadIndex(const Plan& plan, int32_t row, const Reporter& reporter) {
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
  for (int32_t size : {options.output_height, options.output_width}) {
    TF_ROI_RETURN_IF_ERROR(
        CheckRange("output_size", size, 1, TF_ROI_MAX_OUTPUT_SIZE, reporter));
  }
  TF_ROI_RETURN_IF_ERROR(CheckRange("sampling_ratio", options.sampling_ratio,
                                    -1, TF_ROI_MAX_SAMPLING_RATIO, reporter));
  TF_ROI_RETURN_IF_ERROR(CheckRange("box_format", options.box_format, 0,
                                    TF_ROI_REL_YXYX, reporter));
  TF_ROI_REQUIRE(reporter,
                 options.method != TF_ROI_ALIGN_ROTATED ||
                     options.box_format == TF_ROI_XYXY,
                 "box_format cannot be set: rotated boxes are always cx, cy, "
                 "w, h, angle");
  if (options.method != TF_ROI_MULTILEVEL_ALIGN) {
    return CheckPositive("spatial_scale", options.spatial_scale, reporter);
  }
  TF_ROI_REQUIRE(reporter, !IsRelative(options.box_format),
                 "box_format must be absolute: scale relative boxes by "
                 "image_size first");
  const int32_t stride = options.finest_stride;
  TF_ROI_REQUIRE(reporter, stride > 0 && (stride & (stride - 1)) == 0,
                 "strides must be powers of two, got %d", stride);
  return CheckPositive("canonical_size", options.canonical_size, reporter);
}

int MakePlan(const TfRoiProblem& problem, const Reporter& reporter,
             Plan* plan) {
  const TfRoiOptions& options = problem.options;
  TF_ROI_RETURN_IF_ERROR(CheckOptions(options, reporter));
  TF_ROI_RETURN_IF_ERROR(
      CheckRange("dtype", problem.dtype, 0, TF_ROI_FLOAT64, reporter));
  const Method& method = kMethods[options.method];
  *plan = Plan{};
  plan->grid = method.grid;
  plan->position_sensitive = method.position_sensitive;
  plan->maximum = !method.position_sensitive &&
                  (method.grid == Grid::kCells ||
                   (method.grid == Grid::kSamples && options.max_mode != 0));
  plan->aligned = method.position_sensitive || options.aligned != 0;
  plan->clockwise = options.clockwise != 0;
  plan->bins_y = options.output_height;
  plan->bins_x = options.output_width;
  plan->sampling_ratio = std::max(options.sampling_ratio, 0);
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
    if (image == kInvalid) return ReportBadIndex(plan, row, reporter);
    if (image == kPadding || !require_finite) continue;
    const float* coordinates = Coordinates(plan, plan.grid, row);
    for (int32_t i = 0; i < NumCoordinates(plan.grid); ++i) {
      TF_ROI_REQUIRE(
          reporter, IsFinite(coordinates[i]),
          "the coordinates in row %d of boxes must be finite, got %g", row,
          coordinates[i]);
    }
  }
  return TF_ROI_OK;
}

}  // namespace tf_roi
