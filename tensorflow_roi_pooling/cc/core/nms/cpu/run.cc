// Suppression on the CPU.
//
// A task is an image. Where there are threads to spare, they first share out
// the search for its candidates, which is most of the work for many classes.

#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"
#include "tensorflow_roi_pooling/cc/core/nms/cpu/hard.h"
#include "tensorflow_roi_pooling/cc/core/nms/cpu/soft.h"

namespace tf_roi::nms {
namespace {

// Fewer are not worth waking a thread for.
constexpr int32_t kLeastScoresPerPart = 1 << 18;
constexpr int64_t kLeastThreadedScores = 1 << 10;

// Appends the candidates among `ids` of an image, in order.
template <class T>
void FindCandidates(const Job& job, int32_t index, Range ids,
                    std::vector<Candidate<SumOf<T>>>& found) {
  using Score = SumOf<T>;
  const Image<Score> image(job, index);
  const Score threshold = image.score_threshold();
  const T* const scores =
      static_cast<const T*>(job.scores) + int64_t{index} * job.num_scores();
  const bool has_padding = job.mask || job.classes;
  const auto take = [&](int32_t id) {
    if (has_padding && !image.IsReal(id)) return;
    Candidate<Score>& candidate = found.emplace_back();
    candidate.score = Flushed<Score>(scores[id]);
    candidate.id = id;
  };
  Vectorised(cpu::CurrentIsa(), [&]() TF_NMS_LOOP {
    int32_t first = ids.begin;
    for (; first + kLanes <= ids.end; first += kLanes) {
      uint32_t lanes = 0;
      const T* const run = scores + first;
      for (int lane = 0; lane < kLanes; ++lane) {
        lanes |=
            kBits.of[lane] & -uint32_t{Flushed<Score>(run[lane]) > threshold};
      }
      for (; lanes != 0; lanes &= lanes - 1) take(first + __builtin_ctz(lanes));
    }
    for (; first < ids.end; ++first) {
      if (Flushed<Score>(scores[first]) > threshold) take(first);
    }
  });
}

template <class Score, class Rule>
void Suppress(const Job& job, int32_t index,
              std::vector<Candidate<Score>>& candidates) {
  const Image<Score, Rule> image(job, index);
  const int32_t count = image.is_soft()
                            ? SoftSuppression(job, image).Run(candidates)
                            : HardSuppression(job, image).Run(candidates);
  job.count[index] = count;
  for (int32_t place = count; place < job.problem.max_output_size; ++place) {
    image.Write(place, Candidate<Score>::None());
  }
}

template <class T>
void RunAs(const Job& job) {
  using Candidates = std::vector<Candidate<SumOf<T>>>;
  const int64_t batch = job.problem.batch, size = job.num_scores();
  const bool is_threaded =
      job.device.parallel_for && batch * size >= kLeastThreadedScores;
  const int32_t threads = is_threaded ? Max(job.device.num_threads, 1) : 1;
  const int64_t parts = Min(threads / batch, size / kLeastScoresPerPart);
  std::vector<Candidates> found(parts > 1 ? batch * parts : 0);
  cpu::RunTasks(job.device, threads, found.size(), [&] {
    return [&](int64_t task) {
      const int64_t part = task % parts;
      const Range ids = {int32_t(size * part / parts),
                         int32_t(size * (part + 1) / parts)};
      FindCandidates<T>(job, task / parts, ids, found[task]);
    };
  });
  cpu::RunTasks(job.device, threads, batch, [&] {
    return [&, all = Candidates()](int64_t image) mutable {
      all.clear();
      if (found.empty()) FindCandidates<T>(job, image, {0, int32_t(size)}, all);
      for (int64_t part = 0; part < parts && !found.empty(); ++part) {
        const Candidates& some = found[image * parts + part];
        all.insert(all.end(), some.begin(), some.end());
      }
      ForRule(job.problem, [&](auto rule) {
        Suppress<SumOf<T>, typename decltype(rule)::type>(job, image, all);
      });
    };
  });
}

}  // namespace

int RunOnCpu(const Job& job, const Reporter& reporter) {
  return cpu::ReportingMemory(reporter, [&] {
    ForScores(job,
              [&](auto type) { RunAs<typename decltype(type)::type>(job); });
  });
}

}  // namespace tf_roi::nms
