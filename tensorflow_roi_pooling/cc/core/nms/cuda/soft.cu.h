// Soft suppression of one image by one block.
//
// For each kept box, the threads lower the scores of the candidates, drop those
// that are no longer above the threshold, and offer their best. The first warp
// chooses among the offers. As many candidates as fit lie in shared memory,
// with their boxes read, and now and then they are packed together.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_

#include "tensorflow_roi_pooling/cc/core/nms/cuda/candidates.cu.h"

namespace tf_roi::nms {

constexpr int32_t kKeptPerPacking = 32;

template <class Score>
TF_ROI_DEVICE Candidate<Score> BestInWarp(Candidate<Score> own) {
  TF_ROI_UNROLL(step, 5) own = Min(own, OfPartner(own, 1 << step));
  return own;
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

// Every thread of the block makes one.
template <class Score, class Rule>
class SoftSuppression {
 public:
  using Entry = Candidate<Score>;
  using Shape = typename Rule::Shape;

  // A candidate with its box. Its label is kNoLabel once it is dropped.
  struct Item {
    Shape shape;
    Entry entry;
    int32_t label;
  };
  struct Memory {
    Item winner;
    Entry offers[kWarp];
    int32_t size;
  };
  // Of the cache, which holds each part of the items in an array of its own.
  static constexpr int kItemBytes =
      sizeof(Shape) + sizeof(Entry) + sizeof(int32_t);

  TF_ROI_DEVICE SoftSuppression(const Job& job,
                                const Workspace<Score>& workspace,
                                Memory& memory, void* cache, int32_t room)
      : job_(job),
        image_(job, blockIdx.x),
        share_(job, workspace),
        memory_(memory),
        room_(room),
        shapes_(static_cast<Shape*>(cache)),
        entries_(reinterpret_cast<Entry*>(shapes_ + room)),
        labels_(reinterpret_cast<int32_t*>(entries_ + room)) {}

  TF_ROI_DEVICE void Run() {
    const SoftDecay<Rule> decay(job_);
    const Score threshold = image_.score_threshold();
    const int32_t limit = image_.limit(), class_limit = image_.class_limit();
    Entry best = Entry::None();
    share_.ForEach([&](Entry entry) { best = Min(entry, best); });
    int32_t kept = 0;
    TF_ROI_NO_UNROLL
    for (; kept < limit; ++kept) {
      if (kept % kKeptPerPacking == 0) Pack();
      const Item winner = Choose(best);
      if (!winner.entry.exists()) break;
      // The last thread has the fewest candidates in the cache.
      if (threadIdx.x == kThreads - 1) image_.Write(kept, winner.entry);
      const bool fills =
          class_limit < limit &&
          CountClass(job_, kept, winner.label) + 1 == class_limit;
      // Returns whether a candidate of the winner's class stays.
      const auto lower = [&](Entry& entry, const Shape& shape) {
        // Dividing 0 would take CUDA's slow path.
        if (Rule::Bound(winner.shape, shape) > 0) {
          entry.score =
              Flushed(entry.score * decay.Weight(winner.shape, shape));
        }
        return !fills & (entry.id != winner.entry.id) &
               (entry.score > threshold);
      };
      best = Entry::None();
      TF_ROI_NO_UNROLL
      for (int32_t place = threadIdx.x; place < size_; place += kThreads) {
        Entry entry = entries_[place];
        if (labels_[place] == winner.label) {
          if (!lower(entry, shapes_[place])) {
            entry = Entry::None();
            labels_[place] = kNoLabel;
          }
          entries_[place] = entry;
        }
        best = Min(entry, best);
      }
      share_.Filter([&](Entry& entry) {
        if (image_.LabelOf(entry.id) == winner.label &&
            !lower(entry, image_.ShapeOf(entry.id)))
          return false;
        best = Min(entry, best);
        return true;
      });
    }
    Finish(job_, image_, kept);
  }

 private:
  TF_ROI_DEVICE Item Read(Entry entry) const {
    return {image_.ShapeOf(entry.id), entry, image_.LabelOf(entry.id)};
  }

  // The best of all the threads' offers.
  TF_ROI_DEVICE Item Choose(Entry offer) {
    offer = BestInWarp(offer);
    if (threadIdx.x % kWarp == 0) memory_.offers[threadIdx.x / kWarp] = offer;
    __syncthreads();
    if (threadIdx.x < kWarp) {
      offer = BestInWarp(memory_.offers[threadIdx.x]);
      if (threadIdx.x == 0)
        memory_.winner = offer.exists() ? Read(offer) : Item{{}, offer};
    }
    __syncthreads();
    return memory_.winner;
  }

  TF_ROI_DEVICE void Put(int32_t place, const Item& item) {
    shapes_[place] = item.shape;
    entries_[place] = item.entry;
    labels_[place] = item.label;
  }

  // Closes the gaps in the cache, and fills its end from the list.
  TF_ROI_DEVICE void Pack() {
    if (threadIdx.x == 0) memory_.size = 0;
    TF_ROI_NO_UNROLL
    for (int32_t first = 0; first < size_; first += kThreads) {
      const int32_t place = Min<int32_t>(first + threadIdx.x, size_ - 1);
      __syncthreads();
      const Item item = {shapes_[place], entries_[place], labels_[place]};
      __syncthreads();
      if (first + threadIdx.x < size_ && item.label != kNoLabel)
        Put(atomicAdd(&memory_.size, 1), item);
    }
    __syncthreads();
    bool has_room = true;
    share_.Filter([&](Entry entry) {
      const int32_t place = has_room ? atomicAdd(&memory_.size, 1) : room_;
      has_room = place < room_;
      if (has_room) Put(place, Read(entry));
      return !has_room;
    });
    __syncthreads();
    size_ = Min(memory_.size, room_);
  }

  const Job& job_;
  const Image<Score, Rule> image_;
  Share<Score> share_;
  Memory& memory_;
  const int32_t room_;
  Shape* const shapes_;
  Entry* const entries_;
  int32_t* const labels_;
  int32_t size_ = 0;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CUDA_SOFT_CU_H_
