// The forward pass of roi_pooling in training, on a batch of small maps.
//
// A block copies 64 bytes of each cell of one image into shared memory, and
// serves that image's boxes from there. L1 cannot do as well: its lines are
// twice as long, so that such a map does not fit, and hits wait behind misses.

#include "tensorflow_roi_pooling/cc/core/cuda/forward/pool_boxes.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kLanesPerCell = 4;
constexpr int kCellBytes = kLanesPerCell * sizeof(uint4);
// The list of boxes, and a few counters.
constexpr int kStaticBytes = kPoolThreads * sizeof(PoolBox) + 128;

// A thread's pack in each cell of the copy.
template <class T>
struct StagedCells {
  static constexpr int kLanes = kLanesPerCell;

  const uint4* first;

  TF_ROI_DEVICE auto Load(uint32_t cell) const {
    const uint4 bits = first[cell * kLanes];
    return BitCast<Pack<T, kWide<T>>>(bits);
  }
};

// Ampere brought copies that do not pass through registers.
TF_ROI_DEVICE void StartCopy(uint4* to, const void* from) {
#if TF_ROI_ARCH >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(uint32_t(__cvta_generic_to_shared(to))), "l"(from)
               : "memory");
#else
  *to = __ldg(static_cast<const uint4*>(from));
#endif
}

TF_ROI_DEVICE void FinishCopies() {
#if TF_ROI_ARCH >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

// The grid is slices, shares of the boxes, and images.
template <class T>
__global__ void __launch_bounds__(kPoolThreads, 1)
    StagedPoolKernel(const Job job, const PoolLayout layout) {
  constexpr int N = kWide<T>;
  const Plan& plan = job.plan;
  extern __shared__ uint4 copy[];
  __shared__ PoolBox entries[kPoolThreads];
  const int32_t image = blockIdx.z;
  const uint32_t lane = threadIdx.x % kLanesPerCell;
  const T* map =
      static_cast<const T*>(job.maps[0]) + plan.ImageOffset(0, image) +
      Min<int32_t>((blockIdx.x * kLanesPerCell + lane) * N, plan.channels - N);
#pragma unroll 4
  for (int32_t cell = threadIdx.x / kLanesPerCell;
       cell < int32_t(plan.cells(0)); cell += kPoolThreads / kLanesPerCell) {
    StartCopy(copy + cell * kLanesPerCell + lane, map + cell * plan.channels);
  }

  TF_ROI_NO_UNROLL
  for (uint32_t first = blockIdx.y; first < plan.num_boxes;
       first += kPoolThreads * gridDim.y) {
    const uint32_t row = first + threadIdx.x * gridDim.y;
    Box box = {};
    bool own = row < plan.num_boxes;
    if (own) {
      box = ReadBox(plan, Grid::kCells, row);
      // The images take turns at the boxes that have none.
      own = (box.image < 0 ? row / gridDim.y % gridDim.z : box.image) == image;
    }
    const int32_t count = ListBoxes(box, own ? int32_t(row) : -1, entries);
    FinishCopies();
    PoolBoxes<T, N, /*kCodes=*/true>(
        job, layout, blockIdx.x, entries, count, [&](int32_t, int32_t) {
          return StagedCells<T>{
              PinnedShared(copy + threadIdx.x % kLanesPerCell)};
        });
  }
}

// The number of blocks among which to share an image's boxes. Each makes its
// own copy, and the last wave of blocks should be full.
uint32_t CountShares(const Job& job, int64_t slices) {
  constexpr int64_t kMostShares = 64;
  const Plan& plan = job.plan;
  const auto time = [&](int64_t shares) {
    // A bin takes about as long as two cells take to copy.
    const int64_t bins = int64_t{plan.num_boxes} * plan.bins() / plan.batch;
    return CeilDiv<int64_t>(slices * shares * plan.batch, job.gpu.processors) *
           (plan.cells(0) + 2 * bins / shares);
  };
  int64_t best = 1, least = time(1);
  for (int64_t shares = 2; shares <= Min<int64_t>(kMostShares, plan.num_boxes);
       ++shares) {
    if (const int64_t taken = time(shares); taken < least) {
      best = shares;
      least = taken;
    }
  }
  return best;
}

}  // namespace

bool CanRunStagedPoolForward(const Job& job) {
  return job.output_winners != nullptr && CanRunPoolForward(job) &&
         AllowsWidePacks(job) && job.plan.batch > 0 &&
         job.plan.batch <= kMaxGridY &&
         job.plan.cells(0) * kCellBytes + kStaticBytes <=
             job.gpu.block_shared_bytes;
}

cudaError_t StagedPoolForward(const Job& job) {
  const Plan& plan = job.plan;
  return ForDtype<__half, __nv_bfloat16>(job.plan.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const auto kernel = StagedPoolKernel<T>;
    TF_ROI_RETURN_IF_FAILED(AllowMostSharedMemory(kernel, kStaticBytes));
    const uint32_t slices = CeilDiv(plan.channels / kWide<T>, kLanesPerCell);
    return Launch(kernel,
                  {dim3(slices, CountShares(job, slices), plan.batch),
                   dim3(kPoolThreads), size_t(plan.cells(0) * kCellBytes)},
                  job, PoolLayout(plan, kLanesPerCell));
  });
}

}  // namespace tf_roi::cuda
