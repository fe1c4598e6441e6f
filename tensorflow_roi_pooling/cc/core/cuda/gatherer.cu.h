// How a block of the general backward pass sums one tile, for one slice of the
// channels.
//
// The block lists the bins that read the tile. Its threads form teams, each of
// which spans the slice, takes its share of the list, and adds into its own
// copy of the tile. The copies are then added in order and written once.
//
// For a position-sensitive op each team has one (i, j) of every box, and so
// channels of the map that no other team has.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_GATHERER_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_GATHERER_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/lane_channels.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/spread_rules.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/visits.cu.h"

namespace tf_roi::cuda {

// How a block's threads are divided. A team has `lanes` of them.
struct Crew {
  uint32_t lanes, teams;
};

struct GatherWork {
  Tiling tiling;
  BoxIndex index;
  RowFinder rows;
  Crew crew;
  uint32_t channel_slices;
  int32_t seats;
  bool spares;  // Whether there are two blocks for each slice.
  bool prefetch;
};

// One thread's part of a block's task.
template <class T, bool kPacked, class Rule>
class Gatherer {
 public:
  using Sums = typename Rule::Sums;
  using Sum = typename Sums::Sum;
  static constexpr int N = Sums::N;

  // A block's shared memory holds its threads' sums, its visits and, for
  // SortVisitsByBin, the team of each seat.
  TF_ROI_SHARED static int32_t VisitsOffset(int32_t threads) {
    return threads * Sums::kThreadBytes;
  }
  TF_ROI_SHARED static int32_t TeamsOffset(int32_t threads, int32_t seats) {
    return VisitsOffset(threads) + Visits<Rule>::Bytes(seats, seats);
  }
  static size_t Bytes(int32_t threads, int32_t seats, bool sorts_by_bin) {
    return TeamsOffset(threads, seats) +
           (sorts_by_bin ? seats * sizeof(int32_t) : 0);
  }

  TF_ROI_DEVICE Gatherer(const Call& call, const GatherWork& work, void* shared,
                         Crew crew, const Tile& tile, int32_t slice,
                         int32_t team, int32_t lane)
      : call_(call),
        plan_(call.plan),
        work_(work),
        shared_(shared),
        crew_(crew),
        tile_(tile),
        slice_(slice),
        team_(team),
        lane_(lane),
        channels_(slice, lane, crew.lanes, plan_.output_channels),
        visits_(AddBytes(shared, VisitsOffset(blockDim.x)), work.seats,
                work.seats) {
    Sums::ClearAll(shared);
  }

  TF_ROI_DEVICE void ShareOutVisits() const {
    const int32_t teams = crew_.teams;
    int32_t busy_teams = 0;
    visits_.ForEachRound(
        plan_, work_.index, tile_, AllBins(plan_),
        [&](const Visit&, int64_t offset) { Prefetch(offset); },
        [&](int32_t slots, auto list) {
          list(0);
          busy_teams = Max(busy_teams, Min(slots, teams));
          int32_t next = team_ < teams ? team_ : slots;
          TF_ROI_NO_UNROLL
          while (__any_sync(kAllLanes, next < slots)) {
            Spread<kBatch>(slots, [&](int k) { return next + k * teams; });
            next += kBatch * teams;
          }
          __syncthreads();
        });
    if (team_ < teams) AddTeams(busy_teams);
  }

  // Team n takes bin first_bin + n of each box.
  TF_ROI_DEVICE void SortVisitsByBin(int32_t first_bin) const {
    const int32_t last_bin =
        Min<int32_t>(first_bin + crew_.teams, plan_.bins()) - 1;
    Rect bins = AllBins(plan_);
    bins.y = {first_bin / plan_.bins_x, last_bin / plan_.bins_x + 1};
    if (bins.y.size() == 1) {
      bins.x = {first_bin % plan_.bins_x, last_bin % plan_.bins_x + 1};
    }
    const bool active = lane_ < crew_.lanes && first_bin + team_ <= last_bin;
    auto* teams = static_cast<int32_t*>(
        AddBytes(shared_, TeamsOffset(blockDim.x, work_.seats)));
    visits_.ForEachRound(
        plan_, work_.index, tile_, bins,
        [&](const Visit& visit, int64_t offset) {
          teams[threadIdx.x] = visit.i * plan_.bins_x + visit.j - first_bin;
          Prefetch(offset);
        },
        [&](int32_t slots, auto list) {
          list(0);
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
          __syncthreads();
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
    const int32_t first = slice_ * crew_.lanes * N;
    const int32_t count =
        Min<int32_t>(crew_.lanes * N, plan_.output_channels - first);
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
    for (int32_t y = team_; y < tile_.cells.y.size(); y += crew_.teams) {
      Sum totals[kTileSide][N] = {};
      TF_ROI_NO_UNROLL
      for (int32_t team = 0; team < teams; ++team) {
        const Sums sums(shared_, team * crew_.lanes + lane_);
        TF_ROI_UNROLL(x, kTileSide) {
          const auto values = sums.Get(y * kTileSide + x);
          TF_ROI_UNROLL(n, N) totals[x][n] += values[n];
        }
      }
      T* to = Pinned(Gradient(y, 0) + channels_[0]);
      TF_ROI_UNROLL(x, kTileSide) {
        TF_ROI_UNROLL(pack, Channels::kPacks) {
          if (x < tile_.cells.x.size() && channels_[pack] < plan_.channels) {
            Pack<T, kSize>::Of(totals[x] + pack).Store(to + pack * crew_.lanes);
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
  const GatherWork& work_;
  void* const shared_;
  const Crew crew_;
  const Tile& tile_;
  const int32_t slice_, team_, lane_;
  const Channels channels_;
  const Visits<Rule> visits_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_GATHERER_CU_H_
