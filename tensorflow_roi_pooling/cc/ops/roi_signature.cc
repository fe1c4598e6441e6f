#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"

#include <iterator>

namespace tf_roi::binding {
namespace {

using namespace tensorflow;

// In the orders of RawOp and of TfRoiDtype.
constexpr TfRoiPass kPasses[] = {TF_ROI_FORWARD,  TF_ROI_FORWARD,
                                 TF_ROI_FORWARD,  TF_ROI_SELECT,
                                 TF_ROI_BACKWARD, TF_ROI_BOX_BACKWARD};
constexpr DataType kDtypes[] = {DT_HALF,   DT_BFLOAT16, DT_FLOAT,
                                DT_DOUBLE, DT_UINT8,    DT_BOOL};

// Release 0.2 stored the method that reads image_meta as a crop with that
// input.
void RenameStoredMethod(Signature* signature) {
  int32_t& method = signature->problem.options.method;
  if (!signature->has(kMeta) || method != TF_ROI_CROP_AND_RESIZE) return;
  while (kMethods[method].levels != Levels::kBySizeInImage) ++method;
}

}  // namespace

TfRoiDtype CoreDtype(DataType type) {
  return static_cast<TfRoiDtype>(std::find(kDtypes, std::end(kDtypes), type) -
                                 kDtypes);
}

absl::Status CompleteSignature(DataType features, DataType output,
                               DataType winners, Signature* signature) {
  TfRoiProblem& problem = signature->problem;
  DataType* types = signature->types;
  problem.pass = kPasses[static_cast<int>(signature->op)];
  types[kBoxes] = DT_FLOAT;
  if (problem.pass == TF_ROI_SELECT) types[kWinners] = winners;
  if (problem.pass >= TF_ROI_BACKWARD) types[kGrad] = output;
  problem.dtype = CoreDtype(features);
  problem.level_source = types[kLevels] == DT_INT32   ? TF_ROI_LEVEL_INT32
                         : types[kLevels] == DT_INT64 ? TF_ROI_LEVEL_INT64
                                                      : TF_ROI_LEVEL_BY_RULE;
  problem.winner_type = winners == DT_INVALID  ? TF_ROI_WINNERS_NONE
                        : winners == DT_UINT16 ? TF_ROI_WINNERS_UINT16
                                               : TF_ROI_WINNERS_INT32;
  RenameStoredMethod(signature);

  const DataType expected = problem.dtype < TF_ROI_UINT8 ? features : DT_FLOAT;
  if (output != expected) {
    return signature->Invalid("T must be ", DataTypeString(expected),
                              " for these features, got ",
                              DataTypeString(output));
  }
  TfRoiProblem empty = problem;
  if (signature->is_sized_at_run_time()) {
    empty.options.output_depth = empty.options.output_height =
        empty.options.output_width = 1;
  } else if (signature->has(kSize)) {
    return signature->Invalid(
        "an output_size input needs a crop whose output_height and "
        "output_width are 0");
  }
  TfRoiPlan plan;
  TfRoiError error;
  TF_RETURN_IF_ERROR(CoreStatus(tf_roi_plan(&empty, &plan, &error), error));
  const bool needs_meta = signature->method().levels == Levels::kBySizeInImage;
  if (signature->has(kMeta) == needs_meta) return absl::OkStatus();
  return signature->Invalid(needs_meta ? "this op needs" : "this op takes no",
                            " image_meta");
}

}  // namespace tf_roi::binding
