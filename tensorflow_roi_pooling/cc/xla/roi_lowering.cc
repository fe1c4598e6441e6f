// Lowers the RoI ops to a custom call, when XLA compiles a function.
//
// XLA pads a size that depends on data to a bound, and leaves anything in the
// padding. The call runs on the bounds, with the image index of each padding
// box set to -1, so that it reads nothing and adds nothing to a gradient.

#include <cstdint>
#include <optional>
#include <vector>

#include "tensorflow/compiler/tf2xla/type_util.h"
#include "tensorflow_op_kit/cc/xla.h"
#include "tensorflow_roi_pooling/cc/kernels/roi_functor.h"
#include "tensorflow_roi_pooling/cc/xla/roi_attributes.h"
#include "xla/shape_util.h"

namespace tf_roi::binding {
namespace {

using tensorflow::XlaOpKernelContext;
using xla::XlaOp;

// A size known only at run time, as an int32 scalar; or none if it is static.
using DynamicSize = std::optional<XlaOp>;

// A call being lowered. Shapes are bounds, and values show their padding.
struct Call {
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

// As ReadInput, for the map whose shape the input holds.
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

absl::Status ReadCall(XlaOpKernelContext* context, Call* call) {
  const Signature& signature = call->signature;
  for (int i = 0; i < signature.num_inputs(); ++i) {
    Dims bounds;
    std::vector<DynamicSize> sizes;
    TF_RETURN_IF_ERROR(ReadInput(context, i, &bounds, &sizes));
    if (signature.is_shape_input(i)) {
      TF_RETURN_IF_ERROR(CheckShapeInput(signature, bounds));
      TF_RETURN_IF_ERROR(ReadShapeInput(context, i, &bounds, &sizes));
    }
    const bool is_map = i < signature.num_maps;
    const bool is_boxes = i == signature.boxes_input();
    const bool is_per_box = is_boxes || signature.is_per_box_input(i);
    for (size_t d = 0; d < sizes.size(); ++d) {
      if (!sizes[d]) continue;
      if (is_map ? d > 0 : is_boxes && d + 1 == sizes.size()) {
        return signature.Invalid(
            "under XLA only the numbers of images and boxes may depend on "
            "data, got such a size in dimension ",
            d, " of ", is_map ? "features" : "boxes");
      }
      if (is_map) call->batch = sizes[d];
      if (is_per_box && d < 2) call->box_counts[d] = sizes[d];
    }
    call->shapes.push_back(bounds);
    call->values.push_back(op_kit::WithPaddingVisible(context->Input(i)));
  }
  return absl::OkStatus();
}

// Turns [N, R, ...] into [N * R, ...], in the boxes and all that follows them.
void FlattenGroups(Call* call) {
  for (size_t i = call->signature.boxes_input(); i < call->values.size(); ++i) {
    Dims& dims = *call->shapes[i];
    dims[1] *= dims[0];
    dims.erase(dims.begin());
    call->values[i] = xla::Reshape(call->values[i], dims);
  }
}

// Rewrites a valid call so that every box names its image: -1 if the box is
// padding, and one outside the batch if the image is.
void MarkPadding(xla::XlaBuilder* builder, Call* call) {
  Signature& signature = call->signature;
  const int boxes_input = signature.boxes_input();
  const Dims boxes = *call->shapes[boxes_input];
  const Dims leading(boxes.begin(), boxes.end() - 1);
  const auto position = [&](int d) {
    return xla::Iota(builder, xla::ShapeUtil::MakeShape(xla::S32, leading), d);
  };
  XlaOp is_real = xla::Broadcast(xla::ConstantR0(builder, true), leading);
  for (size_t d = 0; d < leading.size(); ++d) {
    if (!call->box_counts[d]) continue;
    is_real = xla::And(is_real, xla::Lt(position(d), *call->box_counts[d]));
  }
  const auto mark = [&](XlaOp images, xla::PrimitiveType type) {
    const auto all = [&](XlaOp value) {
      return xla::Broadcast(xla::ConvertElementType(value, type), leading);
    };
    const auto constant = [&](int32_t value) {
      return all(xla::ConstantR0(builder, value));
    };
    if (call->batch) {
      const XlaOp is_outside = xla::Ge(images, all(*call->batch));
      images = xla::Select(is_outside, constant(-2), images);
    }
    return xla::Select(is_real, images, constant(-1));
  };

  if (signature.has_indices()) {
    XlaOp& indices = call->values[signature.indices_input()];
    const bool is_wide = signature.index_dtype == tensorflow::DT_INT64;
    indices = mark(indices, is_wide ? xla::S64 : xla::S32);
  } else if (boxes.back() > signature.num_coordinates()) {
    XlaOp& value = call->values[boxes_input];
    XlaOp column = xla::Reshape(xla::SliceInDim(value, 0, 1, 1, 1), leading);
    column = xla::Reshape(mark(column, xla::F32), {boxes[0], 1});
    const XlaOp coordinates = xla::SliceInDim(value, 1, boxes[1], 1, 1);
    value = xla::ConcatInDim(builder, {column, coordinates}, 1);
  } else {
    const bool is_grouped = leading.size() == 2;
    const XlaOp images =
        is_grouped ? position(0)
                   : xla::Broadcast(xla::ConstantR0(builder, 0), leading);
    if (is_grouped) FlattenGroups(call);
    const Dims count = {call->shapes[boxes_input]->front()};
    const int input = signature.indices_input();
    call->values.insert(call->values.begin() + input,
                        xla::Reshape(mark(images, xla::S32), count));
    call->shapes.insert(call->shapes.begin() + input, count);
    signature.index_dtype = tensorflow::DT_INT32;
  }
}

absl::Status EmitCall(xla::XlaBuilder* builder, const Call& call, bool is_cuda,
                      std::vector<XlaOp>* outputs) {
  const Signature& signature = call.signature;
  Plan plan;
  TF_RETURN_IF_ERROR(MakePlan(signature, call.shapes, &plan));
  std::vector<xla::Shape> results;
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    xla::PrimitiveType type;
    TF_RETURN_IF_ERROR(
        tensorflow::DataTypeToPrimitiveType(signature.output_dtype(i), &type));
    results.push_back(xla::ShapeUtil::MakeShape(type, *plan.outputs[i]));
  }
  const int64_t bytes = is_cuda ? WorkspaceBytes(signature, plan) : 0;
  if (bytes > 0) results.push_back(xla::ShapeUtil::MakeShape(xla::U8, {bytes}));

  const int skipped = signature.is_shape_input(0) ? signature.num_maps : 0;
  const bool is_tuple = results.size() > 1;
  const XlaOp result = op_kit::CallHandler(
      builder, kHandlerName, {call.values.begin() + skipped, call.values.end()},
      is_tuple ? xla::ShapeUtil::MakeTupleShape(results) : results[0],
      WriteAttributes(signature));
  for (size_t i = 0; i < plan.outputs.size(); ++i) {
    outputs->push_back(is_tuple ? xla::GetTupleElement(result, i) : result);
  }
  return absl::OkStatus();
}

XlaOp HidePadding(const Call& call, XlaOp output) {
  if (call.signature.pass == Pass::kFeatureGrad) {
    return call.batch ? xla::SetDimensionSize(output, *call.batch, 0) : output;
  }
  for (int d = 0; d < 2; ++d) {
    if (!call.box_counts[d]) continue;
    output = xla::SetDimensionSize(output, *call.box_counts[d], d);
  }
  return output;
}

class RoiLowering : public tensorflow::XlaOpKernel {
 public:
  RoiLowering(tensorflow::OpKernelConstruction* context, Pass pass)
      : XlaOpKernel(context),
        is_cuda_(context->device_type().type_string() == "XLA_GPU_JIT") {
    OP_REQUIRES_OK(context, ReadSignature(context, pass, &signature_));
  }

  void Compile(XlaOpKernelContext* context) override {
    Call call;
    call.signature = signature_;
    OP_REQUIRES_OK(context, ReadCall(context, &call));
    Plan plan;
    OP_REQUIRES_OK(context, MakePlan(signature_, call.shapes, &plan));
    if (call.batch || call.box_counts[0] || call.box_counts[1]) {
      MarkPadding(context->builder(), &call);
    }
    std::vector<XlaOp> outputs;
    OP_REQUIRES_OK(context,
                   EmitCall(context->builder(), call, is_cuda_, &outputs));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const XlaOp output = xla::Reshape(outputs[i], *plan.outputs[i]);
      context->SetOutput(i, HidePadding(call, output));
    }
  }

 private:
  const bool is_cuda_;
  Signature signature_;
};

template <Pass kPass>
using LoweringFor = WithPass<RoiLowering, kPass>;

TF_OP_KIT_REGISTER_XLA_KERNEL("TfRoiExtract", LoweringFor<Pass::kExtract>);
TF_OP_KIT_REGISTER_XLA_KERNEL("TfRoiExtractWithWinners",
                              LoweringFor<Pass::kExtractWithWinners>);
TF_OP_KIT_REGISTER_XLA_KERNEL("TfRoiSelect", LoweringFor<Pass::kSelect>);
TF_OP_KIT_REGISTER_XLA_KERNEL("TfRoiFeatureGrad",
                              LoweringFor<Pass::kFeatureGrad>);
TF_OP_KIT_REGISTER_XLA_KERNEL("TfRoiBoxGrad", LoweringFor<Pass::kBoxGrad>);

}  // namespace
}  // namespace tf_roi::binding
