// Carries a Signature from the XLA lowering to the handler, as the typed
// attributes of the custom call.

#ifndef TENSORFLOW_ROI_POOLING_CC_XLA_ROI_ATTRIBUTES_H_
#define TENSORFLOW_ROI_POOLING_CC_XLA_ROI_ATTRIBUTES_H_

#include <cstdint>
#include <string>
#include <type_traits>

#include "absl/base/casts.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"
#include "xla/ffi/api/ffi.h"

namespace tf_roi::binding {

// The handler takes an op's inputs, less TfRoiFeatureGrad's shapes. It returns
// the op's outputs and then its scratch memory, if it needs any.
inline constexpr char kHandlerName[] = "tf_roi";

// Each field is a float, or else travels as an int32.
template <typename Visitor>
void ForEachField(Signature& signature, Visitor visit) {
  TfRoiOptions& options = signature.options;
  visit("pass", signature.pass);
  visit("num_maps", signature.num_maps);
  visit("dtype", signature.dtype);
  visit("index_dtype", signature.index_dtype);
  visit("mask_dtype", signature.mask_dtype);
  visit("level_dtype", signature.level_dtype);
  visit("winner_dtype", signature.winner_dtype);
  visit("method", options.method);
  visit("output_height", options.output_height);
  visit("output_width", options.output_width);
  visit("box_format", options.box_format);
  visit("spatial_scale", options.spatial_scale);
  visit("spatial_scale_x", options.spatial_scale_x);
  visit("sampling_ratio", options.sampling_ratio);
  visit("aligned", options.aligned);
  visit("max_mode", options.max_mode);
  visit("clockwise", options.clockwise);
  static constexpr const char* kStrides[TF_ROI_MAX_MAPS] = {
      "stride_0", "stride_1", "stride_2", "stride_3",
      "stride_4", "stride_5", "stride_6", "stride_7"};
  for (int m = 0; m < TF_ROI_MAX_MAPS; ++m)
    visit(kStrides[m], options.strides[m]);
  visit("canonical_size", options.canonical_size);
  visit("canonical_level", options.canonical_level);
}

// An MLIR dictionary. Floats are written as their bits, which loses nothing.
inline std::string WriteAttributes(Signature signature) {
  std::string text;
  ForEachField(signature, [&](const char* name, auto value) {
    absl::StrAppend(&text, text.empty() ? "{" : ", ", name, " = ");
    if constexpr (std::is_same_v<decltype(value), float>) {
      const absl::Hex bits(absl::bit_cast<uint32_t>(value), absl::kZeroPad8);
      absl::StrAppend(&text, "0x", bits, " : f32");
    } else {
      absl::StrAppend(&text, static_cast<int32_t>(value), " : i32");
    }
  });
  return text + "}";
}

inline absl::Status ReadAttributes(const xla::ffi::Dictionary& attributes,
                                   Signature* signature) {
  const char* missing = nullptr;
  ForEachField(*signature, [&](const char* name, auto& field) {
    using Field = std::remove_reference_t<decltype(field)>;
    using Stored =
        std::conditional_t<std::is_same_v<Field, float>, float, int32_t>;
    auto value = attributes.get<Stored>(name);
    if (value.has_value()) {
      field = static_cast<Field>(*value);
    } else {
      missing = name;
    }
  });
  if (missing == nullptr) return CheckSignature(*signature);
  return absl::InvalidArgumentError(
      absl::StrCat(kHandlerName, ": the attribute ", missing, " is missing"));
}

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_XLA_ROI_ATTRIBUTES_H_
