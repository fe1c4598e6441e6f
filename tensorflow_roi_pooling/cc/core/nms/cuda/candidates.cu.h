// The candidates in the workspace, and a thread's share of them.
//
// The first kernel lists each image's candidates, in no fixed order. Then one
// block takes the image. No result depends on that order, since candidates are
// only ever chosen by their scores and ids.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_CANDIDATES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_CANDIDATES_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"
#include "tensorflow_roi_pooling/cc/core/nms/image.h"

namespace tf_roi::nms {

using cuda::kAllLanes, cuda::kWarp;

// Of the block that takes an image.
constexpr int kThreads = kWarp * kWarp;

template <class Score>
struct Workspace {
  uint32_t* counts;              // [batch], of candidates.
  Candidate<Score>* candidates;  // [batch, boxes * classes]
  float* slacks;                 // [batch, MostKept], of the kept boxes.
};

// How many of `lanes` come before this one.
TF_ROI_DEVICE int RankIn(uint32_t lanes) {
  return __popc(lanes & ((1u << threadIdx.x % kWarp) - 1));
}

template <class Score>
TF_ROI_DEVICE Candidate<Score> OfLane(Candidate<Score> own, int lane) {
  return {__shfl_sync(kAllLanes, own.score, lane),
          __shfl_sync(kAllLanes, own.id, lane)};
}

template <class Score>
TF_ROI_DEVICE Candidate<Score> OfPartner(Candidate<Score> own, int apart) {
  return {__shfl_xor_sync(kAllLanes, own.score, apart),
          __shfl_xor_sync(kAllLanes, own.id, apart)};
}

// An image's list is cut into rows of kThreads, and a thread owns one candidate
// of each. Each row is turned by a scrambled distance. So a thread's share is
// like a random one, whatever pattern the classes make in the list.
template <class Score>
class Share {
 public:
  TF_ROI_DEVICE Share(const Job& job, const Workspace<Score>& workspace)
      : list_(workspace.candidates + int64_t{blockIdx.x} * job.num_scores()) {
    const uint32_t count = workspace.counts[blockIdx.x];
    size_ = count / kThreads + (Place(count / kThreads) < count);
  }

  template <class Visit>
  TF_ROI_DEVICE void ForEach(Visit visit) const {
    constexpr int kLoads = 4;  // In flight together.
    TF_ROI_NO_UNROLL
    for (uint32_t row = 0; row < size_; row += kLoads) {
      Candidate<Score> loaded[kLoads];
      TF_ROI_UNROLL(k, kLoads)
        loaded[k] = list_[Place(Min(row + k, size_ - 1))];
      TF_ROI_UNROLL(k, kLoads) {
        if (row + k < size_) visit(loaded[k]);
      }
    }
  }

  // Drops the candidates for which keeps(candidate) is false. That may change
  // them.
  template <class Keeps>
  TF_ROI_DEVICE void Filter(Keeps keeps) {
    uint32_t left = 0;
    TF_ROI_NO_UNROLL
    for (uint32_t row = 0; row < size_; ++row) {
      const Candidate<Score> before = list_[Place(row)];
      Candidate<Score> candidate = before;
      if (!keeps(candidate)) continue;
      if (left < row || candidate.score != before.score)
        list_[Place(left)] = candidate;
      ++left;
    }
    size_ = left;
  }

 private:
  TF_ROI_DEVICE static uint32_t Place(uint32_t row) {
    const uint32_t turn = (row * row + row) * 0x9e3779b1u >> 22;
    return row * kThreads + (threadIdx.x + turn) % kThreads;
  }

  Candidate<Score>* const list_;
  uint32_t size_;
};

// Every thread calls this, to write the count and the unused rows.
template <class Score, class Rule>
TF_ROI_DEVICE void Finish(const Job& job, const Image<Score, Rule>& image,
                          int32_t kept) {
  if (threadIdx.x == 0) job.count[blockIdx.x] = kept;
  TF_ROI_NO_UNROLL
  for (int32_t place = kept + threadIdx.x; place < job.problem.max_output_size;
       place += kThreads) {
    image.Write(place, Candidate<Score>::None());
  }
}

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_CANDIDATES_CU_H_
