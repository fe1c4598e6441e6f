// The tiles into which the backward pass cuts the maps.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_TILES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_TILES_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/pack.cu.h"
#include "tensorflow_roi_pooling/cc/core/sampling.h"

namespace tf_roi::cuda {

constexpr int kTileSide = 4;
constexpr int kTileCells = kTileSide * kTileSide;

struct Tile {
  int32_t map, image;
  Rect cells;
};

TF_ROI_DEVICE Tile Fresh(const Tile& tile) {
  const auto [y, x] = tile.cells;
  return {Fresh(tile.map),
          Fresh(tile.image),
          {{Fresh(y.begin), Fresh(y.end)}, {Fresh(x.begin), Fresh(x.end)}}};
}

TF_ROI_DEVICE int32_t CellInTile(const Rect& tile, int32_t y, int32_t x) {
  return (y - tile.y.begin) * kTileSide + (x - tile.x.begin);
}

// One block's part of the gradient: a tile, for one slice of the channels.
struct Task {
  Tile tile;
  uint32_t slice;
};

// Numbers the tasks, coarsest map first: its tiles have the most boxes, and so
// should not be left for last.
class Tiling {
 public:
  Tiling(const Plan& plan, uint32_t slices) : slices_(slices) {
    for (int32_t map = plan.num_maps - 1; map >= 0; --map) {
      down_[map] = CeilDiv(plan.heights[map], kTileSide);
      across_[map] = CeilDiv(plan.widths[map], kTileSide);
      first_[map] = tiles_;
      tiles_ += uint64_t{down_[map]} * across_[map] * plan.batch;
    }
  }

  int64_t tiles() const { return tiles_; }
  TF_ROI_SHARED int64_t tasks() const { return tiles_ * slices_; }

  // A block for each task, and perhaps a few without one.
  dim3 grid() const {
    const int64_t lines = CeilDiv<int64_t>(tasks(), INT32_MAX);
    return dim3(CeilDiv(tasks(), lines), lines);
  }

  TF_ROI_DEVICE bool BlockHasTask() const { return block() < tasks(); }

  TF_ROI_DEVICE Task BlockTask(const Plan& plan) const {
    uint64_t tile = block() / slices_;
    const uint32_t slice = block() - tile * slices_;
    int32_t map = 0;
    TF_ROI_NO_UNROLL
    while (tile < first_[map]) ++map;
    tile -= first_[map];
    const uint64_t line = tile / across_[map], image = line / down_[map];
    const int32_t x = (tile - line * across_[map]) * kTileSide;
    const int32_t y = (line - image * down_[map]) * kTileSide;
    const Rect cells = {{y, Min(y + kTileSide, plan.heights[map])},
                        {x, Min(x + kTileSide, plan.widths[map])}};
    return {{map, static_cast<int32_t>(image), cells}, slice};
  }

 private:
  TF_ROI_DEVICE static uint64_t block() {
    return uint64_t{blockIdx.y} * gridDim.x + blockIdx.x;
  }

  uint32_t slices_;
  uint32_t down_[TF_ROI_MAX_MAPS] = {}, across_[TF_ROI_MAX_MAPS] = {};
  uint64_t first_[TF_ROI_MAX_MAPS] = {};
  uint64_t tiles_ = 0;
};

// The gradient of a tile's first cell.
template <class T>
TF_ROI_DEVICE T* TileGradient(const Call& call, const Tile& tile) {
  const Plan& plan = call.plan;
  const int64_t cell =
      int64_t{tile.cells.y.begin} * plan.widths[tile.map] + tile.cells.x.begin;
  return static_cast<T*>(call.grad_maps[tile.map]) +
         plan.ImageOffset(tile.map, tile.image) + cell * plan.channels;
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_TILES_CU_H_
