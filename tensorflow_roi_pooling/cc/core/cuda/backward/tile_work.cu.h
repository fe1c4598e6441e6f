// Estimates the work on each tile, and keeps its running total.
//
// A box puts the same work on every tile under it. A block counts a run of
// tiles: each box marks where its work begins and ends in each row of them, and
// a running sum of those marks is each tile's work. The counts are integers, so
// their order does not matter.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_WORK_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_WORK_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/tiles.cu.h"

namespace tf_roi::cuda {

// What a kernel's time goes with.
enum class WorkUnit { kBox, kBin, kSample };

class TileWork {
 public:
  static constexpr int kThreads = 1024;

  struct Found {
    uint64_t tile, work_before;
    uint32_t work;
  };

  TileWork() = default;
  explicit TileWork(const Tiling& tiling)
      : runs_(CeilDiv<uint64_t>(tiling.count(), kRunTiles)) {}

  TF_ROI_SHARED uint32_t runs() const { return runs_; }
  int64_t bytes() const {
    return CeilDiv<int64_t>(runs_, 2) * 16 + int64_t{runs_} * kRunTiles * 12;
  }
  void Attach(void* memory) {
    ends_ = static_cast<uint64_t*>(memory);
    run_totals_ = ends_ + uint64_t{runs_} * kRunTiles;
    work_ = reinterpret_cast<uint32_t*>(run_totals_ + runs_);
  }

  // Every thread of a block of kThreads calls this.
  template <class F>
  TF_ROI_DEVICE void Count(const Plan& plan, const Tiling& tiling,
                           WorkUnit unit, uint32_t run) const {
    __shared__ uint32_t marks[kRunTiles + 1];
    if (threadIdx.x <= kRunTiles) marks[threadIdx.x] = 0;
    const uint64_t first = uint64_t{run} * kRunTiles;
    const Tile from = tiling.Find(plan, first);
    const Tile to =
        tiling.Find(plan, Min(first + kRunTiles, tiling.count()) - 1);
    // A run that goes on to the next map wraps around the images.
    const int32_t depth = F::kVolume ? plan.depth : 1;
    const auto has_image = [&](int32_t image) {
      return (image >= from.plane / depth) + (image <= to.plane / depth) +
                 from.map - to.map >
             1;
    };
    const float most =
        0x1p31f / plan.num_boxes;  // So that a tile's total fits.
    __syncthreads();
    TF_ROI_NO_UNROLL
    for (uint32_t row = threadIdx.x; row < plan.num_boxes; row += kThreads) {
      if (!has_image(ReadImage(plan, row))) continue;
      const Grid grid = F::grid(plan);
      const Box box = F::ReadBox(plan, row);
      if (box.image < 0 || box.map > from.map || box.map < to.map) continue;
      const uint32_t work =
          Min(Estimate<F>(plan, box, tiling.side(), unit), most);
      const Rect cells = Footprint(plan, grid, box, AllBins(plan));
      Range planes = PlanesUnder<F>(plan, box);
      if (F::kVolume) planes = planes.Clip({from.plane, to.plane + 1});
      TF_ROI_NO_UNROLL
      for (int32_t n = 0; n < (F::kVolume ? planes.size() : 1); ++n) {
        tiling.ForEachRow(box.map, planes.begin + n, cells, first, kRunTiles,
                          [&](Range tiles) {
                            atomicAdd(marks + tiles.begin, work);
                            atomicSub(marks + tiles.end, work);
                          });
      }
    }
    __syncthreads();
    if (threadIdx.x < kWarp) Store(marks, run);
  }

  TF_ROI_DEVICE const uint32_t* Of(uint64_t tile) const { return work_ + tile; }

  // Whole warps call Total and Find.
  TF_ROI_DEVICE uint64_t Total() const {
    uint64_t total = 0;
    for (uint32_t run = lane(); run < runs_; run += kWarp)
      total += run_totals_[run];
    return OfLastLane(RunningTotal(total, lane()));
  }

  // The tile in which the running total reaches `work`: from 1 to Total().
  TF_ROI_DEVICE Found Find(uint64_t work) const {
    uint64_t before = 0;
    uint32_t run = 0, passed = kWarp;
    TF_ROI_NO_UNROLL
    for (; passed == kWarp; run += passed) {
      const uint64_t own = run + lane() < runs_ ? run_totals_[run + lane()] : 0;
      const uint64_t end = before + RunningTotal(own, lane());
      passed = __popc(__ballot_sync(kAllLanes, end < work));
      if (passed > 0) before = __shfl_sync(kAllLanes, end, passed - 1);
    }
    const uint64_t first = uint64_t{run} * kRunTiles;
    uint64_t tile = first;
    TF_ROI_UNROLL(k, kLaneTiles) {
      const uint64_t end = before + ends_[first + k * kWarp + lane()];
      tile += __popc(__ballot_sync(kAllLanes, end < work));
    }
    return {tile, before + ends_[tile] - work_[tile], work_[tile]};
  }

 private:
  static constexpr int kLaneTiles = 8, kRunTiles = kLaneTiles * kWarp;

  TF_ROI_DEVICE static uint32_t lane() { return threadIdx.x % kWarp; }
  TF_ROI_DEVICE static uint64_t OfLastLane(uint64_t value) {
    return __shfl_sync(kAllLanes, value, kWarp - 1);
  }

  // The work on a tile in the middle of the box.
  template <class F>
  TF_ROI_DEVICE static float Estimate(const Plan& plan, const Box& box,
                                      int32_t side, WorkUnit unit) {
    if (unit == WorkUnit::kBox) return 1;
    float reach = side + 1;
    if (F::kGrid == Grid::kRotatedSamples)
      reach *= fabsf(box.rotation.cos) + fabsf(box.rotation.sin);
    const auto along = [&](const Axis& axis, int32_t bins, float reach) {
      const float per_bin = unit == WorkUnit::kSample ? axis.samples : 1;
      return Min(__fdividef(reach * per_bin, fabsf(axis.bin_size)) + 1,
                 bins * per_bin);
    };
    const float deep = F::kVolume ? along(box.z, plan.bins_z, 2) : 1;
    return deep * along(box.y, plan.bins_y, reach) *
           along(box.x, plan.bins_x, reach);
  }

  TF_ROI_DEVICE void Store(const uint32_t* marks, uint32_t run) const {
    marks += lane() * kLaneTiles;
    uint32_t change = 0;
    TF_ROI_UNROLL(k, kLaneTiles) change += marks[k];
    uint32_t work = RunningTotal(change, lane()) - change;
    uint64_t ends[kLaneTiles], end = 0;
    const uint64_t first = uint64_t{run} * kRunTiles + lane() * kLaneTiles;
    TF_ROI_UNROLL(k, kLaneTiles) {
      work_[first + k] = work += marks[k];
      ends[k] = end += work;
    }
    const uint64_t before = RunningTotal(end, lane()) - end;
    TF_ROI_UNROLL(k, kLaneTiles) ends_[first + k] = before + ends[k];
    if (lane() == kWarp - 1) run_totals_[run] = before + end;
  }

  uint32_t runs_ = 0;
  uint32_t* work_ = nullptr;
  uint64_t* ends_ = nullptr;  // For each tile, the total within its run.
  uint64_t* run_totals_ = nullptr;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_WORK_CU_H_
