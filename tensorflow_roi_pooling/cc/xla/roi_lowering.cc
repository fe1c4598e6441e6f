// The RoI ops under XLA. The kit emits the custom call and handles it; what is
// here is their padding, and the gradient's shapes, which come as values.
//
// XLA pads a size that depends on data to a bound, and leaves anything in the
// padding. The call runs on the bounds, with each padding box masked out, so
// that it reads nothing and adds nothing to a gradient.

#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "tensorflow_op_kit/cc/xla/lowering.h"
#include "tensorflow_roi_pooling/cc/kernels/roi_functor.h"

namespace tf_roi::binding {
namespace {

using tensorflow::XlaOpKernelContext;
using xla::XlaOp;

// What XLA calls each time a compiled function runs.
template <RawOp kOp>
class RoiHandler : public op_kit::Op {
 public:
  absl::Status ReadAttributes(const op_kit::Attributes& attributes) override {
    return ReadSignature(&attributes, kOp, &signature_);
  }

  absl::StatusOr<int64_t> ScratchBytes(
      const op_kit::Call& call) const override {
    TfRoiPlan plan;
    TF_RETURN_IF_ERROR(PlanFor(call, &plan));
    return call.device.is_cuda ? tf_roi_workspace_bytes(&plan) : 0;
  }

  absl::Status Run(const op_kit::Call& call) const override {
    TfRoiPlan plan;
    TF_RETURN_IF_ERROR(PlanFor(call, &plan));
    return RunPlan(signature_, plan, call);
  }

 private:
  absl::Status PlanFor(const op_kit::Call& call, TfRoiPlan* plan) const {
    Shapes shapes, outputs;
    for (int i = 0; i < signature_.num_inputs(); ++i) {
      shapes.push_back(!signature_.holds_sizes(i) ? call.inputs[i].dims
                       : signature_.has(kSize)
                           ? SizeOfOutput(signature_, call.outputs[0].dims)
                           : call.outputs[i].dims);
    }
    return PlanNode(signature_, shapes, plan, &outputs);
  }

  Signature signature_;
};

// A size known only at run time, as an int32 scalar; or none if it is static.
using DynamicSize = std::optional<XlaOp>;

// A node being lowered. Shapes are bounds, and values show their padding.
struct Lowered {
  Signature signature;
  Shapes shapes;
  std::vector<XlaOp> values;
  DynamicSize batch;
  DynamicSize box_counts[2];  // For [K] or [N, R].
};

absl::Status ReadInput(XlaOpKernelContext* context, int index, Dims* bounds,
                       std::vector<DynamicSize>* sizes) {
  const absl::StatusOr<xla::Shape> shape = context->InputXlaShape(index);
  TF_RETURN_IF_ERROR(shape.status());
  bounds->assign(shape->dimensions().begin(), shape->dimensions().end());
  sizes->assign(bounds->size(), std::nullopt);
  for (size_t d = 0; d < bounds->size(); ++d) {
    if (!shape->is_dynamic_dimension(d)) continue;
    (*sizes)[d] = xla::GetDimensionSize(context->Input(index), d);
  }
  return absl::OkStatus();
}

// As ReadInput, for the sizes that the input holds.
absl::Status ReadShapeInput(XlaOpKernelContext* context, int index,
                            Dims* bounds, std::vector<DynamicSize>* sizes) {
  std::vector<int64_t> values;
  std::vector<bool> is_dynamic;
  TF_RETURN_IF_ERROR(context->ConstantInputAsIntVector(
      index, &values, xla::ValueInferenceMode::kUpperBound));
  TF_RETURN_IF_ERROR(
      context->ResolveInputDynamismIntoPredVector(index, &is_dynamic));
  bounds->assign(values.begin(), values.end());
  sizes->assign(values.size(), std::nullopt);
  for (int64_t d = 0; d < static_cast<int64_t>(values.size()); ++d) {
    if (!is_dynamic[d]) continue;
    const XlaOp size = xla::SliceInDim(context->Input(index), d, d + 1, 1, 0);
    (*sizes)[d] = xla::Reshape(size, {});
  }
  return absl::OkStatus();
}

absl::Status ReadNode(XlaOpKernelContext* context, Lowered* node) {
  const Signature& signature = node->signature;
  for (int i = 0; i < signature.num_inputs(); ++i) {
    Dims bounds;
    std::vector<DynamicSize> sizes;
    TF_RETURN_IF_ERROR(ReadInput(context, i, &bounds, &sizes));
    if (signature.holds_sizes(i)) {
      TF_RETURN_IF_ERROR(CheckShapeOfSizes(signature, bounds));
      TF_RETURN_IF_ERROR(ReadShapeInput(context, i, &bounds, &sizes));
      TF_RETURN_IF_ERROR(CheckSizes(signature, bounds));
    }
    const bool is_map = i < signature.num_maps();
    const bool is_boxes = i == signature.position(kBoxes);

    for (size_t d = 0; d < sizes.size(); ++d) {
      if (!sizes[d]) continue;
      if (i == signature.position(kSize)) {
        return signature.Invalid(
            "under XLA output_size may not depend on data");
      }
      if (is_map ? d > 0 : is_boxes && d + 1 == sizes.size()) {
        return signature.Invalid(
            "under XLA only the numbers of images and boxes may depend on "
            "data, got such a size in dimension ",
            d, " of ", is_map ? "features" : "boxes");
      }
      if (is_map) node->batch = sizes[d];
      if (signature.is_per_box(i) && d < 2) node->box_counts[d] = sizes[d];
    }
    node->shapes.push_back(bounds);
    node->values.push_back(op_kit::WithPaddingVisible(context->Input(i)));
  }
  return absl::OkStatus();
}

// Each box's position along one of the axes that count boxes.
XlaOp Positions(xla::XlaBuilder* builder, const Dims& leading, int axis) {
  return xla::Iota(builder, xla::ShapeUtil::MakeShape(xla::S32, leading), axis);
}

// Gives NaN coordinates to each box whose image is padding. It then gets what a
// box outside the batch does.
void SpoilBoxesOfPaddedImages(xla::XlaBuilder* builder, Lowered* node) {
  const Signature& signature = node->signature;
  XlaOp& boxes = node->values[signature.position(kBoxes)];
  const Dims& dims = *node->shapes[signature.position(kBoxes)];
  const Dims leading(dims.begin(), dims.end() - 1);
  XlaOp images = xla::Broadcast(xla::ConstantR0(builder, 0), leading);
  if (signature.has(kIndices)) {
    images = node->values[signature.position(kIndices)];
  } else if (dims.back() > signature.method().columns) {
    images = xla::Reshape(xla::SliceInDim(boxes, 0, 1, 1, 1), leading);
  } else if (leading.size() == 2) {
    images = Positions(builder, leading, 0);
  }
  const XlaOp is_outside =
      xla::Ge(xla::ConvertElementType(images, xla::S32), *node->batch);
  const std::vector<int64_t> axes = leading.size() == 2
                                        ? std::vector<int64_t>{0, 1}
                                        : std::vector<int64_t>{0};
  const XlaOp nan =
      xla::ConstantR0(builder, std::numeric_limits<float>::quiet_NaN());
  boxes = xla::Select(xla::BroadcastInDim(is_outside, dims, axes),
                      xla::Broadcast(nan, dims), boxes);
}

// Takes the boxes that are padding out of the mask, which it adds if need be.
void MaskPaddedBoxes(xla::XlaBuilder* builder, Lowered* node,
                     tensorflow::NodeDef* changes) {
  const Signature& signature = node->signature;
  const Dims& dims = *node->shapes[signature.position(kBoxes)];
  const Dims leading(dims.begin(), dims.end() - 1);
  if (!signature.has(kMask)) {
    node->values.insert(
        node->values.begin() + signature.position(kMask),
        xla::Broadcast(xla::ConstantR0(builder, true), leading));
    tensorflow::AddNodeAttr(
        "Tmask", tensorflow::DataTypeVector{tensorflow::DT_BOOL}, changes);
  }
  XlaOp& mask = node->values[signature.position(kMask)];
  for (size_t d = 0; d < leading.size(); ++d) {
    if (!node->box_counts[d]) continue;
    mask = xla::And(
        mask, xla::Lt(Positions(builder, leading, d), *node->box_counts[d]));
  }
}

XlaOp HidePadding(const Lowered& node, XlaOp output) {
  if (node.signature.op == RawOp::kFeatureGrad) {
    return node.batch ? xla::SetDimensionSize(output, *node.batch, 0) : output;
  }
  for (int d = 0; d < 2; ++d) {
    if (!node.box_counts[d]) continue;
    output = xla::SetDimensionSize(output, *node.box_counts[d], d);
  }
  return output;
}

class RoiLowering : public op_kit::CallLowering {
 public:
  RoiLowering(tensorflow::OpKernelConstruction* context, RawOp op)
      : CallLowering(context) {
    OP_REQUIRES_OK(context, ReadSignature(context, op, &signature_));
  }

  void Compile(XlaOpKernelContext* context) override {
    Lowered node;
    node.signature = signature_;
    OP_REQUIRES_OK(context, ReadNode(context, &node));
    TfRoiPlan plan;
    Shapes shapes;
    OP_REQUIRES_OK(context, PlanNode(signature_, node.shapes, &plan, &shapes));
    if (node.batch) SpoilBoxesOfPaddedImages(context->builder(), &node);
    tensorflow::NodeDef changes;
    if (node.box_counts[0] || node.box_counts[1]) {
      MaskPaddedBoxes(context->builder(), &node, &changes);
    }
    std::vector<Dims> dims;
    for (const auto& shape : shapes) dims.push_back(*shape);
    std::vector<XlaOp> outputs;
    OP_REQUIRES_OK(context, EmitCall(context->builder(), node.values, dims,
                                     &outputs, changes));
    for (size_t i = 0; i < outputs.size(); ++i) {
      context->SetOutput(i, HidePadding(node, outputs[i]));
    }
  }

 private:
  Signature signature_;
};

// A pass can be replayed: it never allocates or waits, and it chooses kernels
// by its shapes and by whether its tensors lie on 16 bytes, as XLA's all do.
#define TF_ROI_REGISTER_XLA(name, op)                                     \
  TF_OP_KIT_REGISTER_XLA_CALL(name, RoiHandler<op>, op_kit::kReplayable); \
  TF_OP_KIT_REGISTER_XLA_KERNEL(name, WithOp<RoiLowering, op>)

TF_ROI_REGISTER_XLA("TfRoiExtract", RawOp::kExtract);
TF_ROI_REGISTER_XLA("TfRoiExtractWithWinners", RawOp::kExtractWithWinners);
TF_ROI_REGISTER_XLA("TfRoiCrop", RawOp::kCrop);
TF_ROI_REGISTER_XLA("TfRoiSelect", RawOp::kSelect);
TF_ROI_REGISTER_XLA("TfRoiFeatureGrad", RawOp::kFeatureGrad);
TF_ROI_REGISTER_XLA("TfRoiBoxGrad", RawOp::kBoxGrad);

#undef TF_ROI_REGISTER_XLA

}  // namespace
}  // namespace tf_roi::binding
