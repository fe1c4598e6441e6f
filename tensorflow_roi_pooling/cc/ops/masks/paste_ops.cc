// Registers the op that pastes masks. SavedModels store these names.

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"

namespace tf_roi::binding::masks {
namespace {

using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

absl::Status ShapeFunction(InferenceContext* c) {
  ShapeHandle masks, leading, boxes, canvas, scalar, images;
  if (!c->WithRankAtLeast(c->input(0), 2, &masks).ok() ||
      !c->Subshape(masks, 0, -2, &leading).ok() ||
      !c->Concatenate(leading, c->Vector(4), &boxes).ok() ||
      !c->Merge(boxes, c->input(1), &boxes).ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "paste_masks: boxes must have 4 columns and a row for each of masks ",
        c->DebugString(c->input(0)), ", got ", c->DebugString(c->input(1))));
  }
  TF_RETURN_IF_ERROR(c->WithRank(c->input(2), 3, &canvas));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(3), 0, &scalar));
  TF_RETURN_IF_ERROR(c->Subshape(boxes, 0, -1, &leading));
  TF_RETURN_IF_ERROR(c->Concatenate(
      leading, c->Matrix(c->Dim(canvas, 0), c->Dim(canvas, 1)), &images));
  c->set_output(0, images);
  return absl::OkStatus();
}

// `canvas` is [height, width, 0]. As a shape, the images' size may be left to
// run time, and costs no kernel for each value. A float T ignores `threshold`.
REGISTER_OP("TfRoiPasteMasks")
    .Input("masks: float")
    .Input("boxes: float")
    .Input("canvas: float")
    .Input("threshold: float")
    .Output("images: T")
    .Attr("T: {bool, float}")
    .SetShapeFn(ShapeFunction);

}  // namespace
}  // namespace tf_roi::binding::masks
