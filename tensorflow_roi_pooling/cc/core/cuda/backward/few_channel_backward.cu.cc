// The gradient of an upright, sampled mean to maps with few channels.
//
// A block is one warp, which keeps a few channels of a 16 x 16 tile in shared
// memory. A lane takes a short run of samples down one column, and adds up
// those that lie between the same four cells. Lanes that have the same four
// then add up their sums, in a fixed order, and one of them adds the totals to
// the tile. So a sample costs about the same wherever it lies.
//
// In a volume a box has such runs for each bin in depth that reads the plane.

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/cuda/backward/item_lister.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/write_tile.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kSide = 16;
// One sample a bin needs fewer registers, and shorter runs fewer still. The
// gradient of image_crops takes 102 microseconds so, and else 110.
template <bool kOneSample>
constexpr int kRunSamples = kOneSample ? 3 : 4;
template <class T, bool kOneSample>
constexpr int kWarpsPerProcessor = kOneSample && sizeof(T) <= 4 ? 32 : 20;
// The blocks that a multiprocessor can hold. ptxas ignores a launch bound that
// asks for more.
constexpr int kMostBlocks = TF_ROI_ARCH == 750 || TF_ROI_ARCH == 860 ||
                                    TF_ROI_ARCH == 870 || TF_ROI_ARCH == 880
                                ? 16
                            : TF_ROI_ARCH == 890 || TF_ROI_ARCH >= 1100 ? 24
                                                                        : 32;

// Along one axis, each bin over the tile has `per_bin` places for the samples
// in its window.
struct SampledAxis : AxisOverTile {
  uint32_t per_bin, places;

  TF_ROI_DEVICE static SampledAxis Of(const Plan& plan, const Axis& axis,
                                      Range bins, Range cells) {
    uint32_t per_bin = 0;
    if (!sample_grid::NeedsWindow(plan, axis)) {
      per_bin = axis.samples;
    } else {
      TF_ROI_NO_UNROLL
      for (int32_t bin = bins.begin; bin < bins.end; ++bin)
        per_bin = Max<uint32_t>(
            per_bin, sample_grid::Window(plan, axis, bin, cells).size());
    }
    return {AxisOverTile::Of(axis, bins), per_bin, per_bin * bins.size()};
  }

  // Finds the bin and the sample at a place. The sample's cell counts from the
  // one before the tile, and is outside if the sample misses the tile.
  template <class F, bool kOneSample>
  TF_ROI_DEVICE Point Find(const Plan& plan, int32_t size, Range cells,
                           uint32_t place, int32_t* bin) const {
    const Axis whole = {start, bin_size, kOneSample ? 1.0f : samples, size};
    const uint32_t steps = kOneSample ? place : place / per_bin;
    *bin = first_bin + steps;
    const Range window = kOneSample
                             ? Range{0, 1}
                             : sample_grid::Window(plan, whole, *bin, cells);
    const int32_t sample =
        window.begin + (kOneSample ? 0 : place - steps * per_bin);
    const Point point = LocateSample(plan, F::grid(plan), whole, *bin, sample);
    const int32_t cell = point.cell - cells.begin + 1;
    return {place < places && sample < window.end && point.inside() &&
                    uint32_t(cell) <= kSide
                ? cell
                : -1,
            point.fraction, point.on_map};
  }
};

struct FlatOverlap {
  SampledAxis y, x;
  int32_t row;
  float share;  // Of its bin, that a sample has.
};
struct VolumeOverlap : FlatOverlap {
  DepthOverTile z;
};
template <class F>
using Overlap = std::conditional_t<F::kVolume, VolumeOverlap, FlatOverlap>;

// The lanes whose key, of at most 9 bits, equals this lane's.
TF_ROI_DEVICE uint32_t LanesWithKey(uint32_t key) {
#if TF_ROI_ARCH >= 700
  return __match_any_sync(kAllLanes, key);
#else
  uint32_t lanes = kAllLanes;
  TF_ROI_UNROLL(bit, 9) {
    const uint32_t set = __ballot_sync(kAllLanes, key >> bit & 1);
    lanes &= key >> bit & 1 ? set : ~set;
  }
  return lanes;
#endif
}

// The sums of N channels. An odd N spreads neighbouring cells over the banks.
template <class Sum, int N>
class SharedTile {
 public:
  struct Cell {
    Sum words[N];
  };
  static constexpr int kBytes = kSide * kSide * sizeof(Cell);

  TF_ROI_DEVICE explicit SharedTile(void* shared)
      : cells_(static_cast<Cell*>(shared)) {
    TF_ROI_UNROLL(n, kSide * kSide / kWarp)
      cells_[n * kWarp + threadIdx.x] = {};
    __syncwarp();
  }

  // The whole warp calls this. A lane that `has_sums` adds them to the cell
  // before row y and to row y itself, spread over x.
  TF_ROI_DEVICE void Add(bool has_sums, int32_t y, Point x,
                         const Sum (&rows)[2][N]) const {
    Sum corners[4][N];
    TF_ROI_UNROLL(row, 2)
      TF_ROI_UNROLL(c, N) {
        corners[2 * row][c] = (Sum{x.on_map} - x.fraction) * rows[row][c];
        corners[2 * row + 1][c] =
            x.fraction != 0 ? x.fraction * rows[row][c] : 0;
      }
    constexpr uint32_t kNoKey = (kSide + 1) * (kSide + 1);
    const uint32_t peers =
        LanesWithKey(has_sums ? y * (kSide + 1) + x.cell : kNoKey);
    // Each step doubles the number of later peers that a lane has added.
    int32_t next = has_sums ? __ffs(peers & ~1u << threadIdx.x) - 1 : -1;
    TF_ROI_NO_UNROLL
    while (__any_sync(kAllLanes, next >= 0)) {
      TF_ROI_UNROLL(k, 4)
        TF_ROI_UNROLL(c, N) {
          const Sum later = __shfl_sync(kAllLanes, corners[k][c], next);
          if (next >= 0) corners[k][c] += later;
        }
      const int32_t after = __shfl_sync(kAllLanes, next, next);
      if (next >= 0) next = after;
    }
    const bool adds = has_sums && __ffs(peers) - 1 == threadIdx.x;
    TF_ROI_UNROLL(k, 4) {
      const uint32_t row = y - 1 + k / 2, column = x.cell - 1 + k % 2;
      if (adds && row < kSide && column < kSide) {
        Cell cell = cells_[row * kSide + column];
        TF_ROI_UNROLL(c, N) cell.words[c] += corners[k][c];
        cells_[row * kSide + column] = cell;
      }
      __syncwarp();
    }
  }

  template <class To>
  TF_ROI_DEVICE void Store(const Rect& tile, int32_t channels,
                           const To& destination) const {
    TF_ROI_NO_UNROLL
    for (uint32_t n = threadIdx.x; n < kSide * N; n += kWarp) {
      const int32_t x = n / N, c = n % N;
      if (x >= tile.x.size() || c >= channels) continue;
      auto* to = destination.At(0, x, c);
#pragma unroll 4
      for (int32_t y = 0; y < tile.y.size(); ++y, to += destination.row_step)
        StoreSums<1>(cells_[y * kSide + x].words + c, to);
    }
  }

 private:
  Cell* const cells_;
};

// The whole warp calls this. A lane that `has_run` adds that run of samples.
template <class T, int N, class F, bool kOneSample>
TF_ROI_DEVICE void AddRuns(const Job& job, const Tile& tile, Slice slice,
                           bool has_run, const Overlap<F>& overlap,
                           uint32_t run, const SharedTile<SumOf<T>, N>& sums) {
  using Sum = SumOf<T>;
  constexpr int kRun = kRunSamples<kOneSample>;
  const Plan& plan = job.plan;
  int32_t i, j, first_row = 0;
  Sum deep = 1;
  if constexpr (F::kVolume) {
    const int32_t k = overlap.z.first_bin + run % overlap.z.bins;
    run /= overlap.z.bins;
    first_row = k * plan.bins_y;
    deep = overlap.z.template Weight<Sum>(plan, tile, k);
    has_run &= deep != 0;
  }
  const Rect map = WholeMap(plan, tile);
  const Point x = overlap.x.template Find<F, kOneSample>(
      plan, map.x.end, tile.cells.x, run % overlap.x.places, &j);
  const T* const column = static_cast<const T*>(job.grad_output) +
                          plan.BinOffset(overlap.row, first_row, j) +
                          slice.first;
  Point ys[kRun];
  Pack<T, 1> gradients[kRun][N] = {};
  TF_ROI_UNROLL(k, kRun) {
    ys[k] = overlap.y.template Find<F, kOneSample>(
        plan, map.y.end, tile.cells.y, run / overlap.x.places * kRun + k, &i);
    if (!has_run || !x.inside()) ys[k].cell = -1;
    const T* const bin = column + int64_t{i * plan.bins_x} * plan.channels;
    TF_ROI_UNROLL(c, N) {
      if (ys[k].inside() && c < slice.count)
        gradients[k][c] = Pack<T, 1>::Load(bin + c);
    }
  }
  // A float64 gradient needs more digits than the overlap keeps.
  const Sum share =
      deep * (sizeof(Sum) == 4
                  ? overlap.share
                  : 1 / (Sum{overlap.y.samples} * overlap.x.samples));
  Sum rows[2][N] = {};
  TF_ROI_UNROLL(k, kRun) {
    const Point y = ys[k];
    TF_ROI_UNROLL(c, N) {
      rows[0][c] = Fma(share * (Sum{y.on_map} - y.fraction), gradients[k][c][0],
                       rows[0][c]);
      if (y.fraction != 0)
        rows[1][c] = Fma(share * y.fraction, gradients[k][c][0], rows[1][c]);
    }
    const bool ends = y.inside() && (k + 1 == kRun ||
                                     ys[Min(k + 1, kRun - 1)].cell != y.cell);
    if (!__any_sync(kAllLanes, ends)) continue;
    sums.Add(ends, y.cell, x, rows);
    TF_ROI_UNROLL(row, 2)
      TF_ROI_UNROLL(c, N) {
        if (ends) rows[row][c] = 0;
      }
  }
}

template <class T, int N, class F, bool kOneSample>
__global__ void __launch_bounds__(kWarp,
                                  (std::min(kWarpsPerProcessor<T, kOneSample>,
                                            kMostBlocks)))
    FewChannelKernel(const Job job, const Schedule schedule) {
  using Sums = SharedTile<SumOf<T>, N>;
  const Plan& plan = job.plan;
  extern __shared__ uint4 shared[];
  const Task& task = schedule.BlockTask(job.plan);
  if (task.pieces == 0) return;
  const Tile tile = task.tile;
  const Slice slice = {int32_t(task.slice) * N,
                       Min<int32_t>(plan.channels - task.slice * N, N)};
  const Sums sums(shared);
  const auto describe = [&](int32_t row, Overlap<F>* overlap) {
    const Box box = F::ReadBox(plan, row);
    const Rect bins = BinsOver<F>(plan, box, AllBins(plan), tile);
    const auto y = SampledAxis::Of(plan, box.y, bins.y, tile.cells.y);
    const auto x = SampledAxis::Of(plan, box.x, bins.x, tile.cells.x);
    *overlap = {y, x, row, 1 / y.samples / x.samples};
    uint32_t runs =
        CeilDiv<uint32_t>(y.places, kRunSamples<kOneSample>) * x.places;
    if constexpr (F::kVolume) {
      overlap->z = DepthOverTile::Of(plan, box.z, tile);
      runs *= overlap->z.bins;
    }
    return runs;
  };
  const ItemLister<Overlap<F>> lister(AddBytes(shared, Sums::kBytes), kWarp);
  const bool done = lister.ForEachRound(
      plan, schedule, task, describe, [&](int32_t count, auto item) {
        const auto [overlap, run] = item(Min<int32_t>(threadIdx.x, count - 1));
        AddRuns<T, N, F, kOneSample>(job, tile, slice, threadIdx.x < count,
                                     overlap, run, sums);
        __syncwarp();
      });
  if (!done) return;
  const TileWriter<T> writer(job, schedule, task, slice);
  writer.Write(
      [&](const auto& to) { sums.Store(tile.cells, slice.count, to); });
  writer.Finish();
}

template <class T, class F, bool kOneSample>
cudaError_t LaunchFewChannels(const Job& job) {
  constexpr int N = 3;  // Those of an image.
  TaskShape task = {kSide};
  task.slices = CeilDiv(job.plan.channels, N);
  task.slice_channels = N;
  task.threads = kWarp;
  task.shared_bytes =
      SharedTile<SumOf<T>, N>::kBytes + ItemLister<Overlap<F>>::Bytes(kWarp);
  task.threads_per_processor = kWarpsPerProcessor<T, kOneSample> * kWarp;
  task.unit = WorkUnit::kSample;
  task.least_piece_work = kLeastPieceSamples;
  return Schedule(job, task).Run(FewChannelKernel<T, N, F, kOneSample>, job);
}

}  // namespace

bool CanRunFewChannelBackward(const Job& job) {
  const Plan& plan = job.plan;
  // A warp counts the samples of 32 boxes in 31 bits. Adaptive samples lie over
  // half a cell apart, unless there is one to a bin.
  const auto places = [&](int64_t bins) {
    return plan.sampling_ratio > 0 ? bins * plan.sampling_ratio
                                   : bins + 3 * sample_grid::MostAcross(kSide);
  };
  return IsPlainSampledMean(plan) &&
         (plan.grid == Grid::kSamples || plan.sampling_ratio == 1) &&
         plan.bins_z * places(plan.bins_y) * places(plan.bins_x) <= 1 << 25;
}

cudaError_t FewChannelBackward(const Job& job) {
  const Plan& plan = job.plan;
  return ForDtype<__half, __nv_bfloat16>(job.plan.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    if (plan.is_volume) return LaunchFewChannels<T, VolumeForm, false>(job);
    if (plan.grid == Grid::kPoints)
      return LaunchFewChannels<T, Form<Grid::kPoints>, true>(job);
    return plan.sampling_ratio == 1
               ? LaunchFewChannels<T, Form<Grid::kSamples>, true>(job)
               : LaunchFewChannels<T, Form<Grid::kSamples>, false>(job);
  });
}

}  // namespace tf_roi::cuda
