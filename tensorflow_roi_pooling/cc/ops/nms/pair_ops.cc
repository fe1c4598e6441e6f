// Registers the op of rotated IoU. SavedModels store these names.

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_roi::binding::pairs {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

absl::Status ShapeFunction(InferenceContext* c) {
  ShapeHandle leading[2], result;
  DimensionHandle counts[2], columns;
  for (int input = 0; input < 2; ++input) {
    ShapeHandle boxes;
    if (!c->WithRankAtLeast(c->input(input), 2, &boxes).ok() ||
        !c->WithValue(c->Dim(boxes, -1), 5, &columns).ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("rotated_iou: ", input == 0 ? "first" : "second",
                       " must have shape [..., boxes, 5], got ",
                       c->DebugString(c->input(input))));
    }
    counts[input] = c->Dim(boxes, -2);
    TF_RETURN_IF_ERROR(c->Subshape(boxes, 0, -2, &leading[input]));
  }
  TF_RETURN_IF_ERROR(c->Merge(leading[0], leading[1], &result));
  TF_RETURN_IF_ERROR(
      c->Concatenate(result, c->Matrix(counts[0], counts[1]), &result));
  c->set_output(0, result);
  return absl::OkStatus();
}

REGISTER_OP("TfRoiRotatedIou")
    .Input("first: float")
    .Input("second: float")
    .Output("iou: float")
    .Attr("clockwise: bool = false")
    .SetShapeFn(ShapeFunction);

}  // namespace
}  // namespace tf_roi::binding::pairs
