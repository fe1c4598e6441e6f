// One image of a job: its candidates, its thresholds and its results, for the
// CPU and CUDA alike.
//
// Hard suppression is the same on both. Round after round, the best of the
// remaining candidates are sorted and tested against those kept, until there
// are enough. So most candidates are never sorted, and their boxes never read.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_IMAGE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_IMAGE_H_

#include "tensorflow_roi_pooling/cc/core/nms/job.h"

namespace tf_roi::nms {

// Score is float, or double for scores that are.
template <class Score>
struct alignas(2 * sizeof(Score)) Candidate {
  Score score;
  int32_t id;  // box * num_classes + class

  // These come before and after every real candidate.
  TF_ROI_SHARED static Candidate First() { return {INFINITY, -1}; }
  TF_ROI_SHARED static Candidate None() { return {-INFINITY, INT32_MAX}; }

  TF_ROI_SHARED bool exists() const { return id != INT32_MAX; }
  // Whether this one comes first.
  TF_ROI_SHARED bool operator<(const Candidate& other) const {
    return (score > other.score) | ((score == other.score) & (id < other.id));
  }
};

// What the test of a pair reads besides the two shapes.
struct alignas(8) Tag {
  // The box's size times t / (1 + t), rounded well down, for the IoU threshold
  // t. A pair that shares no more than its two slacks is under the threshold.
  float slack;
  int32_t label;  // The class.
};

// The slack of the box that fills its class, and so removes all the rest of it.
constexpr float kClosesClass = -INFINITY;
// The tag of an unused place, which removes nothing.
constexpr int32_t kNoLabel = -1;

// A pass over the remaining candidates costs about as much as testing them
// against so many boxes. Once the rounds have spent that, the candidates are
// sifted by the boxes kept since the last time. A round after a sifting keeps
// at least one, which bounds the passes by the results and not by the
// candidates.
constexpr int32_t kTestsPerPass = 16;

// Only ShapeOf and Write need a Rule.
template <class Score, class Rule = void>
class Image {
 public:
  TF_ROI_SHARED Image(const Job& job, int32_t image)
      : job_(job), image_(image) {}

  TF_ROI_SHARED Score score_threshold() const {
    return Flushed(static_cast<Score>(*job_.score_threshold));
  }
  TF_ROI_SHARED bool is_soft() const {
    return job_.soft_sigma != nullptr && *job_.soft_sigma >= FLT_MIN;
  }

  // The most that a class may keep. Every IoU is above a negative threshold.
  TF_ROI_SHARED int32_t class_limit() const {
    const bool keeps_one = !is_soft() && Flushed(*job_.iou_threshold) < 0;
    return Lowered(keeps_one ? 1 : INT32_MAX, job_.max_per_class);
  }
  // The most that the image may keep.
  TF_ROI_SHARED int32_t limit() const {
    const int32_t most = static_cast<int32_t>(MostKept(job_.problem));
    return class_limit() > 0 ? Lowered(most, job_.max_count) : 0;
  }

  // Whether neither the mask nor the class makes a score padding.
  TF_ROI_SHARED bool IsReal(int32_t id) const {
    if (job_.mask && !job_.mask[Row(id, job_.problem.mask_per_class)])
      return false;
    return !job_.classes || static_cast<uint64_t>(GivenClass(id)) <= INT32_MAX;
  }

  TF_ROI_SHARED int32_t LabelOf(int32_t id) const {
    if (job_.classes) return static_cast<int32_t>(GivenClass(id));
    return id - BoxIndex(id) * num_classes();
  }
  TF_ROI_SHARED auto ShapeOf(int32_t id) const {
    return Rule::Read(job_.reading, BoxOf(id));
  }

  // Writes row `place` of the results, which is unused if `kept` is None.
  TF_ROI_SHARED void Write(int32_t place, Candidate<Score> kept) const {
    const int64_t row = image_ * job_.problem.max_output_size + place;
    const bool exists = kept.exists();
    job_.indices[row] = exists ? BoxIndex(kept.id) : -1;
    job_.kept_classes[row] = exists ? LabelOf(kept.id) : -1;
    for (int c = 0; c < Rule::kColumns; ++c) {
      job_.kept_boxes[row * Rule::kColumns + c] =
          exists ? BoxOf(kept.id)[c] : 0;
    }
    const Score score = exists ? kept.score : 0;
    if (job_.problem.dtype == TF_ROI_FLOAT16) {
      Store<op_kit::Float16>(row, score);
    } else if (job_.problem.dtype == TF_ROI_BFLOAT16) {
      Store<op_kit::BFloat16>(row, score);
    } else {
      Store<Score>(row, score);
    }
  }

 private:
  TF_ROI_SHARED static int32_t Lowered(int32_t most, const int64_t* limit) {
    return limit ? static_cast<int32_t>(Clamp<int64_t>(*limit, 0, most)) : most;
  }
  TF_ROI_SHARED int32_t num_classes() const {
    return static_cast<int32_t>(job_.problem.num_classes);
  }
  TF_ROI_SHARED int32_t BoxIndex(uint32_t id) const {
    return num_classes() == 1 ? id : id / num_classes();
  }
  // In a tensor with a row for each box or, if `per_class`, for each score.
  TF_ROI_SHARED int64_t Row(int32_t id, bool per_class) const {
    return per_class ? int64_t{image_} * job_.num_scores() + id
                     : image_ * job_.problem.num_boxes + BoxIndex(id);
  }
  TF_ROI_SHARED const float* BoxOf(int32_t id) const {
    return job_.boxes + Row(id, job_.problem.boxes_per_class) * Rule::kColumns;
  }
  TF_ROI_SHARED int64_t GivenClass(int32_t id) const {
    const int64_t row = Row(id, false);
    return job_.problem.classes_are_int64
               ? static_cast<const int64_t*>(job_.classes)[row]
               : static_cast<const int32_t*>(job_.classes)[row];
  }
  template <class T>
  TF_ROI_SHARED void Store(int64_t row, Score score) const {
    static_cast<T*>(job_.kept_scores)[row] = T(score);
  }

  const Job& job_;
  const int32_t image_;
};

// Decides whether a kept box removes a candidate. Nearly every pair is settled
// by May.
template <class Rule>
class HardTest {
 public:
  using Shape = typename Rule::Shape;

  TF_ROI_SHARED explicit HardTest(const Job& job)
      : threshold_(Max(0.0f, Flushed(*job.iou_threshold))),
        share_(Min(threshold_, 1.0f)),
        union_epsilon_(job.problem.union_epsilon) {
    share_ = share_ / (1 + share_) * (1 - 0x1p-18f);
    const bool is_usual =
        threshold_ > 0x1p-10f && threshold_ <= 1 && union_epsilon_ == 0;
    margin_ = is_usual ? 1 + 0x1p-16f : NAN;
  }

  TF_ROI_SHARED Tag TagOf(const Shape& shape, int32_t label) const {
    return {share_ * Rule::Size(shape), label};
  }

  TF_ROI_SHARED static bool May(const Shape& kept, Tag kept_tag,
                                const Shape& shape, Tag tag) {
    return (kept_tag.label == tag.label) &
           !(Rule::Bound(kept, shape) - kept_tag.slack <= tag.slack);
  }

  // Settles most rotated pairs that May, for a tenth of the cost of their IoU.
  TF_ROI_SHARED static bool Cannot(const Shape& kept, Tag kept_tag,
                                   const Shape& shape, Tag tag) {
    if constexpr (Rule::kTurns)
      return Rule::Cross(kept, shape, kept_tag.slack + tag.slack);
    return false;
  }

  // For a pair that May. Only one very near the threshold needs its IoU, or one
  // whose sizes are near float32's limits.
  TF_ROI_SHARED bool Does(const Shape& kept, Tag kept_tag, const Shape& shape,
                          Tag tag) const {
    const float shared = Rule::Shared(kept, shape);
    if ((shared > (kept_tag.slack + tag.slack) * margin_) &
        (shared > 0x1p-100f) & (shared < 0x1p100f))
      return true;
    const float sizes = Rule::Size(kept) + Rule::Size(shape);
    return kept_tag.slack == kClosesClass ||
           Flushed(IouOf(shared, sizes, union_epsilon_)) > threshold_;
  }

 private:
  float threshold_, share_, union_epsilon_;
  // A pair that shares so many times its slacks is above the threshold. NaN if
  // slacks cannot tell.
  float margin_;
};

// Lowers the scores of the candidates that a kept box overlaps.
template <class Rule>
class SoftDecay {
 public:
  using Shape = typename Rule::Shape;

  TF_ROI_SHARED explicit SoftDecay(const Job& job)
      : scale_(-0.5f / *job.soft_sigma),
        union_epsilon_(job.problem.union_epsilon) {}

  TF_ROI_SHARED float Weight(const Shape& kept, const Shape& shape) const {
    const float iou = Iou<Rule>(kept, shape, union_epsilon_);
    return Exp((scale_ * iou) * iou);
  }

 private:
  float scale_, union_epsilon_;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_IMAGE_H_
