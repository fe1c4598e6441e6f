// Suppression on CUDA: one kernel lists the candidates, and another, with a
// block for each image, suppresses them.

#include <limits>

#include "tensorflow_roi_pooling/cc/core/nms/cuda/hard.cu.h"
#include "tensorflow_roi_pooling/cc/core/nms/cuda/soft.cu.h"

namespace tf_roi::nms {
namespace {

constexpr int kListThreads = 256;
constexpr int kScoresPerThread = 16;  // Whose loads are in flight together.
constexpr int kScoresPerBlock = kListThreads * kScoresPerThread;

// A block reads a run of one image's scores. Each warp that finds candidates
// claims room for them with one atomic sum.
template <class T>
__global__ void __launch_bounds__(kListThreads)
    ListKernel(const Job job, const Workspace<SumOf<T>> workspace,
               const uint32_t runs) {
  using Score = SumOf<T>;
  const int32_t index = blockIdx.x / runs, size = job.num_scores();
  const int32_t first = blockIdx.x % runs * kScoresPerBlock + threadIdx.x;
  const T* const given =
      static_cast<const T*>(job.scores) + int64_t{index} * size + first;
  const Image<Score> image(job, index);
  const Score threshold = image.score_threshold();
  const int32_t left = size - first;
  T loaded[kScoresPerThread];
  TF_ROI_UNROLL(k, kScoresPerThread)
    loaded[k] =
        k * kListThreads < left ? given[k * kListThreads] : T(-INFINITY);
  // A subnormal score counts as 0, and so is not above a threshold of 0.
  const Score bar = threshold == 0
                        ? std::numeric_limits<Score>::min() -
                              std::numeric_limits<Score>::denorm_min()
                        : threshold;
  uint32_t found = 0;
  TF_ROI_UNROLL(k, kScoresPerThread) {
    if (static_cast<Score>(loaded[k]) > bar) found |= 1u << k;
  }
  if (!__any_sync(kAllLanes, found != 0)) return;
  if (job.mask || job.classes) {
    for (uint32_t rest = found; rest != 0; rest &= rest - 1) {
      const int k = __ffs(rest) - 1;
      if (!image.IsReal(first + k * kListThreads)) found ^= 1u << k;
    }
  }
  const int lane = threadIdx.x % kWarp;
  const uint32_t total = cuda::RunningTotal(__popc(found), lane);
  uint32_t place =
      lane == kWarp - 1 ? atomicAdd(workspace.counts + index, total) : 0;
  place = __shfl_sync(kAllLanes, place, kWarp - 1);
  Candidate<Score>* const list = workspace.candidates + int64_t{index} * size;
  // The lanes write their first candidates side by side, then their second, and
  // so on.
  for (uint32_t lanes; (lanes = __ballot_sync(kAllLanes, found != 0)) != 0;
       found &= found - 1) {
    if (found != 0) {
      const int32_t offset = (__ffs(found) - 1) * kListThreads;
      list[place + RankIn(lanes)] = {Flushed<Score>(given[offset]),
                                     first + offset};
    }
    place += __popc(lanes);
  }
}

// Only the device knows whether a given sigma makes the suppression soft, so
// both kinds run then, and one of them does nothing.
template <class Score, class Rule, bool kSoft>
__global__ void __launch_bounds__(kThreads, 1)
    SuppressKernel(const Job job, const Workspace<Score> workspace) {
  using Suppression = std::conditional_t<kSoft, SoftSuppression<Score, Rule>,
                                         HardSuppression<Score, Rule>>;
  __shared__ typename Suppression::Memory memory;
  if (Image<Score, Rule>(job, blockIdx.x).is_soft() != kSoft) return;
  Suppression(job, workspace, memory).Run();
}

template <class T>
cudaError_t LaunchAll(const Job& job) {
  using Score = SumOf<T>;
  const int64_t batch = job.problem.batch, scores = batch * job.num_scores();
  Workspace<Score> workspace;
  workspace.candidates = static_cast<Candidate<Score>*>(job.device.workspace);
  workspace.slacks = reinterpret_cast<float*>(workspace.candidates + scores);
  workspace.counts = reinterpret_cast<uint32_t*>(workspace.slacks +
                                                 batch * MostKept(job.problem));
  TF_ROI_RETURN_IF_FAILED(
      cudaMemsetAsync(workspace.counts, 0, batch * sizeof(uint32_t),
                      static_cast<cudaStream_t>(job.device.stream)));
  if (const uint32_t runs = CeilDiv(job.num_scores(), kScoresPerBlock)) {
    if (runs * batch > cuda::kMaxGridX) return cudaErrorInvalidConfiguration;
    TF_ROI_RETURN_IF_FAILED(
        cuda::Launch(ListKernel<T>, {dim3(runs * batch), dim3(kListThreads)},
                     job, workspace, runs));
  }

  return ForRule(job.problem, [&](auto rule) {
    using Rule = typename decltype(rule)::type;
    const cuda::Shape shape = {dim3(batch), dim3(kThreads)};
    if (job.soft_sigma) {
      TF_ROI_RETURN_IF_FAILED(cuda::Launch(SuppressKernel<Score, Rule, true>,
                                           shape, job, workspace));
    }
    return cuda::Launch(SuppressKernel<Score, Rule, false>, shape, job,
                        workspace);
  });
}

}  // namespace

int64_t CudaWorkspaceBytes(const TfNmsProblem& problem) {
  const int64_t entry_bytes = problem.dtype == TF_ROI_FLOAT64
                                  ? sizeof(Candidate<double>)
                                  : sizeof(Candidate<float>);
  return problem.batch *
         (problem.num_boxes * problem.num_classes * entry_bytes +
          MostKept(problem) * sizeof(float) + sizeof(uint32_t));
}

int RunOnCuda(Job job, const Reporter& reporter) {
  TF_ROI_RETURN_IF_ERROR(cuda::CheckWorkspace(
      job.device, CudaWorkspaceBytes(job.problem), reporter));
  return cuda::WithGpu(&job.gpu, reporter, [&] {
    return ForScores(job, [&](auto type) {
      return LaunchAll<typename decltype(type)::type>(job);
    });
  });
}

}  // namespace tf_roi::nms
