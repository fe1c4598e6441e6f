// The OpKernels, for the CPU and the GPU: validate, allocate, call the core.

#include <cstdint>

#include "tensorflow/core/framework/device.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow_op_kit/cc/kernel.h"
#include "tensorflow_roi_pooling/cc/kernels/roi_functor.h"

namespace tf_roi::binding {
namespace {

using tensorflow::OpKernelContext;
using tensorflow::Tensor;
using tensorflow::TensorShape;

// Waits for the GPU.
absl::Status CopyInputToHost(OpKernelContext* context, int index,
                             Tensor* copy) {
  const Tensor& input = context->input(index);
  tensorflow::AllocatorAttributes pinned;
  pinned.set_on_host(true);
  pinned.set_gpu_compatible(true);
  TF_RETURN_IF_ERROR(
      context->allocate_temp(input.dtype(), input.shape(), copy, pinned));
  if (input.NumElements() == 0) return absl::OkStatus();
  return context->op_device_context()->CopyDeviceTensorToCPUSync(
      &input, "boxes", static_cast<tensorflow::Device*>(context->device()),
      copy);
}

class RoiKernel : public tensorflow::OpKernel {
 public:
  RoiKernel(tensorflow::OpKernelConstruction* context, RawOp op)
      : OpKernel(context) {
    OP_REQUIRES_OK(context, ReadSignature(context, op, &signature_));
    if (context->HasAttr("validate_boxes")) {
      OP_REQUIRES_OK(context,
                     context->GetAttr("validate_boxes", &validate_boxes_));
    }
  }

  void Compute(OpKernelContext* context) override {
    Shapes shapes;
    op_kit::Call call;
    call.device = op_kit::DeviceOf(context);
    OP_REQUIRES_OK(context, ReadInputs(context, &shapes, &call));
    TfRoiPlan plan;
    Shapes outputs;
    OP_REQUIRES_OK(context, PlanNode(signature_, shapes, &plan, &outputs));
    if (!call.device.is_cuda) {
      OP_REQUIRES_OK(context, CheckBoxes(plan, call));
    } else if (validate_boxes_) {
      OP_REQUIRES_OK(context, CheckBoxesOnGpu(context, plan, call));
    }

    for (size_t i = 0; i < outputs.size(); ++i) {
      Tensor* output = nullptr;
      OP_REQUIRES_OK(context, context->allocate_output(
                                  i, TensorShape(*outputs[i]), &output));
      call.outputs.push_back({output->dtype(), *outputs[i], output->data()});
    }
    // Freeing it before the kernels end is safe: the GPU's allocator hands
    // memory out again only to later work on the same stream.
    Tensor workspace;
    const int64_t bytes =
        call.device.is_cuda ? tf_roi_workspace_bytes(&plan) : 0;
    if (bytes > 0) {
      OP_REQUIRES_OK(context,
                     context->allocate_temp(tensorflow::DT_UINT8,
                                            TensorShape({bytes}), &workspace));
      call.scratch = workspace.data();
      call.scratch_bytes = bytes;
    }
    OP_REQUIRES_OK(context, RunPlan(signature_, plan, call));
  }

 private:
  absl::Status ReadInputs(OpKernelContext* context, Shapes* shapes,
                          op_kit::Call* call) const {
    for (int i = 0; i < signature_.num_inputs(); ++i) {
      const Tensor& input = context->input(i);
      const auto sizes = input.shape().dim_sizes();
      Dims dims(sizes.begin(), sizes.end());
      call->inputs.push_back({input.dtype(), dims, input.data()});
      if (signature_.holds_sizes(i)) {
        TF_RETURN_IF_ERROR(CheckShapeOfSizes(signature_, dims));
        // Not vec<int32_t>(), which aborts on an unaligned tensor.
        const auto* values = static_cast<const int32_t*>(input.data());
        dims.assign(values, values + input.NumElements());
        TF_RETURN_IF_ERROR(CheckSizes(signature_, dims));
      }
      shapes->push_back(std::move(dims));
    }
    return absl::OkStatus();
  }

  absl::Status CheckBoxes(const TfRoiPlan& plan,
                          const op_kit::Call& on_host) const {
    const TfRoiBoxes boxes = BoxesOf(signature_, on_host);
    TfRoiError error;
    return CoreStatus(
        tf_roi_check_boxes(&plan, &boxes, validate_boxes_, &error), error);
  }

  absl::Status CheckBoxesOnGpu(OpKernelContext* context, const TfRoiPlan& plan,
                               op_kit::Call call) const {
    Tensor copies[kMeta];  // One for each Input that is per box.
    for (int i = 0, input = signature_.position(kBoxes);
         signature_.is_per_box(input); ++i, ++input) {
      TF_RETURN_IF_ERROR(CopyInputToHost(context, input, &copies[i]));
      call.inputs[input].data = copies[i].data();
    }
    return CheckBoxes(plan, call);
  }

  Signature signature_;
  bool validate_boxes_ = false;
};

template <RawOp kOp>
using KernelFor = WithOp<RoiKernel, kOp>;

TF_OP_KIT_REGISTER_KERNEL("TfRoiExtract", KernelFor<RawOp::kExtract>);
TF_OP_KIT_REGISTER_KERNEL("TfRoiExtractWithWinners",
                          KernelFor<RawOp::kExtractWithWinners>);
TF_OP_KIT_REGISTER_KERNEL("TfRoiSelect", KernelFor<RawOp::kSelect>);
TF_OP_KIT_REGISTER_KERNEL("TfRoiBoxGrad", KernelFor<RawOp::kBoxGrad>);

REGISTER_KERNEL_BUILDER(Name("TfRoiFeatureGrad").Device("CPU"),
                        KernelFor<RawOp::kFeatureGrad>);
REGISTER_KERNEL_BUILDER(Name("TfRoiCrop").Device("CPU"),
                        KernelFor<RawOp::kCrop>);
#if TF_OP_KIT_CUDA
REGISTER_KERNEL_BUILDER(Name("TfRoiCrop")
                            .Device(op_kit::IfGpuIsServed("GPU"))
                            .HostMemory("output_size"),
                        KernelFor<RawOp::kCrop>);
REGISTER_KERNEL_BUILDER(Name("TfRoiFeatureGrad")
                            .Device(op_kit::IfGpuIsServed("GPU"))
                            .HostMemory("feature_shapes"),
                        KernelFor<RawOp::kFeatureGrad>);
#endif

}  // namespace
}  // namespace tf_roi::binding
