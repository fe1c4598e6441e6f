// Soft suppression of one image by one block.
//
// For each kept box, every thread lowers the scores of its share of the
// candidates, drops those that are no longer above the threshold, and offers
// its best. The best of those offers is kept next.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_

#include "tensorflow_roi_pooling/cc/core/nms/cuda/candidates.cu.h"

namespace tf_roi::nms {

template <class Score>
TF_ROI_DEVICE Candidate<Score> BestInWarp(Candidate<Score> own) {
  TF_ROI_UNROLL(step, 5)
    own = Min(own, OfLane(own, (threadIdx.x ^ 1 << step) % kWarp));
  return own;
}

// Every thread calls this. Turns alternate between two buffers, which saves a
// barrier.
template <class Score>
TF_ROI_DEVICE Candidate<Score> BestInBlock(Candidate<Score> own, int32_t turn) {
  __shared__ Candidate<Score> of_warps[2][kWarp];
  own = BestInWarp(own);
  if (threadIdx.x % kWarp == 0) of_warps[turn % 2][threadIdx.x / kWarp] = own;
  __syncthreads();
  return BestInWarp(of_warps[turn % 2][threadIdx.x % kWarp]);
}

// Every thread calls this. Counts the first `kept` results that have `label`.
TF_ROI_DEVICE int32_t CountClass(const Job& job, int32_t kept, int32_t label) {
  const int32_t* labels =
      job.kept_classes + blockIdx.x * job.problem.max_output_size;
  int32_t count = 0;
  for (int32_t first = 0; first < kept; first += kThreads) {
    const int32_t place = first + threadIdx.x;
    count += __syncthreads_count(place < kept && labels[place] == label);
  }
  return count;
}

template <class Score, class Rule>
TF_ROI_DEVICE void SuppressSoftly(const Job& job,
                                  const Workspace<Score>& workspace) {
  using Entry = Candidate<Score>;
  const Image<Score, Rule> image(job, blockIdx.x);
  const SoftDecay<Rule> decay(job);
  const Score threshold = image.score_threshold();
  const int32_t limit = image.limit(), class_limit = image.class_limit();
  Share<Score> share(job, workspace);
  Entry best = Entry::None();
  share.ForEach([&](Entry entry) { best = Min(entry, best); });
  int32_t kept = 0;
  TF_ROI_NO_UNROLL
  for (; kept < limit; ++kept) {
    const Entry winner = BestInBlock(best, kept);
    if (!winner.exists()) break;
    if (threadIdx.x == 0) image.Write(kept, winner);
    const auto shape = image.ShapeOf(winner.id);
    const int32_t label = image.LabelOf(winner.id);
    const bool fills =
        class_limit < limit && CountClass(job, kept, label) + 1 == class_limit;
    best = Entry::None();
    share.Filter([&](Entry& entry) {
      if (image.LabelOf(entry.id) == label) {
        if (fills || entry.id == winner.id) return false;
        entry.score =
            Flushed(entry.score * decay.Weight(shape, image.ShapeOf(entry.id)));
        if (!(entry.score > threshold)) return false;
      }
      best = Min(entry, best);
      return true;
    });
  }
  Finish(job, image, kept);
}

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_
