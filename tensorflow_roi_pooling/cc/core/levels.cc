// Gives each map its scales, and the least size of the boxes that take it.
//
// Every rule for levels becomes such thresholds. Comparing with them keeps
// log2, which devices round differently, out of the kernels.

#include <cmath>
#include <cstring>

#include "tensorflow_roi_pooling/cc/core/plan.h"

namespace tf_roi {
namespace {

// The least float32 whose log2, in float32, rounds up: just over sqrt(2).
constexpr float kPastHalfAnOctave = 0x1.6a09e8p0f;
constexpr int32_t kFirstLevelInImage = 2;

float FromBits(int32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof(value));
  return value;
}

// The least root of a box's area that reaches `map`.
float Threshold(const TfRoiOptions& options, int32_t map, float stride) {
  const Levels rule = kMethods[options.method].levels;
  if (rule == Levels::kFirst) return NAN;  // No size reaches NaN.
  if (rule == Levels::kBySizeInImage) {
    return std::ldexp(kPastHalfAnOctave,
                      kFirstLevelInImage + map - 1 - options.canonical_level);
  }
  const float level = static_cast<float>(std::log2(double{stride}));
  const float canonical = static_cast<float>(options.canonical_level);
  constexpr int32_t kInfinityBits = 0x7f800000;
  return FromBits(PartitionPoint(0, kInfinityBits, [&](int32_t bits) {
    const double ratio = FromBits(bits) / options.canonical_size;
    if (rule == Levels::kByExactSize) {
      const float octaves =
          static_cast<float>(std::log(ratio)) / static_cast<float>(M_LN2);
      return canonical + std::floor(octaves) < level;
    }
    return (canonical + static_cast<float>(std::log2(ratio))) + 1e-6f < level;
  }));
}

float Stride(const TfRoiOptions& options, int32_t map) {
  return options.strides.size > 0
             ? options.strides.values[map]
             : std::ldexp(static_cast<float>(options.finest_stride), map);
}

// Along an axis of `size` cells, whose own spatial scale is `own`, or 0.
float ScaleOfAxis(const TfRoiOptions& options, int32_t map, int32_t size,
                  float own) {
  const Method& method = kMethods[options.method];
  if (method.pyramid) return 1.0f / Stride(options, map);
  if (method.normalized) return static_cast<float>(size - 1);
  if (kBoxFormats[options.box_format].relative) return static_cast<float>(size);
  return own != 0 ? own : options.spatial_scale;
}

int CheckPyramid(const TfRoiOptions& options, const Plan& plan,
                 const Reporter& reporter) {
  const int32_t count = options.strides.size;
  TF_ROI_REQUIRE(reporter, count == 0 || count == plan.num_maps,
                 "strides must have one entry for each of the %d maps, got %d",
                 plan.num_maps, count);
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    const float stride = Stride(options, map);
    TF_ROI_REQUIRE(reporter, IsFinite(stride) && stride > 0,
                   "strides must be finite and positive, got %g", stride);
    if (map == 0) continue;
    TF_ROI_REQUIRE(reporter, stride > Stride(options, map - 1),
                   "strides must increase, finest first, got %g after %g",
                   stride, Stride(options, map - 1));
    TF_ROI_REQUIRE(reporter,
                   plan.heights[map] <= plan.heights[map - 1] &&
                       plan.widths[map] <= plan.widths[map - 1],
                   "features must go from the finest map to the coarsest, got "
                   "one of %d x %d after one of %d x %d. "
                   "List them in that order, or give features and strides as "
                   "dicts with the same keys",
                   plan.heights[map], plan.widths[map], plan.heights[map - 1],
                   plan.widths[map - 1]);
  }
  return TF_ROI_OK;
}

}  // namespace

int PlanLevels(const TfRoiOptions& options, const Reporter& reporter,
               Plan* plan) {
  if (kMethods[options.method].pyramid) {
    TF_ROI_RETURN_IF_ERROR(CheckPyramid(options, *plan, reporter));
  }

  plan->scale_z = ScaleOfAxis(options, 0, plan->depth, options.spatial_scale_z);
  for (int32_t map = 0; map < plan->num_maps; ++map) {
    plan->scales[map] = {
        ScaleOfAxis(options, map, plan->heights[map], 0),
        ScaleOfAxis(options, map, plan->widths[map], options.spatial_scale_x)};
    if (map == 0) continue;
    plan->level_thresholds[map] = Threshold(options, map, Stride(options, map));
  }
  return TF_ROI_OK;
}

}  // namespace tf_roi
