// Hands a block the best of its image's remaining candidates, a round at a
// time.
//
// Each thread knows the best of its share. Those just over half way down their
// ranking are beaten by about 800 candidates in all, however long the list is.
// So one pass gathers a round that nearly fills the block, and a bitonic
// network sorts it. That takes fewer instructions than the searches of
// cub::BlockMergeSort, and the kernel is limited by those.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_ROUNDS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_ROUNDS_CU_H_

#include "tensorflow_roi_pooling/cc/core/nms/cuda/candidates.cu.h"

namespace tf_roi::nms {

// Every thread of the block makes one, and calls each function.
template <class Score>
class Rounds {
 public:
  using Entry = Candidate<Score>;

  TF_ROI_DEVICE Rounds(const Job& job, const Workspace<Score>& workspace,
                       Entry* entries)
      : share_(job, workspace), entries_(entries) {
    Survey();
  }

  TF_ROI_DEVICE uint32_t remaining() const { return remaining_; }

  // Drops each remaining candidate for which keeps(candidate) is false. Survey
  // must follow.
  template <class Keeps>
  TF_ROI_DEVICE void Sift(Keeps keeps) {
    share_.Filter([&](Entry entry) { return taken_ < entry && keeps(entry); });
  }

  // Begins again, with every candidate for which keeps(candidate) is true. That
  // may change its score.
  template <class Keeps>
  TF_ROI_DEVICE void Restart(Keeps keeps) {
    share_.Filter(keeps);
    taken_ = Entry::First();
    Survey();
  }

  // Counts a list that holds only remaining candidates.
  TF_ROI_DEVICE void Survey() {
    ClearCount();
    uint32_t count = 0;
    best_ = Entry::None();
    share_.ForEach([&](Entry entry) {
      best_ = Min(entry, best_);
      ++count;
    });
    count = cuda::RunningTotal(count, lane());
    if (lane() == kWarp - 1) atomicAdd(&Count(), count);
    remaining_ = ReadCount();
  }

  // Returns this thread's candidate in the next round, best first, or None. The
  // round has about `wanted`, as far as they fit.
  TF_ROI_DEVICE Entry Next(float wanted) {
    Entry last, next_best;
    uint32_t count;
    const bool takes_all = remaining_ <= Min<float>(2 * wanted, kThreads);
    int in_warp = Min((kWarp + 1) * (1 - __expf(-wanted / kThreads)), 17.0f);
    // Too many are rarely gathered. When both ranks are 0, there is one.
    for (int of_warps = kWarp / 2;; in_warp /= 2, of_warps /= 2) {
      last = takes_all ? Entry::None() : Ranked(in_warp, of_warps);
      next_best = Entry::None();
      ClearCount();
      share_.ForEach([&](Entry entry) {
        if (last < entry) {
          next_best = Min(entry, next_best);
        } else if (taken_ < entry) {
          const uint32_t place = atomicAdd(&Count(), 1);
          if (place < kThreads) entries_[place] = entry;
        }
      });
      count = ReadCount();
      if (count <= kThreads) break;
    }
    taken_ = last;
    best_ = next_best;
    remaining_ -= count;
    return Sorted(threadIdx.x < count ? entries_[threadIdx.x] : Entry::None(),
                  count);
  }

 private:
  TF_ROI_DEVICE static int lane() { return threadIdx.x % kWarp; }

  TF_ROI_DEVICE static uint32_t& Count() {
    __shared__ uint32_t count;
    return count;
  }
  TF_ROI_DEVICE static void ClearCount() {
    __syncthreads();
    if (threadIdx.x == 0) Count() = 0;
    __syncthreads();
  }
  TF_ROI_DEVICE static uint32_t ReadCount() {
    __syncthreads();
    return Count();
  }

  // The first `count` threads have an entry.
  TF_ROI_DEVICE Entry Sorted(Entry own, uint32_t count) const {
    TF_ROI_NO_UNROLL
    for (uint32_t run = 2; run < 2 * count; run *= 2) {
      // Runs rise and fall in turn. A set bit says that this thread takes the
      // worse of a pair so far apart.
      const uint32_t takes_worse =
          threadIdx.x & run ? ~threadIdx.x : threadIdx.x;
      const auto exchange = [&](Entry other, uint32_t apart) {
        if ((other < own) == ((takes_worse & apart) == 0)) own = other;
      };
      TF_ROI_NO_UNROLL
      for (uint32_t apart = run / 2; apart >= kWarp; apart /= 2) {
        entries_[threadIdx.x] = own;
        __syncthreads();
        exchange(entries_[threadIdx.x ^ apart], apart);
        __syncthreads();
      }
      TF_ROI_UNROLL(step, 5) {
        const uint32_t apart = kWarp / 2 >> step;
        if (apart < run) exchange(OfPartner(own, apart), apart);
      }
    }
    return own;
  }

  // The warp's entry that `rank` others come before, or None if it has too few.
  TF_ROI_DEVICE static Entry RankedInWarp(Entry own, int rank) {
    int before = 0;
#pragma unroll 8
    for (int other = 0; other < kWarp; ++other)
      before += OfLane(own, other) < own;
    const uint32_t lanes = __ballot_sync(kAllLanes, before == rank);
    return lanes != 0 ? OfLane(own, __ffs(lanes) - 1) : Entry::None();
  }

  // Each warp ranks its threads' best candidates and picks one, and then those
  // are ranked.
  TF_ROI_DEVICE Entry Ranked(int in_warp, int of_warps) const {
    const Entry of_warp = RankedInWarp(best_, in_warp);
    __syncthreads();
    if (lane() == 0) entries_[threadIdx.x / kWarp] = of_warp;
    __syncthreads();
    if (threadIdx.x < kWarp) {
      const Entry found = RankedInWarp(entries_[lane()], of_warps);
      if (lane() == 0) entries_[kWarp] = found;
    }
    __syncthreads();
    return entries_[kWarp];
  }

  Share<Score> share_;
  Entry* const entries_;          // kThreads of them, in shared memory.
  Entry taken_ = Entry::First();  // The last that a round has had.
  Entry best_;                    // Of this thread's remaining candidates.
  uint32_t remaining_;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_ROUNDS_CU_H_
