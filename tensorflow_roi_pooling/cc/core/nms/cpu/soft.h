// Soft suppression of one image on the CPU. Its vectors span the candidates.
//
// Each kept box takes one pass, which lowers the scores and finds the best.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_SOFT_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_SOFT_H_

#include <algorithm>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/nms/cpu/lanes.h"

namespace tf_roi::nms {

template <class Score, class Rule>
class SoftSuppression {
 public:
  SoftSuppression(const Job& job, const Image<Score, Rule>& image)
      : image_(image), decay_(job) {}

  // Writes the kept candidates, and returns how many there are. The candidates
  // are in the order of their ids.
  int32_t Run(std::vector<Candidate<Score>>& candidates) {
    const int32_t limit = image_.limit();
    ClassCounts classes(image_.class_limit(), limit);
    Arrange(candidates);
    Shape shape = {};
    int32_t label = kNoLabel, kept = 0;
    for (Score threshold = image_.score_threshold(); kept < limit; ++kept) {
      const auto [score, place] = Decay(shape, label, threshold);
      if (score == kGone) break;
      Block& block = blocks_[place / kLanes];
      const int lane = place % kLanes;
      image_.Write(kept, {score, block.ids[lane]});
      shape = block.shape(lane);
      label = block.labels[lane];
      block.scores[lane] = kGone;
      const bool fills = classes.Fills(label);
      if (fills || kept % kKeptPerPacking == kKeptPerPacking - 1) {
        Pack(fills ? label : kNoLabel, candidates);
      }
    }
    return kept;
  }

 private:
  using Shape = typename Rule::Shape;
  static constexpr Score kGone = -INFINITY;
  static constexpr int32_t kKeptPerPacking = 64;

  struct Block : Lanes<Rule> {
    Score scores[kLanes];
    int32_t ids[kLanes];

    Block() { std::fill_n(scores, kLanes, kGone); }
  };

  void Arrange(const std::vector<Candidate<Score>>& candidates) {
    blocks_.assign(CeilDiv<size_t>(candidates.size(), kLanes), Block());
    for (size_t n = 0; n < candidates.size(); ++n) {
      const auto [score, id] = candidates[n];
      Block& block = blocks_[n / kLanes];
      block.Set(n % kLanes, image_.ShapeOf(id), image_.LabelOf(id));
      block.scores[n % kLanes] = score;
      block.ids[n % kLanes] = id;
    }
  }

  // Leaves out the candidates that are gone, and those of the class `full`.
  void Pack(int32_t full, std::vector<Candidate<Score>>& left) {
    left.clear();
    for (const Block& block : blocks_) {
      for (int lane = 0; lane < kLanes; ++lane) {
        if (block.scores[lane] == kGone || block.labels[lane] == full) continue;
        left.push_back({block.scores[lane], block.ids[lane]});
      }
    }
    Arrange(left);
  }

  // Applies a kept box, and returns the best score with its place for an id.
  Candidate<Score> Decay(const Shape& kept, int32_t label, Score threshold) {
    Block* const blocks = blocks_.data();
    const int32_t count = static_cast<int32_t>(blocks_.size());
    return Vectorised(isa_, [=, decay = decay_]() TF_NMS_LOOP {
      Score best[kLanes];
      int32_t where[kLanes] = {};
      std::fill_n(best, kLanes, kGone);
      for (int32_t n = 0; n < count; ++n) {
        Block& block = blocks[n];
        for (int lane = 0; lane < kLanes; ++lane) {
          const float weight = decay.Weight(kept, block.shape(lane));
          Score score = Flushed(block.scores[lane] *
                                Select(block.labels[lane] == label, weight, 1));
          block.scores[lane] = score = Select(score > threshold, score, kGone);
          where[lane] = Select(score > best[lane], n, where[lane]);
          best[lane] = Max(score, best[lane]);
        }
      }
      Candidate<Score> found = Candidate<Score>::None();
      for (int lane = 0; lane < kLanes; ++lane) {
        found = std::min(found, {best[lane], where[lane] * kLanes + lane});
      }
      return found;
    });
  }

  const Image<Score, Rule>& image_;
  const SoftDecay<Rule> decay_;
  const cpu::Isa isa_ = cpu::CurrentIsa();
  std::vector<Block> blocks_;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_SOFT_H_
