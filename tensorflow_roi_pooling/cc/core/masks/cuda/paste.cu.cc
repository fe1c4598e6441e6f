// Pasting on CUDA. The images are cleared, and then each mask's warps share out
// the patches of its window. Lanes span a patch's columns, and walk down.
//
// One kernel for both takes half as long again, as each of its loads waits
// behind the stores that clear.

#include "tensorflow_roi_pooling/cc/core/masks/paste.h"

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

namespace tf_roi::masks {
namespace {

using cuda::kAllLanes, cuda::kWarp;

constexpr int kWarps = 4, kThreads = kWarps * kWarp;
// Masks differ in size, and those with few patches leave theirs at once.
constexpr int kBlocksPerProcessor = 24;

// What a warp works out for a patch. A run is the rows of the patch that lie
// between the same two rows of the mask.
struct PatchMemory {
  struct alignas(16) Row {
    int32_t run;
    float fraction, on_map;
  } rows[kWarp];
  int32_t cells[kWarp];        // For each run, the first of those two.
  float2 pairs[kWarp][kWarp];  // For each run and column, their values.
};

// Whole warps call this. Each lane locates one row, and writes one column.
template <class Pixel>
TF_ROI_DEVICE void WritePatch(const Pasted<Pixel>& mask, const Rect& patch,
                              PatchMemory& memory) {
  const int32_t lane = threadIdx.x % kWarp;
  const int32_t y = Min(patch.y.begin + lane, patch.y.end - 1);
  const int32_t x = Min(patch.x.begin + lane, patch.x.end - 1);
  const Point outside = {-1, 0};
  Point row = mask.window.y.Contains(y) ? mask.y.Locate(y) : outside;
  if (!row.inside()) row = outside;
  const Point column = mask.window.x.Contains(x) ? mask.x.Locate(x) : outside;
  const bool starts =
      (__shfl_up_sync(kAllLanes, row.cell, 1) != row.cell) | (lane == 0);
  const uint32_t starting = __ballot_sync(kAllLanes, starts);
  const int32_t run = __popc(starting << (kWarp - 1 - lane)) - 1;
  memory.rows[lane] = {run, row.fraction, row.on_map};
  if (starts) memory.cells[run] = row.cell;
  __syncwarp();

  const float* const left = cuda::Pinned(mask.Line(0) + Max(column.cell, 0));
  const auto across = [&](int32_t cell) {
    const float* const cells =
        cuda::Step(left, cell, mask.x.cells * sizeof(float));
    const float value = Blend({0, column.fraction, column.on_map},
                              [&](int32_t n) { return __ldg(cells + n); });
    return column.inside() ? value : 0;
  };
  TF_ROI_NO_UNROLL
  for (int32_t n = 0; n < __popc(starting); ++n) {
    const int32_t cell = memory.cells[n];
    memory.pairs[n][lane] =
        cell < 0
            ? float2{float(mask.background), 0}
            : float2{across(cell), across(Min(cell + 1, mask.y.cells - 1))};
  }

  Pixel* pixel = mask.Row(patch.y.begin) + x;
#pragma unroll 8
  for (int32_t n = 0; n < patch.y.size(); ++n, pixel += mask.x.pixels) {
    const PatchMemory::Row own = memory.rows[n];
    const float2 pair = memory.pairs[own.run][lane];
    *pixel = mask.ToPixel(Blend({0, own.fraction, own.on_map}, [&](int32_t k) {
      return k == 0 ? pair.x : pair.y;
    }));
  }
  __syncwarp();
}

// The grid is masks, and blocks for each.
template <class Pixel>
__global__ void __launch_bounds__(kThreads) PasteKernel(const Job job) {
  __shared__ PatchMemory memory[kWarps];
  const int64_t cells = job.mask_height * job.mask_width;
  if (const int64_t cell = threadIdx.x * 16; cell < cells)
    cuda::Prefetch(job.masks + blockIdx.x * cells + cell);
  const Pasted<Pixel> mask(job, blockIdx.x);
  const Rect area = mask.background == 0
                        ? mask.window
                        : Rect{{0, mask.y.pixels}, {0, mask.x.pixels}};
  if (area.empty()) return;
  const uint32_t across = CeilDiv(area.x.size(), kWarp);
  const uint32_t warps = gridDim.y * kWarps;
  // A warp counts patches from the start of the row that it has reached.
  int32_t top = area.y.begin;
  for (uint32_t n = blockIdx.y * kWarps + threadIdx.x / kWarp;; n += warps) {
    top += n / across * kWarp;
    n %= across;
    if (top >= area.y.end) return;
    const int32_t left = area.x.begin + n * kWarp;
    WritePatch(mask, area.Clip({{top, top + kWarp}, {left, left + kWarp}}),
               memory[threadIdx.x / kWarp]);
  }
}

template <class Pixel>
cudaError_t LaunchAs(const Job& job) {
  TF_ROI_RETURN_IF_FAILED(cudaMemsetAsync(
      job.images, 0, job.num_masks * job.height * job.width * sizeof(Pixel),
      static_cast<cudaStream_t>(job.device.stream)));
  const int64_t blocks =
      CeilDiv<int64_t>(job.gpu.processors * kBlocksPerProcessor, job.num_masks);
  return cuda::Launch(PasteKernel<Pixel>,
                      {dim3(job.num_masks, blocks), dim3(kThreads)}, job);
}

}  // namespace

int RunOnCuda(Job job, const Reporter& reporter) {
  return cuda::WithGpu(&job.gpu, reporter, [&] {
    return ForPixel(job, [&](auto type) {
      return LaunchAs<typename decltype(type)::type>(job);
    });
  });
}

}  // namespace tf_roi::masks
