// Registers the one op of non-max suppression, whose shape function is its only
// check of shapes: while tracing, in the kernel and under XLA.
//
// SavedModels store these names. Never rename or remove one, and give each new
// attribute a default.

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow_roi_pooling/cc/ops/nms/nms_signature.h"

namespace tf_roi::binding::nms {
namespace {

using tensorflow::shape_inference::DimensionHandle;
using tensorflow::shape_inference::InferenceContext;
using tensorflow::shape_inference::ShapeHandle;

class ShapeChecker {
 public:
  ShapeChecker(InferenceContext* context, const Signature& signature)
      : c_(context), signature_(signature) {}

  bool Has(Input input) const { return signature_.positions[input] >= 0; }

  // Gives the input's shape, if it agrees with `sizes`. At `either_axis` it may
  // also have 1.
  absl::StatusOr<ShapeHandle> Require(Input input,
                                      std::vector<DimensionHandle> sizes,
                                      absl::string_view expected,
                                      int either_axis = -1) const {
    const ShapeHandle given = c_->input(signature_.positions[input]);
    ShapeHandle shape;
    if (c_->WithRank(given, sizes.size(), &shape).ok()) {
      if (either_axis >= 0 && c_->Value(c_->Dim(shape, either_axis)) == 1)
        sizes[either_axis] = c_->UnknownDim();
      if (c_->Merge(shape, c_->MakeShape(sizes), &shape).ok()) return shape;
    }
    return absl::InvalidArgumentError(absl::StrCat(
        "nms: ", kInputNames[input].input, " must have shape ", expected,
        ", got ", c_->DebugString(given), " beside scores of ",
        c_->DebugString(c_->input(kScores))));
  }

 private:
  InferenceContext* const c_;
  const Signature& signature_;
};

absl::Status ShapeFunction(InferenceContext* c) {
  Signature signature;
  TF_RETURN_IF_ERROR(signature.Read(c));
  const ShapeChecker check(c, signature);
  const auto scores = check.Require(
      kScores, {c->UnknownDim(), c->UnknownDim(), c->UnknownDim()},
      "[batch, boxes, classes]");
  TF_RETURN_IF_ERROR(scores.status());
  const DimensionHandle batch = c->Dim(*scores, 0), boxes = c->Dim(*scores, 1),
                        classes = c->Dim(*scores, 2);
  const int columns = signature.columns();
  TF_RETURN_IF_ERROR(
      check
          .Require(kBoxes, {batch, boxes, classes, c->MakeDim(columns)},
                   absl::StrCat("[batch, boxes, 1 or classes, ", columns, "]"),
                   2)
          .status());
  if (check.Has(kMask)) {
    TF_RETURN_IF_ERROR(check
                           .Require(kMask, {batch, boxes, classes},
                                    "[batch, boxes, 1 or classes]", 2)
                           .status());
  }
  if (check.Has(kClasses)) {
    TF_RETURN_IF_ERROR(
        check.Require(kClasses, {batch, boxes}, "[batch, boxes]").status());
    TF_RETURN_IF_ERROR(check
                           .Require(kScores, {batch, boxes, c->MakeDim(1)},
                                    "[batch, boxes, 1] when classes is given")
                           .status());
  }
  for (const Input input :
       {kIouThreshold, kScoreThreshold, kSoftSigma, kMaxPerClass, kMaxCount}) {
    if (check.Has(input))
      TF_RETURN_IF_ERROR(check.Require(input, {}, "[]").status());
  }
  const auto least = [&](DimensionHandle size) {
    return std::max<int64_t>(c->Value(size), 0);
  };
  TF_RETURN_IF_ERROR(
      signature.Sized(least(batch), least(boxes), least(classes)).status());

  DimensionHandle rows;
  if (signature.problem.max_output_size == kAllScores) {
    TF_RETURN_IF_ERROR(c->Multiply(boxes, classes, &rows));
  } else {
    rows = c->MakeDim(signature.problem.max_output_size);
  }
  for (int output = 0; output < 3; ++output)
    c->set_output(output, c->Matrix(batch, rows));
  c->set_output(3, c->MakeShape({batch, rows, columns}));
  c->set_output(4, c->Vector(batch));
  return absl::OkStatus();
}

// An optional input is a list of at most one tensor. Under XLA, a node with a
// size that depends on data needs a mask along that axis, which hides the
// padding.
REGISTER_OP("TfRoiNms")
    .Input("boxes: float")
    .Input("scores: T")
    .Input("iou_threshold: float")
    .Input("score_threshold: double")
    .Input("classes: Tclasses")
    .Input("mask: Tmask")
    .Input("soft_sigma: Tsigma")
    .Input("max_per_class: Tper_class")
    .Input("max_count: Tcount")
    .Output("indices: int32")
    .Output("kept_classes: int32")
    .Output("kept_scores: T")
    .Output("kept_boxes: float")
    .Output("count: int32")
    .Attr("T: {half, bfloat16, float, double}")
    .Attr("Tclasses: list({int32, int64}) >= 0")
    .Attr("Tmask: list({bool}) >= 0")
    .Attr("Tsigma: list({float}) >= 0")
    .Attr("Tper_class: list({int64}) >= 0")
    .Attr("Tcount: list({int64}) >= 0")
    .Attr("max_output_size: int")
    .Attr("box_format: string = 'xyxy'")
    .Attr("union_epsilon: float = 0.0")
    .Attr("rotated: bool = false")
    .Attr("clockwise: bool = false")
    .SetShapeFn(ShapeFunction);

}  // namespace
}  // namespace tf_roi::binding::nms
