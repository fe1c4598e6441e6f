// Lowers an op to a custom call, when XLA compiles a function. The call has the
// op's name, and its handler runs the op's class.

#ifndef TENSORFLOW_OP_KIT_CC_XLA_LOWERING_H_
#define TENSORFLOW_OP_KIT_CC_XLA_LOWERING_H_

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "tensorflow/compiler/tf2xla/type_util.h"
#include "tensorflow_op_kit/cc/xla/custom_call.h"
#include "tensorflow_op_kit/cc/xla/description.h"
#include "xla/shape_util.h"

#if TF_OP_KIT_TYPED_XLA
#include "tensorflow_op_kit/cc/xla/typed_handlers.h"
#else
#include "tensorflow_op_kit/cc/xla/untyped_handlers.h"
#endif

namespace op_kit {

// The base of a lowering. Only an op with one of its own needs to know it.
class CallLowering : public tensorflow::XlaOpKernel {
 public:
  explicit CallLowering(tensorflow::OpKernelConstruction* context)
      : XlaOpKernel(context),
        is_cuda_(context->device_type().type_string() == "XLA_GPU_JIT") {}

 protected:
  // Emits this node's call on `operands`, with their padding visible. `changes`
  // holds attributes to use in place of the node's.
  absl::Status EmitCall(xla::XlaBuilder* builder,
                        const std::vector<xla::XlaOp>& operands,
                        const std::vector<Dims>& output_dims,
                        std::vector<xla::XlaOp>* outputs,
                        const tensorflow::NodeDef& changes = {}) const;

 private:
  const bool is_cuda_;
};

inline absl::Status CallLowering::EmitCall(
    xla::XlaBuilder* builder, const std::vector<xla::XlaOp>& operands,
    const std::vector<Dims>& output_dims, std::vector<xla::XlaOp>* outputs,
    const tensorflow::NodeDef& changes) const {
  using tensorflow::TensorShape;
  std::vector<TensorShape> input_shapes, output_shapes;
  for (const xla::XlaOp operand : operands) {
    const absl::StatusOr<xla::Shape> shape = builder->GetShape(operand);
    TF_RETURN_IF_ERROR(shape.status());
    TF_RETURN_IF_ERROR(TensorShape::BuildTensorShape(
        shape->dimensions(), &input_shapes.emplace_back()));
  }
  for (const Dims& dims : output_dims) {
    TF_RETURN_IF_ERROR(
        TensorShape::BuildTensorShape(dims, &output_shapes.emplace_back()));
  }
  std::string description;
  TF_RETURN_IF_ERROR(internal::Describe(def(), input_shapes, output_shapes,
                                        changes, &description));
  const auto prepared = internal::Prepare(description, is_cuda_);
  TF_RETURN_IF_ERROR(prepared.status());

  std::vector<xla::Shape> results;
  for (size_t i = 0; i < (*prepared)->num_results(); ++i) {
    const Array array = (*prepared)->result(i);
    xla::PrimitiveType type;
    TF_RETURN_IF_ERROR(tensorflow::DataTypeToPrimitiveType(array.type, &type));
    const auto shape = xla::ShapeUtil::MakeValidatedShape(type, array.dims);
    TF_RETURN_IF_ERROR(shape.status());
    results.push_back(*shape);
  }
  // A command buffer refuses a call that launches nothing.
  if (HasNothingToWrite((*prepared)->call)) {
    for (const xla::Shape& shape : results) {
      const xla::XlaOp zero = xla::ConvertElementType(
          xla::ConstantR0(builder, 0), shape.element_type());
      outputs->push_back(xla::Broadcast(zero, shape.dimensions()));
    }
    return absl::OkStatus();
  }
  const bool is_tuple = results.size() > 1;
  const xla::XlaOp result = CallHandler(
      builder, type_string(), operands,
      is_tuple ? xla::ShapeUtil::MakeTupleShape(results) : results[0],
      internal::BackendConfig(description), internal::kInterface);
  for (size_t i = 0; i < output_dims.size(); ++i) {
    outputs->push_back(is_tuple ? xla::GetTupleElement(result, i) : result);
  }
  return absl::OkStatus();
}

namespace internal {

// The lowering of any op. XLA pads a size that depends on data to a bound. The
// op runs on the bounds, with zeros in the padding, and an output's axis takes
// the real size of the input's axis from which the shape function copied it.
template <unsigned kTraits>
class Lowering : public CallLowering {
 public:
  using CallLowering::CallLowering;

  void Compile(tensorflow::XlaOpKernelContext* context) override {
    OP_REQUIRES_OK(context, Lower(context));
  }

 private:
  struct PaddedAxis {
    int input;
    int axis;
    xla::XlaOp size;
  };

  struct Inputs {
    std::vector<xla::XlaOp> values;
    std::vector<tensorflow::PartialTensorShape> bounds;
    std::vector<tensorflow::PartialTensorShape> shapes;  // Padded is unknown.
    std::vector<PaddedAxis> padded;
  };

  absl::Status ReadInput(xla::XlaOp input, int index, Inputs* inputs) const {
    xla::XlaBuilder* builder = input.builder();
    const absl::StatusOr<xla::Shape> shape = builder->GetShape(input);
    TF_RETURN_IF_ERROR(shape.status());
    const auto bounds = shape->dimensions();
    Dims known(bounds.begin(), bounds.end());
    xla::XlaOp value = WithPaddingVisible(input);
    for (int axis = 0; axis < static_cast<int>(known.size()); ++axis) {
      if (!shape->is_dynamic_dimension(axis)) continue;
      if (!(kTraits & kZeroPadding)) {
        return absl::InvalidArgumentError(absl::StrCat(
            type_string(), ": under XLA no size may depend on data, got such ",
            "a size in dimension ", axis, " of input ", index));
      }
      const xla::XlaOp size = xla::GetDimensionSize(input, axis);
      const xla::XlaOp position =
          xla::Iota(builder, xla::ShapeUtil::MakeShape(xla::S32, bounds), axis);
      const xla::XlaOp zero = xla::ConvertElementType(
          xla::ConstantR0(builder, 0), shape->element_type());
      value = xla::Select(xla::Lt(position, size), value,
                          xla::Broadcast(zero, bounds));
      known[axis] = -1;
      inputs->padded.push_back({index, axis, size});
    }
    inputs->values.push_back(value);
    inputs->bounds.emplace_back(bounds);
    inputs->shapes.emplace_back(known);
    return absl::OkStatus();
  }

  absl::Status HidePadding(const tensorflow::OpRegistrationData& op,
                           const Inputs& inputs,
                           std::vector<xla::XlaOp>* outputs) const {
    ShapeRule rule(op, def(), inputs.shapes);
    TF_RETURN_IF_ERROR(rule.status());
    auto& c = rule.context();
    for (int i = 0; i < c.num_outputs(); ++i) {
      const auto refusal = absl::InvalidArgumentError(absl::StrCat(
          type_string(), ": under XLA a size that depends on data must be ",
          "copied from an input, but output ", i, " has one that is computed"));
      if (!c.RankKnown(c.output(i))) return refusal;
      for (int axis = 0; axis < c.Rank(c.output(i)); ++axis) {
        const auto dim = c.Dim(c.output(i), axis);
        if (c.ValueKnown(dim)) continue;
        const auto source = std::find_if(
            inputs.padded.begin(), inputs.padded.end(),
            [&](const auto& padded) {
              return dim.SameHandle(c.Dim(c.input(padded.input), padded.axis));
            });
        if (source == inputs.padded.end()) return refusal;
        (*outputs)[i] =
            xla::SetDimensionSize((*outputs)[i], source->size, axis);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Lower(tensorflow::XlaOpKernelContext* context) const {
    const tensorflow::OpRegistrationData* op = nullptr;
    TF_RETURN_IF_ERROR(
        tensorflow::OpRegistry::Global()->LookUp(type_string(), &op));
    Inputs inputs;
    for (int i = 0; i < num_inputs(); ++i) {
      TF_RETURN_IF_ERROR(ReadInput(context->Input(i), i, &inputs));
    }
    ShapeRule rule(*op, def(), inputs.bounds);
    TF_RETURN_IF_ERROR(rule.status());
    std::vector<Dims> dims(num_outputs());
    for (int i = 0; i < num_outputs(); ++i) {
      TF_RETURN_IF_ERROR(rule.Output(i, &dims[i]));
    }
    std::vector<xla::XlaOp> outputs;
    TF_RETURN_IF_ERROR(
        EmitCall(context->builder(), inputs.values, dims, &outputs));
    TF_RETURN_IF_ERROR(HidePadding(*op, inputs, &outputs));
    for (int i = 0; i < num_outputs(); ++i) context->SetOutput(i, outputs[i]);
    return absl::OkStatus();
  }
};

inline bool RegisterCall(const char* op_name, OpFactory factory,
                         unsigned traits) {
  Factories()[op_name] = factory;
  return RegisterTarget(op_name, traits);
}

}  // namespace internal
}  // namespace op_kit

// Registers the handlers that run `Class`, an op_kit::Op, for what EmitCall
// emits. TF_OP_KIT_REGISTER_OP does this, and also registers a lowering.
#define TF_OP_KIT_REGISTER_XLA_CALL(op_name, Class, traits) \
  TF_OP_KIT_REGISTER_XLA_CALL_(__COUNTER__, op_name, Class, traits)
#define TF_OP_KIT_REGISTER_XLA_CALL_(id, ...) \
  TF_OP_KIT_REGISTER_XLA_CALL__(id, __VA_ARGS__)
#define TF_OP_KIT_REGISTER_XLA_CALL__(id, op_name, Class, traits)        \
  [[maybe_unused]] static const bool op_kit_call_##id =                  \
      ::op_kit::internal::RegisterCall(op_name, ::op_kit::MakeOp<Class>, \
                                       traits)

#endif  // TENSORFLOW_OP_KIT_CC_XLA_LOWERING_H_
