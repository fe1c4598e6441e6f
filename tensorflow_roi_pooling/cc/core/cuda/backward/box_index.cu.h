// Finds the boxes that may touch a tile, in their order, without sorting.
//
// The index is a set of bit masks with a bit for each box: a mask for each
// value of the two digits of a number for each plane of each map, for each
// stripe of rows and for each stripe of columns. The AND of four masks is a
// tile's candidates. It may hold false ones, but never misses one.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_BOX_INDEX_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_BOX_INDEX_CU_H_

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/backward/tiles.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

namespace tf_roi::cuda {

// The part of a mask that one thread holds.
struct BoxBits {
  static constexpr int kWords = 4;
  static constexpr int kBoxes = kWords * 32;

  uint32_t words[kWords];

  TF_ROI_DEVICE int32_t count() const {
    int32_t count = 0;
    TF_ROI_UNROLL(n, kWords) count += __popc(words[n]);
    return count;
  }

  // The place of the set bit that has `rank` others below it.
  TF_ROI_DEVICE int32_t Nth(int32_t rank) const {
    uint32_t bits = words[0];
    int32_t word = 0, place = 0;
    TF_ROI_UNROLL(n, kWords - 1) {
      if (rank < __popc(bits)) continue;
      rank -= __popc(bits);
      bits = words[word = n + 1];
    }
    TF_ROI_UNROLL(step, 5) {
      const int32_t probe = place + (16 >> step);
      if (__popc(bits << (32 - probe)) <= rank) place = probe;
    }
    return word * 32 + place;
  }
};

class BoxIndex {
 public:
  BoxIndex() = default;

  // Stripes widen until the index is smaller than the boxes and the output.
  explicit BoxIndex(const Plan& plan)
      : parts_(CeilDiv(plan.num_boxes, BoxBits::kBoxes)) {
    const int64_t planes = int64_t{plan.batch} * plan.depth * plan.num_maps;
    first_mask_[1] = std::min<int64_t>(planes, kLowDigit);
    first_mask_[2] =
        first_mask_[1] +
        std::min<int64_t>(CeilDiv<int64_t>(planes, kLowDigit), kHighDigit);
    const int64_t budget = 16 * int64_t{plan.num_boxes} + 2 * plan.outputs();
    for (int32_t limit = kMaxStripes; limit > 0; limit /= 2) {
      first_mask_[3] = first_mask_[2] +
                       ChooseStripes(plan, plan.heights, limit, row_shifts_);
      first_mask_[4] = first_mask_[3] +
                       ChooseStripes(plan, plan.widths, limit, column_shifts_);
      if (bytes() <= budget) break;
    }
  }

  int64_t bytes() const {
    return int64_t{sizeof(BoxBits)} * first_mask_[kKeys] * parts_;
  }

  // Gives the index its bytes(). Until then every box is a candidate, and
  // there may be at most 32.
  void Attach(void* memory, int32_t tile_side) {
    words_ = static_cast<uint32_t*>(memory);
    for (uint8_t* shifts : {row_shifts_, column_shifts_}) {
      for (int map = 0; map < TF_ROI_MAX_MAPS; ++map)
        shifts[map] = Max<int>(shifts[map], __builtin_ctz(tile_side));
    }
  }

  // The BoxBits in a mask.
  TF_ROI_SHARED int32_t parts() const { return parts_; }
  bool is_attached() const { return words_ != nullptr; }

  // A block fills in one part of every mask. First each thread reads one box,
  // and then each writes one word.
  template <class F>
  TF_ROI_DEVICE void Build(const Plan& plan, int32_t part) const {
    const Grid grid = F::grid(plan);
    __shared__ Range masks_of_box[kKeys][BoxBits::kBoxes];
    if (threadIdx.x < BoxBits::kBoxes) {
      const int64_t row = int64_t{part} * BoxBits::kBoxes + threadIdx.x;
      int32_t first[kKeys] = {}, last[kKeys] = {};
      bool reads = false;
      if (row < plan.num_boxes) {
        const Box box = F::ReadBox(plan, row);
        const Rect cells =
            box.image < 0 ? Rect{} : Footprint(plan, grid, box, AllBins(plan));
        const Range planes = PlanesUnder<F>(plan, box);
        reads = !cells.empty() && !planes.empty();
        if (reads) {
          FindMasks(plan, box.map, planes.begin, cells.y.begin, cells.x.begin,
                    first);
          FindMasks(plan, box.map, planes.begin, cells.y.end - 1,
                    cells.x.end - 1, last);
          // A volume's digits run on past their last value, and so wrap around.
          last[0] += planes.size() - 1;
          last[1] += (planes.end - 1) / kLowDigit - planes.begin / kLowDigit;
        }
      }
      TF_ROI_UNROLL(key, kKeys)
        masks_of_box[key][threadIdx.x] = {first[key], last[key] + reads};
    }
    __syncthreads();
    TF_ROI_NO_UNROLL
    for (uint32_t n = threadIdx.x; n < first_mask_[kKeys] * BoxBits::kWords;
         n += blockDim.x) {
      const int32_t mask = n % first_mask_[kKeys],
                    word = n / first_mask_[kKeys];
      int32_t key = 0;
      TF_ROI_UNROLL(k, kKeys - 1) key += mask >= first_mask_[k + 1];
      uint32_t bits = 0;
      const int32_t wrapped = mask + (key == 0   ? kLowDigit
                                      : key == 1 ? kHighDigit
                                                 : 0);
      TF_ROI_UNROLL(bit, 32) {
        const Range masks = masks_of_box[key][word * 32 + bit];
        bits |= uint32_t{masks.Contains(mask) ||
                         (F::kVolume && masks.Contains(wrapped))}
                << bit;
      }
      Mask(mask)[part * BoxBits::kWords + word] = bits;
    }
  }

  // A part past the last has none.
  TF_ROI_DEVICE BoxBits Candidates(const Plan& plan, const Tile& tile,
                                   int32_t part) const {
    if (part >= parts_) return {};
    if (words_ == nullptr) return {{kAllLanes >> (32 - plan.num_boxes)}};
    int32_t masks[kKeys];
    FindMasks(plan, tile.map, tile.plane, tile.cells.y.begin,
              tile.cells.x.begin, masks);
    BoxBits bits = {{kAllLanes, kAllLanes, kAllLanes, kAllLanes}};
    TF_ROI_UNROLL(key, kKeys) {
      const auto loaded = Pack<uint32_t, BoxBits::kWords>::Load(
          Mask(masks[key]) + part * BoxBits::kWords);
      TF_ROI_UNROLL(n, BoxBits::kWords) bits.words[n] &= loaded.words[n];
    }
    return bits;
  }

 private:
  static constexpr int kKeys = 4;
  static constexpr uint32_t kLowDigit = 16, kHighDigit = 64;
  static constexpr int32_t kMaxStripes = 128;

  // Sets the shifts that give each map at most `limit` stripes, and returns the
  // most that any has.
  static int32_t ChooseStripes(const Plan& plan, const int32_t* sizes,
                               int32_t limit, uint8_t* shifts) {
    int32_t most = 1;
    for (int32_t map = 0; map < plan.num_maps; ++map) {
      int32_t stripe = kTileSide;
      while (CeilDiv(sizes[map], stripe) > limit) stripe *= 2;
      shifts[map] = __builtin_ctz(stripe);
      most = std::max(most, CeilDiv(sizes[map], stripe));
    }
    return most;
  }

  // The mask of each key for one cell.
  TF_ROI_DEVICE void FindMasks(const Plan& plan, int32_t map, int32_t plane,
                               int32_t y, int32_t x, int32_t* masks) const {
    const uint32_t number = static_cast<uint32_t>(plane) * plan.num_maps + map;
    masks[0] = number % kLowDigit;
    masks[1] = first_mask_[1] + number / kLowDigit % kHighDigit;
    masks[2] = first_mask_[2] + (y >> row_shifts_[map]);
    masks[3] = first_mask_[3] + (x >> column_shifts_[map]);
  }

  TF_ROI_DEVICE uint32_t* Mask(int32_t mask) const {
    return words_ + int64_t{mask} * parts_ * BoxBits::kWords;
  }

  uint32_t* words_ = nullptr;
  int32_t parts_ = 0;
  int32_t first_mask_[kKeys + 1] = {};
  // A stripe has 2^shift cells.
  uint8_t row_shifts_[TF_ROI_MAX_MAPS] = {},
          column_shifts_[TF_ROI_MAX_MAPS] = {};
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_BOX_INDEX_CU_H_
