// Hard suppression of one image on the CPU. Its vectors span the kept boxes.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_HARD_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_HARD_H_

#include <algorithm>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/nms/cpu/lanes.h"

namespace tf_roi::nms {

template <class Score, class Rule>
class HardSuppression {
 public:
  using Candidates = std::vector<Candidate<Score>>;
  using Iterator = typename Candidates::iterator;

  HardSuppression(const Job& job, const Image<Score, Rule>& image)
      : image_(image),
        test_(job),
        limit_(image.limit()),
        classes_(image.class_limit(), limit_) {}

  // Writes the kept candidates, and returns how many there are.
  int32_t Run(Candidates& candidates) {
    Iterator next = candidates.begin(), end = candidates.end();
    int64_t wanted = std::max<int64_t>(limit_, kLeastRound);
    for (int64_t credit = 0; next != end && kept_ < limit_; wanted *= 2) {
      if (sifted_ < kept_ && kept_ - sifted_ <= credit) {
        end = std::remove_if(next, end, [&](Candidate<Score> candidate) {
          return IsRemoved(image_.ShapeOf(candidate.id),
                           image_.LabelOf(candidate.id));
        });
        sifted_ = kept_;
        credit = 0;
      }
      credit += kTestsPerPass;
      const Iterator last = TakeBest(next, end, wanted);
      std::sort(next, last);
      for (; next != last && kept_ < limit_; ++next) Consider(*next);
    }
    return kept_;
  }

 private:
  using Shape = typename Rule::Shape;
  static constexpr int64_t kLeastRound = 256;

  struct Kept : Lanes<Rule> {
    float slacks[kLanes] = {};

    TF_ROI_SHARED Tag tag(int lane) const {
      return {slacks[lane], this->labels[lane]};
    }
  };

  // Moves about `wanted` of the best to the front, and returns their end. A
  // sample gives the dividing one, so that the one pass has no unforeseen
  // branch.
  static Iterator TakeBest(Iterator begin, Iterator end, int64_t wanted) {
    constexpr int kRank = 32;
    if (end - begin < 2 * wanted) return end;
    const int64_t step = wanted / kRank | 1;
    Candidates sample;
    for (int64_t n = 0; n < end - begin; n += step) sample.push_back(begin[n]);
    std::partial_sort(sample.begin(), sample.begin() + kRank, sample.end());
    const Candidate<Score> last = sample[kRank - 1];
    return std::partition(begin, end, [&](Candidate<Score> candidate) {
      return !(last < candidate);
    });
  }

  bool IsRemoved(const Shape& shape, int32_t label) const {
    const Tag tag = test_.TagOf(shape, label);
    const Kept* const first = blocks_.data() + sifted_ / kLanes;
    const Kept* const end = blocks_.data() + blocks_.size();
    return Vectorised(isa_, [&, shape, tag]() TF_NMS_LOOP {
      for (const Kept* kept = first; kept != end; ++kept) {
        uint32_t lanes = 0;
        for (int lane = 0; lane < kLanes; ++lane) {
          const bool may =
              test_.May(kept->shape(lane), kept->tag(lane), shape, tag);
          lanes |= kBits.of[lane] & -uint32_t{may};
        }
        for (; lanes != 0; lanes &= lanes - 1) {
          const int lane = __builtin_ctz(lanes);
          if (!test_.Cannot(kept->shape(lane), kept->tag(lane), shape, tag) &&
              test_.Does(kept->shape(lane), kept->tag(lane), shape, tag))
            return true;
        }
      }
      return false;
    });
  }

  void Consider(Candidate<Score> candidate) {
    const Shape shape = image_.ShapeOf(candidate.id);
    const int32_t label = image_.LabelOf(candidate.id);
    if (IsRemoved(shape, label)) return;
    const int lane = kept_ % kLanes;
    if (lane == 0) blocks_.emplace_back();
    blocks_.back().Set(lane, shape, label);
    blocks_.back().slacks[lane] =
        classes_.Fills(label) ? kClosesClass : test_.TagOf(shape, label).slack;
    image_.Write(kept_++, candidate);
  }

  const Image<Score, Rule>& image_;
  const HardTest<Rule> test_;
  const cpu::Isa isa_ = cpu::CurrentIsa();
  const int32_t limit_;
  ClassCounts classes_;
  std::vector<Kept> blocks_;
  int32_t kept_ = 0;
  int32_t sifted_ = 0;  // No candidate left is removed by the first so many.
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_HARD_H_
