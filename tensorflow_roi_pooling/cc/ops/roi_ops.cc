// Registers the six ops that serve the whole RoI family.
//
// SavedModels store these names. Never rename or remove one, and give each new
// attribute a default.

#include <vector>

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow_roi_pooling/cc/ops/roi_shapes.h"
#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"

namespace tf_roi::binding {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

std::optional<Dims> FromHandle(InferenceContext* c, ShapeHandle shape) {
  if (!c->RankKnown(shape)) return std::nullopt;
  Dims dims;
  for (int d = 0; d < c->Rank(shape); ++d) {
    dims.push_back(c->Value(c->Dim(shape, d)));
  }
  return dims;
}

ShapeHandle ToHandle(InferenceContext* c, const std::optional<Dims>& shape) {
  if (!shape) return c->UnknownShape();
  std::vector<DimensionHandle> dims;
  for (const int64_t size : *shape) dims.push_back(c->MakeDim(size));
  return c->MakeShape(dims);
}

template <RawOp kOp>
absl::Status ShapeFunction(InferenceContext* c) {
  Signature signature;
  TF_RETURN_IF_ERROR(ReadSignature(c, kOp, &signature));
  Shapes inputs;
  for (int i = 0; i < signature.num_inputs(); ++i) {
    ShapeHandle shape = c->input(i);
    if (signature.holds_sizes(i)) {
      TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(i, &shape));
    }
    inputs.push_back(FromHandle(c, shape));
  }
  TfRoiPlan plan;
  Shapes outputs;
  TF_RETURN_IF_ERROR(PlanNode(signature, inputs, &plan, &outputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    c->set_output(i, ToHandle(c, outputs[i]));
  }
  return absl::OkStatus();
}

// Only the gradient functions read the option `box_gradients`. An optional
// input is a list of at most one tensor, so a graph from before it was added
// still loads.
#define TF_ROI_REGISTER_OP(name, op, first_input)      \
  REGISTER_OP(name)                                    \
      .Input(first_input)                              \
      .Input("boxes: float")                           \
      .Input("box_indices: Tindices")                  \
      .Input("box_mask: Tmask")                        \
      .Input("levels: Tlevels")                        \
      .Input("image_meta: Tmeta")                      \
      .Attr("N: int >= 1")                             \
      .Attr("T: {half, bfloat16, float, double}")      \
      .Attr("Tindices: list({int32, int64}) >= 0")     \
      .Attr("Tmask: list({bool}) >= 0 = []")           \
      .Attr("Tlevels: list({int32, int64}) >= 0 = []") \
      .Attr("Tmeta: list({float}) >= 0 = []")          \
          TF_ROI_OPTION_ATTRIBUTES.SetShapeFn(ShapeFunction<op>)

// The forward pass.
TF_ROI_REGISTER_OP("TfRoiExtract", RawOp::kExtract, "features: N * T")
    .Output("output: T")
    .Attr("validate_boxes: bool = false");

// The forward pass, if the maps are bytes or the output's size is an input. The
// attributes of such a size are 0, in the gradients too, which read it off
// `grad`.
TF_ROI_REGISTER_OP("TfRoiCrop", RawOp::kCrop, "features: N * Tfeatures")
    .Input("output_size: Tsize")
    .Output("output: T")
    .Attr("Tfeatures: {uint8, bool, half, bfloat16, float, double}")
    .Attr("Tsize: list({int32}) >= 0")
    .Attr("validate_boxes: bool = false");

// The forward pass of a maximum, and what each output chose. uint32 winners
// have the bits of int32 ones, but TensorFlow never moves them to host memory.
TF_ROI_REGISTER_OP("TfRoiExtractWithWinners", RawOp::kExtractWithWinners,
                   "features: N * T")
    .Output("output: T")
    .Output("winners: Twinners")
    .Attr("Twinners: {int32, uint16, uint32} = DT_INT32")
    .Attr("validate_boxes: bool = false");

// The forward pass of a maximum with its winners given.
TF_ROI_REGISTER_OP("TfRoiSelect", RawOp::kSelect, "features: N * T")
    .Input("winners: Twinners")
    .Output("output: T")
    .Attr("Twinners: {int32, uint16, uint32}");

// The gradient to the maps. `winners` has one tensor for a maximum, else none.
TF_ROI_REGISTER_OP("TfRoiFeatureGrad", RawOp::kFeatureGrad,
                   "feature_shapes: N * int32")
    .Input("grad: T")
    .Input("winners: Twinners")
    .Output("grad_features: N * T")
    .Attr("Twinners: list({int32, uint16, uint32}) >= 0");

// The gradient to the boxes.
TF_ROI_REGISTER_OP("TfRoiBoxGrad", RawOp::kBoxGrad, "features: N * T")
    .Input("grad: T")
    .Output("grad_boxes: float");

#undef TF_ROI_REGISTER_OP

}  // namespace
}  // namespace tf_roi::binding
