// Makes an op_kit::Op (see call.h) run eagerly, in graphs and under XLA, on the
// CPU and on CUDA. Its outputs' shapes come from the SetShapeFn of REGISTER_OP.

#ifndef TENSORFLOW_OP_KIT_CC_OP_H_
#define TENSORFLOW_OP_KIT_CC_OP_H_

#include <memory>
#include <vector>

#include "tensorflow_op_kit/cc/call.h"
#include "tensorflow_op_kit/cc/kernel.h"
#include "tensorflow_op_kit/cc/shape_rule.h"

#if TF_OP_KIT_XLA
#include "tensorflow_op_kit/cc/xla/lowering.h"
#endif

namespace op_kit::internal {

// The OpKernel: check the shapes, allocate, run.
template <OpFactory kFactory, unsigned kTraits>
class Kernel : public tensorflow::OpKernel {
 public:
  explicit Kernel(tensorflow::OpKernelConstruction* context)
      : OpKernel(context), op_(kFactory()) {
    OP_REQUIRES_OK(context, tensorflow::OpRegistry::Global()->LookUp(
                                type_string(), &registration_));
    OP_REQUIRES_OK(context, op_->ReadAttributes(Attributes(def())));
  }

  void Compute(tensorflow::OpKernelContext* context) override {
    OP_REQUIRES_OK(context, Run(context));
  }

 private:
  absl::Status Run(tensorflow::OpKernelContext* context) const {
    Call call;
    call.device = DeviceOf(context);
    std::vector<tensorflow::PartialTensorShape> shapes;
    for (int i = 0; i < num_inputs(); ++i) {
      const tensorflow::Tensor& input = context->input(i);
      const auto sizes = input.shape().dim_sizes();
      call.inputs.push_back(
          {input.dtype(), Dims(sizes.begin(), sizes.end()), input.data()});
      shapes.push_back(input.shape());
    }
    ShapeRule rule(*registration_, def(), shapes);
    TF_RETURN_IF_ERROR(rule.status());
    for (int i = 0; i < num_outputs(); ++i) {
      Dims dims;
      TF_RETURN_IF_ERROR(rule.Output(i, &dims));
      const tensorflow::TensorShape shape(dims);
      tensorflow::Tensor* output = nullptr;
      TF_RETURN_IF_ERROR(i == 0 && kTraits & kInPlace
                             ? context->forward_input_or_allocate_output(
                                   {0}, 0, shape, &output)
                             : context->allocate_output(i, shape, &output));
      call.outputs.push_back({output->dtype(), dims, output->data()});
    }
    if (HasNothingToWrite(call)) return absl::OkStatus();

    // Freeing it before the kernels end is safe: the GPU's allocator hands
    // memory out again only to later work on the same stream.
    tensorflow::Tensor scratch;
    const absl::StatusOr<int64_t> bytes = op_->ScratchBytes(call);
    TF_RETURN_IF_ERROR(bytes.status());
    if (*bytes > 0) {
      TF_RETURN_IF_ERROR(context->allocate_temp(
          tensorflow::DT_UINT8, tensorflow::TensorShape({*bytes}), &scratch));
      call.scratch = scratch.data();
      call.scratch_bytes = *bytes;
    }
    return op_->Run(call);
  }

  const std::unique_ptr<Op> op_;
  const tensorflow::OpRegistrationData* registration_ = nullptr;
};

}  // namespace op_kit::internal

// Registers the class `Class` as the op `op_name`, for every device and mode.
// `traits` is 0, or those of op_kit::Trait that the op keeps.
#define TF_OP_KIT_REGISTER_OP(op_name, Class, traits)      \
  TF_OP_KIT_REGISTER_DERIVED_XLA_(op_name, Class, traits); \
  TF_OP_KIT_REGISTER_KERNEL(                               \
      op_name, ::op_kit::internal::Kernel<::op_kit::MakeOp<Class>, (traits)>)

#if TF_OP_KIT_XLA
#define TF_OP_KIT_REGISTER_DERIVED_XLA_(op_name, Class, traits) \
  TF_OP_KIT_REGISTER_XLA_CALL(op_name, Class, traits);          \
  TF_OP_KIT_REGISTER_XLA_KERNEL(op_name, ::op_kit::internal::Lowering<(traits)>)
#else
#define TF_OP_KIT_REGISTER_DERIVED_XLA_(...) static_assert(true)
#endif

#endif  // TENSORFLOW_OP_KIT_CC_OP_H_
