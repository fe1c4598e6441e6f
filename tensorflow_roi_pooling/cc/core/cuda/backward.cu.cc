// The gradient to the maps, for every op.
//
// A block owns one tile, for one slice of the channels, and lists the bins that
// read it. Its threads form teams, each of which spans the slice, takes its
// share of the list, and adds into its own copy of the tile. The copies are
// then added in order and written once. So there are no atomics and no zeroing,
// and the order of every sum is fixed.
//
// For a position-sensitive op each team has one (i, j) of every box, and so
// channels of the map that no other team has.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/lane_channels.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/spread_rules.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/visits.cu.h"

namespace tf_roi::cuda {
namespace {

// As many as the shared memory of a Hopper multiprocessor has room for.
constexpr int kMaxThreads = 640;

struct Work {
  Tiling tiling;
  BoxIndex index;
  RowFinder rows;
  uint32_t channel_slices;
  uint32_t lanes, teams;  // A team has `lanes` threads.
  uint32_t passes;        // The slices that a block takes in turn.
  int32_t seats;
  bool prefetch;
};

// One thread's part of a block's task.
template <class T, bool kPacked, class Rule>
class Gatherer {
 public:
  using Sums = typename Rule::Sums;
  using Sum = typename Sums::Sum;
  static constexpr int N = Sums::N;

  TF_ROI_DEVICE Gatherer(const Call& call, const Work& work, void* shared,
                         Visits<Rule>& visits, const Tile& tile, int32_t slice,
                         int32_t team, int32_t lane)
      : call_(call),
        plan_(call.plan),
        work_(work),
        shared_(shared),
        tile_(tile),
        slice_(slice),
        team_(team),
        lane_(lane),
        channels_(slice, lane, work.lanes, plan_.output_channels),
        visits_(visits) {
    Sums::ClearAll(shared);
  }

  TF_ROI_DEVICE void ShareOutVisits() const {
    const int32_t teams = work_.teams;
    int32_t busy_teams = 0;
    visits_.ForEachRound(
        plan_, work_.index, tile_, AllBins(plan_),
        [&](const Visit&, int64_t offset) { Prefetch(offset); },
        [&](int32_t slots) {
          busy_teams = Max(busy_teams, Min(slots, teams));
          int32_t next = team_ < teams ? team_ : slots;
          TF_ROI_NO_UNROLL
          while (__any_sync(kAllLanes, next < slots)) {
            Spread<kBatch>(slots, [&](int k) { return next + k * teams; });
            next += kBatch * teams;
          }
        });
    if (team_ < teams) AddTeams(busy_teams);
  }

  // Team n takes bin first_bin + n of each box.
  TF_ROI_DEVICE void SortVisitsByBin(int32_t first_bin) const {
    const int32_t last_bin =
        Min<int32_t>(first_bin + work_.teams, plan_.bins()) - 1;
    Rect bins = AllBins(plan_);
    bins.y = {first_bin / plan_.bins_x, last_bin / plan_.bins_x + 1};
    if (bins.y.size() == 1) {
      bins.x = {first_bin % plan_.bins_x, last_bin % plan_.bins_x + 1};
    }
    const bool active = lane_ < work_.lanes && first_bin + team_ <= last_bin;
    auto* teams = static_cast<int32_t*>(AddBytes(
        shared_,
        blockDim.x * Sums::kThreadBytes + Visits<Rule>::Bytes(work_.seats)));
    visits_.ForEachRound(
        plan_, work_.index, tile_, bins,
        [&](const Visit& visit, int64_t offset) {
          teams[threadIdx.x] = visit.i * plan_.bins_x + visit.j - first_bin;
          Prefetch(offset);
        },
        [&](int32_t slots) {
          TF_ROI_NO_UNROLL
          for (int32_t first = 0; first < slots; first += kWarp) {
            uint32_t own = 0;
            TF_ROI_UNROLL(n, kWarp) {
              if (teams[first + n] == team_) own |= 1u << n;
            }
            own &= active ? kAllLanes >> Max(first + kWarp - slots, 0) : 0;
            TF_ROI_NO_UNROLL
            for (; own != 0; own &= own - 1) {
              Spread<1>(slots, [&](int) { return first + __ffs(own) - 1; });
            }
          }
        });
    __syncthreads();
    if (active) StoreBin(first_bin + team_);
  }

 private:
  using Channels = LaneChannels<N, kPacked>;
  static constexpr bool kHasWinners = !std::is_void_v<typename Rule::Winner>;
  using Winner =
      std::conditional_t<kHasWinners, typename Rule::Winner, int32_t>;
  static constexpr int kBatch = kPacked ? Rule::kBatch : (Rule::kBatch + 1) / 2;

  TF_ROI_DEVICE void Prefetch(int64_t offset) const {
    if (!work_.prefetch) return;
    const int32_t first = slice_ * work_.lanes * N;
    const int32_t count = Min<int32_t>(work_.passes * work_.lanes * N,
                                       plan_.output_channels - first);
    PrefetchElements<T>(call_.grad_output, offset + first, count);
    if (kHasWinners) {
      PrefetchElements<Winner>(call_.winners, offset + first, count);
    }
  }

  // Adds the bins in slot(0) to slot(kCount - 1), whose loads overlap. With
  // more than one, every thread of the warp calls this.
  template <int kCount, class Slot>
  TF_ROI_DEVICE void Spread(int32_t slots, Slot slot) const {
    const T* upstream = channels_.template Start<T>(call_.grad_output);
    const Winner* chosen =
        kHasWinners ? channels_.template Start<Winner>(call_.winners) : nullptr;
    typename Channels::template Loaded<T> gradients[kCount];
    typename Channels::template Loaded<Winner> winners[kCount];
    TF_ROI_UNROLL(k, kCount) {
      const int64_t offset = visits_.offset(Min(slot(k), slots - 1));
      gradients[k] = channels_.Load(upstream + offset);
      if (kHasWinners) winners[k] = channels_.Load(chosen + offset);
    }
    if (kCount > 1) __syncwarp();
    const Sums sums(shared_, threadIdx.x);
    TF_ROI_UNROLL(k, kCount) {
      if (slot(k) >= slots) break;
      visits_.rule(slot(k)).Spread(plan_, work_.rows, gradients[k], winners[k],
                                   sums);
    }
  }

  TF_ROI_DEVICE T* Gradient(int32_t y, int32_t x) const {
    return TileGradient<T>(call_, tile_) +
           (int64_t{y} * plan_.widths[tile_.map] + x) * plan_.channels;
  }

  // Writes the total of the first `teams` copies. The teams share out the rows.
  TF_ROI_DEVICE void AddTeams(int32_t teams) const {
    constexpr int kSize = Channels::kPackSize;
    TF_ROI_NO_UNROLL
    for (int32_t y = team_; y < tile_.cells.y.size(); y += work_.teams) {
      Sum totals[kTileSide][N] = {};
      TF_ROI_NO_UNROLL
      for (int32_t team = 0; team < teams; ++team) {
        const Sums sums(shared_, team * work_.lanes + lane_);
        TF_ROI_UNROLL(x, kTileSide) {
          const auto values = sums.Get(y * kTileSide + x);
          TF_ROI_UNROLL(n, N) totals[x][n] += values[n];
        }
      }
      T* to = Pinned(Gradient(y, 0) + channels_[0]);
      TF_ROI_UNROLL(x, kTileSide) {
        TF_ROI_UNROLL(pack, Channels::kPacks) {
          if (x < tile_.cells.x.size() && channels_[pack] < plan_.channels) {
            Pack<T, kSize>::Of(totals[x] + pack).Store(to + pack * work_.lanes);
          }
        }
        to += plan_.channels;
      }
    }
  }

  TF_ROI_DEVICE void StoreBin(int32_t bin) const {
    const Sums sums(shared_, threadIdx.x);
    TF_ROI_NO_UNROLL
    for (int32_t y = 0; y < tile_.cells.y.size(); ++y) {
      T* to = Gradient(y, 0) + bin;
      TF_ROI_NO_UNROLL
      for (int32_t x = 0; x < tile_.cells.x.size(); ++x, to += plan_.channels) {
        const auto values = sums.Get(y * kTileSide + x);
        TF_ROI_UNROLL(n, N) {
          if (channels_[n] >= plan_.output_channels) break;
          Pack<T, 1>::Filled(values[n]).Store(to + channels_[n] * plan_.bins());
        }
      }
    }
  }

  const Call& call_;
  const Plan& plan_;
  const Work& work_;
  void* const shared_;
  const Tile& tile_;
  const int32_t slice_, team_, lane_;
  const Channels channels_;
  Visits<Rule>& visits_;
};

template <class T, bool kPacked, class Rule, bool kSensitive>
__global__ void __launch_bounds__(kMaxThreads, 1)
    GatherKernel(const Call call, const Work work) {
  if (!work.tiling.BlockHasTask()) return;
  extern __shared__ uint4 shared[];
  const Task task = work.tiling.BlockTask(call.plan);
  using Part = Gatherer<T, kPacked, Rule>;
  Visits<Rule> visits(AddBytes(shared, blockDim.x * Rule::Sums::kThreadBytes),
                      work.seats);
  if constexpr (kSensitive) {
    // Neighbouring threads take neighbouring bins, as the map's channels do.
    Part(call, work, shared, visits, task.tile,
         task.slice % work.channel_slices, threadIdx.x % work.teams,
         threadIdx.x / work.teams)
        .SortVisitsByBin(task.slice / work.channel_slices * work.teams);
  } else {
    const uint32_t first = task.slice * work.passes;
    TF_ROI_NO_UNROLL
    for (uint32_t slice = first;
         slice < Min(first + work.passes, work.channel_slices); ++slice) {
      Part(call, work, shared, visits, task.tile, slice,
           threadIdx.x / work.lanes, threadIdx.x % work.lanes)
          .ShareOutVisits();
    }
  }
}

// A block's threads. Only one with a single team may take several passes.
struct Crew {
  int32_t lanes, teams, passes;
};

// Each team adds a copy to clear and to sum, so there are only as many as it
// takes to fill the GPU.
Crew ChooseCrew(const Call& call, int32_t packs, int32_t most_threads) {
  constexpr int64_t kMostTeams = 16, kThreadsPerProcessor = 2048;
  const Plan& plan = call.plan;
  if (plan.position_sensitive) {
    const int32_t threads = std::min(most_threads, 128);
    const int32_t lanes = EvenPart(packs, kWarp);
    return {lanes, EvenPart(plan.bins(), threads / lanes), 1};
  }
  if (HasSparseTiles(call)) {
    const int32_t lanes = EvenPart(packs, kWarp);
    return {lanes, 1, EvenPart(CeilDiv(packs, lanes), 2)};
  }
  const int32_t teams =
      std::min(CeilDiv(call.gpu.processors * kThreadsPerProcessor,
                       Tiling(plan, packs).tasks()),
               kMostTeams);
  const int32_t lanes = EvenPart(packs, teams <= 2 ? 2 * kWarp : kWarp);
  const int32_t threads = std::min(CeilDiv(lanes * teams, kWarp) * kWarp,
                                   std::min(most_threads, 512));
  return {lanes, std::min<int32_t>(threads / lanes, kMostTeams), 1};
}

template <class T, bool kPacked, class Rule, bool kSensitive = false>
cudaError_t Gather(const Call& call) {
  const auto kernel = GatherKernel<T, kPacked, Rule, kSensitive>;
  const Plan& plan = call.plan;
  TF_ROI_RETURN_IF_FAILED(AllowMostSharedMemory(kernel, call));
  const auto bytes = [&](int32_t threads, int32_t seats) -> size_t {
    return threads * Rule::Sums::kThreadBytes + Visits<Rule>::Bytes(seats) +
           (kSensitive ? seats * sizeof(int32_t) : 0);
  };
  int32_t most_threads = kMaxThreads;
  while (bytes(most_threads, CountSeats(plan, most_threads)) >
         size_t(call.gpu.shared_bytes)) {
    most_threads -= kWarp;
  }

  const int32_t packs = CeilDiv(plan.output_channels, Rule::Sums::N);
  const Crew crew = ChooseCrew(call, packs, most_threads);
  const int32_t threads = CeilDiv(crew.lanes * crew.teams, kWarp) * kWarp;
  const int32_t seats = CountSeats(plan, std::min(threads, 256));
  const int32_t slices = CeilDiv(packs, crew.lanes);
  Work work = {
      Tiling(plan, kSensitive ? slices * CeilDiv(plan.bins(), crew.teams)
                              : CeilDiv(slices, crew.passes)),
      {},
      RowFinder(plan.widths[0]),
      uint32_t(slices),
      uint32_t(crew.lanes),
      uint32_t(crew.teams),
      uint32_t(crew.passes),
      seats,
      bool(Rule::kGrid != Grid::kCells || !kPacked)};
  TF_ROI_RETURN_IF_FAILED(BuildBoxIndex(call, seats, &work.index));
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
    if (!plan.maximum)
      return Gather<T, kPacked, MeanRule<Sum, Grid::kSamples>>(call);
    if (plan.grid == Grid::kSamples) {
      return Gather<T, kPacked, SampleMaxRule<Sum>>(call);
    }
    return call.narrow_winners()
               ? Gather<T, kPacked, CellMaxRule<Sum, uint16_t>>(call)
               : Gather<T, kPacked, CellMaxRule<Sum, int32_t>>(call);
  });
}

}  // namespace tf_roi::cuda
