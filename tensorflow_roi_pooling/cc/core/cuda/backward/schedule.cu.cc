// Lays out the backward pass's workspace, and fills it.

#include "tensorflow_roi_pooling/cc/core/cuda/backward/schedule.cu.h"

#include <algorithm>

namespace tf_roi::cuda {
namespace {

template <class F>
__global__ void __launch_bounds__(TileWork::kThreads)
    PrepareKernel(const Job job, const Schedule schedule) {
  schedule.Prepare<F>(job.plan);
}

int32_t BlocksAtOnce(const TfRoiGpuLimits& gpu, const TaskShape& shape) {
  // From Ampere on, CUDA adds so much shared memory to each block.
  const int32_t reserved = gpu.processor_shared_bytes > 96 << 10 ? 1024 : 0;
  return gpu.processors *
         Clamp(gpu.processor_shared_bytes /
                   (shape.shared_bytes + int32_t{sizeof(Task)} + reserved),
               1, shape.threads_per_processor / shape.threads);
}

}  // namespace

// The size depends on neither the GPU nor the kernel, as XLA needs it before
// either is known. Only the index is required. The rest spreads the work, and
// is cut short to keep the workspace smaller than the op's own tensors.
int64_t WorkspaceBytes(const Plan& plan) {
  if (plan.pass != TF_ROI_BACKWARD) return 0;
  if (plan.num_boxes <= kWarp &&
      int64_t{plan.num_boxes} * plan.bins() < kLeastIndexedBins)
    return 0;
  const double element_bytes = ElementBytes(plan.dtype);
  const double output = plan.outputs() * element_bytes;
  double maps = 0;
  for (int32_t map = 0; map < plan.num_maps; ++map)
    maps += plan.ImageOffset(map, plan.batch) * element_bytes;
  const int64_t index = BoxIndex(plan).bytes();
  const int64_t work = TileWork(Tiling(plan, kTileSide)).bytes();
  const double partial_sums = std::min<double>(kMostPartialBytes, 4 * output);
  return std::max<int64_t>(
      index, std::min(index + work + partial_sums, maps + output));
}

Schedule::Schedule(const Job& job, const TaskShape& shape)
    : shape_(shape),
      tiling_(job.plan, shape.tile_side),
      index_(job.plan),
      slices_(shape.slices),
      slot_channels_(CeilDiv(shape.slice_channels, 4) * 4) {
  const int64_t bytes = WorkspaceBytes(job.plan);
  if (bytes == 0) return;
  char* next = static_cast<char*>(job.device.workspace);
  index_.Attach(next, shape.tile_side);
  next += index_.bytes();

  const TileWork work(tiling_);
  const int64_t sum_bytes = slot_sums() * Max(ElementBytes(job.plan.dtype), 4);
  const int64_t slots =
      std::min<int64_t>(
          (bytes - index_.bytes() - work.bytes()) / (sum_bytes + 4),
          BlocksAtOnce(job.gpu, shape) * kSlotsPerBlockPercent *
              (job.plan.is_volume ? kVolumeSpread : 1) / 100) /
      shape.slices;
  if (slots < 2) return;
  slots_ = slots;
  work_ = work;
  work_.Attach(next);
  next += work.bytes();
  partial_sums_ = next;
  next += slots * shape.slices * sum_bytes;
  arrivals_ = reinterpret_cast<uint32_t*>(next);
}

cudaError_t Schedule::LaunchPreparation(const Job& job) const {
  if (!index_.is_attached()) return cudaSuccess;
  return ForAnyForm(job.plan, [&](auto form) {
    return Launch(
        PrepareKernel<decltype(form)>,
        {dim3(work_.runs() + index_.parts()), dim3(TileWork::kThreads)}, job,
        *this);
  });
}

}  // namespace tf_roi::cuda
