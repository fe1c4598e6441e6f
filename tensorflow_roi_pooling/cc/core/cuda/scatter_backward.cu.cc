// The gradient of roi_pooling to small maps with few channels.
//
// Such a call is so short that finding each small tile's boxes would be most of
// it. So there is at most one block for each multiprocessor, and it owns a tall
// patch. Its warps take turns at the boxes that cross the patch, with a lane
// for each bin, and add into copies of their own. Those are added in order.

#include "tensorflow_roi_pooling/cc/core/cuda/box_index.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kWarps = kWarp;
constexpr int kThreads = kWarps * kWarp;
constexpr int kPatchWidth = 8;

struct PatchBox {
  float y_start, y_bin_size, x_start, x_bin_size;
};

// Of kThreads rows of the boxes, those that cross the patch.
struct alignas(16) BoxList {
  PatchBox boxes[kThreads];
  uint32_t crossing[kWarps];  // A bit for each row.
};

struct Patches {
  int32_t height;
  uint32_t row_factor;  // 2^31 over the map's width, rounded up.
};

// The lanes that hold the same key. Volta brought the instruction.
TF_ROI_DEVICE uint32_t FindPeers(int32_t key) {
#if TF_ROI_ARCH >= 700
  return __match_any_sync(kAllLanes, key);
#else
  uint32_t peers = 0;
  TF_ROI_UNROLL(n, kWarp) {
    peers |= uint32_t{__shfl_sync(kAllLanes, key, n) == key} << n;
  }
  return peers;
#endif
}

// Adds each lane's values[c] to sums[cells[c] * C + c], or nowhere for a
// negative cell. Lanes with the same cell first add up theirs, as a tree.
template <int C, class Sum>
TF_ROI_DEVICE void AddToCells(const int32_t (&cells)[C], Sum (&values)[C],
                              Sum* sums) {
  const uint32_t lane = threadIdx.x % kWarp;
  bool leads[C];
  int32_t next[C];  // The first peer that values[c] does not yet include.
  TF_ROI_UNROLL(c, C) {
    const uint32_t peers = FindPeers(cells[c]) & (cells[c] < 0 ? 0 : kAllLanes);
    leads[c] = (peers & -peers) == 1u << lane;
    next[c] = __ffs(peers & ~1u << lane) - 1;
  }
  const auto unfinished = [&] {
    bool any = false;
    TF_ROI_UNROLL(c, C) any |= next[c] >= 0;
    return __any_sync(kAllLanes, any);
  };
  TF_ROI_NO_UNROLL
  while (unfinished()) {
    TF_ROI_UNROLL(c, C) {
      const Sum value = __shfl_sync(kAllLanes, values[c], next[c]);
      const int32_t after = __shfl_sync(kAllLanes, next[c], next[c]);
      if (next[c] < 0) continue;
      values[c] += value;
      next[c] = after;
    }
  }
  TF_ROI_UNROLL(c, C) {
    if (leads[c]) values[c] += sums[cells[c] * C + c];
  }
  TF_ROI_UNROLL(c, C) {
    if (leads[c]) sums[cells[c] * C + c] = values[c];
  }
  __syncwarp();
}

TF_ROI_DEVICE Range FromLane(Range range, int32_t lane) {
  return {__shfl_sync(kAllLanes, range.begin, lane),
          __shfl_sync(kAllLanes, range.end, lane)};
}

// Every lane of a warp calls this, with the warp's copy of the patch.
template <class T, int C>
TF_ROI_DEVICE void ScatterBox(const Call& call, const Patches& patches,
                              const Rect& patch, PatchBox box, int32_t row,
                              SumOf<T>* sums) {
  const Plan& plan = call.plan;
  // Lane n finds the cells of row n and of column n of the bins.
  const int32_t lane = threadIdx.x % kWarp;
  const Axis y_axis = {box.y_start, box.y_bin_size, 1, plan.heights[0]};
  const Axis x_axis = {box.x_start, box.x_bin_size, 1, plan.widths[0]};
  const Range ys = BinCells(y_axis, {lane, lane + 1}).Clip(patch.y);
  const Range xs = BinCells(x_axis, {lane, lane + 1}).Clip(patch.x);
  const uint32_t down =
      __ballot_sync(kAllLanes, lane < plan.bins_y && !ys.empty());
  const uint32_t across =
      __ballot_sync(kAllLanes, lane < plan.bins_x && !xs.empty());
  const int32_t columns = __popc(across), count = __popc(down) * columns;

  TF_ROI_NO_UNROLL
  for (int32_t first = 0; first < count; first += kWarp) {
    const int32_t rank = Min(first + lane, count - 1);
    // Exact for such small numbers, and quicker than dividing integers.
    const int32_t line = __fdividef(rank + 0.5f, columns);
    const int32_t i = __ffs(down) - 1 + line;
    const int32_t j = __ffs(across) - 1 + rank - line * columns;
    const int64_t offset = plan.BinOffset(row, i, j);
    SumOf<T> values[C];
    int32_t cells[C];
    TF_ROI_UNROLL(c, C) {
      values[c] = Pack<T, 1>::Load(static_cast<const T*>(call.grad_output) +
                                   offset + c)[0];
      LoadWinners<1>(call, offset + c, &cells[c]);
    }
    const Rect bin = {FromLane(ys, i), FromLane(xs, j)};
    TF_ROI_UNROLL(c, C) {
      // For a code that is no cell of the map, y or x is outside it.
      const uint32_t code = cells[c],
                     y = __umulhi(2 * code, patches.row_factor);
      const uint32_t x = code - y * plan.widths[0];
      const bool inside =
          (first + lane < count) & bin.y.Contains(y) & bin.x.Contains(x);
      const int32_t cell =
          (y - patch.y.begin) * kPatchWidth + (x - patch.x.begin);
      cells[c] = inside ? cell : -1;
    }
    AddToCells(cells, values, sums);
  }
}

// Every thread of the block calls this.
TF_ROI_DEVICE void ListCrossing(const Plan& plan, const Tile& patch,
                                int32_t first, BoxList* list) {
  const int32_t row = first + threadIdx.x;
  bool crosses = false;
  if (ImageFilter(plan, patch.image)(row)) {
    const Box box = ReadBox(plan, Grid::kCells, row);
    crosses =
        box.image == patch.image &&
        !Footprint(Grid::kCells, box, AllBins(plan)).Clip(patch.cells).empty();
    list->boxes[threadIdx.x] = {box.y.start, box.y.bin_size, box.x.start,
                                box.x.bin_size};
  }
  const uint32_t crossing = __ballot_sync(kAllLanes, crosses);
  if (threadIdx.x % kWarp == 0) list->crossing[threadIdx.x / kWarp] = crossing;
  __syncthreads();
}

// Calls visit(seat) for the warp's share of the list, and returns its length.
template <class Visit>
TF_ROI_DEVICE int32_t TakeTurns(const BoxList& list, Visit visit) {
  const int32_t lane = threadIdx.x % kWarp;
  const int32_t through = RunningTotal(__popc(list.crossing[lane]), lane);
  const int32_t total = __shfl_sync(kAllLanes, through, kWarp - 1);
  TF_ROI_NO_UNROLL
  for (int32_t n = threadIdx.x / kWarp; n < total; n += kWarps) {
    const int32_t word = __popc(__ballot_sync(kAllLanes, through <= n));
    const int32_t left = __shfl_sync(kAllLanes, through, word) - n;
    const bool early = __popc(list.crossing[word] >> lane) >= left;
    visit(word * kWarp + __popc(__ballot_sync(kAllLanes, early)) - 1);
  }
  return total;
}

// The blocks share out the gradient, which then arrives while they list boxes.
template <class T>
TF_ROI_DEVICE void PrefetchUpstream(const Call& call) {
  const uint32_t block =
      (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  const uint32_t line = threadIdx.x * gridDim.x * gridDim.y * gridDim.z + block;
  const uint32_t element = line * (kCacheLineBytes / sizeof(T));
  if (element < call.plan.BinOffset(call.plan.num_boxes, 0, 0)) {
    Prefetch(static_cast<const T*>(call.grad_output) + element);
  }
}

// The grid is patches across, patches down, and images.
template <class T, int C>
__global__ void __launch_bounds__(kThreads, 1)
    ScatterKernel(const Call call, const Patches patches) {
  using Sum = SumOf<T>;
  const Plan& plan = call.plan;
  PrefetchUpstream<T>(call);
  const int32_t top = blockIdx.y * patches.height;
  const int32_t left = blockIdx.x * kPatchWidth;
  const Tile patch = {0,
                      int32_t(blockIdx.z),
                      {{top, Min(top + patches.height, plan.heights[0])},
                       {left, Min(left + kPatchWidth, plan.widths[0])}}};
  __shared__ BoxList list;
  extern __shared__ uint4 shared[];
  Sum* const copies = reinterpret_cast<Sum*>(shared);
  const uint32_t size = patch.cells.y.size() * kPatchWidth * C;
  TF_ROI_NO_UNROLL
  for (uint32_t n = threadIdx.x; n < kWarps * size / kWide<Sum>;
       n += kThreads) {
    shared[n] = {};
  }

  int32_t busy_warps = 0;
  TF_ROI_NO_UNROLL
  for (int32_t first = 0; first < plan.num_boxes; first += kThreads) {
    ListCrossing(plan, patch, first, &list);
    const int32_t boxes = TakeTurns(list, [&](int32_t seat) {
      ScatterBox<T, C>(call, patches, patch.cells, list.boxes[seat],
                       first + seat, copies + threadIdx.x / kWarp * size);
    });
    busy_warps = Clamp(boxes, busy_warps, kWarps);
    __syncthreads();
  }

  T* const gradient = TileGradient<T>(call, patch);
  TF_ROI_NO_UNROLL
  for (uint32_t n = threadIdx.x; n < size; n += kThreads) {
    const uint32_t y = n / (kPatchWidth * C), within = n % (kPatchWidth * C);
    if (within >= patch.cells.x.size() * C) continue;
    Sum total = 0;
#pragma unroll 4
    for (int32_t warp = 0; warp < busy_warps; ++warp) {
      total += copies[warp * size + n];
    }
    Pack<T, 1>::Filled(total).Store(gradient + y * plan.widths[0] * C + within);
  }
}

// The columns of patches in all the images.
int64_t CountColumns(const Plan& plan) {
  return int64_t{plan.batch} * CeilDiv(plan.widths[0], kPatchWidth);
}

int32_t PatchHeight(const Call& call) {
  return CeilDiv<int32_t>(call.plan.heights[0],
                          call.gpu.processors / CountColumns(call.plan));
}

size_t CopiesBytes(const Call& call) {
  return size_t{kWarps} * PatchHeight(call) * kPatchWidth * call.plan.channels *
         Max<size_t>(ElementBytes(call.dtype), sizeof(float));
}

}  // namespace

bool SuitsScatterBackward(const Call& call) {
  // With more to add up, small tiles share it out better.
  constexpr int64_t kMostBins = 256, kMostBinsPerImage = 16384;
  constexpr int64_t kMostBoxes = 4096, kMostBoxesPerImage = 512;
  const Plan& plan = call.plan;
  const bool little =
      plan.bins() <= kMostBins &&
      plan.num_boxes <= Min(kMostBoxes, kMostBoxesPerImage * plan.batch) &&
      int64_t{plan.num_boxes} * plan.bins() <= kMostBinsPerImage * plan.batch;
  return plan.grid == Grid::kCells && plan.maximum && plan.channels <= 4 &&
         little && plan.bins_y <= kWarp && plan.bins_x <= kWarp &&
         CountColumns(plan) <= call.gpu.processors &&
         // So that row_factor is exact.
         plan.cells(0) <= INT32_MAX / plan.widths[0] &&
         CopiesBytes(call) + sizeof(BoxList) <= size_t(call.gpu.shared_bytes);
}

cudaError_t ScatterBackward(const Call& call) {
  const Plan& plan = call.plan;
  const Patches patches = {PatchHeight(call),
                           CeilDiv<uint32_t>(1u << 31, plan.widths[0])};
  const dim3 grid(CeilDiv(plan.widths[0], kPatchWidth),
                  CeilDiv(plan.heights[0], patches.height), plan.batch);
  return ForDtype<__half, __nv_bfloat16>(call.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    const auto kernel = plan.channels == 1   ? ScatterKernel<T, 1>
                        : plan.channels == 2 ? ScatterKernel<T, 2>
                        : plan.channels == 3 ? ScatterKernel<T, 3>
                                             : ScatterKernel<T, 4>;
    TF_ROI_RETURN_IF_FAILED(
        AllowMostSharedMemory(kernel, call, sizeof(BoxList)));
    return Launch(kernel, {grid, dim3(kThreads), CopiesBytes(call)}, call,
                  patches);
  });
}

}  // namespace tf_roi::cuda
