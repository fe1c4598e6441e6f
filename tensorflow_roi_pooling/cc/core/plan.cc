// Checks a problem's sizes and its pass, and makes its plan. python/rules.py
// says the same of sizes for the portable path.

#include "tensorflow_roi_pooling/cc/core/plan.h"

#include <algorithm>
#include <array>

#include "tensorflow_roi_pooling/cc/core/grids/samples.h"

namespace tf_roi {
namespace {

// Sizes of 0 count as 1, so that partial products are safe too. The second size
// is a depth, which the message shows only for a volume.
int CheckElements(const char* name, bool is_volume,
                  const std::array<int64_t, 5>& shape,
                  const Reporter& reporter) {
  int64_t room = TF_ROI_MAX_ELEMENTS;
  for (int64_t size : shape) room /= std::max<int64_t>(size, 1);
  if (room > 0) return TF_ROI_OK;
  char depth[32] = "";
  if (is_volume) std::snprintf(depth, sizeof(depth), ", %" PRId64, shape[1]);
  return reporter.Fail(TF_ROI_INVALID_ARGUMENT,
                       "%s must have at most 2^56 elements, got [%" PRId64
                       "%s, %" PRId64 ", %" PRId64 ", %" PRId64 "]",
                       name, shape[0], depth, shape[2], shape[3], shape[4]);
}

void PlanBins(const TfRoiProblem& problem, const Method& method, Plan* plan) {
  const TfRoiOptions& options = problem.options;
  plan->grid = method.grid;
  plan->position_sensitive = method.position_sensitive;
  plan->is_volume = method.axes == 3;
  plan->maximum = method.always_maximum || options.mode == TF_ROI_MAX;
  plan->aligned = options.aligned;
  plan->clockwise = options.clockwise;
  plan->bins_z = options.output_depth;
  plan->bins_y = options.output_height;
  plan->bins_x = options.output_width;
  plan->sampling_ratio = std::max(options.sampling_ratio, 0);
  if (method.grid != Grid::kPoints) return;

  const bool takes_slopes = problem.pass == TF_ROI_BOX_BACKWARD;
  PointRule& rule = plan->points;
  rule.border = method.border;
  // The nearest cell has the slope of an interpolated one.
  rule.nearest = options.nearest && !takes_slopes;
  rule.align_corners = method.always_aligns_corners || options.align_corners;
  rule.divides_first = method.slopes_divide_first && takes_slopes;
  rule.sample_offset = options.sample_offset;
  rule.extrapolation_value = options.extrapolation_value;
  rule.samples_y = std::max(options.sampling_ratio, 1);
  rule.samples_x =
      options.sampling_ratio_x > 0 ? options.sampling_ratio_x : rule.samples_y;
  plan->sampling_ratio = std::max(rule.samples_y, rule.samples_x);
}

int32_t SizeRead(Extent extent, const int32_t* sizes, int32_t map) {
  if (extent == Extent::kWhole) return sizes[map];
  return std::min(std::max(sizes[0] >> map, 1), sizes[map]);
}

int PlanMaps(const TfRoiProblem& problem, const Method& method,
             const Reporter& reporter, Plan* plan) {
  const int32_t most = method.levels == Levels::kOneMap ? 1 : TF_ROI_MAX_MAPS;
  TF_ROI_REQUIRE(reporter, problem.num_maps >= 1 && problem.num_maps <= most,
                 "features must hold 1 to %d maps, got %d", most,
                 problem.num_maps);
  TF_ROI_REQUIRE_RANGE(reporter, "the batch size", problem.batch, 0,
                       TF_ROI_MAX_COUNT);
  TF_ROI_REQUIRE_RANGE(reporter, "the number of channels", problem.channels, 0,
                       TF_ROI_MAX_COUNT);
  plan->num_maps = problem.num_maps;
  plan->batch = static_cast<int32_t>(problem.batch);
  plan->channels = static_cast<int32_t>(problem.channels);
  TF_ROI_REQUIRE(reporter, plan->channels % plan->channel_step() == 0,
                 "features must have a multiple of output height * width = %d "
                 "channels, got %d",
                 plan->bins(), plan->channels);
  plan->output_channels = plan->channels / plan->channel_step();

  const int64_t depth = plan->is_volume ? problem.depth : 1;
  TF_ROI_REQUIRE_RANGE(reporter, "the depth of features", depth, 0,
                       TF_ROI_MAX_MAP_SIDE);
  plan->depth = static_cast<int32_t>(depth);
  for (int32_t map = 0; map < plan->num_maps; ++map) {
    const int64_t height = problem.heights[map], width = problem.widths[map];
    TF_ROI_REQUIRE_RANGE(reporter, "the height of features", height, 0,
                         TF_ROI_MAX_MAP_SIDE);
    TF_ROI_REQUIRE_RANGE(reporter, "the width of features", width, 0,
                         TF_ROI_MAX_MAP_SIDE);
    TF_ROI_RETURN_IF_ERROR(CheckElements(
        "features", plan->is_volume,
        {problem.batch, depth, height, width, problem.channels}, reporter));
    if (plan->is_volume) {
      const int64_t rows =
          Max<int64_t>(problem.batch, 1) * depth * Max<int64_t>(height, 1);
      TF_ROI_REQUIRE_RANGE(reporter, "batch x depth x height of features", rows,
                           0, TF_ROI_MAX_COUNT);
    }
    plan->heights[map] = static_cast<int32_t>(height);
    plan->widths[map] = static_cast<int32_t>(width);
    plan->read_heights[map] = SizeRead(method.extent, plan->heights, map);
    plan->read_widths[map] = SizeRead(method.extent, plan->widths, map);
  }
  return TF_ROI_OK;
}

int PlanBoxes(const TfRoiProblem& problem, const Method& method,
              const Reporter& reporter, Plan* plan) {
  TF_ROI_REQUIRE_RANGE(reporter, "the number of boxes", problem.num_boxes, 0,
                       TF_ROI_MAX_COUNT);
  TF_ROI_REQUIRE_RANGE(reporter, "index_source", problem.index_source, 0,
                       TF_ROI_INDEX_BY_ORDER);
  TF_ROI_REQUIRE_RANGE(reporter, "level_source", problem.level_source, 0,
                       TF_ROI_LEVEL_INT64);
  TF_ROI_REQUIRE(reporter,
                 problem.level_source == TF_ROI_LEVEL_BY_RULE ||
                     method.levels != Levels::kOneMap,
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
  plan->box_columns =
      method.columns + (plan->index_source == TF_ROI_INDEX_COLUMN);
  return TF_ROI_OK;
}

// The bits that a sample's place in its bin takes along one axis.
int32_t SampleBits(const Plan& plan, const int32_t* sizes) {
  const int32_t longest = *std::max_element(sizes, sizes + plan.num_maps);
  const int32_t samples = plan.sampling_ratio > 0
                              ? plan.sampling_ratio
                              : sample_grid::MostAcross(longest);
  int32_t bits = 0;
  while ((1 << bits) < samples) ++bits;
  return bits;
}

int PlanWinners(int32_t winner_type, const Reporter& reporter, Plan* plan) {
  TF_ROI_REQUIRE_RANGE(reporter, "winner_type", winner_type, 0,
                       TF_ROI_WINNERS_UINT16);
  plan->winner_type = winner_type;
  plan->sample_code_shift = SampleBits(*plan, plan->widths);
  if (winner_type == TF_ROI_WINNERS_NONE) {
    TF_ROI_REQUIRE(reporter,
                   plan->pass != TF_ROI_SELECT &&
                       (plan->pass != TF_ROI_BACKWARD || !plan->maximum),
                   "the derivatives of a maximum need its winners");
    return TF_ROI_OK;
  }
  TF_ROI_REQUIRE(reporter, plan->maximum,
                 "only a maximum has winners, got an average");
  const bool narrow = plan->narrow_winners();
  if (plan->grid == Grid::kCells) {
    TF_ROI_REQUIRE_RANGE(reporter,
                         narrow ? "height x width, for a uint16 argmax,"
                                : "height x width, for an int32 argmax,",
                         plan->cells(0), 0,
                         narrow ? TF_ROI_MAX_UINT16_CELLS : INT32_MAX);
    return TF_ROI_OK;
  }
  TF_ROI_REQUIRE(reporter, !narrow,
                 "the winners of mode 'max' must have 32 bits, got uint16");
  TF_ROI_REQUIRE(
      reporter,
      SampleBits(*plan, plan->heights) + plan->sample_code_shift <= 31,
      "features of %d x %d cells are over the limit for the gradient of "
      "adaptive mode 'max'. Set sampling_ratio",
      plan->heights[0], plan->widths[0]);
  return TF_ROI_OK;
}

int PlanPass(const TfRoiProblem& problem, const Method& method,
             const Reporter& reporter, Plan* plan) {
  TF_ROI_REQUIRE_RANGE(reporter, "pass", problem.pass, 0, TF_ROI_BOX_BACKWARD);
  TF_ROI_REQUIRE_RANGE(reporter, "dtype", problem.dtype, 0, TF_ROI_BOOL);
  plan->pass = problem.pass;
  plan->dtype = problem.dtype;
  TF_ROI_REQUIRE(reporter,
                 plan->pass != TF_ROI_BOX_BACKWARD ||
                     (method.options & option::kBoxGradients && !plan->maximum),
                 "this op has no gradient to its boxes in this mode");
  TF_ROI_REQUIRE(reporter,
                 !plan->has_bytes() ||
                     (method.reads_bytes && plan->pass == TF_ROI_FORWARD &&
                      problem.winner_type == TF_ROI_WINNERS_NONE),
                 "features must be floats in this pass of this op");
  return PlanWinners(problem.winner_type, reporter, plan);
}

}  // namespace

int MakePlan(TfRoiProblem problem, const Reporter& reporter, Plan* plan) {
  TF_ROI_RETURN_IF_ERROR(ResolveOptions(reporter, &problem.options));
  plan->options = problem.options;
  const Method& method = kMethods[problem.options.method];
  PlanBins(problem, method, plan);
  TF_ROI_RETURN_IF_ERROR(PlanMaps(problem, method, reporter, plan));
  TF_ROI_RETURN_IF_ERROR(PlanLevels(problem.options, reporter, plan));
  TF_ROI_RETURN_IF_ERROR(PlanBoxes(problem, method, reporter, plan));
  return PlanPass(problem, method, reporter, plan);
}

}  // namespace tf_roi
