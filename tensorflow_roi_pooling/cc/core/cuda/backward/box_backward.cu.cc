// The gradient to the boxes.
//
// A block is one box: x runs over channels, as far as there are any, and y over
// bins. The gradient is linear, so the threads' parts are added once, in a
// fixed order.

#include "tensorflow_roi_pooling/cc/core/box_gradient.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kWarps = 8;

// Every thread calls this, and the first gets the result.
template <class Sum>
TF_ROI_DEVICE Sum SumOverBlock(Sum value) {
  __shared__ Sum parts[kWarps];
  const uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x;
  for (int step = kWarp / 2; step > 0; step /= 2) {
    value += __shfl_down_sync(kAllLanes, value, step);
  }
  if (thread % kWarp == 0) parts[thread / kWarp] = value;
  __syncthreads();
  value = 0;
  for (Sum part : parts) value += part;
  __syncthreads();
  return value;
}

template <class T, int N, class F>
__global__ void __launch_bounds__(kWarp* kWarps) BoxKernel(const Job job) {
  using Sum = SumOf<T>;
  const Plan& plan = job.plan;
  const int32_t row = blockIdx.x;
  const Grid grid = F::grid(plan);
  const Box box = F::ReadBox(plan, row);
  BoxGradient<Sum> gradient;
  if (box.image >= 0) {
    const T* map = static_cast<const T*>(job.maps[box.map]) +
                   plan.ImageOffset(box.map, box.image);
    TF_ROI_NO_UNROLL
    for (int32_t bin = threadIdx.y; bin < plan.bins(); bin += blockDim.y) {
      const int32_t i = bin / plan.bins_x, j = bin % plan.bins_x;
      const T* upstream =
          static_cast<const T*>(job.grad_output) + plan.BinOffset(row, i, j);
      // The upstream gradient times load(c), over this thread's channels.
      const auto weigh = [&](auto load) {
        Sum sum = 0;
        TF_ROI_NO_UNROLL
        for (int32_t c = threadIdx.x * N; c < plan.channels;
             c += blockDim.x * N) {
          const Pack<T, N> a = Pack<T, N>::Load(upstream + c), b = load(c);
          TF_ROI_UNROLL(n, N) sum = Fma(a[n], b[n], sum);
        }
        return sum;
      };
      const auto dot = [&](int32_t y, int32_t x) {
        const T* cell =
            map + (int64_t{y} * RowCells(plan, grid, box) + x) * plan.channels;
        return weigh([&](int32_t c) { return Pack<T, N>::Load(cell + c); });
      };
      const auto total = [&] {
        return weigh([](int32_t) { return Pack<T, N>::Filled(1); });
      };
      AddBinGradient(plan, grid, F::kVolume, box, i, j, dot, total, &gradient);
    }
  }
  const auto add_up = [](const AxisGradient<Sum>& axis) {
    return AxisGradient<Sum>{SumOverBlock(axis.start),
                             SumOverBlock(axis.length)};
  };
  const BoxGradient<Sum> total = {add_up(gradient.y), add_up(gradient.x),
                                  F::kVolume ? add_up(gradient.z) : gradient.z};
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    StoreBoxGradient(plan, F::kVolume, row, box, total, job.grad_boxes);
  }
}

}  // namespace

bool CanRunBoxBackward(const Job& job) { return IsPlainSampledMean(job.plan); }

cudaError_t BoxBackward(const Job& job) {
  const Plan& plan = job.plan;
  return ForPack(job, AllowsWidePacks(job), [&](auto pack) {
    using T = typename decltype(pack)::type;
    constexpr int N = pack.size;
    // Each lane repeats its bin's geometry, so it takes at least two packs.
    int32_t lanes = kWarp;
    while (lanes > 1 && 2 * lanes > plan.channels / N) lanes /= 2;
    return ForUprightForm(plan, [&](auto form) {
      return Launch(BoxKernel<T, N, decltype(form)>,
                    {dim3(plan.num_boxes), dim3(lanes, kWarp * kWarps / lanes)},
                    job);
    });
  });
}

}  // namespace tf_roi::cuda
