// The forward pass of position-sensitive pooling, on small maps.
//
// Neighbouring channels belong to different bins, so threads that read a map
// directly use one element of each sector that they fetch. Here a block copies
// a few channels of one image into shared memory, and serves all its boxes from
// there: x runs over those channels and y over boxes.

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kChannels = 8;
constexpr int kBoxesAtOnce = 128;

template <class T>
__global__ void __launch_bounds__(kChannels* kBoxesAtOnce, 1)
    SensitiveKernel(const Job job) {
  using Sum = SumOf<T>;
  const Plan& plan = job.plan;
  extern __shared__ uint4 shared[];
  T* const copy = reinterpret_cast<T*>(shared) + threadIdx.x;
  const int32_t image = blockIdx.y;
  const uint32_t channel = blockIdx.x * kChannels + threadIdx.x;
  const bool active = channel < plan.channels;
  const int32_t width = plan.widths[0];
  const int32_t cells = active ? plan.cells(0) : 0;
  const T* const map =
      static_cast<const T*>(job.maps[0]) + plan.ImageOffset(0, image) + channel;
  constexpr int kBatch = 10;
  TF_ROI_NO_UNROLL
  for (int32_t first = threadIdx.y; first < cells;
       first += kBatch * kBoxesAtOnce) {
    Pack<T, 1> values[kBatch] = {};
    TF_ROI_UNROLL(k, kBatch) {
      const int32_t cell = first + k * kBoxesAtOnce;
      if (cell < cells)
        values[k] = Pack<T, 1>::Load(map + int64_t{cell} * plan.channels);
    }
    TF_ROI_UNROLL(k, kBatch) {
      const int32_t cell = first + k * kBoxesAtOnce;
      if (cell < cells) copy[cell * kChannels] = values[k].words[0];
    }
  }
  __syncthreads();
  if (!active) return;

  const uint32_t bin = channel % plan.bins();
  const int32_t i = bin / plan.bins_x, j = bin % plan.bins_x;
  T* const output = static_cast<T*>(job.output) + channel / plan.bins();
  TF_ROI_NO_UNROLL
  for (int32_t row = threadIdx.y; row < plan.num_boxes; row += kBoxesAtOnce) {
    // The first image's blocks also write the boxes that have none.
    if (Max(ReadImage(plan, row), 0) != image) continue;
    const Box box = ReadBox(plan, Grid::kCells, row);
    Sum sum = FillValue(box);
    if (box.image >= 0) {
      ForEachCell<Sum>(plan, Grid::kCells, false, box, i, j, WholeMap(box),
                       [&](int32_t y, int32_t x, Sum weight, int32_t) {
                         const Sum cell = copy[(y * width + x) * kChannels];
                         sum = Fma(weight, cell, sum);
                       });
    }
    output[plan.BinOffset(row, i, j)] = static_cast<T>(sum);
  }
}

int64_t SharedBytes(const Job& job) {
  return job.plan.cells(0) * kChannels * ElementBytes(job.plan.dtype);
}

}  // namespace

bool CanRunSensitiveForward(const Job& job) {
  const Plan& plan = job.plan;
  return plan.position_sensitive && !plan.maximum &&
         plan.grid == Grid::kCells && !plan.has_bytes() && plan.batch > 0 &&
         plan.batch <= kMaxGridY &&
         SharedBytes(job) <= job.gpu.block_shared_bytes;
}

cudaError_t SensitiveForward(const Job& job) {
  const Plan& plan = job.plan;
  return ForDtype<__half, __nv_bfloat16>(job.plan.dtype, [&](auto type) {
    const auto kernel = SensitiveKernel<typename decltype(type)::type>;
    TF_ROI_RETURN_IF_FAILED(AllowMostSharedMemory(kernel));
    return Launch(
        kernel,
        {dim3(CeilDiv(plan.channels, kChannels), plan.batch),
         dim3(kChannels, kBoxesAtOnce), static_cast<size_t>(SharedBytes(job))},
        job);
  });
}

}  // namespace tf_roi::cuda
