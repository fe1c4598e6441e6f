// Pasting on CUDA. The images are cleared, and then a block takes a band of
// one. Its threads span the window's columns, and each walks down the band.

#include "tensorflow_roi_pooling/cc/core/masks/paste.h"

#include "tensorflow_roi_pooling/cc/core/cuda/common/launch.cu.h"

namespace tf_roi::masks {
namespace {

constexpr int kThreads = 256;

template <class Pixel>
__global__ void __launch_bounds__(kThreads)
    PasteKernel(const Job job, const uint32_t bands) {
  // As floats, because shared memory takes no type that has an initialiser.
  __shared__ float row_memory[kBandRows * sizeof(Point) / sizeof(float)];
  Point* const rows = reinterpret_cast<Point*>(row_memory);
  const Pasted<Pixel> mask(job, blockIdx.x / bands);
  const Range band = mask.Band(blockIdx.x % bands);
  const int32_t thread = threadIdx.x;
  if (mask.background != 0) {
    const int32_t count = band.size() * mask.x.pixels;
    for (int32_t n = thread; n < count; n += kThreads) {
      mask.Row(band.begin)[n] = mask.background;
    }
  }
  const Rect window = {mask.window.y.Clip(band), mask.window.x};
  if (window.empty()) return;
  if (thread < window.y.size())
    rows[thread] = mask.y.Locate(window.y.begin + thread);
  __syncthreads();
  for (int32_t x = window.x.begin + thread; x < window.x.end; x += kThreads) {
    const Point column = mask.x.Locate(x);
    for (int32_t n = 0; n < window.y.size(); ++n) {
      mask.Row(window.y.begin + n)[x] = mask.ToPixel(Blend(
          rows[n], [&](int32_t cell) { return mask.Across(cell, column); }));
    }
  }
}

template <class Pixel>
cudaError_t LaunchAs(const Job& job) {
  const uint32_t bands = CeilDiv<int64_t>(job.height, kBandRows);
  const int64_t blocks = job.num_masks * bands;
  if (blocks > cuda::kMaxGridX) return cudaErrorInvalidConfiguration;
  TF_ROI_RETURN_IF_FAILED(cudaMemsetAsync(
      job.images, 0, job.num_masks * job.height * job.width * sizeof(Pixel),
      static_cast<cudaStream_t>(job.device.stream)));
  return cuda::Launch(PasteKernel<Pixel>, {dim3(blocks), dim3(kThreads)}, job,
                      bands);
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
