// What a node of one of the six RoI ops computes, read from its attributes.

#ifndef TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SIGNATURE_H_
#define TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SIGNATURE_H_

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tensorflow/core/framework/types.h"
#include "tensorflow/core/platform/errors.h"
#include "tensorflow_roi_pooling/cc/core/roi_core.h"

namespace tf_roi::binding {

using tensorflow::DataType;

enum class RawOp {
  kExtract,
  kCrop,
  kExtractWithWinners,
  kSelect,
  kFeatureGrad,
  kBoxGrad,
};

// Every op takes its maps or their shapes, and then those of these that it has.
enum Input { kBoxes, kIndices, kMask, kLevels, kMeta, kGrad, kWinners, kSize };

// An optional input is a list of at most one tensor, whose types are in an
// attribute.
struct InputNames {
  const char* input;
  const char* types;
};
inline constexpr InputNames kInputNames[kSize + 1] = {
    {"boxes", nullptr},      {"box_indices", "Tindices"}, {"box_mask", "Tmask"},
    {"levels", "Tlevels"},   {"image_meta", "Tmeta"},     {"grad", nullptr},
    {"winners", "Twinners"}, {"output_size", "Tsize"}};

// In the first row of image_meta, the images' height. Their width follows.
constexpr int kMetaHeightColumn = 4;

struct Signature {
  RawOp op;
  // All that the attributes tell. The rest comes from the inputs' shapes.
  TfRoiProblem problem = {};
  DataType types[kSize + 1] = {};  // DT_INVALID for an Input that is absent.

  const Method& method() const { return kMethods[problem.options.method]; }
  int num_maps() const { return problem.num_maps; }
  bool has(Input input) const { return types[input] != tensorflow::DT_INVALID; }
  // Where the input is among the node's, or would be.
  int position(Input input) const {
    return num_maps() + input -
           std::count(types, types + input, tensorflow::DT_INVALID);
  }
  int num_inputs() const { return position(kSize) + has(kSize); }

  // Whether the output's size is output_size's, or else the upstream
  // gradient's.
  bool is_sized_at_run_time() const {
    const TfRoiOptions& options = problem.options;
    return options.output_height == 0 && options.output_width == 0 &&
           options.output_depth == 0 && method().grid == Grid::kPoints &&
           (has(kSize) || has(kGrad));
  }
  // Whether the values of an input are sizes: a map's, or the output's.
  bool holds_sizes(int input) const {
    if (has(kSize)) return input == position(kSize);
    return op == RawOp::kFeatureGrad && input < num_maps();
  }
  // Whether an input is the boxes, or has one value for each of them.
  bool is_per_box(int input) const {
    return input >= position(kBoxes) && input < position(kMeta);
  }

  // An error that starts with the public function's name.
  template <typename... Pieces>
  absl::Status Invalid(const Pieces&... pieces) const {
    return absl::InvalidArgumentError(
        absl::StrCat(kMethodNames[problem.options.method], ": ", pieces...));
  }
};

TfRoiDtype CoreDtype(DataType type);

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

// Fills in the problem from the op and the types, and checks that the
// attributes make sense together. `features` and `output` are the types of the
// maps and of the result, and `winners` that of the winners, read or written.
absl::Status CompleteSignature(DataType features, DataType output,
                               DataType winners, Signature* signature);

namespace internal {

template <typename Context, typename T, typename Limit>
absl::Status ReadOption(Context* context, const char* name, Limit, T* field) {
  std::conditional_t<std::is_same_v<T, uint8_t>, bool, T> value{};
  TF_RETURN_IF_ERROR(context->GetAttr(name, &value));
  *field = value;
  return absl::OkStatus();
}

template <typename Context>
absl::Status ReadOption(Context* context, const char* name, OneOf choices,
                        int32_t* field) {
  std::string value;
  TF_RETURN_IF_ERROR(context->GetAttr(name, &value));
  const auto end = choices.names + choices.count;
  *field = std::find(choices.names, end, value) - choices.names;
  if (*field < choices.count) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      "RoI op: ", name, " must be one of ",
      absl::StrJoin(choices.names, end, ", "), ", got '", value, "'"));
}

// The core refuses a list that is too long by its size.
template <typename Context>
absl::Status ReadOption(Context* context, const char* name, Unlimited,
                        TfRoiFloats* field) {
  std::vector<float> values;
  TF_RETURN_IF_ERROR(context->GetAttr(name, &values));
  field->size = values.size();
  std::copy_n(values.begin(), std::min(field->size, TF_ROI_MAX_MAPS),
              field->values);
  return absl::OkStatus();
}

template <typename Context>
absl::Status ReadOptionalInput(Context* context, Input input,
                               Signature* signature) {
  std::vector<DataType> list;
  TF_RETURN_IF_ERROR(context->GetAttr(kInputNames[input].types, &list));
  if (list.size() > 1) {
    return signature->Invalid(kInputNames[input].input,
                              " must hold at most 1 tensor, got ", list.size());
  }
  if (!list.empty()) signature->types[input] = list[0];
  return absl::OkStatus();
}

}  // namespace internal

// Reads and checks a node's attributes. `Context` is anything with GetAttr.
template <typename Context>
absl::Status ReadSignature(Context* context, RawOp op, Signature* signature) {
  using internal::ReadOptionalInput;
  *signature = {op};
  absl::Status status;
  AnyOption([&](uint64_t, const char* name, auto field, auto limit) {
    status = internal::ReadOption(context, name, limit,
                                  &(signature->problem.options.*field));
    return !status.ok();
  });
  TF_RETURN_IF_ERROR(status);
  TF_RETURN_IF_ERROR(context->GetAttr("N", &signature->problem.num_maps));
  for (const Input input : {kIndices, kMask, kLevels, kMeta}) {
    TF_RETURN_IF_ERROR(ReadOptionalInput(context, input, signature));
  }
  DataType output, winners = tensorflow::DT_INVALID;
  TF_RETURN_IF_ERROR(context->GetAttr("T", &output));
  DataType features = output;
  if (op == RawOp::kCrop) {
    TF_RETURN_IF_ERROR(context->GetAttr("Tfeatures", &features));
    TF_RETURN_IF_ERROR(ReadOptionalInput(context, kSize, signature));
  } else if (op == RawOp::kFeatureGrad) {
    TF_RETURN_IF_ERROR(ReadOptionalInput(context, kWinners, signature));
    winners = signature->types[kWinners];
  } else if (op == RawOp::kExtractWithWinners || op == RawOp::kSelect) {
    TF_RETURN_IF_ERROR(context->GetAttr("Twinners", &winners));
  }
  return CompleteSignature(features, output, winners, signature);
}

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SIGNATURE_H_
