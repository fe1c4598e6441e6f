// The gradient to maps with few channels, for roi_pooling and upright means.
//
// Here geometry is nearly all the work, so tiles are as large as can be, and
// threads span bins instead of channels. A block owns a tile, lists the boxes
// that cross it, and deals out their bins. Threads add into the tile with
// atomics, which ExactSums makes deterministic.

#include "tensorflow_roi_pooling/cc/core/cuda/box_index.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/crossing.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/exact_sums.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/spread_rules.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kThreads = 512;
constexpr int kMostChannels = 4;
constexpr int kMostSide = 16;
// A thread keeps a bit for each of its boxes.
constexpr int kMostBoxes = 32 * kThreads;

struct Entry {
  Crossing<false> crossing;
  int32_t bins;
};

struct List {
  Entry entries[kThreads];
  int32_t count;
};

// Bit n is set if box n * blockDim.x + threadIdx.x may be of `image`.
TF_ROI_DEVICE uint32_t MarkBoxes(const Plan& plan, int32_t image) {
  constexpr int kBatch = 4;
  const ImageFilter filter(plan, image);
  uint32_t marks = 0;
  TF_ROI_NO_UNROLL
  for (int32_t n = 0; n * blockDim.x < plan.num_boxes; n += kBatch) {
    TF_ROI_UNROLL(k, kBatch) {
      marks |= uint32_t{filter((n + k) * blockDim.x + threadIdx.x)} << (n + k);
    }
  }
  return marks;
}

// Starts to fetch the first few lines of some rows of a box's bins.
template <class T>
TF_ROI_DEVICE void PrefetchBins(const Call& call, int32_t row, Range bins) {
  const int64_t first = call.plan.BinOffset(row, bins.begin, 0);
  const int32_t count =
      Min<int32_t>(call.plan.BinOffset(0, bins.size(), 0), 256);
  PrefetchElements<T>(call.grad_output, first, count);
  if (call.winners == nullptr) return;
  call.narrow_winners() ? PrefetchElements<uint16_t>(call.winners, first, count)
                        : PrefetchElements<int32_t>(call.winners, first, count);
}

// Every lane of the warp calls this, and they keep in step. Calls
// add(y, x, weight) for those of `cells` that the bin reads.
template <class Add>
TF_ROI_DEVICE void ForEachWeight(const Plan& plan, const Visit& visit,
                                 const Rect& cells, Add add) {
  int32_t top = cells.empty() ? cells.y.end : cells.y.begin,
          left = cells.x.begin;
  TF_ROI_NO_UNROLL
  while (__any_sync(kAllLanes, top < cells.y.end)) {
    const Rect part =
        cells.Clip({{top, top + kTileSide}, {left, left + kTileSide}});
    SideWeights<float> down(plan, Grid::kSamples, visit.box.y, visit.i, part.y);
    const SideWeights<float> across(plan, Grid::kSamples, visit.box.x, visit.j,
                                    part.x);
    TF_ROI_NO_UNROLL
    for (int32_t y = top; __any_sync(kAllLanes, y < part.y.end); ++y) {
      TF_ROI_UNROLL(k, kTileSide) {
        if (y < part.y.end && left + k < part.x.end && down.weights[0] != 0 &&
            across.weights[k] != 0) {
          add(y, left + k, down.weights[0] * across.weights[k]);
        }
        __syncwarp();
      }
      TF_ROI_UNROLL(k, kTileSide - 1) down.weights[k] = down.weights[k + 1];
    }
    left += kTileSide;
    if (left >= cells.x.end) top += kTileSide, left = cells.x.begin;
  }
}

// Every lane of the warp calls this. One that is not `active` adds nothing.
template <class T, Grid kGrid>
TF_ROI_DEVICE void SpreadBin(const Call& call, const Rect& tile,
                             const Visit& visit, bool active,
                             const ExactSums& sums) {
  const Plan& plan = call.plan;
  const auto& [box, row, i, j] = visit;
  const auto first_sum = [&](int32_t y, int32_t x) {
    return ((y - tile.y.begin) * tile.x.size() + x - tile.x.begin) *
           plan.channels;
  };
  float gradients[kMostChannels];
  int32_t winners[kMostChannels];
  TF_ROI_UNROLL(c, kMostChannels) {
    const int64_t offset =
        plan.BinOffset(row, i, j) + Min(c, plan.channels - 1);
    gradients[c] = Pack<T, 1>::LoadNow(static_cast<const T*>(call.grad_output) +
                                       offset)[0];
    if (kGrid == Grid::kCells) LoadWinners<1>(call, offset, &winners[c]);
  }
  const Rect cells = Footprint(kGrid, box, {{i, i + 1}, {j, j + 1}})
                         .Clip(active ? tile : Rect{});
  if constexpr (kGrid == Grid::kCells) {
    TF_ROI_UNROLL(c, kMostChannels) {
      const uint32_t code = winners[c], width = box.x.size;
      const int32_t y = code / width, x = code % width;
      if (c < plan.channels && cells.y.Contains(y) && cells.x.Contains(x)) {
        sums.Add(first_sum(y, x) + c, gradients[c]);
      }
      __syncwarp();
    }
  } else {
    ForEachWeight(plan, visit, cells, [&](int32_t y, int32_t x, float weight) {
      TF_ROI_UNROLL(c, kMostChannels) {
        if (c < plan.channels)
          sums.Add(first_sum(y, x) + c, weight * gradients[c]);
      }
    });
  }
}

template <class T, Grid kGrid>
__global__ void __launch_bounds__(kThreads, 2)
    ScatterKernel(const Call call, const Tiling tiling) {
  if (!tiling.BlockHasTask()) return;
  const Plan& plan = call.plan;
  extern __shared__ uint4 shared[];
  __shared__ List list;
  const Tile tile = tiling.BlockTask(plan).tile;
  uint32_t marks = MarkBoxes(plan, tile.image);
  const uint32_t row_sums = tile.cells.x.size() * plan.channels;
  const uint32_t all_sums = tile.cells.y.size() * row_sums;
  const ExactSums sums(shared, all_sums);

  if (threadIdx.x == 0) list.count = 0;
  // The count runs on from round to round.
  for (int32_t listed = 0; __syncthreads_or(marks != 0); marks &= marks - 1) {
    if (marks != 0) {
      const int32_t row = (__ffs(marks) - 1) * blockDim.x + threadIdx.x;
      const Box box = ReadBox(plan, kGrid, row);
      const Rect bins = BinsOver(kGrid, box, AllBins(plan), tile);
      if (!bins.empty()) {
        Entry& entry = list.entries[atomicAdd(&list.count, 1) - listed];
        entry.crossing.Set(box, row, bins);
        entry.bins = bins.y.size() * bins.x.size();
        PrefetchBins<T>(call, row, bins.y);
      }
    }
    __syncthreads();
    const Entry *entry = list.entries, *end = entry + (list.count - listed);
    listed = list.count;
    TF_ROI_NO_UNROLL
    for (int32_t rank = threadIdx.x;; rank += blockDim.x) {
      TF_ROI_NO_UNROLL
      for (; entry < end && rank >= entry->bins; ++entry) rank -= entry->bins;
      if (__all_sync(kAllLanes, entry == end)) break;
      const bool active = entry < end;
      const Visit visit = (active ? entry : list.entries)
                              ->crossing.Get(plan, tile, active ? rank : 0);
      SpreadBin<T, kGrid>(call, tile.cells, visit, active, sums);
    }
  }

  T* gradient = TileGradient<T>(call, tile);
  const int64_t stride = int64_t{plan.widths[tile.map]} * plan.channels;
  TF_ROI_NO_UNROLL
  for (uint32_t sum = threadIdx.x; sum < all_sums; sum += blockDim.x) {
    Pack<T, 1>::Filled(sums.Total(sum))
        .Store(gradient + sum / row_sums * stride + sum % row_sums);
  }
}

template <class T>
cudaError_t Scatter(const Call& call) {
  const Plan& plan = call.plan;
  const auto kernel = plan.maximum ? ScatterKernel<T, Grid::kCells>
                                   : ScatterKernel<T, Grid::kSamples>;
  TF_ROI_RETURN_IF_FAILED(
      AllowMostSharedMemory(kernel, call, sizeof(List) + 16));
  const auto bytes = [&](int32_t side) -> size_t {
    return ExactSums::Bytes(side * side * plan.channels);
  };
  // Tiles grow until each has a multiprocessor to itself.
  int32_t side = kTileSide;
  while (side < kMostSide &&
         Tiling(plan, 1, side).tiles() > call.gpu.processors &&
         bytes(side + 1) + sizeof(List) + 16 <= size_t(call.gpu.shared_bytes)) {
    ++side;
  }
  side = side;
  const Tiling tiling(plan, 1, side);
  return Launch(kernel, {tiling.grid(), dim3(kThreads), bytes(side)}, call,
                tiling);
}

}  // namespace

bool SuitsScatterBackward(const Call& call) {
  // Every block goes through all the boxes, and places those of its image.
  constexpr int64_t kMostPerImage = 2048;
  const Plan& plan = call.plan;
  return plan.grid == (plan.maximum ? Grid::kCells : Grid::kSamples) &&
         !plan.position_sensitive && plan.channels <= kMostChannels &&
         call.dtype != TF_ROI_FLOAT64 && plan.num_boxes <= kMostBoxes &&
         plan.num_boxes <= kMostPerImage * plan.batch;
}

cudaError_t ScatterBackward(const Call& call) {
  if (call.dtype == TF_ROI_FLOAT32) return Scatter<float>(call);
  return call.dtype == TF_ROI_FLOAT16 ? Scatter<__half>(call)
                                      : Scatter<__nv_bfloat16>(call);
}

}  // namespace tf_roi::cuda
