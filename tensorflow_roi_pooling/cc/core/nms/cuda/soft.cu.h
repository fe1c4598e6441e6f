// Soft suppression of one image by one block.
//
// In a round one warp takes the best candidates, and keeps one after another,
// lowering the scores of its others. A positive score can only fall, so that
// stays right while the next to keep is no worse than the warp's worst was.
// Then the whole block lowers every remaining score, by those boxes in turn.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_

#include "tensorflow_roi_pooling/cc/core/nms/cuda/rounds.cu.h"

namespace tf_roi::nms {

// Every thread of the block makes one.
template <class Score, class Rule>
class SoftSuppression {
 public:
  using Entry = Candidate<Score>;
  using Shape = typename Rule::Shape;

  // A box that this round kept.
  struct Winner {
    Shape shape;
    int32_t id, label;
    bool fills;  // Its class, and so removes the rest of that.
  };
  struct Memory {
    Entry entries[kThreads];
    Winner winners[kWarp];
    int32_t count;
  };

  TF_ROI_DEVICE SoftSuppression(const Job& job,
                                const Workspace<Score>& workspace,
                                Memory& memory)
      : job_(job),
        workspace_(workspace),
        image_(job, blockIdx.x),
        decay_(job),
        memory_(memory),
        threshold_(image_.score_threshold()),
        limit_(image_.limit()),
        class_limit_(image_.class_limit()) {}

  TF_ROI_DEVICE void Run() {
    Rounds<Score> rounds(job_, workspace_, memory_.entries);
    TF_ROI_NO_UNROLL
    while (kept_ < limit_ && rounds.remaining() > 0) {
      const Entry own = rounds.Next(kWarp);
      if (threadIdx.x < kWarp) KeepInWarp(own);
      __syncthreads();
      const int32_t count = memory_.count;
      kept_ += count;
      if (kept_ == limit_) break;
      rounds.Restart([&](Entry& entry) { return LowerByRound(count, entry); });
    }
    Finish(job_, image_, kept_);
  }

 private:
  TF_ROI_DEVICE static Entry BestInWarp(Entry own) {
    TF_ROI_UNROLL(step, 5) own = Min(own, OfPartner(own, 1 << step));
    return own;
  }

  // The boxes of a class that earlier rounds kept.
  TF_ROI_DEVICE int32_t CountClass(int32_t label) const {
    const int32_t* labels =
        job_.kept_classes + blockIdx.x * job_.problem.max_output_size;
    int32_t count = 0;
    for (int32_t place = 0; place < kept_; ++place)
      count += labels[place] == label;
    return count;
  }

  // The lanes' entries are in order, and the first exists.
  TF_ROI_DEVICE void KeepInWarp(Entry own) const {
    const int32_t lane = threadIdx.x;
    const Entry worst =
        OfLane(own, __popc(__ballot_sync(kAllLanes, own.exists())) - 1);
    // A negative score rises, at most to 0.
    const Entry bar = worst.score > 0 ? worst : Entry{0, -1};
    const Shape shape = own.exists() ? image_.ShapeOf(own.id) : Shape{};
    const int32_t label = own.exists() ? image_.LabelOf(own.id) : kNoLabel;
    int32_t room =
        class_limit_ - (class_limit_ < limit_ ? CountClass(label) : 0);
    Entry result = Entry::None();  // The round's that has this lane's number.
    int32_t count = 0;
    for (Entry best = OfLane(own, 0);
         count == 0 || (count < limit_ - kept_ && !(bar < best));
         best = BestInWarp(own), ++count) {
      if (lane == count) result = best;
      if (own.id == best.id)
        memory_.winners[count] = {shape, own.id, label, room == 1};
      __syncwarp();
      const Winner& winner = memory_.winners[count];
      room -= winner.label == label;
      if (own.exists() && Affects(winner, own, shape, label) &&
          !Lower(winner, own, shape))
        own = Entry::None();
    }
    if (result.exists()) image_.Write(kept_ + lane, result);
    if (lane == 0) memory_.count = count;
  }

  TF_ROI_DEVICE static bool Affects(const Winner& winner, Entry entry,
                                    const Shape& shape, int32_t label) {
    return (winner.label == label) & (winner.fills | (winner.id == entry.id) |
                                      (Rule::Bound(winner.shape, shape) > 0));
  }

  // For a winner that Affects the candidate. Returns whether that stays.
  TF_ROI_DEVICE bool Lower(const Winner& winner, Entry& entry,
                           const Shape& shape) const {
    if (winner.fills | (winner.id == entry.id)) return false;
    entry.score = Flushed(entry.score * decay_.Weight(winner.shape, shape));
    return entry.score > threshold_;
  }

  // Finding the winners first lets the lanes work on different ones at once.
  TF_ROI_DEVICE bool LowerByRound(int32_t count, Entry& entry) const {
    const Shape shape = image_.ShapeOf(entry.id);
    const int32_t label = image_.LabelOf(entry.id);
    uint32_t affecting = 0;
#pragma unroll 4
    for (int32_t n = 0; n < count; ++n) {
      if (Affects(memory_.winners[n], entry, shape, label))
        affecting |= 1u << n;
    }
    bool stays = true;
    for (; stays && affecting != 0; affecting &= affecting - 1)
      stays = Lower(memory_.winners[__ffs(affecting) - 1], entry, shape);
    return stays;
  }

  const Job& job_;
  const Workspace<Score>& workspace_;
  const Image<Score, Rule> image_;
  const SoftDecay<Rule> decay_;
  Memory& memory_;
  const Score threshold_;
  const int32_t limit_, class_limit_;
  int32_t kept_ = 0;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_
