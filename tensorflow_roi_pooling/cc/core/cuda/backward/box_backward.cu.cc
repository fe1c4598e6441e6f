// The gradient to the boxes.
//
// A block is one box. Warps share out its bins and lanes its channels; the
// gradient is linear, so their parts are added once, in a fixed order.

#include "tensorflow_roi_pooling/cc/core/box_gradient.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kWarps = 8;

// Every thread calls this, and the first gets the result.
template <class Sum>
TF_ROI_DEVICE Sum SumOverBlock(Sum value) {
  __shared__ Sum parts[kWarps];
  for (int step = kWarp / 2; step > 0; step /= 2) {
    value += __shfl_down_sync(kAllLanes, value, step);
  }
  if (threadIdx.x == 0) parts[threadIdx.y] = value;
  __syncthreads();
  value = 0;
  for (Sum part : parts) value += part;
  __syncthreads();
  return value;
}

template <class T, int N>
__global__ void __launch_bounds__(kWarp* kWarps) BoxKernel(const Call call) {
  using Sum = SumOf<T>;
  const Plan& plan = call.plan;
  const int32_t row = blockIdx.x;
  const Box box = ReadBox(plan, Grid::kSamples, row);
  BoxGradient<Sum> gradient;
  if (box.image >= 0) {
    const T* map = static_cast<const T*>(call.maps[box.map]) +
                   plan.ImageOffset(box.map, box.image);
    for (int32_t bin = threadIdx.y; bin < plan.bins(); bin += kWarps) {
      const int32_t i = bin / plan.bins_x, j = bin % plan.bins_x;
      const T* upstream =
          static_cast<const T*>(call.grad_output) + plan.BinOffset(row, i, j);
      const auto dot = [&](int32_t y, int32_t x) {
        const T* cell = map + (int64_t{y} * box.x.size + x) * plan.channels;
        Sum sum = 0;
        TF_ROI_NO_UNROLL
        for (int32_t c = threadIdx.x * N; c < plan.channels; c += kWarp * N) {
          const auto a = Pack<T, N>::Load(upstream + c);
          const auto b = Pack<T, N>::Load(cell + c);
          TF_ROI_UNROLL(n, N) sum = Fma(a[n], b[n], sum);
        }
        return sum;
      };
      AddBinGradient(
          plan, Grid::kSamples, box, i, j, dot, [] { return Sum{0}; },
          &gradient);
    }
  }
  const BoxGradient<Sum> total = {
      {SumOverBlock(gradient.y.start), SumOverBlock(gradient.y.length)},
      {SumOverBlock(gradient.x.start), SumOverBlock(gradient.x.length)}};
  if (threadIdx.x == 0 && threadIdx.y == 0) {
    StoreBoxGradient(plan, row, box, total, call.grad_boxes);
  }
}

}  // namespace

bool CanRunBoxBackward(const Call& call) {
  const Plan& plan = call.plan;
  return plan.grid == Grid::kSamples && !plan.maximum &&
         !plan.position_sensitive;
}

cudaError_t BoxBackward(const Call& call) {
  return ForPack(call, AllowsWidePacks(call), [&](auto pack) {
    return Launch(BoxKernel<typename decltype(pack)::type, pack.size>,
                  {dim3(call.plan.num_boxes), dim3(kWarp, kWarps)}, call);
  });
}

}  // namespace tf_roi::cuda
