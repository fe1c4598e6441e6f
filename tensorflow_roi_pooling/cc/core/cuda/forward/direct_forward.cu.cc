// The forward pass of any op, at any size, with a thread for each pack of each
// bin. It serves the ops that have no kernel of their own, and TF_ROI_SELECT.
//
// A block is some bins of one box: x runs over channels and y over bins.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/forward/direct_bin.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kThreads = 256;

template <class T, int N, class F>
__global__ void __launch_bounds__(kThreads) DirectKernel(const Job job) {
  const Plan& plan = job.plan;
  const int32_t row = blockIdx.x;
  __shared__ Box shared_box;
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    shared_box = F::ReadBox(plan, row);
  }
  __syncthreads();
  const Box box = shared_box;
  const bool select = job.plan.pass == TF_ROI_SELECT;

  TF_ROI_NO_UNROLL
  for (int32_t bin = blockIdx.y * blockDim.y + threadIdx.y; bin < plan.bins();
       bin += gridDim.y * blockDim.y) {
    const int32_t i = bin / plan.bins_x, j = bin - i * plan.bins_x;
    TF_ROI_NO_UNROLL
    for (int32_t c = threadIdx.x * N; c < plan.output_channels;
         c += blockDim.x * N) {
      const int64_t offset = plan.BinOffset(row, i, j) + c;
      auto result = Pack<OutputOf<T>, N>::Filled(select ? 0 : FillValue(box));
      int32_t codes[N];
      TF_ROI_UNROLL(n, N) codes[n] = kNoWinner;
      if (box.image >= 0) {
        const DirectBin<T, N, F::kVolume> direct(job, F::grid(plan), box, i, j,
                                                 c);
        if constexpr (F::kVolume || (F::kGrid != Grid::kCells &&
                                     F::kGrid != Grid::kSamples)) {
          result = direct.Mean();
        } else if (!plan.maximum) {
          result = direct.Mean();
        } else if (select) {
          LoadWinners<N>(job, offset, codes);
          result = direct.Select(codes);
        } else {
          result = direct.Maximum(codes);
        }
      }
      result.Store(static_cast<OutputOf<T>*>(job.output) + offset);
      if (job.output_winners)
        StoreWinners<N>(job.plan, WinnersAt(job, offset), codes);
    }
  }
}

template <class T, int N, class F>
cudaError_t LaunchDirect(const Job& job) {
  const Plan& plan = job.plan;
  const int32_t lanes = std::min(plan.output_channels / N, kThreads);
  const int32_t groups = CeilDiv(plan.bins(), kThreads / lanes);
  Shape shape;
  shape.block = dim3(lanes, CeilDiv(plan.bins(), groups));
  shape.grid = dim3(plan.num_boxes, std::min<int64_t>(groups, kMaxGridY));
  return Launch(DirectKernel<T, N, F>, shape, job);
}

}  // namespace

bool CanRunDirectForward(const Job& job) {
  return !job.plan.maximum || job.plan.grid == Grid::kCells ||
         job.plan.grid == Grid::kSamples;
}

cudaError_t DirectForward(const Job& job) {
  return ForMapPack(job, AllowsWidePacks(job), [&](auto pack) {
    return ForAnyForm(job.plan, [&](auto form) {
      return LaunchDirect<typename decltype(pack)::type, decltype(pack)::size,
                          decltype(form)>(job);
    });
  });
}

}  // namespace tf_roi::cuda
