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
  RoiKernel(tensorflow::OpKernelConstruction* context, Pass pass)
      : OpKernel(context) {
    OP_REQUIRES_OK(context, ReadSignature(context, pass, &signature_));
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
    Plan plan;
    OP_REQUIRES_OK(context, MakePlan(signature_, shapes, &plan));
    if (!call.device.is_cuda) {
      OP_REQUIRES_OK(context, CheckBoxes(plan, call));
    } else if (validate_boxes_) {
      OP_REQUIRES_OK(context, CheckBoxesOnGpu(context, plan, call));
    }

    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      Tensor* output = nullptr;
      OP_REQUIRES_OK(context, context->allocate_output(
                                  i, TensorShape(*plan.outputs[i]), &output));
      call.outputs.push_back(
          {output->dtype(), *plan.outputs[i], output->data()});
    }
    // Freeing it before the kernels end is safe: the GPU's allocator hands
    // memory out again only to later work on the same stream.
    Tensor workspace;
    const int64_t bytes =
        call.device.is_cuda ? WorkspaceBytes(signature_, plan) : 0;
    if (bytes > 0) {
      OP_REQUIRES_OK(context,
                     context->allocate_temp(tensorflow::DT_UINT8,
                                            TensorShape({bytes}), &workspace));
      call.scratch = workspace.data();
      call.scratch_bytes = bytes;
    }
    OP_REQUIRES_OK(context, RunPass(signature_, plan, call));
  }

 private:
  absl::Status ReadInputs(OpKernelContext* context, Shapes* shapes,
                          op_kit::Call* call) const {
    for (int i = 0; i < signature_.num_inputs(); ++i) {
      const Tensor& input = context->input(i);
      const auto sizes = input.shape().dim_sizes();
      Dims dims(sizes.begin(), sizes.end());
      call->inputs.push_back({input.dtype(), dims, input.data()});
      if (signature_.is_shape_input(i)) {
        TF_RETURN_IF_ERROR(CheckShapeInput(signature_, dims));
        // Not vec<int32_t>(), which aborts on an unaligned tensor.
        const auto* values = static_cast<const int32_t*>(input.data());
        dims.assign(values, values + input.NumElements());
      }
      shapes->push_back(std::move(dims));
    }
    return absl::OkStatus();
  }

  absl::Status CheckBoxes(const Plan& plan, const op_kit::Call& on_host) const {
    const TfRoiProblem problem = WithBoxes(signature_, plan, on_host);
    TfRoiError error;
    return CoreStatus(tf_roi_check_boxes(&problem, validate_boxes_, &error),
                      error);
  }

  absl::Status CheckBoxesOnGpu(OpKernelContext* context, const Plan& plan,
                               op_kit::Call call) const {
    Tensor copies[4];  // The boxes, then any indices, mask and levels.
    for (int i = 0, input = signature_.boxes_input();
         input < signature_.meta_input(); ++i, ++input) {
      TF_RETURN_IF_ERROR(CopyInputToHost(context, input, &copies[i]));
      call.inputs[input].data = copies[i].data();
    }
    return CheckBoxes(plan, call);
  }

  Signature signature_;
  bool validate_boxes_ = false;
};

template <Pass kPass>
using KernelFor = WithPass<RoiKernel, kPass>;

TF_OP_KIT_REGISTER_KERNEL("TfRoiExtract", KernelFor<Pass::kExtract>);
TF_OP_KIT_REGISTER_KERNEL("TfRoiExtractWithWinners",
                          KernelFor<Pass::kExtractWithWinners>);
TF_OP_KIT_REGISTER_KERNEL("TfRoiSelect", KernelFor<Pass::kSelect>);
TF_OP_KIT_REGISTER_KERNEL("TfRoiBoxGrad", KernelFor<Pass::kBoxGrad>);

REGISTER_KERNEL_BUILDER(Name("TfRoiFeatureGrad").Device("CPU"),
                        KernelFor<Pass::kFeatureGrad>);
REGISTER_KERNEL_BUILDER(Name("TfRoiCrop").Device("CPU"),
                        KernelFor<Pass::kCrop>);
#if TF_OP_KIT_CUDA
REGISTER_KERNEL_BUILDER(Name("TfRoiCrop")
                            .Device(op_kit::IfGpuIsServed("GPU"))
                            .HostMemory("output_size"),
                        KernelFor<Pass::kCrop>);
REGISTER_KERNEL_BUILDER(Name("TfRoiFeatureGrad")
                            .Device(op_kit::IfGpuIsServed("GPU"))
                            .HostMemory("feature_shapes"),
                        KernelFor<Pass::kFeatureGrad>);
#endif

}  // namespace
}  // namespace tf_roi::binding
