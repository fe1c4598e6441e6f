// The forward pass of roi_pooling.
//
// Boxes overlap so much that fetching their cells from L2 would take longer
// than writing the output. So each multiprocessor gets one block, with one
// cache line's worth of channels and a run of consecutive boxes: that slice of
// the map then stays in L1.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/forward/box_runs.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/forward/pool_boxes.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

static_assert(kPoolThreads == BoxRuns::kThreads);
// Any more, and shared memory would take a further 8 KiB from L1.
constexpr int kBoxesAtOnce = 288;

// A cache line of 16-byte packs, or a sector of single winners.
template <int N, bool kCodes>
constexpr int kLanesPerCell = N == 1 && kCodes ? 16 : 8;

struct Division {
  uint32_t slices;
  BoxRuns runs;
  bool prefetch;
};

// A thread's pack in each cell of an image.
template <class T, int N, bool kCodes>
struct MapCells {
  static constexpr int kLanes = kLanesPerCell<N, kCodes>;

  const T* first;
  uint32_t cell_bytes;

  TF_ROI_DEVICE Pack<T, N> Load(uint32_t cell) const {
    return Pack<T, N>::Load(Step(first, cell, cell_bytes));
  }
};

template <class T, int N, bool kCodes>
__global__ void __launch_bounds__(kPoolThreads, 1)
    PoolKernel(const Job job, const Division division,
               const PoolLayout layout) {
  const Plan& plan = job.plan;
  const uint32_t slice = blockIdx.x % division.slices;
  const uint32_t run = blockIdx.x / division.slices;
  const int32_t image =
      division.prefetch ? ReadImage(plan, division.runs.Middle(plan, run)) : -1;
  if (image >= 0) {
    const T* cells = static_cast<const T*>(job.maps[0]) +
                     plan.ImageOffset(0, image) +
                     slice * kLanesPerCell<N, kCodes> * N;
    TF_ROI_NO_UNROLL
    for (int32_t cell = threadIdx.x; cell < int32_t(plan.cells(0));
         cell += kPoolThreads) {
      Prefetch(cells + cell * plan.channels);
    }
  }
  // Kept in shared memory, because the walk leaves no registers.
  __shared__ Range shared_rows;
  const Range rows = division.runs.Find(plan, run);
  if (threadIdx.x == 0) shared_rows = rows;
  __syncthreads();
  TF_ROI_NO_UNROLL
  for (int32_t first = shared_rows.begin; first < shared_rows.end;
       first += kBoxesAtOnce) {
    __shared__ PoolBox entries[kBoxesAtOnce];
    const int32_t row = first + threadIdx.x;
    const bool has_box = row < Min(first + kBoxesAtOnce, shared_rows.end);
    const int32_t count =
        ListBoxes(has_box ? ReadBox(plan, Grid::kCells, row) : Box{},
                  has_box ? row : -1, entries);
    PoolBoxes<T, N, kCodes>(
        job, layout, slice, entries, count, [&](int32_t image, int32_t c) {
          const T* const first = static_cast<const T*>(job.maps[0]) + c;
          return MapCells<T, N, kCodes>{
              Pinned(Step(first, image, layout.image_bytes)),
              layout.cell_bytes};
        });
  }
}

}  // namespace

bool CanRunPoolForward(const Job& job) {
  const Plan& plan = job.plan;
  return job.plan.pass == TF_ROI_FORWARD && plan.grid == Grid::kCells &&
         plan.maximum && plan.num_maps == 1 && !plan.has_bytes() &&
         plan.bins_y <= kWarp && plan.ImageOffset(0, 1) > 0 &&
         HasSmallImages(job) && plan.BinOffset(1, 0, 0) <= INT32_MAX / 8 &&
         int64_t{plan.num_boxes} *
                 CeilDiv(plan.channels, kLanesPerCell<1, false>) <=
             kMaxGridX / 2;
}

cudaError_t PoolForward(const Job& job) {
  const Plan& plan = job.plan;
  const bool codes = job.output_winners != nullptr;
  const bool codes_outgrow_pairs = codes && ElementBytes(job.plan.dtype) == 2 &&
                                   plan.cells(0) > TF_ROI_MAX_UINT16_CELLS;
  const bool wide = AllowsWidePacks(job) && !codes_outgrow_pairs;
  return ForPack(job, wide, [&](auto pack) {
    using T = typename decltype(pack)::type;
    constexpr int N = pack.size;
    const int32_t lanes =
        codes ? kLanesPerCell<N, true> : kLanesPerCell<N, false>;
    const uint32_t slices = CeilDiv(plan.channels / N, lanes);
    const BoxRuns runs(plan.num_boxes,
                       std::max<int32_t>(job.gpu.processors / slices, 1));
    // Only if the boxes are likely to read most of their image.
    const bool prefetch =
        int64_t{runs.mean_boxes()} * plan.bins() >= plan.cells(0);
    const Division division = {slices, runs, prefetch};
    const Shape shape = {dim3(slices * runs.count()), kPoolThreads};
    return Launch(codes ? PoolKernel<T, N, true> : PoolKernel<T, N, false>,
                  shape, job, division, PoolLayout(plan, lanes));
  });
}

}  // namespace tf_roi::cuda
