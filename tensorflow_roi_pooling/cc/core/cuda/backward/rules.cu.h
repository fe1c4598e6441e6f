// How each kind of op adds one bin's gradient to a tile.
//
// A rule lives in shared memory. One thread calls Prepare for a bin; then
// threads call Add with the gradient and the winners of their N channels. A
// cell of weight 0 is left alone, so a NaN gradient does not reach it.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_RULES_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_RULES_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/tile_sums.cu.h"

namespace tf_roi::cuda {

template <int kSide = kTileSide>
TF_ROI_DEVICE int32_t CellInTile(const Rect& tile, int32_t y, int32_t x) {
  return (y - tile.y.begin) * kSide + (x - tile.x.begin);
}

// Splits a distance in cells along a map into rows and columns, with no
// division. It is right within 8 rows. Beyond, the two still add up to the
// distance, so that one of them is too large for a tile.
class RowFinder {
 public:
  TF_ROI_DEVICE explicit RowFinder(uint32_t width)
      : negated_(-width), factor_(CeilDiv(1u << kShift, Max(width, 1u))) {}

  TF_ROI_DEVICE uint32_t Rows(uint32_t cells) const {
    return cells * factor_ >> kShift;
  }
  TF_ROI_DEVICE uint32_t Columns(uint32_t cells) const {
    return cells + Rows(cells) * negated_;
  }

 private:
  static constexpr int kShift = 29;

  uint32_t negated_, factor_;
};

// The weights that ForEachTap gives to the cells along one side of a tile. Its
// loops diverge, so calling it here made gradients up to 21% slower.
template <class Sum>
struct SideWeights {
  Sum weights[kTileSide] = {};
  uint32_t cells = 0;  // A bit for each that has one.

  TF_ROI_DEVICE SideWeights(const Plan& plan, Grid grid, const Axis& axis,
                            int32_t bin, Range side) {
    Sum count = axis.samples;
    if (grid == Grid::kCells) {
      const Range all = cell_grid::CellsOf(axis, bin);
      count = all.size();
      TF_ROI_UNROLL(k, kTileSide) weights[k] = all.Contains(side.begin + k);
    } else if (grid == Grid::kAreas) {
      const area_grid::Bin<Sum> area(
          Span<area_grid::Offset>(axis, {bin, bin + 1}));
      count = 1;
      TF_ROI_UNROLL(k, kTileSide) weights[k] = area.WeightOf(side.begin + k);
    } else {
      const Range window = sample_grid::Window(plan, axis, bin, side);
      TF_ROI_NO_UNROLL
      for (int32_t sample = window.begin; sample < window.end; ++sample) {
        const Point point = LocateSample(plan, grid, axis, bin, sample);
        if (!point.inside()) continue;
        const int32_t near = point.cell - side.begin;
        TF_ROI_UNROLL(k, kTileSide) {
          if (near == k) weights[k] += Sum{point.on_map} - point.fraction;
          if (near == k - 1) weights[k] += point.fraction;
        }
      }
    }
    const Sum share = 1 / Max<Sum>(count, 1);
    TF_ROI_UNROLL(k, kTileSide) {
      if (weights[k] != 0) cells |= 1u << k;
      weights[k] *= share;
    }
  }
};

// Any mean: a weight for each cell.
template <class Sum, int N, class RuleForm>
class MeanRule {
 public:
  using Sums = TileSums<Sum, N, true>;
  using Winner = void;
  using F = RuleForm;
  static constexpr Grid kGrid = F::kGrid;
  // The bins whose loads overlap.
  static constexpr int kBatch = 8;

  // In a volume, `deep` is the bin's weight on the tile's plane.
  TF_ROI_DEVICE void Prepare(const Plan& plan, const Box& box, int32_t i,
                             int32_t j, const Rect& tile, Sum deep = 1) {
    uint32_t cells = 0;
    if constexpr (kGrid == Grid::kRotatedSamples) {
      TF_ROI_UNROLL(cell, kTileCells) weights_[cell] = 0;
      ForEachCell<Sum>(plan, kGrid, false, box, i, j, tile,
                       [&](int32_t y, int32_t x, Sum weight, int32_t) {
                         const int32_t cell = CellInTile(tile, y, x);
                         weights_[cell] += weight;
                         cells |= 1u << cell;
                       });
    } else {
      const SideWeights<Sum> down(plan, F::grid(plan), box.y, i, tile.y);
      const SideWeights<Sum> across(plan, F::grid(plan), box.x, j, tile.x);
      TF_ROI_UNROLL(y, kTileSide) {
        TF_ROI_UNROLL(x, kTileSide) {
          weights_[y * kTileSide + x] =
              deep * down.weights[y] * across.weights[x];
        }
        if (down.cells >> y & 1) cells |= across.cells << y * kTileSide;
      }
    }
    cells_ = deep != 0 ? cells : 0;
  }

  TF_ROI_DEVICE bool Reaches(uint32_t cell) const { return cells_ >> cell & 1; }
  TF_ROI_DEVICE Sum weight(uint32_t cell) const { return weights_[cell]; }

  template <class Gradient, class Winners>
  TF_ROI_DEVICE void Add(const Plan&, const RowFinder&,
                         const Gradient& gradient, const Winners&,
                         const Sums& sums) const {
    Sum values[N];
    TF_ROI_UNROLL(n, N) values[n] = gradient[n];
    // Two cells at a time, so that their accesses overlap.
    TF_ROI_NO_UNROLL
    for (uint32_t left = cells_; left != 0;) {
      int32_t cells[2];
      Sum weights[2];
      typename Sums::Values old[2];
      TF_ROI_UNROLL(k, 2) {
        cells[k] = 31 - __clz(left);
        if (k > 0 && cells[k] < 0) continue;
        left ^= 1u << cells[k];
        weights[k] = weights_[cells[k]];
        old[k] = sums.Get(cells[k]);
      }
      TF_ROI_UNROLL(k, 2) {
        if (k > 0 && cells[k] < 0) continue;
        TF_ROI_UNROLL(n, N) {
          old[k].words[n] = Fma(weights[k], values[n], old[k][n]);
        }
        sums.Set(cells[k], old[k]);
      }
    }
  }

 private:
  Sum weights_[kTileCells];
  uint32_t cells_;  // A bit for each that has a weight.
};

// roi_pooling: all of it to the cell that won.
template <class Sum, int N, class WinnerType, int kSide>
class alignas(16) CellMaxRule {
 public:
  using Sums = TileSums<Sum, N, false, kSide>;
  using Winner = WinnerType;
  using F = Form<Grid::kCells>;
  static constexpr Grid kGrid = F::kGrid;
  // A large tile leaves room for fewer warps, and each has more registers.
  static constexpr int kBatch = kSide > kTileSide ? 16 : 8;

  TF_ROI_DEVICE void Prepare(const Plan& plan, const Box& box, int32_t i,
                             int32_t j, const Rect& tile) {
    const Rect cells =
        Footprint(plan, Grid::kCells, box, {{i, i + 1}, {j, j + 1}}).Clip(tile);
    first_code_ = cells.y.begin * uint32_t(box.x.size) + cells.x.begin;
    first_cell_ = CellInTile<kSide>(tile, cells.y.begin, cells.x.begin);
    height_ = Max(cells.y.size(), 0);
    width_ = Max(cells.x.size(), 0);
  }

  // A copy, which adds nothing if it `is_absent`.
  TF_ROI_DEVICE CellMaxRule Unless(bool is_absent) const {
    CellMaxRule bin = *this;
    if (is_absent) bin.height_ = 0;
    return bin;
  }

  template <class Gradient, class Winners>
  TF_ROI_DEVICE void Add(const Plan&, const RowFinder& rows,
                         const Gradient& gradient, const Winners& winners,
                         const Sums& sums) const {
    const CellMaxRule bin = *this;
    Sum* const first = PinnedShared(&sums.At(bin.first_cell_, 0));
    Sum* places[N];
    bool inside[N];
    Sum old[N];
    TF_ROI_UNROLL(n, N) {
      const uint32_t steps = winners[n] - bin.first_code_;
      const uint32_t y = rows.Rows(steps), x = rows.Columns(steps);
      inside[n] = y < bin.height_ && x < bin.width_;
      places[n] = AddBytes(first, y * (kSide * Sums::kCellBytes) +
                                      x * Sums::kCellBytes) +
                  n * kWarp;
      if (inside[n]) old[n] = *places[n];
    }
    TF_ROI_UNROLL(n, N) {
      if (inside[n]) *places[n] = old[n] + gradient[n];
    }
  }

 private:
  // The part of the bin that lies in the tile.
  uint32_t first_code_, first_cell_, height_, width_;
};

// Max-mode align: to the four cells of the sample that won.
template <class Sum, int N>
class SampleMaxRule {
 public:
  using Sums = TileSums<Sum, N, false>;
  using Winner = int32_t;
  using F = Form<Grid::kSamples>;
  static constexpr Grid kGrid = F::kGrid;
  static constexpr int kBatch = 1;

  TF_ROI_DEVICE void Prepare(const Plan& plan, const Box& box, int32_t i,
                             int32_t j, const Rect& tile) {
    const Rect map = WholeMap(box);
    down_ = {box.y, sample_grid::Window(plan, box.y, i, map.y), i,
             tile.y.begin};
    across_ = {box.x, sample_grid::Window(plan, box.x, j, map.x), j,
               tile.x.begin};
  }

  template <class Gradient, class Winners>
  TF_ROI_DEVICE void Add(const Plan& plan, const RowFinder&,
                         const Gradient& gradient, const Winners& winners,
                         const Sums& sums) const {
    const Side down = down_, across = across_;
    TF_ROI_UNROLL(n, N) {
      const uint32_t row = winners[n] >> plan.sample_code_shift;
      const uint32_t column = winners[n] - (row << plan.sample_code_shift);
      ForEachCorner<Sum>(down.Find(row), across.Find(column),
                         [&](int32_t map_y, int32_t map_x, Sum weight) {
                           const uint32_t y = map_y - down.tile_begin;
                           const uint32_t x = map_x - across.tile_begin;
                           if (y >= kTileSide || x >= kTileSide) return;
                           Sum& sum = sums.At(y * kTileSide + x, n);
                           sum = Fma(weight, gradient[n], sum);
                         });
    }
  }

 private:
  struct Side {
    Axis axis;
    Range window;
    int32_t bin;
    int32_t tile_begin;

    // kNoWinner, like a forged code, is past the window.
    TF_ROI_DEVICE Point Find(uint32_t sample) const {
      if (sample >= uint32_t(window.size())) return {-1, 0};
      return sample_grid::Locate(axis, bin, window.begin + sample);
    }
  } down_, across_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_RULES_CU_H_
