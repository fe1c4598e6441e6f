// How a block of roi_pooling's forward pass works through its boxes, for one
// slice of the channels. Warps take a few columns of a box at a time from a
// shared counter.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_BOXES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_BOXES_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/forward/pool_walk.cu.h"

namespace tf_roi::cuda {

constexpr int kPoolThreads = kWarp * kWarp;

// Every thread calls this with a box, or with a negative row. Lists them from
// large to small, so that the last tasks are short, and returns their number.
TF_ROI_DEVICE int32_t ListBoxes(const Box& box, int32_t row, PoolBox* entries) {
  constexpr int kClasses = 8;
  __shared__ int32_t counts[kClasses];
  if (threadIdx.x < kClasses) counts[threadIdx.x] = 0;
  __syncthreads();
  const float cells = (box.y.bin_size + 1) * (box.x.bin_size + 1);
  const int32_t size = Clamp<float>(1.5f * __log2f(cells), 0, kClasses - 1);
  int32_t place = row >= 0 ? atomicAdd(&counts[size], 1) : 0, total = 0;
  __syncthreads();
  TF_ROI_UNROLL(other, kClasses) {
    total += counts[other];
    if (other > size) place += counts[other];
  }
  if (row >= 0) {
    entries[place] = {box.y.start,    box.y.bin_size, box.x.start,
                      box.x.bin_size, box.image,      row};
  }
  return total;
}

// Every thread calls this, after ListBoxes. cells_of(image, c) gives the Cells
// of a thread whose first channel is c.
template <class T, int N, bool kCodes, class CellsOf>
TF_ROI_DEVICE void PoolBoxes(const Job& job, const PoolLayout& layout,
                             uint32_t slice, const PoolBox* entries,
                             uint32_t count, CellsOf cells_of) {
  constexpr uint32_t kLanes = decltype(cells_of(0, 0))::kLanes;
  // Kept in shared memory, because the walk leaves no registers.
  __shared__ uint32_t next_task, tasks;
  if (threadIdx.x == 0) {
    next_task = kPoolThreads / kWarp;
    tasks = count * layout.warps_per_box.value();
  }
  __syncthreads();
  const uint32_t lane = threadIdx.x % kWarp;
  for (uint32_t task = threadIdx.x / kWarp; task < tasks;) {
    const auto [place, part] = layout.warps_per_box.Divide(task);
    PoolColumn<T, N, kCodes, CellsOf>(
        job, layout, cells_of, entries[uint32_t(place)],
        (part * kWarp + lane) / kLanes, (slice * kLanes + lane % kLanes) * N)
        .Pool();
    if (lane == 0) task = atomicAdd(&next_task, 1);
    task = __shfl_sync(kAllLanes, task, 0);
  }
  __syncthreads();
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_FORWARD_POOL_BOXES_CU_H_
