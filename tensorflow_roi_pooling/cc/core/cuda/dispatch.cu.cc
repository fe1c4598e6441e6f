// The table of CUDA kernels, and the choice among them.
//
// A call goes to the first kernel of its pass that can run it and is preferred
// for it. tuning.h has the measurements behind the preferences.

#include <atomic>
#include <iterator>

#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

// The cells in a bin of a box that covers the last map. The host never sees the
// boxes, so this stands in for the size of their bins.
int64_t LargestBinCells(const Plan& plan) {
  return plan.cells(plan.num_maps - 1) / plan.bins();
}

bool ReadsWholeBins(const Plan& plan) {
  return plan.grid == Grid::kCells || plan.sampling_ratio == 0;
}

bool PreferSensitiveForward(const Job& job) {
  const Plan& plan = job.plan;
  return plan.batch <= kSensitiveMostImages &&
         int64_t{plan.batch} * plan.channels >= kSensitiveLeastChannels &&
         plan.ImageOffset(0, plan.batch) / kSensitiveMostCellsPerOutput <=
             plan.outputs();
}

bool PreferLargeBinForward(const Job& job) {
  return ReadsWholeBins(job.plan) &&
         LargestBinCells(job.plan) >= kLargeBinLeastCells;
}

bool PreferPoolForward(const Job& job) {
  return job.plan.outputs() >= kPoolLeastOutputs;
}

bool PreferStagedPoolForward(const Job& job) {
  const Plan& plan = job.plan;
  return PreferPoolForward(job) && plan.batch > 1 &&
         plan.batch <= kStagedMostImages &&
         plan.num_boxes <= kStagedMostBoxesPerImage * plan.batch &&
         plan.cells(0) * plan.batch <= int64_t{plan.num_boxes} * plan.bins();
}

bool PreferFewChannelBackward(const Job& job) {
  const Plan& plan = job.plan;
  return plan.channels <= kFewChannelsMost &&
         ((!plan.is_volume && plan.outputs() >= kFewChannelLeastOutputs) ||
          plan.batch * plan.cells(0) >= kFewChannelLeastCells);
}

bool PreferProductBackward(const Job& job) {
  return job.plan.channels >= kProductLeastChannels;
}

bool Always(const Job&) { return true; }

struct Kernel {
  const char* name;
  TfRoiPass pass;
  bool (*can_run)(const Job&);
  bool (*preferred)(const Job&);
  cudaError_t (*launch)(const Job&);
};

constexpr Kernel kKernels[] = {
    {"sensitive_forward", TF_ROI_FORWARD, CanRunSensitiveForward,
     PreferSensitiveForward, SensitiveForward},
    {"large_bin_forward", TF_ROI_FORWARD, CanRunLargeBinForward,
     PreferLargeBinForward, LargeBinForward},
    {"one_sample_forward", TF_ROI_FORWARD, CanRunOneSampleForward, Always,
     OneSampleForward},
    {"mean_forward", TF_ROI_FORWARD, CanRunMeanForward, Always, MeanForward},
    {"staged_pool_forward", TF_ROI_FORWARD, CanRunStagedPoolForward,
     PreferStagedPoolForward, StagedPoolForward},
    {"pool_forward", TF_ROI_FORWARD, CanRunPoolForward, PreferPoolForward,
     PoolForward},
    {"direct_forward", TF_ROI_FORWARD, CanRunDirectForward, Always,
     DirectForward},
    {"few_channel_backward", TF_ROI_BACKWARD, CanRunFewChannelBackward,
     PreferFewChannelBackward, FewChannelBackward},
    {"product_backward", TF_ROI_BACKWARD, CanRunProductBackward,
     PreferProductBackward, ProductBackward},
    {"gather_backward", TF_ROI_BACKWARD, CanRunGatherBackward, Always,
     GatherBackward},
    {"box_backward", TF_ROI_BOX_BACKWARD, CanRunBoxBackward, Always,
     BoxBackward},
};
constexpr int32_t kNumKernels = std::size(kKernels);

std::atomic<int32_t> last_kernel{-1};

int Choose(const Job& job, const TfRoiCudaControl& control,
           const Reporter& reporter, int32_t* chosen) {
  // Selecting given winners is a forward pass.
  const int32_t pass =
      job.plan.pass == TF_ROI_SELECT ? TF_ROI_FORWARD : job.plan.pass;
  if (control.forced >= 0 && control.forced < kNumKernels &&
      kKernels[control.forced].pass == pass) {
    *chosen = control.forced;
    TF_ROI_REQUIRE(reporter, kKernels[*chosen].can_run(job),
                   "the forced kernel %s cannot run this call",
                   kKernels[*chosen].name);
    return TF_ROI_OK;
  }
  for (*chosen = 0; *chosen < kNumKernels; ++*chosen) {
    const Kernel& kernel = kKernels[*chosen];
    if (kernel.pass == pass && *chosen != control.skipped &&
        kernel.can_run(job) && kernel.preferred(job))
      return TF_ROI_OK;
  }
  return reporter.Fail(TF_ROI_INVALID_ARGUMENT,
                       "no CUDA kernel implements this combination of grid, "
                       "reduction and channel mapping");
}

}  // namespace

int Version() { return CUDART_VERSION; }

}  // namespace tf_roi::cuda

using namespace tf_roi::cuda;

int tf_roi::RunOnCuda(Job job, const Reporter& reporter) {
  if (job.plan.pass == TF_ROI_BACKWARD) {
    // A warp counts the bins of 32 boxes in 31 bits, with room to round up.
    TF_ROI_REQUIRE(
        reporter,
        int64_t{Min(job.plan.num_boxes, kWarp)} * job.plan.bins() <=
            INT32_MAX - (1 << 20),
        "%d crops of %d x %d are too large for one gradient on a GPU. Take "
        "fewer in each call",
        job.plan.num_boxes, job.plan.bin_rows(), job.plan.bins_x);
    TF_ROI_RETURN_IF_ERROR(
        CheckWorkspace(job.device, WorkspaceBytes(job.plan), reporter));
  }
  const TfRoiCudaControl control = ReadControl();
  cudaError_t status = DescribeGpu(control.limits, &job.gpu);
  if (status == cudaSuccess) {
    int32_t chosen = 0;
    TF_ROI_RETURN_IF_ERROR(Choose(job, control, reporter, &chosen));
    status = kKernels[chosen].launch(job);
    last_kernel = chosen;
  }
  return status == cudaSuccess ? TF_ROI_OK : ReportFailure(status, reporter);
}

const char* tf_roi_cuda_kernel_name(int32_t index) {
  return index >= 0 && index < kNumKernels ? kKernels[index].name : nullptr;
}

int tf_roi_cuda_last_launch(TfRoiCudaLaunch* launch) {
  *launch = {last_kernel};
  return DescribeLastLaunch(launch) == cudaSuccess ? TF_ROI_OK
                                                   : TF_ROI_DEVICE_ERROR;
}
