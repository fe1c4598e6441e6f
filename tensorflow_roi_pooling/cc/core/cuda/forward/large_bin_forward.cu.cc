// The forward pass of roi_pooling and of upright means, for bins of hundreds of
// cells, which one thread would take too long over.
//
// A block is part of one row of a box's bins, for one slice of the channels: x
// runs over channels, y over bins, and z shares out the rows of cells in a bin.
// The first share then adds the others, in order. Blocks go slice by slice, so
// that L2 holds the cells that overlapping boxes share.

#include "tensorflow_roi_pooling/cc/core/cuda/forward/direct_bin.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/forward/running_max.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

constexpr int kMaxThreads = 256;
constexpr int kMostShares = 8;
constexpr int kLoads = 4;  // That a thread has in flight.
constexpr int kMaxWeightBytes = 32 << 10;

// The room in shared memory for a mean's weights, for one bin along each axis.
struct Capacity {
  int32_t rows, columns;  // Multiples of kLoads.
};

// One thread's bin, and its share of the cells.
template <class T, int N>
struct BinShare {
  Box box;
  int32_t i, j, channel;
  int64_t offset;  // In the output.
  bool active;
  Rect cells = {};  // Of the whole bin.
  Range rows = {};

  TF_ROI_DEVICE BinShare(const Plan& plan, Grid grid) {
    const uint32_t across = CeilDiv<uint32_t>(plan.bins_x, blockDim.y);
    const uint32_t line = blockIdx.x / across;
    const int32_t row = line / plan.bins_y;
    box = ReadBox(plan, grid, row);
    i = line % plan.bins_y;
    j = blockIdx.x % across * blockDim.y + threadIdx.y;
    channel = (blockIdx.y * blockDim.x + threadIdx.x) * N;
    offset = plan.BinOffset(row, i, j) + channel;
    active = j < plan.bins_x && channel < plan.channels;
    if (box.image >= 0)
      cells = Footprint(plan, grid, box, {{i, i + 1}, {j, j + 1}});
    if (active && !cells.empty()) {
      const int32_t begin = cells.y.begin + threadIdx.z * rows_per_share();
      rows = cells.y.Clip({begin, begin + rows_per_share()});
    }
  }

  TF_ROI_DEVICE int32_t rows_per_share() const {
    return CeilDiv<uint32_t>(cells.y.size(), blockDim.z);
  }

  // Calls take(y, x, loaded) for kLoads cells from (y, x) on, in row-major
  // order. A row that ends early repeats its last cell.
  template <class Take>
  TF_ROI_DEVICE void ForEachBatch(const Job& job, Take take) const {
    const Plan& plan = job.plan;
    const T* const image =
        Pinned(static_cast<const T*>(job.maps[box.map]) +
               plan.ImageOffset(box.map, box.image) + channel);
    const uint32_t cell_bytes = plan.channels * sizeof(T);
    TF_ROI_NO_UNROLL
    for (int32_t y = rows.begin; y < rows.end; ++y) {
      const T* const line =
          Pinned(AddBytes(image, y * box.x.size * cell_bytes));
      TF_ROI_NO_UNROLL
      for (int32_t x = cells.x.begin; x < cells.x.end; x += kLoads) {
        Pack<T, N> loaded[kLoads];
        TF_ROI_UNROLL(k, kLoads)
          loaded[k] = Pack<T, N>::Load(AddBytes(
              line,
              uint64_t(uint32_t(Min(x + k, cells.x.end - 1))) * cell_bytes));
        take(y, x, loaded);
      }
    }
  }

  // Every thread calls this. The first share of an active bin then has the
  // whole bin's `result`, and gets true.
  template <class Result>
  TF_ROI_DEVICE bool Merge(Result& result) const {
    __shared__ Result results[kMaxThreads];
    const uint32_t threads = blockDim.x * blockDim.y;
    Result* const first = results + threadIdx.y * blockDim.x + threadIdx.x;
    if (threadIdx.z > 0 && !rows.empty()) first[threadIdx.z * threads] = result;
    __syncthreads();
    if (threadIdx.z > 0 || !active) return false;
    TF_ROI_NO_UNROLL
    for (int32_t z = 1; !rows.empty() && z * rows.size() < cells.y.size(); ++z)
      result.Merge(first[z * threads]);
    return true;
  }
};

template <class T, int N, bool kCodes>
__global__ void __launch_bounds__(kMaxThreads)
    MaxKernel(const Job job, Capacity) {
  // 16-bit pairs have no room for the codes of a large map.
  using Best = std::conditional_t<kCodes, RunningMax<T, N, true, false>,
                                  RunningMax<T, N, false>>;
  const BinShare<T, N> bin(job.plan, Grid::kCells);
  const int32_t width = bin.box.x.size;
  Best best = Best::Of(Pack<T, N>::Filled(-INFINITY),
                       bin.rows.begin * width + bin.cells.x.begin);
  bin.ForEachBatch(job, [&](int32_t y, int32_t x, const Pack<T, N>* loaded) {
    TF_ROI_UNROLL(k, kLoads) best.Merge(Best::Of(loaded[k], y * width + x + k));
  });
  if (!bin.Merge(best)) return;
  (bin.rows.empty() ? Pack<T, N>::Filled(FillValue(bin.box)) : best.values())
      .Store(static_cast<T*>(job.output) + bin.offset);
  if constexpr (kCodes) {
    int32_t codes[N];
    TF_ROI_UNROLL(n, N) codes[n] = bin.rows.empty() ? kNoWinner : best.code(n);
    if (best.HasNan())
      DirectBin<T, N>(job, Grid::kCells, bin.box, bin.i, bin.j, bin.channel)
          .Maximum(codes);
    StoreWinners<N>(job.plan, WinnersAt(job, bin.offset), codes);
  }
}

template <class Sum, int N>
struct RunningSum {
  Sum sums[N];

  TF_ROI_DEVICE void Merge(const RunningSum& later) {
    TF_ROI_UNROLL(n, N) sums[n] += later.sums[n];
  }
};

template <class T, int N, Grid kGrid>
__global__ void __launch_bounds__(kMaxThreads)
    MeanKernel(const Job job, const Capacity capacity) {
  using Sum = SumOf<T>;
  const Plan& plan = job.plan;
  BinShare<T, N> bin(plan, kGrid);
  // A weight for each row of cells, then for each column of each bin.
  extern __shared__ uint4 shared[];
  Sum* const row_weights = reinterpret_cast<Sum*>(shared);
  Sum* const column_weights =
      row_weights + capacity.rows + threadIdx.y * capacity.columns;
  // Only a box far larger than its map has more.
  const bool fits = bin.cells.y.size() <= capacity.rows &&
                    bin.cells.x.size() <= capacity.columns;
  if (threadIdx.x == 0 && threadIdx.z < 2) {
    const bool is_y = threadIdx.z == 1;
    const Range cells = is_y ? bin.cells.y : bin.cells.x;
    Sum* const weights = is_y ? row_weights : column_weights;
    Axis axis = bin.box.x;
    if (is_y) axis = bin.box.y;
    if (!cells.empty() &&
        (is_y ? threadIdx.y == 0 && cells.size() <= capacity.rows : fits)) {
      TF_ROI_NO_UNROLL
      for (int32_t n = 0; n < cells.size(); n += kLoads)
        reinterpret_cast<Pack<Sum, kLoads>&>(weights[n]) = {};
      ForEachTap<Sum>(plan, kGrid, axis, is_y ? bin.i : bin.j, cells,
                      [&](int32_t cell, Sum weight) {
                        weights[cell - cells.begin] = weight;
                      });
    }
  }
  __syncthreads();
  if (!fits) bin.rows = {};
  RunningSum<Sum, N> total = {};
  bin.ForEachBatch(job, [&](int32_t y, int32_t x, const Pack<T, N>* loaded) {
    const Sum down = row_weights[y - bin.cells.y.begin];
    const auto across = reinterpret_cast<const Pack<Sum, kLoads>&>(
        column_weights[x - bin.cells.x.begin]);
    TF_ROI_UNROLL(k, kLoads) {
      const Sum weight = down * across[k];
      if (weight == 0) continue;
      TF_ROI_UNROLL(n, N)
        total.sums[n] = Fma(weight, loaded[k][n], total.sums[n]);
    }
  });
  if (!bin.Merge(total)) return;
  using Output = Pack<OutputOf<T>, N>;
  (bin.box.image < 0 ? Output::Filled(FillValue(bin.box))
   : fits
       ? Output::Of(total.sums)
       : DirectBin<T, N>(job, kGrid, bin.box, bin.i, bin.j, bin.channel).Mean())
      .Store(static_cast<OutputOf<T>*>(job.output) + bin.offset);
}

// Room for the bins of a box twice as large as the largest map.
int32_t CellsInBin(const Plan& plan, const int32_t* sizes, int32_t bins,
                   int32_t limit) {
  int32_t size = 1;
  for (int32_t map = 0; map < plan.num_maps; ++map)
    size = Max(size, sizes[map]);
  return Min(CeilDiv(Min(size, 2 * size / bins + 3), kLoads), limit / kLoads) *
         kLoads;
}

}  // namespace

bool CanRunLargeBinForward(const Job& job) {
  const Plan& plan = job.plan;
  return job.plan.pass == TF_ROI_FORWARD && !plan.position_sensitive &&
         !plan.is_volume &&
         (plan.maximum
              ? plan.grid == Grid::kCells && !plan.has_bytes()
              : plan.grid == Grid::kSamples || plan.grid == Grid::kAreas) &&
         HasSmallImages(job) && plan.channels <= kMaxGridY &&
         int64_t{plan.num_boxes} * plan.bins() <= kMaxGridX;
}

cudaError_t LargeBinForward(const Job& job) {
  const Plan& plan = job.plan;
  return ForMapPack(job, AllowsWidePacks(job), [&](auto pack) {
    using T = typename decltype(pack)::type;
    constexpr int N = pack.size;
    const int32_t packs = plan.channels / N;
    const int32_t threads = N > 1 ? kMaxThreads : kMaxThreads / 2;
    // A mean needs two shares, for the two axes' weights.
    const int32_t lanes =
        EvenPart(packs, plan.bins_x <= 4 || N == 1 ? kWarp : kWarp / 2);
    const int32_t columns =
        EvenPart(plan.bins_x, Min(threads / 2 / lanes, kWarp));
    const int32_t shares = Min(threads / (lanes * columns), kMostShares);
    Shape shape;
    shape.block = dim3(lanes, columns, shares);
    shape.grid =
        dim3(plan.num_boxes * plan.bins_y * CeilDiv(plan.bins_x, columns),
             CeilDiv(packs, lanes));
    if (plan.maximum) {
      using Float = OutputOf<T>;  // T, as bytes take no maximum here.
      return Launch(job.output_winners ? MaxKernel<Float, N, true>
                                       : MaxKernel<Float, N, false>,
                    shape, job, Capacity{});
    }
    constexpr int32_t kWeightsPerAxis = kMaxWeightBytes / 2 / sizeof(SumOf<T>);
    const Capacity capacity = {
        CellsInBin(plan, plan.heights, plan.bins_y, kWeightsPerAxis),
        CellsInBin(plan, plan.widths, plan.bins_x, kWeightsPerAxis / columns)};
    shape.shared_bytes =
        (capacity.rows + columns * capacity.columns) * sizeof(SumOf<T>);
    return Launch(plan.grid == Grid::kAreas ? MeanKernel<T, N, Grid::kAreas>
                                            : MeanKernel<T, N, Grid::kSamples>,
                  shape, job, capacity);
  });
}

}  // namespace tf_roi::cuda
