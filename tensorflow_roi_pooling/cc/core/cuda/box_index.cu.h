// Finds the boxes that may touch a tile, in their order, without sorting.
//
// For each group of 32 boxes the workspace holds words with a bit for each box:
// a word for each value of the two digits of a plane (an image of a map), for
// each stripe of rows and for each stripe of columns. The AND of four words is
// a tile's candidates. It may hold false ones, but never misses one.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BOX_INDEX_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BOX_INDEX_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/passes.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/tiles.cu.h"

namespace tf_roi::cuda {

struct BoxIndex {
  static constexpr int kKeys = 4;
  static constexpr uint32_t kLowDigit = 16, kHighDigit = 64;

  // The groups whose words are loaded together.
  static constexpr int kBundle = 4;
  static constexpr int kBundleBoxes = kBundle * kWarp;

  // [first_word[kKeys], bundles, kBundle], or null if there is no index.
  uint32_t* words;
  int32_t bundles;
  int32_t first_word[kKeys + 1];
  // A stripe has 2^shift cells.
  uint8_t row_shifts[TF_ROI_MAX_MAPS], column_shifts[TF_ROI_MAX_MAPS];

  // The word of each key for one cell.
  TF_ROI_DEVICE void Locate(const Plan& plan, int32_t map, int32_t image,
                            int32_t y, int32_t x, int32_t* keys) const {
    const uint32_t plane = static_cast<uint32_t>(image) * plan.num_maps + map;
    keys[0] = plane % kLowDigit;
    keys[1] = first_word[1] + plane / kLowDigit % kHighDigit;
    keys[2] = first_word[2] + (y >> row_shifts[map]);
    keys[3] = first_word[3] + (x >> column_shifts[map]);
  }

  // Bit n of word k is box kBundleBoxes * bundle + 32 * k + n.
  TF_ROI_DEVICE void ReadCandidates(const Plan& plan, const Tile& tile,
                                    int32_t bundle,
                                    uint32_t (&candidates)[kBundle]) const {
    int32_t keys[kKeys];
    Locate(plan, tile.map, tile.image, tile.cells.y.begin, tile.cells.x.begin,
           keys);
    Pack<uint32_t, kBundle> loaded[kKeys];
    TF_ROI_UNROLL(key, kKeys) {
      loaded[key] = Pack<uint32_t, kBundle>::Load(
          words + (int64_t{keys[key]} * bundles + bundle) * kBundle);
    }
    TF_ROI_UNROLL(k, kBundle) {
      uint32_t bits = kAllLanes;
      TF_ROI_UNROLL(key, kKeys) bits &= loaded[key].words[k];
      candidates[k] = bits;
    }
  }

  // Whether hundreds of the first boxes, and most of an image's, may touch the
  // tile. Every lane of a warp calls this.
  TF_ROI_DEVICE bool IsCrowded(const Plan& plan, const Tile& tile) const {
    const int32_t lane = threadIdx.x % kWarp;
    uint32_t candidates[kBundle] = {};
    if (lane < bundles) ReadCandidates(plan, tile, lane, candidates);
    int32_t count = 0;
    TF_ROI_UNROLL(k, kBundle) count += __popc(candidates[k]);
    count = __shfl_sync(kAllLanes, RunningTotal(count, lane), kWarp - 1);
    return count >= 256 && int64_t{2} * count * plan.batch >=
                               Min(plan.num_boxes, kWarp * kBundleBoxes);
  }
};

// Passes the rows of one image's boxes, and perhaps some bad ones. It has no
// branch, so that the loads for several rows overlap.
class ImageFilter {
 public:
  TF_ROI_DEVICE ImageFilter(const Plan& plan, int32_t image)
      : rows_{0, plan.num_boxes},
        words_(static_cast<const uint32_t*>(plan.box_indices)),
        stride_(plan.index_source == TF_ROI_INDEX_INT64 ? 2 : 1),
        wanted_(image) {
    if (plan.index_source == TF_ROI_INDEX_COLUMN) {
      words_ = reinterpret_cast<const uint32_t*>(plan.boxes);
      stride_ = plan.box_columns;
      wanted_ = __float_as_uint(image);
    } else if (plan.index_source == TF_ROI_INDEX_BY_ORDER) {
      rows_ = {image * plan.boxes_per_image,
               (image + 1) * plan.boxes_per_image};
      stride_ = 0;
    }
  }

  TF_ROI_DEVICE bool operator()(int32_t row) const {
    const bool inside = rows_.Contains(row);
    const uint32_t word =
        inside && stride_ != 0 ? __ldg(words_ + row * stride_) : wanted_;
    // Without the sign, since -0.0 is image 0.
    return inside & (word << 1 == wanted_ << 1);
  }

 private:
  Range rows_;
  const uint32_t* words_;
  uint32_t stride_, wanted_;
};

// Sets `index`. Fills the call's workspace, unless blocks that look at `seats`
// boxes at once are as quick without it. Then there are at most 32 bundles.
cudaError_t BuildBoxIndex(const Call& call, int32_t seats, BoxIndex* index);

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BOX_INDEX_CU_H_
