// Lists in shared memory the bins that may read a tile, each as a Rule from
// rules.cu.h and its offset in the upstream gradient.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_BIN_LIST_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_BIN_LIST_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/item_lister.cu.h"

namespace tf_roi::cuda {

// Every thread of a block makes one, over Bytes(listers, capacity) of shared
// memory. The capacity is at least one bin for each lister.
template <class Rule>
class BinList {
 public:
  TF_ROI_SHARED static int32_t Bytes(int32_t listers, int32_t capacity) {
    return capacity * (sizeof(Rule) + sizeof(int64_t)) +
           ItemLister<Overlap>::Bytes(listers);
  }

  TF_ROI_DEVICE BinList(void* shared, int32_t listers, int32_t capacity)
      : rules_(static_cast<Rule*>(shared)),
        offsets_(reinterpret_cast<int64_t*>(rules_ + capacity)),
        lister_(offsets_ + capacity, listers) {}

  TF_ROI_DEVICE const Rule& rule(int32_t entry) const { return rules_[entry]; }
  TF_ROI_DEVICE int64_t offset(int32_t entry) const { return offsets_[entry]; }

  // Goes through `bins` of every box. For each round, all threads call
  // take(count, list). That calls list(first_entry), which fills `count`
  // entries and waits for the block. The thread that fills one calls
  // notice(i, j, offset). Returns false if the task is left to other blocks.
  template <class Notice, class Take>
  TF_ROI_DEVICE bool ForEachRound(const Plan& plan, const Schedule& schedule,
                                  const Task& task, const Rect& bins,
                                  Notice notice, Take take) const {
    return lister_.ForEachRound(
        plan, schedule, task,
        [&](int32_t row, Overlap* overlap) {
          return Describe(plan, task.tile, bins, row, overlap);
        },
        [&](int32_t count, auto item) {
          take(count, [&](int32_t first_entry) {
            if (threadIdx.x < count) {
              const auto [overlap, rank] = item(threadIdx.x);
              Fill(plan, task.tile, overlap, rank, first_entry + threadIdx.x,
                   notice);
            }
            __syncthreads();
          });
        });
  }

 private:
  using F = typename Rule::F;
  static constexpr bool kRotated = Rule::kGrid == Grid::kRotatedSamples;

  // A box, and the rectangle of its bins over the tile.
  struct UprightOverlap {
    AxisOverTile y, x;
    int32_t row;
    uint32_t columns;
  };
  struct RotatedOverlap : UprightOverlap {
    Rotation rotation;
  };
  struct VolumeOverlap : UprightOverlap {
    DepthOverTile z;
  };
  using Overlap = std::conditional_t<
      kRotated, RotatedOverlap,
      std::conditional_t<F::kVolume, VolumeOverlap, UprightOverlap>>;

  // These two are no lambdas, in which nvcc 12.0 and 12.2 would compile the
  // discarded branches.

  // Returns the number of the box's bins over the tile.
  TF_ROI_DEVICE static int32_t Describe(const Plan& plan, const Tile& tile,
                                        const Rect& bins, int32_t row,
                                        Overlap* overlap) {
    const Box box = F::ReadBox(plan, row);
    const Rect over = BinsOver<F>(plan, box, bins, tile);
    *overlap = {AxisOverTile::Of(box.y, over.y),
                AxisOverTile::Of(box.x, over.x), row, uint32_t(over.x.size())};
    if constexpr (kRotated) overlap->rotation = box.rotation;
    int32_t count = over.y.size() * over.x.size();
    if constexpr (F::kVolume) {
      overlap->z = DepthOverTile::Of(plan, box.z, tile);
      count *= overlap->z.bins;
    }
    return count;
  }

  // Fills an entry with the bin that has `rank` among those of an overlap.
  template <class Notice>
  TF_ROI_DEVICE void Fill(const Plan& plan, const Tile tile,
                          const Overlap& overlap, uint32_t rank, int32_t entry,
                          Notice notice) const {
    const Rect map = WholeMap(plan, tile);
    Box box = {overlap.y.axis(map.y.end), overlap.x.axis(map.x.end)};
    if constexpr (kRotated) box.rotation = overlap.rotation;
    int32_t k = 0;
    if constexpr (F::kVolume) {
      k = overlap.z.first_bin + rank % overlap.z.bins;
      rank /= overlap.z.bins;
    }
    const int32_t i = overlap.y.first_bin + rank / overlap.columns;
    const int32_t j = overlap.x.first_bin + rank % overlap.columns;
    offsets_[entry] = plan.BinOffset(overlap.row, k * plan.bins_y + i, j);
    notice(i, j, offsets_[entry]);
    if constexpr (F::kVolume) {
      rules_[entry].Prepare(
          plan, box, i, j, tile.cells,
          overlap.z.template Weight<typename Rule::Sums::Sum>(plan, tile, k));
    } else {
      rules_[entry].Prepare(plan, box, i, j, tile.cells);
    }
  }

  Rule* const rules_;
  int64_t* const offsets_;
  const ItemLister<Overlap> lister_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_BIN_LIST_CU_H_
