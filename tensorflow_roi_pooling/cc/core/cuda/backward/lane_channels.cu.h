// The channels that one thread of the backward pass loads.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_LANE_CHANNELS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_LANE_CHANNELS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/common/pack.cu.h"

namespace tf_roi::cuda {

// N channels: one pack if kPacked, or else single ones, `lanes` apart. In place
// of a channel past the end it loads the last, whose sum is not stored.
template <int N, bool kPacked>
class LaneChannels {
 public:
  static constexpr int kPackSize = kPacked ? N : 1;
  static constexpr int kPacks = N / kPackSize;

  template <class Element>
  struct Loaded {
    Pack<Element, kPackSize> packs[kPacks];

    TF_ROI_DEVICE auto operator[](int n) const {
      return packs[n / kPackSize][n % kPackSize];
    }
  };

  TF_ROI_DEVICE LaneChannels(int32_t slice, int32_t lane, int32_t lanes,
                             int32_t end)
      : first_(slice * lanes * N + lane * kPackSize), step_(lanes), end_(end) {}

  // The first channel of a pack.
  TF_ROI_DEVICE int32_t operator[](int pack) const {
    return first_ + pack * step_;
  }

  template <class Element>
  TF_ROI_DEVICE const Element* Start(const void* tensor) const {
    return Pinned(static_cast<const Element*>(tensor) + Read(0));
  }

  template <class Element>
  TF_ROI_DEVICE Loaded<Element> Load(const Element* start) const {
    Loaded<Element> result;
    if (!kPacked) start = Pinned(start);
    TF_ROI_UNROLL(pack, kPacks) {
      result.packs[pack] =
          Pack<Element, kPackSize>::LoadNow(start + (Read(pack) - Read(0)));
    }
    return result;
  }

 private:
  TF_ROI_DEVICE int32_t Read(int pack) const {
    return Min((*this)[pack], end_ - kPackSize);
  }

  const int32_t first_, step_, end_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_LANE_CHANNELS_CU_H_
