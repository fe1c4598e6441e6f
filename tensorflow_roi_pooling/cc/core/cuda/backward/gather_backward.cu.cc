// The gradient to the maps, for every op: the shape of gatherer.cu.h's blocks.
//
// Shared memory limits how many warps a multiprocessor keeps. A thread has 16
// bytes of sums for each cell, or 8 where that is enough for a warp to span the
// channels. A GPU with little shared memory always gets 8, and fewer listers.
//
// Each tile that a bin of roi_pooling covers must read the bin, to see whether
// it won. So where bins are large, tiles are twice as long, with 8 bytes too.

#include <algorithm>
#include <type_traits>

#include "tensorflow_roi_pooling/cc/core/cuda/backward/gatherer.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

// Hopper's shared memory has room for about so many, which sets their
// registers.
template <class Rule>
constexpr int kMaxThreads = Rule::Sums::kThreadBytes > 256   ? 384
                            : Rule::Sums::kThreadBytes > 128 ? 640
                                                             : 1024;

template <class T, bool kPacked, class Rule, bool kSensitive>
__global__ void __launch_bounds__(kMaxThreads<Rule>, 1)
    GatherKernel(const Job job, const Schedule schedule,
                 const GatherShape shape) {
  extern __shared__ uint4 shared[];
  using Part = Gatherer<T, kPacked, Rule>;
  const Task& task = schedule.BlockTask(job.plan);
  if (task.pieces == 0) return;
  const uint32_t thread = threadIdx.x;
  if constexpr (kSensitive) {
    // Neighbouring threads take neighbouring bins, as the map's channels do.
    Part(job, schedule, shape, shared, task, task.slice % shape.channel_slices,
         thread % shape.groups, thread / shape.groups)
        .GatherByBin(task.slice / shape.channel_slices * shape.groups);
  } else {
    Part(job, schedule, shape, shared, task, task.slice, thread / shape.lanes,
         thread % shape.lanes)
        .GatherInTurns();
  }
}

bool HasLittleSharedMemory(const Job& job) {
  return job.gpu.processor_shared_bytes < kAmpleSharedBytes;
}

// The host never sees the boxes, so few bins for the maps' size stand in for
// large ones.
bool PrefersLargeTiles(const Plan& plan) {
  return plan.grid == Grid::kCells &&
         plan.channels >= kLargeTileLeastChannels &&
         plan.cells(0) * plan.batch >= int64_t{plan.num_boxes} * plan.bins();
}

struct Groups {
  int32_t lanes, count;
  int32_t least_warps = 1;
};

// Each group adds a copy to clear and to sum, so there are only as many as it
// takes to fill the GPU, or else a warp.
Groups ChooseGroups(const Job& job, int32_t packs) {
  const Plan& plan = job.plan;
  if (plan.position_sensitive) {
    const int32_t lanes = EvenPart(packs, kWarp);
    return {lanes, EvenPart(plan.bins(), 4 * kWarp / lanes)};
  }
  if (HasLittleSharedMemory(job)) {
    // Four warps, none of them idle.
    int32_t lanes = EvenPart(packs, 4 * kWarp);
    if (4 * kWarp % lanes >= kWarp) lanes = EvenPart(packs, kWarp);
    return {lanes, 4 * kWarp / lanes};
  }
  const int64_t tile_threads =
      CeilDiv<int64_t>(job.gpu.processors * kGatherThreadsPerProcessor *
                           (plan.is_volume ? kVolumeSpread : 1),
                       Tiling(plan, kTileSide).count());
  if (packs <= kWarp / kGatherMostGroups) {
    // Here the work is in listing the bins, which needs more than a warp.
    const int32_t warps =
        Clamp<int64_t>(tile_threads / 2 / kWarp, 1, kGatherMostGroups);
    return {packs, Min(warps * kWarp / packs, kWarp), warps};
  }
  const bool is_deep_pooling = plan.grid == Grid::kCells && packs >= 4 * kWarp;
  const int32_t wanted =
      Min<int64_t>(CeilDiv<int64_t>(tile_threads, packs),
                   is_deep_pooling ? kDeepPoolingGroups : kGatherMostGroups);
  const int32_t lanes = EvenPart(packs, (wanted <= 2 ? 2 : 1) * kWarp);
  const int32_t warps = std::max(lanes * wanted / kWarp, CeilDiv(lanes, kWarp));
  return {lanes, std::min(warps * kWarp / lanes, 2 * kGatherMostGroups)};
}

template <class T, bool kPacked, class Rule, bool kSensitive = false>
cudaError_t Gather(const Job& job) {
  constexpr int N = Rule::Sums::N, kSide = Rule::Sums::kSide;
  constexpr bool kLarge = kSide > kTileSide;
  const Plan& plan = job.plan;
  const int32_t packs = CeilDiv(plan.output_channels, N);
  Groups groups =
      kLarge ? Groups{EvenPart(packs, 2 * kWarp), 1} : ChooseGroups(job, packs);
  TaskShape task = {kSide};
  int32_t listers = 0;
  for (;; --groups.count) {
    task.threads =
        Max(CeilDiv(groups.lanes * groups.count, kWarp), groups.least_warps) *
        kWarp;
    const int32_t listing_warps = HasLittleSharedMemory(job) ? 1
                                  : kLarge                   ? 2
                                                             : groups.count;
    listers = CountListers(plan, std::min(task.threads, listing_warps * kWarp));
    task.shared_bytes =
        Gatherer<T, kPacked, Rule>::Bytes(task.threads, listers, kSensitive);
    if (groups.count == 1 ||
        task.shared_bytes + int32_t{sizeof(Task)} <= job.gpu.block_shared_bytes)
      break;
  }
  const uint32_t channel_slices = CeilDiv(packs, groups.lanes);
  task.slices =
      channel_slices * (kSensitive ? CeilDiv(plan.bins(), groups.count) : 1);
  task.slice_channels = groups.lanes * N * (kSensitive ? groups.count : 1);
  task.threads_per_processor = kMaxThreads<Rule>;
  task.unit = kSensitive ? WorkUnit::kBox : WorkUnit::kBin;
  task.least_piece_work =
      kSensitive ? kLeastPieceBoxes
      : kLarge   ? kLargeTileLeastPieceBins
                 : Max(kLeastPieceBinsPerGroup * groups.count, kLeastPieceBins);
  // In small tiles, pooling's packs keep L2 busy enough as it is.
  const bool prefetch = Rule::kGrid != Grid::kCells || !kPacked || kLarge;
  const GatherShape shape = {uint32_t(groups.lanes), uint32_t(groups.count),
                             channel_slices, listers, prefetch};

  return Schedule(job, task).Run(GatherKernel<T, kPacked, Rule, kSensitive>,
                                 job, shape);
}

template <class T, int N, bool kPacked, int kSide>
cudaError_t GatherWinners(const Job& job) {
  using Sum = SumOf<T>;
  return job.plan.narrow_winners()
             ? Gather<T, kPacked, CellMaxRule<Sum, N, uint16_t, kSide>>(job)
             : Gather<T, kPacked, CellMaxRule<Sum, N, int32_t, kSide>>(job);
}

// A thread has N channels.
template <class T, int N, bool kPacked>
cudaError_t GatherChannels(const Job& job) {
  using Sum = SumOf<T>;
  const Plan& plan = job.plan;
  if (!plan.maximum) {
    return ForBilinearForm(plan, [&](auto form) {
      return Gather<T, kPacked, MeanRule<Sum, N, decltype(form)>>(job);
    });
  }
  if (plan.grid == Grid::kSamples)
    return Gather<T, kPacked, SampleMaxRule<Sum, N>>(job);
  return GatherWinners<T, N, kPacked, kTileSide>(job);
}

}  // namespace

bool CanRunGatherBackward(const Job& job) {
  const Plan& plan = job.plan;
  const bool plain = plan.grid == Grid::kCells || plan.grid == Grid::kSamples;
  if (plan.position_sensitive) return !plan.maximum && plain;
  return plan.maximum ? plain : plan.grid != Grid::kCells;
}

cudaError_t GatherBackward(const Job& job) {
  const Plan& plan = job.plan;
  return ForDtype<__half, __nv_bfloat16>(job.plan.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    using Sum = SumOf<T>;
    constexpr int kFull = kWide<Sum>, kHalf = kFull / 2;
    if (plan.position_sensitive) {
      return plan.grid == Grid::kCells
                 ? Gather<T, false, MeanRule<Sum, kHalf, Form<Grid::kCells>>,
                          true>(job)
                 : Gather<T, false, MeanRule<Sum, kHalf, Form<Grid::kSamples>>,
                          true>(job);
    }
    const bool ample = !HasLittleSharedMemory(job);
    if (ample && AllowsWidePacks(job)) {
      return PrefersLargeTiles(plan)
                 ? GatherWinners<T, kHalf, true, 2 * kTileSide>(job)
                 : GatherChannels<T, kFull, true>(job);
    }
    // Each case here adds over a megabyte to the wheel for each type.
    if constexpr (std::is_same_v<T, float>) {
      if (ample && plan.channels > kHalf * kWarp)
        return GatherChannels<T, kFull, false>(job);
    }
    return GatherChannels<T, kHalf, false>(job);
  });
}

}  // namespace tf_roi::cuda
