// The gradient to maps with few channels, for roi_pooling and upright means.
//
// A block owns a tile and lists its bins, as in the general kernel, but its
// threads span cells instead of channels. Each half of a warp takes its share
// of the list, and keeps its sums in registers. Those are added in order.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/spread_rules.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/visits.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kChannels = 4;

struct Work {
  Tiling tiling;
  BoxIndex index;
};

// For pooling: the cells that a bin's winner may be.
class CellsRule {
 public:
  static constexpr Grid kGrid = Grid::kCells;

  TF_ROI_DEVICE void Prepare(const Plan&, const Box& box, int32_t i, int32_t j,
                             const Rect& tile) {
    const Rect bin = Footprint(kGrid, box, {{i, i + 1}, {j, j + 1}});
    uint32_t row = 0, cells = 0;
    TF_ROI_UNROLL(k, kTileSide) row |= bin.x.Contains(tile.x.begin + k) << k;
    TF_ROI_UNROLL(k, kTileSide) {
      if (bin.y.Contains(tile.y.begin + k)) cells |= row << k * kTileSide;
    }
    cells_ = cells;
  }

  TF_ROI_DEVICE bool Reaches(uint32_t cell) const { return cells_ >> cell & 1; }

 private:
  uint32_t cells_;
};

// The channels of one bin.
template <class Sum>
struct Upstream {
  Pack<Sum, kChannels> gradients;
  Pack<int32_t, kChannels> winners;
};

// In place of a channel past the end, the last.
template <class T, bool kMaximum>
TF_ROI_DEVICE Upstream<SumOf<T>> LoadBin(const Call& call, int64_t offset) {
  Upstream<SumOf<T>> bin = {};
  TF_ROI_UNROLL(c, kChannels) {
    const int64_t element = offset + Min(c, call.plan.channels - 1);
    bin.gradients.words[c] = Pack<T, 1>::LoadNow(
        static_cast<const T*>(call.grad_output) + element)[0];
    if (kMaximum) LoadWinners<1>(call, element, &bin.winners.words[c]);
  }
  return bin;
}

// Every thread calls this with its sums for its cell. `totals` has room for a
// tile from each warp.
template <class T>
TF_ROI_DEVICE void StoreTile(const Call& call, const Tile& tile,
                             const SumOf<T> (&sums)[kChannels],
                             SumOf<T>* totals) {
  constexpr uint32_t kTileSums = kTileCells * kChannels;
  const Plan& plan = call.plan;
  const uint32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  TF_ROI_UNROLL(c, kChannels) {
    const auto both =
        sums[c] + __shfl_down_sync(kAllLanes, sums[c], kTileCells);
    if (lane < kTileCells)
      totals[warp * kTileSums + lane * kChannels + c] = both;
  }
  __syncthreads();
  T* gradient = TileGradient<T>(call, tile);
  TF_ROI_NO_UNROLL
  for (uint32_t n = threadIdx.x; n < kTileSums; n += blockDim.x) {
    const int32_t c = n % kChannels, x = n / kChannels % kTileSide,
                  y = n / kChannels / kTileSide;
    if (c >= plan.channels || y >= tile.cells.y.size() ||
        x >= tile.cells.x.size()) {
      continue;
    }
    SumOf<T> total = 0;
#pragma unroll 2
    for (uint32_t other = 0; other < blockDim.x / kWarp; ++other) {
      total += totals[other * kTileSums + n];
    }
    const int64_t cell = int64_t{y} * plan.widths[tile.map] + x;
    Pack<T, 1>::Filled(total).Store(gradient + cell * plan.channels + c);
  }
}

template <class T, class Rule>
__global__ void __launch_bounds__(kMostSeats, 2)
    NarrowKernel(const Call call, const Work work) {
  using Sum = SumOf<T>;
  constexpr bool kMaximum = Rule::kGrid == Grid::kCells;
  if (!work.tiling.BlockHasTask()) return;
  const Plan& plan = call.plan;
  const Tile tile = work.tiling.BlockTask(plan).tile;
  extern __shared__ uint4 shared[];
  auto* bins = reinterpret_cast<Upstream<Sum>*>(shared);
  const Visits<Rule> visits(bins + blockDim.x, blockDim.x, blockDim.x);

  const uint32_t cell = threadIdx.x % kTileCells;
  const int32_t code =
      (tile.cells.y.begin + cell / kTileSide) * plan.widths[0] +
      tile.cells.x.begin + cell % kTileSide;
  Sum sums[kChannels] = {};
  Upstream<Sum> loaded;
  visits.ForEachRound(
      plan, work.index, tile, AllBins(plan),
      [&](const Visit&, int64_t offset) {
        loaded = LoadBin<T, kMaximum>(call, offset);
      },
      [&](int32_t slots, auto list) {
        loaded = {};
        list(0);
        bins[threadIdx.x] = loaded;
        __syncthreads();
#pragma unroll 2
        for (int32_t slot = threadIdx.x / kTileCells; slot < slots;
             slot += blockDim.x / kTileCells) {
          const Rule& rule = visits.rule(slot);
          const Upstream<Sum> bin = bins[slot];
          const bool reaches = rule.Reaches(cell);
          TF_ROI_UNROLL(c, kChannels) {
            if constexpr (kMaximum) {
              if (reaches & (bin.winners[c] == code))
                sums[c] += bin.gradients[c];
            } else {
              const Sum sum = Fma(rule.weight(cell), bin.gradients[c], sums[c]);
              sums[c] = reaches ? sum : sums[c];
            }
          }
        }
        __syncthreads();
      });
  StoreTile<T>(call, tile, sums, reinterpret_cast<Sum*>(shared));
}

template <class T, class Rule>
cudaError_t Narrow(const Call& call) {
  constexpr int64_t kThreadsPerProcessor = 1024;
  constexpr int32_t kThreadBytes = sizeof(Upstream<SumOf<T>>);
  const auto kernel = NarrowKernel<T, Rule>;
  TF_ROI_RETURN_IF_FAILED(AllowMostSharedMemory(kernel, call));
  Work work = {Tiling(call.plan, 1), {}};
  // As many as let all the blocks run at once.
  const int32_t threads = CountSeats(
      call.plan,
      std::min<int64_t>(
          kThreadsPerProcessor /
              CeilDiv<int64_t>(work.tiling.tiles(), call.gpu.processors),
          call.gpu.shared_bytes / (kThreadBytes + Visits<Rule>::Bytes(1, 1))));
  TF_ROI_RETURN_IF_FAILED(BuildBoxIndex(call, threads, &work.index));
  const size_t bytes =
      threads * kThreadBytes + Visits<Rule>::Bytes(threads, threads);
  return Launch(kernel, {work.tiling.grid(), dim3(threads), bytes}, call, work);
}

}  // namespace

bool SuitsNarrowBackward(const Call& call) {
  const Plan& plan = call.plan;
  return plan.channels <= kChannels && !plan.position_sensitive &&
         plan.grid == (plan.maximum ? Grid::kCells : Grid::kSamples);
}

cudaError_t NarrowBackward(const Call& call) {
  return ForDtype<__half, __nv_bfloat16>(call.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    return call.plan.maximum
               ? Narrow<T, CellsRule>(call)
               : Narrow<T, MeanRule<SumOf<T>, Grid::kSamples>>(call);
  });
}

}  // namespace tf_roi::cuda
