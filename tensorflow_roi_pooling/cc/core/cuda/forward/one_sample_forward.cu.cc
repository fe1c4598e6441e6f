// The forward pass of an upright mean of one sample a bin.
//
// A warp takes up to 32 rows of one box's bins, and 32 neighbouring packs of
// each: lanes span columns and channels together, so that stores are whole
// lines however few the channels. A lane places its own column's sample. It
// also places one row's, which it passes to the others.
//
// Wide packs go slice by slice, so that L2 holds the cells that overlapping
// boxes share.

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kRowsAtOnce = 4;  // Whose loads are in flight together.

// The warps of a box, in one slice of the channels.
struct Patches {
  uint32_t across, down;
  int32_t rows;    // Of bins in one.
  uint32_t packs;  // In a slice.
};

// The two cells that a sample lies between along one axis, as offsets in bytes.
// One that has no weight is replaced by one that is safe to read.
struct Neighbours {
  uint32_t near, far;
  // The weight of `far` or, if the two are one cell, the share on the map.
  float weight;

  TF_ROI_DEVICE static Neighbours Of(const Plan& plan, Grid grid, Axis axis,
                                     int32_t bin, uint32_t step_bytes) {
    axis.samples = 1;
    const Point point = LocateSample(plan, grid, axis, bin, 0);
    if (!point.inside()) return {0, 0, 0};
    const uint32_t near = point.cell * step_bytes;
    if (point.fraction == 0) return {near, near, point.on_map};
    return {near, near + step_bytes, point.fraction};
  }

  TF_ROI_DEVICE Neighbours OfLane(int32_t lane) const {
    return {__shfl_sync(kAllLanes, near, lane),
            __shfl_sync(kAllLanes, far, lane),
            __shfl_sync(kAllLanes, weight, lane)};
  }

  TF_ROI_DEVICE float on_map() const { return near == far ? weight : 1; }

  template <class Sum>
  TF_ROI_DEVICE Sum Blend(Sum at_near, Sum at_far) const {
    return near == far ? at_near
                       : Fma(weight, at_far, (Sum{1} - weight) * at_near);
  }
};

template <class T, int N, Grid kGrid>
__global__ void __launch_bounds__(kWarps* kWarp)
    OneSampleKernel(const Job job, const Patches patches) {
  using Sum = SumOf<T>;
  using Output = Pack<OutputOf<T>, N>;
  const Plan& plan = job.plan;
  const uint32_t warp = blockIdx.x * kWarps + threadIdx.y;
  const uint32_t line = warp / patches.across;
  const int32_t row = line / patches.down;
  if (row >= plan.num_boxes) return;
  const int32_t top = line % patches.down * patches.rows;
  const int32_t rows = Min(patches.rows, plan.bins_y - top);
  const uint32_t elements = plan.bins_x * plan.channels;
  // A lane past the end repeats the last.
  const uint32_t pack = Min(warp % patches.across * kWarp + threadIdx.x,
                            plan.bins_x * patches.packs - 1);
  const uint32_t j = pack / patches.packs;
  const uint32_t c =
      Min<uint32_t>((blockIdx.y * patches.packs + pack % patches.packs) * N,
                    plan.channels - N);
  auto* output =
      static_cast<OutputOf<T>*>(job.output) + plan.BinOffset(row, top, j) + c;

  const Box box = ReadBox(plan, kGrid, row);
  if (box.image < 0 || box.y.samples == 0 || box.x.samples == 0) {
    TF_ROI_NO_UNROLL
    for (int32_t i = 0; i < rows; ++i, output += elements)
      Output::Filled(EmptyValue(plan, box)).Store(output);
    return;
  }
  const uint32_t cell_bytes = plan.channels * sizeof(T);
  const Neighbours x = Neighbours::Of(plan, kGrid, box.x, j, cell_bytes);
  const Neighbours own_y = Neighbours::Of(
      plan, kGrid, box.y, top + Min<int32_t>(threadIdx.x, rows - 1),
      RowCells(plan, kGrid, box) * cell_bytes);
  const T* const image = static_cast<const T*>(job.maps[box.map]) +
                         plan.ImageOffset(box.map, box.image) + c;
  const T* const left = Pinned(AddBytes(image, x.near));
  const T* const right = Pinned(AddBytes(image, x.far));
  TF_ROI_NO_UNROLL
  for (int32_t first = 0; first < rows; first += kRowsAtOnce) {
    Neighbours ys[kRowsAtOnce];
    Pack<T, N> cells[kRowsAtOnce][4];
    TF_ROI_UNROLL(k, kRowsAtOnce) {
      ys[k] = own_y.OfLane(first + k);
      TF_ROI_UNROLL(corner, 4)
        cells[k][corner] = Pack<T, N>::LoadNow(AddBytes(
            corner % 2 ? right : left, corner / 2 ? ys[k].far : ys[k].near));
    }
    __syncwarp();
    TF_ROI_UNROLL(k, kRowsAtOnce) {
      const float share_y = ys[k].on_map(), share_x = x.on_map();
      Sum values[N];
      TF_ROI_UNROLL(n, N) {
        values[n] = ys[k].Blend(x.Blend(cells[k][0][n], cells[k][1][n]),
                                x.Blend(cells[k][2][n], cells[k][3][n]));
        if (kGrid == Grid::kPoints) values[n] *= Sum{share_y} * share_x;
        if (share_y == 0 || share_x == 0) values[n] = 0;
      }
      if (kGrid == Grid::kPoints && point_grid::Extrapolates(plan)) {
        TF_ROI_UNROLL(n, N)
          values[n] += point_grid::Extrapolation<Sum>(plan, share_y, share_x);
      }
      if (first + k < rows) Output::Of(values).Store(output);
      output += elements;
    }
  }
}

template <class T, int N, Grid kGrid>
cudaError_t LaunchOneSample(const Job& job) {
  const Plan& plan = job.plan;
  Patches patches;
  patches.packs = N == 1 ? plan.channels
                         : EvenPart(plan.channels / N, kOneSampleSlicePacks);
  patches.across = CeilDiv<uint32_t>(plan.bins_x * patches.packs, kWarp);
  const uint32_t slices = CeilDiv<uint32_t>(plan.channels / N, patches.packs);
  const int64_t lines = int64_t{plan.num_boxes} * patches.across;
  // A warp takes more rows, and so reads its box less often, once the GPU is
  // full.
  const int32_t most_rows = Min<int64_t>(
      CeilDiv<int64_t>(lines * slices * plan.bins_y,
                       job.gpu.processors * kOneSampleWarpsPerProcessor),
      kWarp);
  patches.rows =
      CeilDiv(EvenPart(plan.bins_y, most_rows), kRowsAtOnce) * kRowsAtOnce;
  patches.down = CeilDiv(plan.bins_y, patches.rows);
  return Launch(OneSampleKernel<T, N, kGrid>,
                {dim3(CeilDiv<int64_t>(lines * patches.down, kWarps), slices),
                 dim3(kWarp, kWarps)},
                job, patches);
}

}  // namespace

bool CanRunOneSampleForward(const Job& job) {
  const Plan& plan = job.plan;
  return IsPlainSampledMean(plan) && !plan.is_volume &&
         plan.sampling_ratio == 1 && HasSmallImages(job) &&
         plan.BinOffset(0, 1, 0) <= INT32_MAX &&
         CeilDiv<int64_t>(plan.BinOffset(0, 1, 0), kWarp) * plan.bins_y *
                 plan.num_boxes <=
             kMaxGridX;
}

cudaError_t OneSampleForward(const Job& job) {
  const bool wide = AllowsWidePacks(job) && job.plan.channels <= kMaxGridY;
  return ForMapPack(job, wide, [&](auto pack) {
    using T = typename decltype(pack)::type;
    constexpr int N = pack.size;
    return job.plan.grid == Grid::kPoints
               ? LaunchOneSample<T, N, Grid::kPoints>(job)
               : LaunchOneSample<T, N, Grid::kSamples>(job);
  });
}

}  // namespace tf_roi::cuda
