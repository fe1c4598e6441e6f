// The forward pass of the upright means: average-mode align, on one map or a
// pyramid, the crops, precise pooling, and the position-sensitive ops.
//
// A block is a patch of one box's bins, for one slice of the channels: x runs
// over channels and y over the patch's columns. Its first warp lists each
// axis's taps in shared memory. Then a thread walks down its column of bins.
// Blocks go slice by slice, so that L2 holds the cells that overlapping boxes
// share.
//
// In a volume a patch lies in one plane of the output. A column then has taps
// in every plane that it reads, and the walk is the same.
//
// A small call lasts as long as its tallest box. There each patch has a second
// block, which takes the lower half if the box is tall.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/forward/direct_bin.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/forward/mean_walk.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kMaxThreads = 256;
constexpr int kBlocksPerProcessor = 4;

// This block's part of a patch's rows. Second blocks have z = 1.
TF_ROI_DEVICE Range ShareRows(const Box& box, Range rows) {
  constexpr float kTallBin = 1.5f;
  const bool split = gridDim.z > 1 && box.y.bin_size > kTallBin;
  const int32_t middle = split ? rows.end - rows.size() / 2 : rows.end;
  return blockIdx.z == 0 ? Range{rows.begin, middle} : Range{middle, rows.end};
}

// The first blocks each start to fetch `prefetch_bytes` of the map into L2.
TF_ROI_DEVICE void PrefetchMap(const Job& job, const Patches& patches,
                               uint32_t thread) {
  const uint64_t first =
      (uint64_t{blockIdx.y} * gridDim.x + blockIdx.x) * patches.prefetch_bytes;
  const uint64_t end =
      Min<uint64_t>(first + patches.prefetch_bytes, patches.map_bytes);
  TF_ROI_NO_UNROLL
  for (uint64_t byte = first + thread * kCacheLineBytes; byte < end;
       byte += (blockDim.x * blockDim.y - kWarp) * kCacheLineBytes) {
    Prefetch(AddBytes(job.maps[0], byte));
  }
}

// Starts to fetch the cells under a block's bins into L2, if it reads most.
template <class T, int N>
TF_ROI_DEVICE void PrefetchCells(const Job& job, Grid grid, int32_t row,
                                 Rect bins, uint32_t thread) {
  const Plan& plan = job.plan;
  const Box box = ReadBox(plan, grid, row);
  if (box.image < 0 ||
      box.y.bin_size * box.x.bin_size > 8 * box.y.samples * box.x.samples)
    return;
  bins.y = ShareRows(box, bins.y);
  const Rect cells = Footprint(plan, grid, box, bins);
  if (bins.empty() || cells.empty()) return;
  const int32_t channel = blockIdx.y * blockDim.x * N;
  const int32_t channels =
      Min<int32_t>(blockDim.x * N, plan.channels - channel);
  const int64_t first = plan.ImageOffset(box.map, box.image) + channel;
  TF_ROI_NO_UNROLL
  for (uint32_t n = thread; n < cells.y.size() * cells.x.size();
       n += blockDim.x * blockDim.y - kWarp) {
    const int32_t y = cells.y.begin + n / cells.x.size(),
                  x = cells.x.begin + n % cells.x.size();
    PrefetchElements<T>(
        job.maps[box.map],
        first + (y * RowCells(plan, grid, box) + x) * plan.channels, channels);
  }
}

template <class T, int N, class F>
__global__ void __launch_bounds__(kMaxThreads, kBlocksPerProcessor)
    MeanKernel(const Job job, const Patches patches) {
  const Plan& plan = job.plan;
  __shared__ Tables<SumOf<T>> tables;
  int32_t row = blockIdx.x, k = 0, top = 0, left = 0;
  if (patches.per_box > 1) {
    uint32_t patch = blockIdx.x % patches.per_box;
    if (F::kVolume) {
      k = patch / patches.per_plane;
      patch %= patches.per_plane;
    }
    row = blockIdx.x / patches.per_box;
    top = patch / patches.across * patches.rows;
    left = patch % patches.across * patches.columns;
  }
  const int32_t columns = Min(patches.columns, plan.bins_x - left);

  // Only position-sensitive pooling has cells, and it has no wide packs.
  const Grid grid = N == 1 && std::is_same_v<F, Form<Grid::kSamples>> &&
                            plan.grid == Grid::kCells
                        ? Grid::kCells
                        : F::grid(plan);
  bool direct = false;
  const uint32_t lane = threadIdx.y * blockDim.x + threadIdx.x;
  if (lane < kWarp) {
    const Box box = ReadBox(plan, grid, row, F::kVolume);
    const Range rows =
        ShareRows(box, {top, Min(top + patches.rows, plan.bins_y)});
    if (lane == 0) {
      tables.box = box;
      tables.rows = rows;
    }
    const bool is_x = lane >= kPatchSide;
    const int32_t bin = lane % kPatchSide;
    int32_t count = 0;
    if (box.image < 0) {
      direct = true;
    } else if (!rows.empty() && bin < (is_x ? columns : rows.size())) {
      const int32_t capacity =
          is_x ? patches.taps_per_column : patches.taps_per_row;
      Axis axis = box.y;
      if (is_x) axis = box.x;
      const int32_t place = bin + (is_x ? left : rows.begin);
      count =
          ListTaps(plan, grid, axis, place,
                   sizeof(T) * (is_x ? plan.FirstChannel(0, left + bin)
                                     : plan.FirstChannel(rows.begin + bin, 0)),
                   (is_x ? 1 : RowCells(plan, grid, box)) * plan.channels *
                       uint32_t{sizeof(T)},
                   tables.taps[is_x] + bin * capacity, capacity);
      if (F::kVolume && is_x) {
        count = RepeatInDepth(plan, grid, box.z, k,
                              plan.PlaneOffset(0, 1) * sizeof(T),
                              tables.taps[1] + bin * capacity, count, capacity);
      }
      tables.counts[is_x][bin] = count;
      // The walk adds only cells, and so no extrapolation value.
      direct = count > capacity ||
               (grid == Grid::kPoints && point_grid::Extrapolates(plan) &&
                (point_grid::ShareOnMap(plan, axis, place) != 1 ||
                 (F::kVolume && point_grid::ShareOnMap(plan, box.z, k) != 1)));
    }
    const int32_t loads = 2 + __any_sync(kAllLanes, is_x && count > 2) +
                          __any_sync(kAllLanes, is_x && count > 3);
    if (lane == 0) tables.loads = loads;
  } else if (patches.prefetch_bytes > 0 && blockIdx.z == 0) {
    PrefetchMap(job, patches, lane - kWarp);
  } else if (N > 1 && !F::kVolume && patches.prefetch_cells) {
    PrefetchCells<T, N>(
        job, grid, row,
        {{top, Min(top + patches.rows, plan.bins_y)}, {left, left + columns}},
        lane - kWarp);
  }
  direct = __syncthreads_or(direct);
  const Range rows = tables.rows;
  if (threadIdx.y >= columns || rows.empty()) return;

  const Box& box = tables.box;
  const int32_t j = left + threadIdx.y;
  const int32_t c = (blockIdx.y * blockDim.x + threadIdx.x) * N;
  if (c >= plan.output_channels) return;
  const int64_t stride = plan.BinOffset(0, 1, 0);
  auto* output = static_cast<OutputOf<T>*>(job.output) +
                 plan.BinOffset(row, k * plan.bins_y + rows.begin, j) + c;
  if (!direct) {
    const T* cells = static_cast<const T*>(job.maps[box.map]) +
                     plan.ImageOffset(box.map, box.image) +
                     c * plan.channel_step();
    const char* bytes = reinterpret_cast<const char*>(cells);
    if (tables.loads == 2) {
      WalkColumn<T, N, 2>(tables, patches, rows.size(), bytes, output, stride);
    } else if (tables.loads == 3) {
      WalkColumn<T, N, 3>(tables, patches, rows.size(), bytes, output, stride);
    } else {
      WalkColumn<T, N, kTapsAtOnce>(tables, patches, rows.size(), bytes, output,
                                    stride);
    }
    return;
  }
  TF_ROI_NO_UNROLL
  for (int32_t i = rows.begin; i < rows.end; ++i, output += stride) {
    (box.image < 0 ? Pack<OutputOf<T>, N>::Filled(FillValue(box))
                   : DirectBin<T, N, F::kVolume>(job, grid, box,
                                                 k * plan.bins_y + i, j, c)
                         .Mean())
        .Store(output);
  }
}

// A long walk reuses rows, but a small problem needs more threads than it has
// columns. Position-sensitive bins share no rows.
int32_t RowsPerPatch(const Job& job, int32_t packs, int32_t most) {
  const Plan& plan = job.plan;
  if (plan.position_sensitive) return 1;
  const int64_t rows =
      CeilDiv<int64_t>(int64_t{plan.num_boxes} * plan.bins() * packs,
                       job.gpu.processors * kMeanThreadsPerProcessor);
  return EvenPart(plan.bins_y, Min<int64_t>(rows, most));
}

// A volume's column has the taps of two axes multiplied. Fewer columns leave
// room for those of a box that covers the map, but a block keeps two warps.
int32_t ColumnsPerPatch(const Plan& plan, int32_t packs) {
  if (!plan.is_volume) return EvenPart(plan.bins_x, kPatchSide);
  const auto taps = [&](int32_t cells, int32_t bins) -> int64_t {
    return plan.sampling_ratio > 0 ? 2 * plan.sampling_ratio
                                   : CeilDiv(cells, bins) + 2;
  };
  const int32_t fitting = kTaps / (taps(plan.depth, plan.bins_z) *
                                   taps(plan.widths[0], plan.bins_x));
  const int32_t least = CeilDiv(2 * kWarp, Min(packs, kMeanLargeMapLanes));
  return EvenPart(plan.bins_x, Min(Max(fitting, least), kPatchSide));
}

}  // namespace

bool CanRunMeanForward(const Job& job) {
  const Plan& plan = job.plan;
  return plan.grid != Grid::kRotatedSamples && !plan.maximum &&
         HasSmallImages(job) && plan.output_channels <= kMaxGridY &&
         int64_t{plan.num_boxes} * plan.bin_rows() *
                 CeilDiv(plan.bins_x, kPatchSide) <=
             kMaxGridX;
}

cudaError_t MeanForward(const Job& job) {
  const Plan& plan = job.plan;
  return ForMapPack(job, AllowsWidePacks(job), [&](auto pack) {
    using T = typename decltype(pack)::type;
    constexpr int N = pack.size;
    const int32_t packs = plan.output_channels / N;
    Patches patches = {};
    patches.columns = ColumnsPerPatch(plan, packs);
    const int64_t bytes = plan.ImageOffset(0, plan.batch) * sizeof(T);
    const int32_t most_lanes =
        N > 1 && bytes > kMeanSmallMapBytes ? kMeanLargeMapLanes : kWarp;
    // At least a warp, for the tables.
    const int32_t lanes = std::max(
        EvenPart(packs, std::min(most_lanes, kMaxThreads / patches.columns)),
        CeilDiv(kWarp, patches.columns));
    // With many bins to a box, a patch lies on few cells and reads them all.
    patches.prefetch_cells = N > 1 && bytes > kMeanSmallMapBytes &&
                             plan.sampling_ratio > 0 && !plan.is_volume &&
                             plan.bins() >= kMeanPrefetchLeastBins;
    patches.rows = RowsPerPatch(
        job, packs,
        patches.prefetch_cells ? kMeanPrefetchMostRows : kPatchSide);
    patches.across = CeilDiv(plan.bins_x, patches.columns);
    patches.per_plane = patches.across * CeilDiv(plan.bins_y, patches.rows);
    patches.per_box = patches.per_plane * plan.bins_z;
    patches.taps_per_row = kTaps / kTapsAtOnce / patches.rows * kTapsAtOnce;
    patches.taps_per_column =
        kTaps / kTapsAtOnce / patches.columns * kTapsAtOnce;
    Shape shape;
    shape.block = dim3(lanes, patches.columns);
    shape.grid = dim3(plan.num_boxes * patches.per_box, CeilDiv(packs, lanes));
    const int64_t blocks = int64_t{shape.grid.x} * shape.grid.y;
    const int64_t blocks_at_once =
        job.gpu.processors *
        (kBlocksPerProcessor * kMaxThreads / (lanes * patches.columns));
    if (patches.rows >= 4 && blocks <= kMeanSplitMostWaves * blocks_at_once)
      shape.grid.z = 2;
    // A small map, of which the boxes read much, is fetched during the set-up.
    if (bytes <= std::min<int64_t>(kMeanSmallMapBytes, plan.outputs() * 64)) {
      const int64_t lines = CeilDiv<int64_t>(bytes, kCacheLineBytes);
      patches.map_bytes = bytes;
      patches.prefetch_bytes =
          CeilDiv(lines, std::min(blocks, blocks_at_once)) * kCacheLineBytes;
    }
    return ForUprightForm(plan, [&](auto form) {
      return Launch(MeanKernel<T, N, decltype(form)>, shape, job, patches);
    });
  });
}

}  // namespace tf_roi::cuda
