// Goes through the items of a task, such as the bins that read its tile, a
// round at a time and always in the same order.
//
// Geometry costs far more than adding one bin's gradient, so a block does it
// once for all its channels, and in parallel. The block's first threads are its
// listers, and work in three steps. Each lister reads one part of the box
// index, which gives the candidate boxes. Each then describes one candidate,
// and counts its items. Last, each prepares one item.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_ITEM_LISTER_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_ITEM_LISTER_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/schedule.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/tile_bins.cu.h"

namespace tf_roi::cuda {

// As many of `wanted` threads, in whole warps, as can count their boxes' bins
// in 31 bits.
inline int32_t CountListers(const Plan& plan, int32_t wanted) {
  return Clamp(Min(wanted, INT32_MAX / plan.bins()) / kWarp * kWarp, kWarp,
               512);
}

// Every thread of a block makes one, over Bytes(listers) of shared memory. An
// Overlap describes how a box lies over the tile.
template <class Overlap>
class ItemLister {
 public:
  struct Item {
    const Overlap& overlap;
    uint32_t rank;  // Among the box's.
  };

  TF_ROI_SHARED static int32_t Bytes(int32_t listers) {
    return listers * sizeof(Lister);
  }

  TF_ROI_DEVICE ItemLister(void* shared, int32_t listers)
      : count_(listers), listers_(static_cast<Lister*>(shared)) {}

  // describe(row, &overlap) returns the number of a box's items. For each
  // round, all threads call take(count, item), which ends by waiting for the
  // block. In it, item(n) is the nth of `count`. Returns false if the task is
  // left to other blocks: asking only here hides the wait for its work.
  template <class Describe, class Take>
  TF_ROI_DEVICE bool ForEachRound(const Plan& plan, const Schedule& schedule,
                                  const Task& task, Describe describe,
                                  Take take) const {
    TF_ROI_NO_UNROLL
    for (int32_t part = 0; part < schedule.index().parts(); part += count_) {
      const uint32_t work = task.work ? __ldg(task.work) : 0;
      if (lists())
        own().candidates =
            schedule.index().Candidates(plan, task.tile, part + threadIdx.x);
      const int32_t candidates = Number<&Lister::candidates_end>(
          lists() ? own().candidates.count() : 0);
      if (schedule.HasSlots(work)) return false;
      const auto [first_candidate, step, share, shares] =
          Divide(task, candidates);
      TF_ROI_NO_UNROLL
      for (int32_t next = first_candidate; next < candidates;
           next += count_ * step) {
        int32_t box_items = 0;
        if (const int32_t candidate = next + threadIdx.x * step;
            lists() && candidate < candidates) {
          const Owner owner = Find<&Lister::candidates_end>(candidate);
          box_items =
              describe((part + owner.lister) * BoxBits::kBoxes +
                           listers_[owner.lister].candidates.Nth(owner.rank),
                       &own().overlap);
        }
        Range items = {0, Number<&Lister::items_end>(box_items)};
        if (shares > 1) {
          const int32_t size = CeilDiv<uint32_t>(items.end, shares);
          items =
              items.Clip({int32_t(share) * size, int32_t(share + 1) * size});
        }
        TF_ROI_NO_UNROLL
        for (int32_t first = items.begin; first < items.end; first += count_) {
          take(Min(items.end - first, count_), [&](int32_t n) {
            const Owner owner = Find<&Lister::items_end>(first + n);
            return Item{listers_[owner.lister].overlap, uint32_t(owner.rank)};
          });
        }
      }
    }
    return true;
  }

 private:
  struct Lister {
    BoxBits candidates;
    Overlap overlap;
    // Totals over this lister and those before it.
    int32_t candidates_end, items_end;
    int32_t warp_total;  // Of the warp with this lister's number.
  };
  static_assert(sizeof(Lister) % 8 == 4,
                "Listers must start in different banks.");

  struct Owner {
    int32_t lister, rank;
  };

  // A piece takes every `step`th candidate, and one of `shares` equal parts of
  // their items.
  struct Division {
    int32_t first_candidate = 0;
    uint32_t step = 1, share = 0, shares = 1;
  };

  // Candidates differ in work, so they are divided only as far as leaves a
  // piece one for each lister. A few pieces may get nothing.
  TF_ROI_DEVICE Division Divide(const Task& task, int32_t candidates) const {
    if (task.pieces == 1 || candidates == 0) return {};
    const uint32_t shares =
        Max(task.pieces / CeilDiv<uint32_t>(candidates, count_), 1u);
    const uint32_t step = task.pieces / shares, share = task.piece / step;
    return {share < shares ? int32_t(task.piece % step) : candidates, step,
            share, shares};
  }

  TF_ROI_DEVICE bool lists() const { return threadIdx.x < count_; }
  TF_ROI_DEVICE Lister& own() const { return listers_[threadIdx.x]; }

  // Numbers things of which this thread has `count`, and returns how many there
  // are. Every thread calls this.
  template <int32_t Lister::* kEnd>
  TF_ROI_DEVICE int32_t Number(int32_t count) const {
    const int32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    if (lists()) {
      count = RunningTotal(count, lane);
      if (lane == kWarp - 1) listers_[warp].warp_total = count;
    }
    __syncthreads();
    int32_t total = 0;
    TF_ROI_NO_UNROLL
    for (int32_t other = 0; other * kWarp < count_; ++other) {
      if (other == warp) own().*kEnd = total + count;
      total += listers_[other].warp_total;
    }
    __syncthreads();
    return total;
  }

  template <int32_t Lister::* kEnd>
  TF_ROI_DEVICE Owner Find(int32_t number) const {
    Owner owner = {0, number};
    TF_ROI_NO_UNROLL
    for (int32_t step = FloorPowerOfTwo(count_ - 1); step > 0; step /= 2) {
      const int32_t next = Min(owner.lister + step, count_);
      const int32_t end = listers_[next - 1].*kEnd;
      if (end <= number) owner = {next, number - end};
    }
    return owner;
  }

  const int32_t count_;
  Lister* const listers_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_ITEM_LISTER_CU_H_
