// Hard suppression of one image by one block.
//
// In a round each thread has one candidate, best first. It tests that against
// the boxes that earlier rounds kept, a tile of them at a time, and the
// survivors close ranks. Each warp finds the overlaps among its own 32. Then
// the warps take turns: one settles which of its candidates are kept, and the
// later ones test theirs against those.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_HARD_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_HARD_CU_H_

#include "tensorflow_roi_pooling/cc/core/nms/cuda/rounds.cu.h"

namespace tf_roi::nms {

// Every thread of the block makes one.
template <class Score, class Rule>
class HardSuppression {
 public:
  using Shape = typename Rule::Shape;
  using Entry = Candidate<Score>;

  struct Memory {
    // The tile is the shapes and the tags. Unused places have kNoLabel. Entries
    // borrow its room, so that every rule fits the 48 KiB of any GPU.
    union {
      Shape shapes[kThreads];
      Entry entries[kThreads];
    };
    Tag tags[kThreads];
    int32_t survivors[kWarp], kept[kWarp];  // For each warp.
  };

  TF_ROI_DEVICE HardSuppression(const Job& job,
                                const Workspace<Score>& workspace,
                                Memory& memory)
      : job_(job),
        workspace_(workspace),
        image_(job, blockIdx.x),
        test_(job),
        memory_(memory),
        slacks_(workspace.slacks + blockIdx.x * MostKept(job.problem)),
        limit_(image_.limit()),
        class_limit_(image_.class_limit()) {}

  TF_ROI_DEVICE void Run() {
    Rounds<Score> rounds(job_, workspace_, memory_.entries);
    // No candidate left is removed by the first so many kept.
    int32_t sifted = 0;
    float wanted = kThreads;
    TF_ROI_NO_UNROLL
    for (int32_t credit = 0; kept_ < limit_ && rounds.remaining() > 0;
         credit += kTestsPerPass) {
      if (sifted < kept_ && kept_ - sifted <= credit) {
        ForEachTile({sifted, kept_}, [&](Range tile) {
          rounds.Sift([&](Entry entry) { return Survives(tile, Read(entry)); });
        });
        rounds.Survey();
        sifted = kept_;
        credit = 0;
        if (rounds.remaining() == 0) break;
      }
      const float remaining = rounds.remaining(), kept_before = kept_;
      Contender own = Read(rounds.Next(wanted));
      __syncthreads();
      // A class's count needs all the kept boxes.
      const int32_t survivors = TestByKept(is_capped() ? 0 : sifted, own);
      TakeTurns(own, CeilDiv(survivors, kWarp));
      // Enough for the rest at this round's rate, with some to spare.
      const float rate = Max(kept_ - kept_before, 1.0f) /
                         Max(remaining - rounds.remaining(), 1.0f);
      wanted = 1.25f * (limit_ - kept_) / rate + 2 * kWarp;
    }
    Finish(job_, image_, kept_);
  }

 private:
  // Closing ranks costs more than it saves on the cheap tests of flat, upright
  // boxes.
  static constexpr int kBoxesBeforeClosing = Rule::kColumns > 4 ? 64 : kThreads;

  struct Contender {
    Entry entry;
    Shape shape;
    Tag tag;           // Its label is kNoLabel once it is removed.
    int32_t in_class;  // The kept boxes of its class, if is_capped().

    TF_ROI_DEVICE bool stands() const { return tag.label != kNoLabel; }
  };

  TF_ROI_DEVICE static int lane() { return threadIdx.x % kWarp; }
  TF_ROI_DEVICE static int warp() { return threadIdx.x / kWarp; }
  TF_ROI_DEVICE bool is_capped() const { return class_limit_ < limit_; }

  TF_ROI_DEVICE Contender Read(Entry entry) const {
    if (!entry.exists()) return {entry, {}, {0, kNoLabel}, 0};
    const Shape shape = image_.ShapeOf(entry.id);
    return {entry, shape, test_.TagOf(shape, image_.LabelOf(entry.id)), 0};
  }

  // Loads some of the kept boxes from the results, and calls use(places) for
  // each tile of them.
  template <class Use>
  TF_ROI_DEVICE void ForEachTile(Range kept, Use use) {
    TF_ROI_NO_UNROLL
    for (int32_t first = kept.begin; first < kept.end; first += kThreads) {
      const int32_t place = first + threadIdx.x;
      const int64_t row = blockIdx.x * job_.problem.max_output_size + place;
      const bool is_kept = place < kept.end;
      memory_.shapes[threadIdx.x] =
          is_kept
              ? Rule::Read(job_.reading, job_.kept_boxes + row * Rule::kColumns)
              : Shape{};
      memory_.tags[threadIdx.x] =
          is_kept ? Tag{slacks_[place], job_.kept_classes[row]}
                  : Tag{0, kNoLabel};
      __syncthreads();
      use(Range{0, Min(kept.end - first, kThreads)});
      __syncthreads();
    }
  }

  // Each test leaves a lane a few boxes for the next and dearer one. Listing
  // those first lets the lanes work on different boxes at once.
  TF_ROI_DEVICE bool Survives(Range places, const Contender& own) const {
    constexpr int kStep = 4;
    bool stands = own.stands();
    TF_ROI_NO_UNROLL
    for (int32_t n = places.begin; stands && n < places.end; n += kWarp) {
      const Shape* const shapes = memory_.shapes + n;
      const Tag* const tags = memory_.tags + n;
      uint32_t left = 0;
#pragma unroll 2
      for (int first = 0; first < kWarp; first += kStep) {
        if (n + first >= places.end) break;
        uint32_t may = 0;
        TF_ROI_UNROLL(k, kStep) {
          if (test_.May(shapes[first + k], tags[first + k], own.shape, own.tag))
            may |= 1u << k;
        }
        left |= may << first;
      }
      for (uint32_t rest = Rule::kTurns ? left : 0; rest; rest &= rest - 1) {
        const int k = __ffs(rest) - 1;
        if (test_.Cannot(shapes[k], tags[k], own.shape, own.tag))
          left ^= 1u << k;
      }
      for (; stands && left != 0; left &= left - 1) {
        const int k = __ffs(left) - 1;
        stands = !test_.Does(shapes[k], tags[k], own.shape, own.tag);
      }
    }
    return stands;
  }

  TF_ROI_DEVICE void Test(Range places, Contender& own) const {
    if (!Survives(places, own)) own.tag.label = kNoLabel;
    if (!is_capped() || !own.stands()) return;
    for (int32_t n = places.begin; n < places.end; ++n) {
      own.in_class += memory_.tags[n].label == own.tag.label;
    }
  }

  // Returns the number of survivors. The best boxes remove the most, so ranks
  // close after those, and then less and less often.
  TF_ROI_DEVICE int32_t TestByKept(int32_t first, Contender& own) {
    TF_ROI_NO_UNROLL
    for (uint32_t count = kBoxesBeforeClosing;; count *= 2) {
      const int32_t end = first + Min<uint32_t>(count, kept_ - first);
      ForEachTile({first, end}, [&](Range tile) { Test(tile, own); });
      const int32_t survivors = CloseRanks(own);
      if (end == kept_) return survivors;
      first = end;
    }
  }

  // Moves the standing contenders to the first threads and to the tile, in
  // order, and returns their number.
  TF_ROI_DEVICE int32_t CloseRanks(Contender& own) {
    const uint32_t standing = __ballot_sync(kAllLanes, own.stands());
    if (lane() == 0) memory_.survivors[warp()] = __popc(standing);
    __syncthreads();
    const int32_t ends = cuda::RunningTotal(memory_.survivors[lane()], lane());
    const int32_t count = __shfl_sync(kAllLanes, ends, kWarp - 1);
    const int32_t place = __shfl_sync(kAllLanes, ends, warp()) -
                          __popc(standing) + RankIn(standing);
    if (own.stands()) memory_.entries[place] = own.entry;
    __syncthreads();
    if (threadIdx.x < count) own.entry = memory_.entries[threadIdx.x];
    __syncthreads();
    if (own.stands()) {
      memory_.shapes[place] = own.shape;
      // The slack is made again, and meanwhile its room carries the count.
      memory_.tags[place] = {__int_as_float(own.in_class), own.tag.label};
    }
    __syncthreads();
    own.tag.label = kNoLabel;
    if (threadIdx.x < count) {
      const Shape shape = memory_.shapes[threadIdx.x];
      const Tag tag = memory_.tags[threadIdx.x];
      own = {own.entry, shape, test_.TagOf(shape, tag.label),
             __float_as_int(tag.slack)};
    }
    memory_.tags[threadIdx.x] = own.tag;
    __syncwarp();
    return count;
  }

  // Among the lanes before this one, those of its class, and those that would
  // remove it.
  struct Earlier {
    uint32_t peers = 0, rivals = 0;
  };

  // Each pair is tested once: a lane takes the 16 before it, going round.
  TF_ROI_DEVICE Earlier CompareInWarp(const Contender& own) const {
    Earlier earlier;
#pragma unroll 4
    for (int apart = 1; apart <= kWarp / 2; ++apart) {
      const int before = (lane() - apart) & (kWarp - 1),
                after = (lane() + apart) % kWarp;
      const auto note = [&](bool holds, uint32_t& lanes) {
        lanes |= uint32_t{holds} << before;
        lanes |= __ballot_sync(kAllLanes, holds) & 1u << after;
      };
      const int place = warp() * kWarp + before;
      const Tag tag = memory_.tags[place];
      const bool is_peer = own.stands() && tag.label == own.tag.label;
      note(is_peer &&
               test_.May(memory_.shapes[place], tag, own.shape, own.tag) &&
               !test_.Cannot(memory_.shapes[place], tag, own.shape, own.tag) &&
               test_.Does(memory_.shapes[place], tag, own.shape, own.tag),
           earlier.rivals);
      if (is_capped()) note(is_peer, earlier.peers);
    }
    const uint32_t before = (1u << lane()) - 1;
    return {earlier.peers & before, earlier.rivals & before};
  }

  // The lanes to keep. A lane depends only on those before it, so each step
  // settles at least one more, and most often all are settled in a few.
  TF_ROI_DEVICE uint32_t Settle(const Contender& own, Earlier earlier) const {
    for (uint32_t kept = __ballot_sync(kAllLanes, own.stands());;) {
      const uint32_t next = __ballot_sync(
          kAllLanes,
          own.stands() && (earlier.rivals & kept) == 0 &&
              own.in_class + __popc(earlier.peers & kept) < class_limit_);
      if (next == kept) return kept;
      kept = next;
    }
  }

  TF_ROI_DEVICE void TakeTurns(Contender& own, int32_t warps) {
    const Earlier earlier = warp() < warps ? CompareInWarp(own) : Earlier{};
    int32_t place = INT32_MAX;  // In the results.
    __syncwarp();
    TF_ROI_NO_UNROLL
    for (int turn = 0; turn < warps && kept_ < limit_; ++turn) {
      const int32_t first = turn * kWarp;
      if (warp() == turn) {
        const uint32_t kept = Settle(own, earlier);
        if (lane() == 0) memory_.kept[turn] = __popc(kept);
        if (lane() >= __popc(kept)) memory_.tags[threadIdx.x].label = kNoLabel;
        if (kept >> lane() & 1) {
          if (is_capped() &&
              own.in_class + __popc(earlier.peers & kept) + 1 == class_limit_) {
            own.tag.slack = kClosesClass;
          }
          memory_.shapes[first + RankIn(kept)] = own.shape;
          memory_.tags[first + RankIn(kept)] = own.tag;
          place = kept_ + RankIn(kept);
        }
      }
      __syncthreads();
      const int32_t count = memory_.kept[turn];
      kept_ = Min(kept_ + count, limit_);
      if (warp() > turn) Test({first, first + count}, own);
    }
    if (place < limit_) {
      image_.Write(place, own.entry);
      slacks_[place] = own.tag.slack;
    }
    __syncthreads();
  }

  const Job& job_;
  const Workspace<Score>& workspace_;
  const Image<Score, Rule> image_;
  const HardTest<Rule> test_;
  Memory& memory_;
  float* const slacks_;
  const int32_t limit_, class_limit_;
  int32_t kept_ = 0;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_HARD_CU_H_
