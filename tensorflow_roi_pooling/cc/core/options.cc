// Checks a problem's options against their description, and against each other.

#include "tensorflow_roi_pooling/cc/core/plan.h"

namespace tf_roi {
namespace {

// Whether the kernels have this combination of rules.
constexpr bool IsImplemented(const Method& method) {
  const Grid grid = method.grid;
  const bool has_mode = method.options & option::kMode;
  const bool is_mean = !method.always_maximum && !has_mode;
  const bool is_plain_mean = is_mean && !method.position_sensitive;
  // The other grids' kernels are faster without these two.
  if ((method.extent != Extent::kWhole ||
       method.levels == Levels::kBySizeInImage) &&
      grid != Grid::kPoints) {
    return false;
  }
  if (method.levels != Levels::kOneMap &&
      (method.axes == 3 || method.position_sensitive)) {
    return false;
  }
  if (method.axes == 3) {
    return is_plain_mean && (grid == Grid::kSamples || grid == Grid::kPoints);
  }
  if (grid == Grid::kCells) {
    return !has_mode && method.always_maximum != method.position_sensitive;
  }
  if (grid == Grid::kSamples) return is_mean || !method.position_sensitive;
  return is_plain_mean;
}

constexpr bool AreAllImplemented() {
  for (const Method& method : kMethods) {
    if (!IsImplemented(method)) return false;
  }
  return true;
}
static_assert(AreAllImplemented(), "No kernel serves a row of methods.py");

template <class T>
int CheckLimit(const char*, const T&, Unlimited, const Reporter&) {
  return TF_ROI_OK;
}

int CheckLimit(const char* name, int32_t value, Between limit,
               const Reporter& reporter) {
  TF_ROI_REQUIRE_RANGE(reporter, name, value, limit.low, limit.high);
  return TF_ROI_OK;
}

int CheckLimit(const char* name, int32_t value, OneOf limit,
               const Reporter& reporter) {
  return CheckLimit(name, value, Between{0, limit.count - 1}, reporter);
}

int CheckLimit(const char* name, float value, Real limit,
               const Reporter& reporter) {
  const bool has_sign = limit == Real::kFinite || value > 0 ||
                        (value == 0 && limit == Real::kPositiveOrZero);
  TF_ROI_REQUIRE(reporter, IsFinite(value) && has_sign,
                 "%s must be finite%s, got %g", name,
                 limit == Real::kFinite ? "" : " and positive", value);
  return TF_ROI_OK;
}

}  // namespace

int ResolveOptions(const Reporter& reporter, TfRoiOptions* options) {
  int code = TF_ROI_OK;
  AnyOption([&](uint64_t, const char* name, auto field, auto limit) {
    code = CheckLimit(name, options->*field, limit, reporter);
    return code != TF_ROI_OK;
  });
  TF_ROI_RETURN_IF_ERROR(code);
  const Method& method = kMethods[options->method];
  TF_ROI_REQUIRE(reporter,
                 options->mode == TF_ROI_AVG || method.always_maximum ||
                     method.options & option::kMode,
                 "mode 'max' is not implemented for this op");
  AnyOption([&](uint64_t bit, const char*, auto field, auto) {
    if (bit & kListedOptions & ~method.options) {
      options->*field = kDefaultOptions.*field;
    }
    return false;
  });

  if (method.axes == 2) options->output_depth = 1;
  int64_t bins = 1;
  for (int32_t size :
       {options->output_height, options->output_width, options->output_depth}) {
    TF_ROI_REQUIRE_RANGE(reporter, "output_size", size, 1, method.max_size);
    bins *= size;
  }
  TF_ROI_REQUIRE_RANGE(reporter, "the product of output_size", bins, 1,
                       TF_ROI_MAX_BINS);

  const BoxFormat& format = kBoxFormats[options->box_format];
  TF_ROI_REQUIRE(reporter, format.axes == method.axes,
                 "box_format must have %d axes, got '%s'", method.axes,
                 kBoxFormatNames[options->box_format]);
  if (method.grid == Grid::kRotatedSamples) {
    TF_ROI_REQUIRE(reporter, options->box_format == TF_ROI_XYXY,
                   "box_format cannot be set: rotated boxes are always cx, cy, "
                   "w, h, angle");
    TF_ROI_REQUIRE(reporter, options->spatial_scale_x == 0,
                   "spatial_scale must be one number, as a rotated box scaled "
                   "by two is no rectangle");
  }
  TF_ROI_REQUIRE(reporter, !method.pyramid || !format.relative,
                 "box_format must be absolute: scale relative boxes by "
                 "image_size first");
  return TF_ROI_OK;
}

}  // namespace tf_roi
