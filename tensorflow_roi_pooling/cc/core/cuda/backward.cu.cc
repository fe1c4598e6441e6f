// The gradient to the maps, for every op.
//
// A block owns one tile, for one slice of the channels, and gathers the bins
// that read it. So there are no atomics and no zeroing, and the order of every
// sum is fixed.
//
// With few tiles, boxes that crowd on one object would keep only a few blocks
// busy. There each slice has a spare block, and on a crowded tile the two take
// half of it each.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/gatherer.cu.h"

namespace tf_roi::cuda {
namespace {

// Hopper's shared memory has room for about so many, which sets their
// registers.
constexpr int kMaxThreads = 640;

template <class T, bool kPacked, class Rule, bool kSensitive>
__global__ void __launch_bounds__(kMaxThreads, 1)
    GatherKernel(const Call call, const GatherWork work) {
  if (!work.tiling.BlockHasTask()) return;
  extern __shared__ uint4 shared[];
  const Task task = work.tiling.BlockTask(call.plan);
  using Part = Gatherer<T, kPacked, Rule>;
  Crew crew = work.crew;
  if constexpr (kSensitive) {
    // Neighbouring threads take neighbouring bins, as the map's channels do.
    Part(call, work, shared, crew, task.tile, task.slice % work.channel_slices,
         threadIdx.x % crew.teams, threadIdx.x / crew.teams)
        .SortVisitsByBin(task.slice / work.channel_slices * crew.teams);
  } else {
    if (work.spares && work.index.IsCrowded(call.plan, task.tile)) {
      crew = {crew.lanes / 2, crew.teams * 2};
    } else if (task.slice >= work.channel_slices) {
      return;
    }
    Part(call, work, shared, crew, task.tile, task.slice,
         threadIdx.x / crew.lanes, threadIdx.x % crew.lanes)
        .ShareOutVisits();
  }
}

constexpr int32_t kEnoughTeams = 8;

// Each team adds a copy to clear and to sum, so there are only as many as it
// takes to fill the GPU, or else a warp.
Crew ChooseCrew(const Call& call, int32_t packs, int32_t most_threads) {
  constexpr int64_t kThreadsPerProcessor = 2048;
  const Plan& plan = call.plan;
  if (plan.position_sensitive) {
    const uint32_t lanes = EvenPart(packs, kWarp);
    return {lanes,
            uint32_t(EvenPart(plan.bins(),
                              std::min(most_threads, 4 * kWarp) / lanes))};
  }
  const int32_t wanted =
      std::min<int64_t>(CeilDiv(call.gpu.processors * kThreadsPerProcessor,
                                Tiling(plan, packs).tasks()),
                        kEnoughTeams);
  const int32_t lanes = EvenPart(packs, wanted <= 2 ? 2 * kWarp : kWarp);
  const int32_t warps = Clamp(lanes * wanted / kWarp, CeilDiv(lanes, kWarp),
                              most_threads / kWarp);
  return {uint32_t(lanes),
          uint32_t(std::min(warps * kWarp / lanes, 2 * kEnoughTeams))};
}

template <class T, bool kPacked, class Rule, bool kSensitive = false>
cudaError_t Gather(const Call& call) {
  const auto kernel = GatherKernel<T, kPacked, Rule, kSensitive>;
  const Plan& plan = call.plan;
  TF_ROI_RETURN_IF_FAILED(AllowMostSharedMemory(kernel, call));
  const auto bytes = [&](int32_t threads, int32_t seats) {
    return Gatherer<T, kPacked, Rule>::Bytes(threads, seats, kSensitive);
  };
  int32_t most_threads = kMaxThreads;
  while (bytes(most_threads, CountSeats(plan, most_threads)) >
         size_t(call.gpu.shared_bytes)) {
    most_threads -= kWarp;
  }

  const int32_t packs = CeilDiv(plan.output_channels, Rule::Sums::N);
  const Crew crew = ChooseCrew(call, packs, most_threads);
  const int32_t threads =
      CeilDiv<int32_t>(crew.lanes * crew.teams, kWarp) * kWarp;
  const int32_t seats =
      CountSeats(plan, std::min<int32_t>(threads, crew.teams * kWarp));
  BoxIndex index;
  TF_ROI_RETURN_IF_FAILED(BuildBoxIndex(call, seats, &index));
  const bool spares = !kSensitive && index.words != nullptr &&
                      crew.teams == kEnoughTeams && crew.lanes % 2 == 0;
  const uint32_t slices = CeilDiv<uint32_t>(packs, crew.lanes);
  const uint32_t blocks_per_slice =
      kSensitive ? CeilDiv<uint32_t>(plan.bins(), crew.teams) : 1 + spares;
  // Pooling's packs keep L2 busy enough as it is.
  const bool prefetch = Rule::kGrid != Grid::kCells || !kPacked;
  const GatherWork work = {Tiling(plan, slices * blocks_per_slice),
                           index,
                           RowFinder(plan.widths[0]),
                           crew,
                           slices,
                           seats,
                           spares,
                           prefetch};
  return Launch(kernel,
                {work.tiling.grid(), dim3(threads), bytes(threads, seats)},
                call, work);
}

}  // namespace

cudaError_t Backward(const Call& call) {
  const Plan& plan = call.plan;
  return ForPack(call, AllowsWidePacks(call), [&](auto pack) {
    using T = typename decltype(pack)::type;
    using Sum = SumOf<T>;
    constexpr bool kPacked = decltype(pack)::size > 1;
    if (plan.position_sensitive) {
      return plan.grid == Grid::kCells
                 ? Gather<T, false, MeanRule<Sum, Grid::kCells>, true>(call)
                 : Gather<T, false, MeanRule<Sum, Grid::kSamples>, true>(call);
    }
    if (plan.grid == Grid::kRotatedSamples) {
      return Gather<T, kPacked, MeanRule<Sum, Grid::kRotatedSamples>>(call);
    }
    if (!plan.maximum) {
      return Gather<T, kPacked, MeanRule<Sum, Grid::kSamples>>(call);
    }
    if (plan.grid == Grid::kSamples) {
      return Gather<T, kPacked, SampleMaxRule<Sum>>(call);
    }
    return call.narrow_winners()
               ? Gather<T, kPacked, CellMaxRule<Sum, uint16_t>>(call)
               : Gather<T, kPacked, CellMaxRule<Sum, int32_t>>(call);
  });
}

}  // namespace tf_roi::cuda
