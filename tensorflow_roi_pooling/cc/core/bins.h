// Which cells a bin reads, and with what weights, on any grid and device.
//
// `grid`, `maximum` and `volume` are always the plan's. A kernel passes them as
// constants, so that the code of the other cases is dropped.
//
// Edge cases, for every op:
// - A bin with no cell or no sample gives 0 and has no gradient.
// - A cell of weight 0 is not read, so a NaN or infinity there does no harm.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_BINS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_BINS_H_

#include "tensorflow_roi_pooling/cc/core/grids/areas.h"
#include "tensorflow_roi_pooling/cc/core/grids/cells.h"
#include "tensorflow_roi_pooling/cc/core/grids/points.h"
#include "tensorflow_roi_pooling/cc/core/grids/rotated.h"
#include "tensorflow_roi_pooling/cc/core/grids/samples.h"

namespace tf_roi {

TF_ROI_SHARED Axis PlaceAxis(const Plan& plan, Grid grid, Edges edges,
                             float scale, int32_t bins, int32_t points_per_bin,
                             int32_t size) {
  if (grid == Grid::kPoints) {
    return point_grid::Place(plan.points, edges, scale, bins, points_per_bin,
                             size);
  }
  edges = {edges.from * scale, edges.to * scale};
  if (grid == Grid::kCells) return cell_grid::Place(plan, edges, bins, size);
  if (grid == Grid::kAreas) return area_grid::Place(edges, bins, size);
  return sample_grid::Place(plan, edges, bins, size);
}

TF_ROI_SHARED Box ReadBox(const Plan& plan, Grid grid, int32_t row,
                          bool volume = false) {
  const bool rotated = grid == Grid::kRotatedSamples;
  const float* source = Coordinates(plan, row, volume ? 6 : 4 + rotated);
  const Columns columns(plan, volume);
  const float* near = source + columns.yx;
  const float* far = near + columns.apart;
  const float v[5] = {near[0], near[1], far[0], far[1],
                      rotated ? source[4] : 0.0f};
  const Edges z = {volume ? source[columns.z] : 0.0f,
                   volume ? source[columns.z + columns.apart] : 0.0f};
  Box box{};
  box.image = ReadImage(plan, row);
  if (box.image < 0) return box;
  if (!(IsFinite(v[0]) && IsFinite(v[1]) && IsFinite(v[2]) && IsFinite(v[3]) &&
        IsFinite(v[4]) && IsFinite(z.from) && IsFinite(z.to))) {
    box.image = kInvalid;
  } else if (rotated) {
    box.map = ChooseMap(plan, grid, row, v[2] * v[3]);
    rotated_grid::Place(plan, v, &box);
  } else {
    const Edges a = ToEdges(plan.box_layout, v[0], v[2]),
                b = ToEdges(plan.box_layout, v[1], v[3]);
    const Edges y = plan.y_first ? a : b, x = plan.y_first ? b : a;
    if (!volume)
      box.map = ChooseMap(plan, grid, row, (x.to - x.from) * (y.to - y.from));
    const Scale scale = plan.scales[box.map];
    box.y = PlaceAxis(plan, grid, y, scale.y, plan.bins_y,
                      plan.points.samples_y, plan.read_heights[box.map]);
    box.x = PlaceAxis(plan, grid, x, scale.x, plan.bins_x,
                      plan.points.samples_x, plan.read_widths[box.map]);
    if (volume) {
      box.z =
          PlaceAxis(plan, grid, z, plan.scale_z, plan.bins_z, 1, plan.depth);
    }
  }
  return box;
}

TF_ROI_SHARED Box ReadBox(const Plan& plan, int32_t row) {
  return ReadBox(plan, plan.grid, row, plan.is_volume);
}

// The cells from one row of a box's map to the next. Only points may read less
// than the whole map.
TF_ROI_SHARED int32_t RowCells(const Plan& plan, Grid grid, const Box& box) {
  return grid == Grid::kPoints ? plan.widths[box.map] : box.x.size;
}

// The rows and columns of its map that a box may read.
TF_ROI_SHARED Rect WholeMap(const Box& box, bool volume = false) {
  return {{0, volume ? box.z.size * box.y.size : box.y.size}, {0, box.x.size}};
}

// The bins in one plane of the output.
TF_ROI_SHARED Rect AllBins(const Plan& plan) {
  return {{0, plan.bins_y}, {0, plan.bins_x}};
}

// Every output of a box that has no image, and 0 for the others.
TF_ROI_SHARED float FillValue(const Box& box) {
  return box.image == kInvalid ? NAN : 0.0f;
}

// The output of a bin that reads no cell.
TF_ROI_SHARED float EmptyValue(const Plan& plan, const Box& box) {
  return box.image < 0 ? FillValue(box) : plan.points.extrapolation_value;
}

// Whether a bin is a mean of the bilinear surface with separable weights, which
// reads the same channels as every other.
TF_ROI_SHARED bool IsPlainSampledMean(const Plan& plan) {
  return plan.grid != Grid::kCells && plan.grid != Grid::kRotatedSamples &&
         !plan.maximum && !plan.position_sensitive;
}

// How far a sample lies from the start of its bin, on any grid but cells.
TF_ROI_SHARED float SampleOffset(Grid grid, const Axis& axis, float sample) {
  if (grid == Grid::kAreas) return area_grid::Offset(axis, sample);
  if (grid == Grid::kPoints) return point_grid::Offset(axis, sample);
  return sample_grid::Offset(axis, sample);
}

// For Grid::kSamples and kPoints.
TF_ROI_SHARED Point LocateSample(const Plan& plan, Grid grid, const Axis& axis,
                                 int32_t bin, int32_t sample) {
  return grid == Grid::kPoints
             ? point_grid::Locate(plan.points, axis, bin, sample)
             : sample_grid::Locate(axis, bin, sample);
}

// Calls visit(cell, weight), in rising order, for the cells in `clip` that the
// mean of an upright bin reads along one axis.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachTap(const Plan& plan, Grid grid, const Axis& axis,
                              int32_t bin, Range clip, Visit visit) {
  if (grid == Grid::kCells) {
    cell_grid::ForEachTap<Weight>(axis, bin, clip, visit);
  } else if (grid == Grid::kAreas) {
    area_grid::ForEachTap<Weight>(axis, bin, clip, visit);
  } else {
    // Points are never adaptive, so their window holds them all.
    MergeSamples<Weight>(
        axis, sample_grid::Window(plan, axis, bin, clip), clip,
        [&](int32_t n) { return LocateSample(plan, grid, axis, bin, n); },
        visit);
  }
}

// The planes that hold some of a volume's `rows`.
TF_ROI_SHARED Range PlanesOf(Range rows, int32_t height) {
  return {rows.begin / height, (rows.end - 1) / height + 1};
}

// ForEachTap for the rows of the map that row i of a box's bins reads.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachRowTap(const Plan& plan, Grid grid, bool volume,
                                 const Box& box, int32_t i, Range clip,
                                 Visit visit) {
  if (!volume) return ForEachTap<Weight>(plan, grid, box.y, i, clip, visit);
  if (clip.empty()) return;
  const int32_t height = box.y.size;
  ForEachTap<Weight>(
      plan, grid, box.z, i / plan.bins_y, PlanesOf(clip, height),
      [&](int32_t z, Weight wz) {
        const int32_t first = z * height;
        const Range rows =
            Range{clip.begin - first, clip.end - first}.Clip({0, height});
        ForEachTap<Weight>(
            plan, grid, box.y, i % plan.bins_y, rows,
            [&](int32_t y, Weight wy) { visit(first + y, wz * wy); });
      });
}

// Calls visit(y, x, weight, code) for the cells of a bin that lie in `clip`:
// the definition of every op, which the fast kernels only rearrange. A mean is
// the weighted sum of them all, plus any Extrapolation. A maximum is the
// greatest of the sums that share a code, and that code is its winner.
template <class Weight, class Visit>
TF_ROI_SHARED void ForEachCell(const Plan& plan, Grid grid, bool maximum,
                               const Box& box, int32_t i, int32_t j,
                               const Rect& clip, Visit visit,
                               bool volume = false) {
  const auto visit_sample = [&](Point y, Point x, Weight share, int32_t code) {
    ForEachCorner<Weight>(y, x, [&](int32_t row, int32_t column, Weight w) {
      if (clip.y.Contains(row) && clip.x.Contains(column)) {
        visit(row, column, w * share, code);
      }
    });
  };
  if (grid == Grid::kRotatedSamples) {
    if (box.y.samples == 0 || box.x.samples == 0) return;
    const Weight share = Weight{1} / box.y.samples / box.x.samples;
    rotated_grid::ForEachSample(plan, box, i, j, clip, [&](Point y, Point x) {
      visit_sample(y, x, share, kNoWinner);
    });
  } else if (!maximum) {
    ForEachRowTap<Weight>(
        plan, grid, volume, box, i, clip.y, [&](int32_t y, Weight wy) {
          ForEachTap<Weight>(
              plan, grid, box.x, j, clip.x,
              [&](int32_t x, Weight wx) { visit(y, x, wy * wx, kNoWinner); });
        });
  } else if (grid == Grid::kSamples) {
    sample_grid::ForEachCandidate(
        plan, box, i, j, clip.y,
        [&](Point y, Point x, int32_t code) { visit_sample(y, x, 1, code); });
  } else {
    cell_grid::ForEachCandidate(
        box, i, j, clip,
        [&](int32_t y, int32_t x, int32_t code) { visit(y, x, 1, code); });
  }
}

// Holds every cell that `bins` read along an upright axis.
TF_ROI_SHARED Range Footprint(const Plan& plan, Grid grid, const Axis& axis,
                              Range bins) {
  if (grid == Grid::kCells) return cell_grid::Footprint(axis, bins);
  if (axis.samples == 0) return {};
  if (grid == Grid::kAreas) return area_grid::Footprint(axis, bins);
  if (grid == Grid::kSamples) return sample_grid::Footprint(axis, bins);
  return point_grid::Footprint(plan.points, axis, bins);
}

// Holds every cell that a block of bins reads. In a volume, both are taken
// within one plane.
TF_ROI_SHARED Rect Footprint(const Plan& plan, Grid grid, const Box& box,
                             const Rect& bins) {
  if (grid != Grid::kRotatedSamples) {
    return {Footprint(plan, grid, box.y, bins.y),
            Footprint(plan, grid, box.x, bins.x)};
  }
  if (box.y.samples == 0 || box.x.samples == 0) return {};
  return rotated_grid::Footprint(box, bins);
}

// Footprint for rows of bins and of cells, which may span planes.
TF_ROI_SHARED Rect RowFootprint(const Plan& plan, const Box& box,
                                const Rect& bins) {
  if (!plan.is_volume) return Footprint(plan, plan.grid, box, bins);
  const Range deep = PlanesOf(bins.y, plan.bins_y);
  const int32_t first = deep.begin * plan.bins_y;
  const Range down = deep.size() == 1
                         ? Range{bins.y.begin - first, bins.y.end - first}
                         : Range{0, plan.bins_y};
  const Range planes = Footprint(plan, plan.grid, box.z, deep);
  const Rect cells = Footprint(plan, plan.grid, box, {down, bins.x});
  if (planes.empty() || cells.empty()) return {};
  return {{planes.begin * box.y.size + cells.y.begin,
           (planes.end - 1) * box.y.size + cells.y.end},
          cells.x};
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_BINS_H_
