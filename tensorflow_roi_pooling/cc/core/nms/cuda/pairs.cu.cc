// The IoU of every pair of rotated boxes, on CUDA.
//
// A block takes a tile of an image's result. Its threads write 0 for the pairs
// that are far apart, and queue the rest, so that whole warps measure those.

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"
#include "tensorflow_roi_pooling/cc/core/nms/job.h"

namespace tf_roi::nms {
namespace {

using Rule = RotatedRule;

constexpr int kPairThreads = 256;
constexpr int kMostSide = 256;  // Of a tile. A queued pair has a byte for each.
constexpr int kMostPairs = 8192;

struct Tiling {
  int32_t rows, columns;  // Of a tile.
  int32_t down, across;   // The tiles of an image.
};

__global__ void __launch_bounds__(kPairThreads)
    PairKernel(const PairJob job, const Tiling tiling) {
  __shared__ Rule::Shape firsts[kMostSide], seconds[kMostSide];
  __shared__ Rule::Outline outlines[kMostSide];  // Of the firsts.
  __shared__ uint16_t queue[kMostPairs];
  __shared__ uint32_t queued;
  const uint32_t band = blockIdx.x / tiling.across, image = band / tiling.down;
  const int64_t top = int64_t{band % tiling.down} * tiling.rows;
  const int64_t left = int64_t{blockIdx.x % tiling.across} * tiling.columns;
  const int32_t rows = Min<int64_t>(job.num_first - top, tiling.rows);
  const int32_t columns = Min<int64_t>(job.num_second - left, tiling.columns);
  const int32_t thread = threadIdx.x;
  if (thread < rows) {
    firsts[thread] = job.First(image, top + thread);
    outlines[thread] = Rule::OutlineOf(firsts[thread]);
  }
  if (thread < columns) seconds[thread] = job.Second(image, left + thread);
  if (thread == 0) queued = 0;
  __syncthreads();

  // A thread keeps to one column, and the block steps down by whole rows.
  float* const tile = job.Row(image, top) + left;
  const int32_t step = kPairThreads / columns;
  if (thread < step * columns) {
    const int32_t column = thread % columns;
    const Rule::Outline own = Rule::OutlineOf(seconds[column]);
    for (int32_t row = thread / columns; row < rows; row += step) {
      tile[row * job.num_second + column] = 0;
      if (own.Meets(outlines[row])) {
        queue[atomicAdd(&queued, 1)] = row * kMostSide + column;
      }
    }
  }
  __syncthreads();

  for (uint32_t n = thread; n < queued; n += kPairThreads) {
    const int32_t row = queue[n] / kMostSide, column = queue[n] % kMostSide;
    tile[row * job.num_second + column] =
        Flushed(Iou<Rule>(firsts[row], seconds[column], 0));
  }
}

}  // namespace

int RunOnCuda(PairJob job, const Reporter& reporter) {
  return cuda::WithGpu(&job.gpu, reporter, [&] {
    Tiling tiling;
    tiling.across = CeilDiv<int64_t>(job.num_second, kMostSide);
    tiling.columns = CeilDiv<int64_t>(job.num_second, tiling.across);
    tiling.rows = Min(kMostPairs / tiling.columns, kMostSide);
    tiling.down = CeilDiv<int64_t>(job.num_first, tiling.rows);
    const int64_t blocks = job.batch * tiling.down * tiling.across;
    if (blocks > cuda::kMaxGridX) return cudaErrorInvalidConfiguration;
    return cuda::Launch(PairKernel, {dim3(blocks), dim3(kPairThreads)}, job,
                        tiling);
  });
}

}  // namespace tf_roi::nms
