// What a node of one of the six RoI ops computes, read from its attributes.
//
// Every op takes, in this order: its maps (or their shapes), the boxes, any of
// box_indices, box_mask, levels and image_meta, an upstream gradient if it is a
// gradient, and winners if it needs them. TfRoiCrop may end with the output's
// size.

#ifndef TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SIGNATURE_H_
#define TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SIGNATURE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/errors.h"
#include "tensorflow_roi_pooling/cc/core/methods.h"
#include "tensorflow_roi_pooling/cc/core/roi_core.h"

namespace tf_roi::binding {

// In the first row of image_meta, the images' height. Their width follows.
constexpr int kMetaHeightColumn = 4;

enum class Pass {
  kExtract,
  kExtractWithWinners,
  kSelect,
  kFeatureGrad,
  kBoxGrad,
  kCrop,
};

struct Signature {
  Pass pass = Pass::kExtract;
  TfRoiOptions options = {};
  int32_t num_maps = 1;
  tensorflow::DataType dtype = tensorflow::DT_FLOAT;  // Of the maps.
  // These six are DT_INVALID where there is no such tensor.
  tensorflow::DataType index_dtype = tensorflow::DT_INVALID;
  tensorflow::DataType mask_dtype = tensorflow::DT_INVALID;
  tensorflow::DataType level_dtype = tensorflow::DT_INVALID;
  tensorflow::DataType meta_dtype = tensorflow::DT_INVALID;
  tensorflow::DataType winner_dtype = tensorflow::DT_INVALID;
  tensorflow::DataType size_dtype = tensorflow::DT_INVALID;

  const Method& method() const { return kMethods[options.method]; }
  int axes() const { return method().axes(); }
  bool has_indices() const { return index_dtype != tensorflow::DT_INVALID; }
  bool has_mask() const { return mask_dtype != tensorflow::DT_INVALID; }
  bool has_levels() const { return level_dtype != tensorflow::DT_INVALID; }
  bool has_meta() const { return meta_dtype != tensorflow::DT_INVALID; }
  bool has_winners() const { return winner_dtype != tensorflow::DT_INVALID; }
  bool has_size() const { return size_dtype != tensorflow::DT_INVALID; }
  // Whether the output's size is that input's, or else the upstream gradient's.
  bool is_sized_at_run_time() const {
    return options.output_height == 0 && options.output_width == 0 &&
           options.output_depth == 0 && method().grid == Grid::kPoints &&
           (has_size() || reads_grad());
  }
  bool reads_grad() const {
    return pass == Pass::kFeatureGrad || pass == Pass::kBoxGrad;
  }
  bool reads_winners() const {
    return has_winners() && pass != Pass::kExtractWithWinners;
  }

  // Whether the input's values are sizes: those of a map, or of the output.
  bool is_shape_input(int input) const {
    if (has_size()) return input == size_input();
    return pass == Pass::kFeatureGrad && input < num_maps;
  }
  int boxes_input() const { return num_maps; }
  int indices_input() const { return num_maps + 1; }
  int mask_input() const { return indices_input() + has_indices(); }
  int levels_input() const { return mask_input() + has_mask(); }
  int meta_input() const { return levels_input() + has_levels(); }
  int grad_input() const { return meta_input() + has_meta(); }
  int winners_input() const { return grad_input() + reads_grad(); }
  int size_input() const { return winners_input() + reads_winners(); }
  int num_inputs() const { return size_input() + has_size(); }

  // Whether the input has one value for each box.
  bool is_per_box_input(int input) const {
    return input > boxes_input() && input < meta_input();
  }

  // The numbers in a box, without its image index.
  int num_coordinates() const {
    return 2 * axes() + (method().grid == Grid::kRotatedSamples);
  }

  // An error that starts with the public function's name.
  template <typename... Pieces>
  absl::Status Invalid(const Pieces&... pieces) const {
    return absl::InvalidArgumentError(
        absl::StrCat(method().name, ": ", pieces...));
  }
};

// Turns what a function of the core returned into a status.
inline absl::Status CoreStatus(int code, const TfRoiError& error) {
  switch (code) {
    case TF_ROI_OK:
      return absl::OkStatus();
    case TF_ROI_INVALID_ARGUMENT:
      return absl::InvalidArgumentError(error.message);
    case TF_ROI_OUT_OF_MEMORY:
      return absl::ResourceExhaustedError(error.message);
    default:
      return absl::InternalError(error.message);
  }
}

// Checks that the attributes make sense together.
inline absl::Status CheckSignature(const Signature& signature) {
  const TfRoiOptions& options = signature.options;
  TfRoiProblem empty = {};
  empty.options = options;
  empty.num_maps = signature.num_maps;
  if (signature.is_sized_at_run_time()) {
    empty.options.output_depth = empty.options.output_height =
        empty.options.output_width = 1;
  } else if (signature.has_size()) {
    return signature.Invalid(
        "an output_size input needs a crop whose output_height and "
        "output_width are 0");
  }
  TfRoiError error;
  TF_RETURN_IF_ERROR(CoreStatus(tf_roi_check_problem(&empty, &error), error));

  const Method& method = signature.method();
  const bool is_maximum = method.is_maximum(options);
  if (signature.pass == Pass::kBoxGrad &&
      (!method.has(Method::kBoxGradients) || is_maximum)) {
    return signature.Invalid(
        "this op has no gradient to its boxes in this mode");
  }
  if (signature.pass == Pass::kCrop && method.grid != Grid::kPoints) {
    return signature.Invalid("TfRoiCrop serves only the crops");
  }
  if (signature.has_levels() && signature.has_meta()) {
    return signature.Invalid("give levels or image_meta, not both");
  }
  const bool needs_winners =
      signature.pass == Pass::kExtractWithWinners ||
      signature.pass == Pass::kSelect ||
      (signature.pass == Pass::kFeatureGrad && is_maximum);
  if (signature.has_winners() && (!is_maximum || !needs_winners)) {
    return signature.Invalid("only a maximum has winners, got an average");
  }
  if (needs_winners && !signature.has_winners()) {
    return signature.Invalid("winners must hold 1 tensor for a maximum, got 0");
  }
  if (signature.winner_dtype == tensorflow::DT_UINT16 &&
      method.grid != Grid::kCells) {
    return signature.Invalid("winners must be int32 or uint32, got uint16");
  }
  return absl::OkStatus();
}

namespace internal {

struct Mode {
  const char* name;
};
inline constexpr Mode kModes[] = {{"avg"}, {"max"}};

// Finds the attribute's value among the names of `choices`.
template <typename Context, typename Choice, size_t kCount>
absl::Status ReadChoice(Context* context, const char* name,
                        const Choice (&choices)[kCount], int32_t* index) {
  std::string value;
  TF_RETURN_IF_ERROR(context->GetAttr(name, &value));
  for (*index = 0; *index < int32_t{kCount}; ++*index) {
    if (value == choices[*index].name) return absl::OkStatus();
  }
  const auto append = [](std::string* text, const Choice& choice) {
    text->append(choice.name);
  };
  return absl::InvalidArgumentError(absl::StrCat(
      "RoI op: ", name, " must be one of ",
      absl::StrJoin(choices, ", ", append), ", got '", value, "'"));
}

template <typename Context>
absl::Status ReadFlag(Context* context, const char* name, int32_t* flag) {
  bool value;
  TF_RETURN_IF_ERROR(context->GetAttr(name, &value));
  *flag = value;
  return absl::OkStatus();
}

// An optional input is a list of at most one tensor.
template <typename Context>
absl::Status ReadOptionalDtype(Context* context, const Signature& signature,
                               const char* name, const char* input,
                               tensorflow::DataType* dtype) {
  std::vector<tensorflow::DataType> list;
  TF_RETURN_IF_ERROR(context->GetAttr(name, &list));
  if (list.size() > 1) {
    return signature.Invalid(input, " must hold at most 1 tensor, got ",
                             list.size());
  }
  *dtype = list.empty() ? tensorflow::DT_INVALID : list[0];
  return absl::OkStatus();
}

template <typename Context>
absl::Status ReadOptions(Context* c, TfRoiOptions* o) {
  TF_RETURN_IF_ERROR(ReadChoice(c, "method", kMethods, &o->method));
  TF_RETURN_IF_ERROR(c->GetAttr("output_height", &o->output_height));
  TF_RETURN_IF_ERROR(c->GetAttr("output_width", &o->output_width));
  TF_RETURN_IF_ERROR(ReadChoice(c, "box_format", kBoxFormats, &o->box_format));
  TF_RETURN_IF_ERROR(c->GetAttr("spatial_scale", &o->spatial_scale));
  TF_RETURN_IF_ERROR(c->GetAttr("spatial_scale_x", &o->spatial_scale_x));
  TF_RETURN_IF_ERROR(c->GetAttr("sampling_ratio", &o->sampling_ratio));
  TF_RETURN_IF_ERROR(ReadFlag(c, "aligned", &o->aligned));
  TF_RETURN_IF_ERROR(ReadChoice(c, "mode", kModes, &o->max_mode));
  TF_RETURN_IF_ERROR(ReadFlag(c, "clockwise", &o->clockwise));
  TF_RETURN_IF_ERROR(c->GetAttr("canonical_size", &o->canonical_size));
  TF_RETURN_IF_ERROR(ReadFlag(c, "nearest", &o->nearest));
  TF_RETURN_IF_ERROR(
      c->GetAttr("extrapolation_value", &o->extrapolation_value));
  TF_RETURN_IF_ERROR(ReadFlag(c, "align_corners", &o->align_corners));
  TF_RETURN_IF_ERROR(c->GetAttr("sample_offset", &o->sample_offset));
  TF_RETURN_IF_ERROR(c->GetAttr("sampling_ratio_x", &o->sampling_ratio_x));
  TF_RETURN_IF_ERROR(c->GetAttr("output_depth", &o->output_depth));
  TF_RETURN_IF_ERROR(c->GetAttr("spatial_scale_z", &o->spatial_scale_z));
  return c->GetAttr("canonical_level", &o->canonical_level);
}

// Graphs of release 0.1 have no `strides`, but a `finest_stride` that doubles.
template <typename Context>
absl::Status ReadStrides(Context* context, Signature* signature) {
  std::vector<float> strides;
  int32_t finest;
  TF_RETURN_IF_ERROR(context->GetAttr("strides", &strides));
  TF_RETURN_IF_ERROR(context->GetAttr("finest_stride", &finest));
  const int32_t num_maps = signature->num_maps;
  if (!strides.empty() && static_cast<int64_t>(strides.size()) != num_maps) {
    return signature->Invalid("strides must have one entry for each of the ",
                              num_maps, " maps, got ", strides.size());
  }
  for (int32_t m = 0; m < std::min<int32_t>(num_maps, TF_ROI_MAX_MAPS); ++m) {
    signature->options.strides[m] =
        strides.empty() ? std::ldexp(finest, m) : strides[m];
  }
  return absl::OkStatus();
}

// What only TfRoiCrop has. `signature->dtype` starts as that of the output.
template <typename Context>
absl::Status ReadCropTypes(Context* context, Signature* signature) {
  const tensorflow::DataType output = signature->dtype;
  TF_RETURN_IF_ERROR(context->GetAttr("Tfeatures", &signature->dtype));
  const tensorflow::DataType expected = signature->dtype == tensorflow::DT_UINT8
                                            ? tensorflow::DT_FLOAT
                                            : signature->dtype;
  if (output != expected) {
    return signature->Invalid(
        "T must be ", tensorflow::DataTypeString(expected),
        " for these features, got ", tensorflow::DataTypeString(output));
  }
  return ReadOptionalDtype(context, *signature, "Tsize", "output_size",
                           &signature->size_dtype);
}

}  // namespace internal

// Reads and checks a node's attributes. `Context` is anything with GetAttr.
template <typename Context>
absl::Status ReadSignature(Context* context, Pass pass, Signature* signature) {
  signature->pass = pass;
  TF_RETURN_IF_ERROR(internal::ReadOptions(context, &signature->options));
  TF_RETURN_IF_ERROR(context->GetAttr("N", &signature->num_maps));
  TF_RETURN_IF_ERROR(context->GetAttr("T", &signature->dtype));
  TF_RETURN_IF_ERROR(internal::ReadOptionalDtype(
      context, *signature, "Tindices", "box_indices", &signature->index_dtype));
  TF_RETURN_IF_ERROR(internal::ReadOptionalDtype(
      context, *signature, "Tmask", "box_mask", &signature->mask_dtype));
  TF_RETURN_IF_ERROR(internal::ReadOptionalDtype(
      context, *signature, "Tlevels", "levels", &signature->level_dtype));
  TF_RETURN_IF_ERROR(internal::ReadOptionalDtype(
      context, *signature, "Tmeta", "image_meta", &signature->meta_dtype));
  TF_RETURN_IF_ERROR(internal::ReadStrides(context, signature));
  if (pass == Pass::kFeatureGrad) {
    TF_RETURN_IF_ERROR(internal::ReadOptionalDtype(
        context, *signature, "Twinners", "winners", &signature->winner_dtype));
  } else if (pass == Pass::kExtractWithWinners || pass == Pass::kSelect) {
    TF_RETURN_IF_ERROR(context->GetAttr("Twinners", &signature->winner_dtype));
  } else if (pass == Pass::kCrop) {
    TF_RETURN_IF_ERROR(internal::ReadCropTypes(context, signature));
  }
  return CheckSignature(*signature);
}

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SIGNATURE_H_
