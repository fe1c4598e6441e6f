// How a block of gather_backward sums one tile, for one slice of the channels.
//
// The block lists the bins that read the tile. Its threads form groups, each of
// which spans the slice, takes its share of the list, and adds into its own
// copy of the tile. The copies are then added in order and written once.
//
// For a position-sensitive op each group has one (i, j) of every box, and so
// channels of the map that no other group has.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_GATHERER_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_GATHERER_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/bin_list.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/lane_channels.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/rules.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/write_tile.cu.h"

namespace tf_roi::cuda {

struct GatherShape {
  uint32_t lanes, groups;  // A group has `lanes` threads.
  uint32_t channel_slices;
  int32_t listers;
  bool prefetch;
};

// One thread's part of a block's task.
template <class T, bool kPacked, class Rule>
class Gatherer {
 public:
  using Sums = typename Rule::Sums;
  using Sum = typename Sums::Sum;
  static constexpr int N = Sums::N, kSide = Sums::kSide;

  // A block's shared memory holds its threads' sums, its list and, for a
  // position-sensitive op, the group of each entry.
  TF_ROI_SHARED static int32_t ListOffset(int32_t threads) {
    return threads * Sums::kThreadBytes;
  }
  TF_ROI_SHARED static int32_t GroupsOffset(int32_t threads, int32_t listers) {
    return ListOffset(threads) + BinList<Rule>::Bytes(listers, listers);
  }
  static int32_t Bytes(int32_t threads, int32_t listers, bool sensitive) {
    return GroupsOffset(threads, listers) +
           (sensitive ? listers * sizeof(int32_t) : 0);
  }

  TF_ROI_DEVICE Gatherer(const Job& job, const Schedule& schedule,
                         const GatherShape& shape, void* shared,
                         const Task& task, int32_t slice, int32_t group,
                         int32_t lane)
      : job_(job),
        plan_(job.plan),
        schedule_(schedule),
        shape_(shape),
        shared_(shared),
        task_(task),
        first_channel_(slice * shape.lanes * N),
        group_(group),
        lane_(lane),
        rows_(plan_.widths[task.tile.map]),
        channels_(slice, lane, shape.lanes, plan_.output_channels),
        list_(AddBytes(shared, ListOffset(blockDim.x)), shape.listers,
              shape.listers) {
    Sums::ClearAll(shared);
  }

  // The groups take turns at the bins.
  TF_ROI_DEVICE void GatherInTurns() const {
    const int32_t groups = shape_.groups;
    int32_t busy_groups = 0;
    const bool done = list_.ForEachRound(
        plan_, schedule_, task_, AllBins(plan_),
        [&](int32_t, int32_t, int64_t offset) { Prefetch(offset); },
        [&](int32_t entries, auto list) {
          list(0);
          busy_groups = Max(busy_groups, Min(entries, groups));
          int32_t next = group_ < groups ? group_ : entries;
          TF_ROI_NO_UNROLL
          while (__any_sync(kAllLanes, next < entries)) {
            Add<kBatch>(entries, [&](int k) { return next + k * groups; });
            next += kBatch * groups;
          }
          __syncthreads();
        });
    if (!done) return;
    const TileWriter<T> writer(job_, schedule_, task_,
                               {first_channel_, slice_channels()});
    if (group_ < groups)
      writer.Write([&](const auto& to) { StoreTotal(busy_groups, to); });
    writer.Finish();
  }

  // Group n takes bin first_bin + n of each box.
  TF_ROI_DEVICE void GatherByBin(int32_t first_bin) const {
    const int32_t last_bin =
        Min<int32_t>(first_bin + shape_.groups, plan_.bins()) - 1;
    Rect bins = AllBins(plan_);
    bins.y = {first_bin / plan_.bins_x, last_bin / plan_.bins_x + 1};
    if (bins.y.size() == 1)
      bins.x = {first_bin % plan_.bins_x, last_bin % plan_.bins_x + 1};
    const bool active = lane_ < shape_.lanes && first_bin + group_ <= last_bin;
    auto* groups = static_cast<int32_t*>(
        AddBytes(shared_, GroupsOffset(blockDim.x, shape_.listers)));
    const bool done = list_.ForEachRound(
        plan_, schedule_, task_, bins,
        [&](int32_t i, int32_t j, int64_t offset) {
          groups[threadIdx.x] = i * plan_.bins_x + j - first_bin;
          Prefetch(offset);
        },
        [&](int32_t entries, auto list) {
          list(0);
          TF_ROI_NO_UNROLL
          for (int32_t first = 0; first < entries; first += kWarp) {
            uint32_t own = 0;
            TF_ROI_UNROLL(n, kWarp) {
              if (groups[first + n] == group_) own |= 1u << n;
            }
            own &= active ? kAllLanes >> Max(first + kWarp - entries, 0) : 0;
            TF_ROI_NO_UNROLL
            while (__any_sync(kAllLanes, own != 0)) {
              int32_t batch[kBatch / 2];
              TF_ROI_UNROLL(k, kBatch / 2) {
                batch[k] = own != 0 ? first + __ffs(own) - 1 : entries;
                own &= own - 1;
              }
              Add<kBatch / 2>(entries, [&](int k) { return batch[k]; });
            }
          }
          __syncthreads();
        });
    if (!done) return;
    __syncthreads();
    const TileWriter<T> writer(job_, schedule_, task_,
                               {first_channel_ * plan_.bins() + first_bin,
                                slice_channels(), last_bin + 1 - first_bin});
    if (active) writer.Write([&](const auto& to) { StoreOwn(to); });
    writer.Finish();
  }

 private:
  using Channels = LaneChannels<N, kPacked>;
  static constexpr bool kHasWinners = !std::is_void_v<typename Rule::Winner>;
  using Winner =
      std::conditional_t<kHasWinners, typename Rule::Winner, int32_t>;
  // Single channels each take a load and an address.
  static constexpr int kBatch =
      Channels::kPacks > 2 ? (Rule::kBatch + 1) / 2 : Rule::kBatch;

  TF_ROI_DEVICE int32_t slice_channels() const {
    return Min<int32_t>(shape_.lanes * N,
                        plan_.output_channels - first_channel_);
  }

  TF_ROI_DEVICE void Prefetch(int64_t offset) const {
    if (!shape_.prefetch) return;
    PrefetchElements<T>(job_.grad_output, offset + first_channel_,
                        slice_channels());
    if (kHasWinners)
      PrefetchElements<Winner>(job_.winners, offset + first_channel_,
                               slice_channels());
  }

  // Adds the bins in entry(0) to entry(kCount - 1), whose loads overlap. With
  // more than one, every thread of the warp calls this.
  template <int kCount, class Entry>
  TF_ROI_DEVICE void Add(int32_t entries, Entry entry) const {
    const T* upstream = channels_.template Start<T>(job_.grad_output);
    const Winner* chosen =
        kHasWinners ? channels_.template Start<Winner>(job_.winners) : nullptr;
    typename Channels::template Loaded<T> gradients[kCount];
    typename Channels::template Loaded<Winner> winners[kCount];
    TF_ROI_UNROLL(k, kCount) {
      const int64_t offset = list_.offset(Min(entry(k), entries - 1));
      gradients[k] = channels_.Load(upstream + offset);
      if (kHasWinners) winners[k] = channels_.Load(chosen + offset);
    }
    if (kCount > 1) __syncwarp();
    const Sums sums(shared_, threadIdx.x);

    if constexpr (kPacked && Rule::kGrid == Grid::kCells) {
      // Reading a few of roi_pooling's rules ahead of their sums lets the
      // compiler overlap them.
      constexpr int kAtOnce = 4;
      TF_ROI_UNROLL(step, kCount / kAtOnce) {
        const int first = step * kAtOnce;
        if (entry(first) >= entries) break;
        Rule rules[kAtOnce];
        TF_ROI_UNROLL(k, kAtOnce) {
          rules[k] = list_.rule(Min(entry(first + k), entries - 1))
                         .Unless(entry(first + k) >= entries);
        }
        TF_ROI_UNROLL(k, kAtOnce) {
          rules[k].Add(plan_, rows_, gradients[first + k], winners[first + k],
                       sums);
        }
      }
    } else {
      TF_ROI_UNROLL(k, kCount) {
        if (entry(k) >= entries) break;
        list_.rule(entry(k)).Add(plan_, rows_, gradients[k], winners[k], sums);
      }
    }
  }

  // Stores the total of the first `groups` copies. The groups share out the
  // rows.
  template <class To>
  TF_ROI_DEVICE void StoreTotal(int32_t groups, const To& destination) const {
    const Rect& cells = task_.tile.cells;
    TF_ROI_NO_UNROLL
    for (int32_t y = group_; y < cells.y.size(); y += shape_.groups) {
      Sum totals[kSide][N] = {};
      TF_ROI_NO_UNROLL
      for (int32_t group = 0; group < groups; ++group) {
        const Sums sums(shared_, group * shape_.lanes + lane_);
        TF_ROI_UNROLL(x, kSide) {
          const auto values = sums.Get(y * kSide + x);
          TF_ROI_UNROLL(n, N) totals[x][n] += values[n];
        }
      }
      auto* to =
          Pinned(destination.At(y, 0, 0) + (channels_[0] - first_channel_));
      TF_ROI_UNROLL(x, kSide) {
        TF_ROI_UNROLL(pack, Channels::kPacks) {
          if (x < cells.x.size() && channels_[pack] < plan_.channels)
            StoreSums<Channels::kPackSize>(totals[x] + pack,
                                           to + pack * shape_.lanes);
        }
        to += destination.cell_step;
      }
    }
  }

  // Stores this group's own copy, for its bin.
  template <class To>
  TF_ROI_DEVICE void StoreOwn(const To& destination) const {
    const Sums sums(shared_, threadIdx.x);
    TF_ROI_NO_UNROLL
    for (int32_t y = 0; y < task_.tile.cells.y.size(); ++y) {
      TF_ROI_NO_UNROLL
      for (int32_t x = 0; x < task_.tile.cells.x.size(); ++x) {
        const auto values = sums.Get(y * kSide + x);
        TF_ROI_UNROLL(n, N) {
          if (channels_[n] >= plan_.output_channels) break;
          StoreSums<1>(
              values.words + n,
              destination.At(y, x, channels_[n] - first_channel_) + group_);
        }
      }
    }
  }

  const Job& job_;
  const Plan& plan_;
  const Schedule& schedule_;
  const GatherShape& shape_;
  void* const shared_;
  const Task& task_;
  const int32_t first_channel_, group_, lane_;
  const RowFinder rows_;
  const Channels channels_;
  const BinList<Rule> list_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_GATHERER_CU_H_
