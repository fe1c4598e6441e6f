// Which bins of a box may read a tile.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_BINS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_BINS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/tiles.cu.h"

namespace tf_roi::cuda {

// From the first of `bins` that is not `before` to the last that has `begun`.
// Both searches take the same steps, so that they overlap.
template <class Before, class Begun>
TF_ROI_DEVICE Range SearchBins(Range bins, Before before, Begun begun) {
  int32_t begin = bins.begin, end = bins.begin;
  TF_ROI_NO_UNROLL
  for (int32_t step = FloorPowerOfTwo(bins.size()); step > 0; step /= 2) {
    if ((begin + step <= bins.end) & before(begin + step - 1)) begin += step;
    if ((end + step <= bins.end) & begun(end + step - 1)) end += step;
  }
  return {begin, Max(begin, end)};
}

// The bins of a sampled axis whose samples span some of `interval`.
TF_ROI_DEVICE Range BinsAcross(Grid grid, const Axis& axis, Range bins,
                               Interval interval) {
  if (axis.samples == 0) return {};
  // Negation is exact, so a mirrored box can be searched as an ordinary one.
  const float sign = axis.bin_size < 0 ? -1.0f : 1.0f;
  const Interval wanted = Ordered(sign * interval.low, sign * interval.high);
  const Axis rising = {sign * axis.start, sign * axis.bin_size, axis.samples};
  const float first = SampleOffset(grid, rising, 0.0f);
  const float last = SampleOffset(grid, rising, rising.samples - 1.0f);
  return SearchBins(
      bins,
      [&](int32_t bin) { return BinStart(rising, bin) + last < wanted.low; },
      [&](int32_t bin) {
        return BinStart(rising, bin) + first <= wanted.high;
      });
}

TF_ROI_DEVICE Range BinsOver(const Plan& plan, Grid grid, const Axis& axis,
                             Range bins, Range cells) {
  if (grid != Grid::kCells) {
    return BinsAcross(grid, axis, bins,
                      grid == Grid::kPoints
                          ? point_grid::Reach(plan.points, cells, axis.size)
                          : Reach(cells));
  }
  return SearchBins(
      bins,
      [&](int32_t bin) {
        return cell_grid::CellsOf(axis, bin).end <= cells.begin;
      },
      [&](int32_t bin) {
        return cell_grid::CellsOf(axis, bin).begin < cells.end;
      });
}

// Holds every one of `bins` that reads a cell of the tile, whatever its depth.
template <class F>
TF_ROI_DEVICE Rect BinsOver(const Plan& plan, const Box& box, const Rect& bins,
                            const Tile& tile) {
  const Grid grid = F::grid(plan);
  const int32_t image = F::kVolume ? tile.plane / plan.depth : tile.plane;
  if (box.image != image || box.map != tile.map) return {};
  if (grid != Grid::kRotatedSamples) {
    return {BinsOver(plan, grid, box.y, bins.y, tile.cells.y),
            BinsOver(plan, grid, box.x, bins.x, tile.cells.x)};
  }
  const Rotation& r = box.rotation;
  const rotated_grid::Target target(r, tile.cells);
  return {BinsAcross(grid, box.y, bins.y, target.Along(r.cos, r.sin)),
          BinsAcross(grid, box.x, bins.x, target.Along(-r.sin, r.cos))};
}

// The WholeMap of any box on a tile's map.
TF_ROI_DEVICE Rect WholeMap(const Plan& plan, const Tile& tile) {
  return {{0, plan.read_heights[tile.map]}, {0, plan.read_widths[tile.map]}};
}

// An axis of a box and the first of its bins over a tile, in few enough words
// to keep in shared memory.
struct AxisOverTile {
  float start, bin_size, samples;
  int32_t first_bin;

  TF_ROI_DEVICE static AxisOverTile Of(const Axis& axis, Range bins) {
    return {axis.start, axis.bin_size, axis.samples, bins.begin};
  }
  TF_ROI_DEVICE Axis axis(int32_t size) const {
    return {start, bin_size, samples, size};
  }
};

// A volume's depth, and the bins along it that may read a tile's plane.
struct DepthOverTile {
  float start, bin_size, samples;
  uint16_t first_bin, bins;

  TF_ROI_DEVICE static DepthOverTile Of(const Plan& plan, const Axis& z,
                                        const Tile& tile) {
    const Range over = BinsAcross(VolumeForm::grid(plan), z, {0, plan.bins_z},
                                  Reach(PlaneOf(plan, tile)));
    return {z.start, z.bin_size, z.samples, uint16_t(over.begin),
            uint16_t(over.size())};
  }

  // The weight of bin k on the tile's plane.
  template <class Sum>
  TF_ROI_DEVICE Sum Weight(const Plan& plan, const Tile& tile,
                           int32_t k) const {
    Sum found = 0;
    ForEachTap<Sum>(
        plan, VolumeForm::grid(plan), {start, bin_size, samples, plan.depth}, k,
        PlaneOf(plan, tile), [&](int32_t, Sum weight) { found = weight; });
    return found;
  }

 private:
  TF_ROI_DEVICE static Range PlaneOf(const Plan& plan, const Tile& tile) {
    const int32_t z = tile.plane % plan.depth;
    return {z, z + 1};
  }
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_TILE_BINS_CU_H_
