// What the C interface hands to the CPU and CUDA backends.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_BACKEND_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_BACKEND_H_

#include <type_traits>

#include "tensorflow_roi_pooling/cc/core/cuda/control.h"
#include "tensorflow_roi_pooling/cc/core/plan.h"

#ifndef TF_OP_KIT_CUDA
#define TF_OP_KIT_CUDA 0
#endif

namespace tf_roi {

// The type of sums and weights for elements of type T.
template <class T>
using SumOf = std::conditional_t<std::is_same_v<T, double>, double, float>;

// An element of a bool map. Masks from PIL hold 255 for true, which a C++ bool
// may not.
enum class Bool : uint8_t { kFalse };

// The type of the output for maps of type T.
template <class T>
using OutputOf = std::conditional_t<sizeof(T) == 1, float, T>;

// A plan with its tensors. It has something to write.
struct Job : TfRoiTensors {
  Plan plan;
  TfRoiDevice device;
  TfRoiGpuLimits gpu;  // The CUDA backend fills this in.
};

inline int32_t ElementBytes(int32_t dtype) {
  if (dtype >= TF_ROI_UINT8) return 1;
  return dtype == TF_ROI_FLOAT64 ? 8 : dtype == TF_ROI_FLOAT32 ? 4 : 2;
}

inline int32_t OutputBytes(int32_t dtype) {
  return dtype >= TF_ROI_UINT8 ? sizeof(float) : ElementBytes(dtype);
}

template <class T>
struct Type {
  using type = T;
};

// Returns run(Type<T>{}), where T is a backend's type for a float `dtype`.
template <class Float16, class BFloat16, class Run>
auto ForDtype(int32_t dtype, Run run) {
  switch (dtype) {
    case TF_ROI_FLOAT16:
      return run(Type<Float16>{});
    case TF_ROI_BFLOAT16:
      return run(Type<BFloat16>{});
    case TF_ROI_FLOAT32:
      return run(Type<float>{});
    default:
      return run(Type<double>{});
  }
}

// As ForDtype, for the maps of a forward pass, which may be bytes.
template <class Float16, class BFloat16, class Run>
auto ForMapDtype(int32_t dtype, Run run) {
  if (dtype == TF_ROI_UINT8) return run(Type<uint8_t>{});
  if (dtype == TF_ROI_BOOL) return run(Type<Bool>{});
  return ForDtype<Float16, BFloat16>(dtype, run);
}

// Each kind of job has these two in its namespace. The second, and the rest
// below, are defined only in a build with CUDA.
int RunOnCpu(const Job& job, const Reporter& reporter);
int RunOnCuda(Job job, const Reporter& reporter);

template <class AnyJob>
int RunOnDevice(const AnyJob& job, const Reporter& reporter) {
  if (!job.device.is_cuda) return RunOnCpu(job, reporter);
  if constexpr (TF_OP_KIT_CUDA) return RunOnCuda(job, reporter);
  return reporter.Fail(TF_ROI_DEVICE_ERROR,
                       "this build has no CUDA kernels. Install the release "
                       "wheel, or build where nvcc is on the PATH");
}

namespace cuda {
int64_t WorkspaceBytes(const Plan& plan);
int Version();
int64_t LaunchCount();
}  // namespace cuda

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_BACKEND_H_
