// The gradient of a mean to 16-bit maps, on tensor cores.
//
// A tile's gradient is a matrix product: [channels, bins] of the upstream
// gradient times [bins, cells] of weights. A block owns a tile and lists its
// bins. Each warp has 64 of the channels, multiplies 16 bins at a time,
// and keeps float32 sums in registers. A weight is split into 16-bit parts that
// add up to it, so the result is as precise as that of gather_backward.
//
// Where tiles have few bins, a block is one warp, which lists them once and
// takes several runs of channels in turn.

#include "tensorflow_roi_pooling/cc/core/cuda/backward/bin_list.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/rules.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/write_tile.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/kernels.cu.h"

namespace tf_roi::cuda {
namespace {

// Ampere brought the instruction, which is mma.m16n8k16.
constexpr int kLeastArchitecture = 80;
constexpr int kBins = 16;
constexpr int kPack = kWide<__half>;
constexpr int kWarpChannels = 8 * kPack;
constexpr int kMaxWarps = 4;
constexpr int kBlocksPerProcessor = 5;

struct ProductShape {
  int32_t listers, capacity;
  int32_t passes;  // The runs of channels that a warp takes in turn.
};

// sums += a * b, over a warp.
template <class T>
TF_ROI_DEVICE void MultiplyAdd(const uint32_t (&a)[4], const uint32_t (&b)[2],
                               float (&sums)[4]) {
#define TF_ROI_MMA(type)                                                    \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "        \
               "{%0, %1, %2, %3};"                                          \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]),     \
                 "r"(b[1]))
  if constexpr (TF_ROI_ARCH < 10 * kLeastArchitecture) {
    __trap();
  } else if constexpr (std::is_same_v<T, __half>) {
    TF_ROI_MMA("f16");
  } else {
    TF_ROI_MMA("bf16");
  }
#undef TF_ROI_MMA
}

// One thread's part of a warp's product. The instruction sees the warp as eight
// groups of four members. A thread has pack `group` of the warp's channels. It
// loads that for every fourth bin, and sums it for cells 2 * member and the
// next, in each half of the tile.
template <class T, class Rule>
class Product {
 public:
  TF_ROI_DEVICE Product(const Job& job, int32_t first_channel)
      : job_(job), channel_(first_channel + group() * kPack) {}

  // Every thread of the warp calls this.
  TF_ROI_DEVICE void Add(const BinList<Rule>& list, int32_t entries) {
    TF_ROI_NO_UNROLL
    for (int32_t entry = 0; entry < entries; entry += kBins) {
      AddBins(list, {entry, Min(entry + kBins, entries)});
    }
  }

  // `first_channel` is that of the block's slice.
  template <class To>
  TF_ROI_DEVICE void Store(const Rect& tile, int32_t first_channel,
                           const To& destination) const {
    if (channel_ >= job_.plan.channels) return;
    const int32_t y = Cell(0) / kTileSide, x = Cell(0) % kTileSide;
    TF_ROI_UNROLL(down, 2) {
      auto* row = Pinned(destination.At(y + 2 * down, x, 0) +
                         (channel_ - first_channel));
      TF_ROI_UNROLL(across, 2) {
        if (y + 2 * down < tile.y.size() && x + across < tile.x.size())
          StoreSums<kPack>(sums_[2 * down + across],
                           row + across * destination.cell_step);
      }
    }
  }

 private:
  using Channels = Pack<T, kPack>;
  static constexpr bool kHalf = std::is_same_v<T, __half>;
  // They hold 22 and 24 bits of a weight.
  static constexpr int kParts = kHalf ? 2 : 3;
  // Keeps small weights from underflowing. Only Border::kExtend has any over 1.
  static constexpr float kScale = kHalf ? 0x1p15f : 1.0f;

  TF_ROI_DEVICE static int32_t group() { return threadIdx.x % kWarp / 4; }
  TF_ROI_DEVICE static int32_t member() { return threadIdx.x % 4; }
  TF_ROI_DEVICE static uint32_t Cell(int k) {
    return k / 2 * 8 + 2 * member() + k % 2;
  }

  TF_ROI_DEVICE void AddBins(const BinList<Rule>& list, Range entries) {
    Channels bins[4];
    TF_ROI_UNROLL(k, 4) {
      bins[k] =
          Load(list, Min(entries.begin + member() + 4 * k, entries.end - 1));
    }
    uint32_t weights[2][kParts][2];
    TF_ROI_UNROLL(half, 2) SplitWeights(list, entries, half, weights[half]);
    // A weight of 0 would carry a NaN or an infinity to the whole tile.
    if (!__all_sync(kAllLanes, AreFinite(bins) && AreFinite(weights)))
      return AddEach(list, entries);

    TF_ROI_UNROLL(n, Channels::kWords) {
      // Two bins to a word, instead of two channels.
      uint32_t gradients[4];
      TF_ROI_UNROLL(word, 4) {
        const int k = word / 2 * 2;
        gradients[word] = __byte_perm(bins[k].words[n], bins[k + 1].words[n],
                                      word % 2 ? 0x7632 : 0x5410);
      }
      TF_ROI_UNROLL(half, 2) {
        // Tensor cores round towards zero, so they get no long sum.
        float product[4] = {};
        TF_ROI_UNROLL(part, kParts) {
          MultiplyAdd<T>(gradients, weights[half][kParts - 1 - part], product);
        }
        TF_ROI_UNROLL(k, 4) {
          float& sum = sums_[2 * half + k % 2][2 * n + k / 2];
          sum = Fma(product[k], 1 / kScale, sum);
        }
      }
    }
  }

  // A thread whose pack lies past the last channel loads the last pack.
  TF_ROI_DEVICE Channels Load(const BinList<Rule>& list, int32_t entry) const {
    return Channels::Load(static_cast<const T*>(job_.grad_output) +
                          list.offset(entry) +
                          Min(channel_, job_.plan.channels - kPack));
  }

  // The weights of this thread's bins on cell `group` of one half of the tile.
  TF_ROI_DEVICE static void SplitWeights(const BinList<Rule>& list,
                                         Range entries, int half,
                                         uint32_t (&parts)[kParts][2]) {
    TF_ROI_UNROLL(word, 2) {
      float rest[2];
      TF_ROI_UNROLL(k, 2) {
        const int32_t entry = entries.begin + member() + 4 * (2 * word + k);
        rest[k] = entry < entries.end
                      ? kScale * list.rule(entry).weight(8 * half + group())
                      : 0;
      }
      TF_ROI_UNROLL(part, kParts) {
        const auto pair = Pack<T, 2>::Of(rest);
        parts[part][word] = pair.words[0];
        TF_ROI_UNROLL(k, 2) rest[k] -= pair[k];
      }
    }
  }

  TF_ROI_DEVICE static bool AreFinite(const Channels (&bins)[4]) {
#if TF_ROI_ARCH >= 800
    using Pair = std::conditional_t<kHalf, __half2, __nv_bfloat162>;
    const Pair zero = BitCast<Pair>(0u);
    Pair products[2] = {zero, zero};
    TF_ROI_UNROLL(k, 4) {
      TF_ROI_UNROLL(n, Channels::kWords) {
        products[n % 2] =
            __hfma2(BitCast<Pair>(bins[k].words[n]), zero, products[n % 2]);
      }
    }
    return __hbeq2(products[0], products[1]);
#else
    return false;
#endif
  }

  // Whether no weight has overflowed float16, which sets all of an exponent.
  TF_ROI_DEVICE static bool AreFinite(const uint32_t (&weights)[2][kParts][2]) {
    if (!kHalf || Rule::kGrid != Grid::kPoints) return true;
    uint32_t carries = 0;
    TF_ROI_UNROLL(k, 4)
      carries |= (weights[k / 2][0][k % 2] & 0x7c007c00) + 0x04000400;
    return (carries & 0x80008000) == 0;
  }

  TF_ROI_DEVICE void AddEach(const BinList<Rule>& list, Range entries) {
    TF_ROI_NO_UNROLL
    for (int32_t entry = entries.begin; entry < entries.end; ++entry) {
      const Rule& rule = list.rule(entry);
      const Channels gradient = Load(list, entry);
      TF_ROI_UNROLL(k, 4) {
        if (!rule.Reaches(Cell(k))) continue;
        TF_ROI_UNROLL(n, kPack) {
          sums_[k][n] = Fma(rule.weight(Cell(k)), gradient[n], sums_[k][n]);
        }
      }
    }
  }

  const Job& job_;
  const int32_t channel_;
  float sums_[4][kPack] = {};  // By cell and channel.
};

template <class T, class Rule>
__global__ void __launch_bounds__(kMaxWarps* kWarp, kBlocksPerProcessor)
    ProductKernel(const Job job, const Schedule schedule,
                  const ProductShape shape) {
  const Plan& plan = job.plan;
  extern __shared__ uint4 shared[];
  const Task& task = schedule.BlockTask(job.plan);
  if (task.pieces == 0) return;
  const int32_t step = blockDim.x / kWarp * kWarpChannels;
  const int32_t begin = task.slice * shape.passes * step;
  const int32_t end = begin + Min(shape.passes * step, plan.channels - begin);
  const BinList<Rule> bins(shared, shape.listers, shape.capacity);
  const TileWriter<T> writer(job, schedule, task, {begin, end - begin});
  int32_t listed = 0;
  bool whole = false;  // Whether the list holds all the task's bins.
  TF_ROI_NO_UNROLL
  for (int32_t first = begin; first < end; first += step) {
    Product<T, Rule> product(job, first + threadIdx.x / kWarp * kWarpChannels);
    if (!whole) {
      whole = true;
      listed = 0;
      const bool done = bins.ForEachRound(
          plan, schedule, task, AllBins(plan),
          [&](int32_t, int32_t, int64_t offset) {
            PrefetchElements<T>(job.grad_output, offset + first, end - first);
          },
          [&](int32_t count, auto list) {
            if (listed + count > shape.capacity) {
              product.Add(bins, listed);
              whole = false;
              listed = 0;
              __syncthreads();
            }
            list(listed);
            listed += count;
          });
      if (!done) return;
    }
    product.Add(bins, listed);
    writer.Write(
        [&](const auto& to) { product.Store(task.tile.cells, begin, to); });
  }
  writer.Finish();
}

// Whether there are so many tiles that most have only a few bins. Listing those
// then takes longer than adding them.
bool HasSparseTiles(const Job& job) {
  const Plan& plan = job.plan;
  const int64_t tiles = Tiling(plan, kTileSide).count();
  return tiles >= kSparseTilesPerProcessor * job.gpu.processors &&
         int64_t{plan.num_boxes} * plan.bins() <= tiles * kTileCells;
}

template <class T, class F>
cudaError_t Multiply(const Job& job) {
  using Rule = MeanRule<float, kWide<float>, F>;
  const Plan& plan = job.plan;
  const int32_t runs = CeilDiv(plan.channels, kWarpChannels);
  // Up to kMaxWarps runs share a list: side by side, or in turn on one warp,
  // which then needs more shared memory to itself.
  const int32_t together = EvenPart(runs, kMaxWarps);
  const bool in_turn = HasSparseTiles(job) &&
                       job.gpu.processor_shared_bytes >= kAmpleSharedBytes;
  const int32_t passes = in_turn ? together : 1;
  TaskShape task = {kTileSide};
  task.threads = together / passes * kWarp;
  const int32_t listers = CountListers(plan, task.threads);
  const ProductShape shape = {listers, passes > 1 ? kProductListBins : listers,
                              passes};
  task.slices = CeilDiv(runs, together);
  task.slice_channels = together * kWarpChannels;
  task.shared_bytes = BinList<Rule>::Bytes(listers, shape.capacity);
  task.threads_per_processor = kMaxWarps * kWarp * kBlocksPerProcessor;
  task.unit = WorkUnit::kBin;
  task.least_piece_work = kProductLeastPieceBins;
  return Schedule(job, task).Run(ProductKernel<T, Rule>, job, shape);
}

template <class T>
cudaError_t Multiply(const Job& job) {
  return ForBilinearForm(
      job.plan, [&](auto form) { return Multiply<T, decltype(form)>(job); });
}

}  // namespace

bool CanRunProductBackward(const Job& job) {
  // A new GPU may be running code that was compiled for an old one.
  cudaFuncAttributes compiled;
  return ElementBytes(job.plan.dtype) == 2 && !job.plan.maximum &&
         job.plan.grid != Grid::kCells && AllowsWidePacks(job) &&
         cudaFuncGetAttributes(
             &compiled,
             ProductKernel<__half, MeanRule<float, kWide<float>,
                                            Form<Grid::kSamples>>>) ==
             cudaSuccess &&
         compiled.ptxVersion >= kLeastArchitecture;
}

cudaError_t ProductBackward(const Job& job) {
  return job.plan.dtype == TF_ROI_FLOAT16 ? Multiply<__half>(job)
                                          : Multiply<__nv_bfloat16>(job);
}

}  // namespace tf_roi::cuda
