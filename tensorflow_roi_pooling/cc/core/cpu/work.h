// Which loops serve a call, and how much work it is.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_WORK_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_WORK_H_

#include <algorithm>

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cpu/loops.h"

namespace tf_roi::cpu {

// Whether each bin is a plain mean of at most two rows and two columns.
inline bool HasOneSample(const Plan& plan) {
  return IsPlainSampledMean(plan) && plan.grid != Grid::kAreas &&
         plan.sampling_ratio == 1 && !plan.is_volume;
}

// Whether bin_rows.h serves the call. The rest go through tap_lister.h.
inline bool TakesBinRows(const Plan& plan) {
  return HasOneSample(plan) ||
         (IsPlainSampledMean(plan) && plan.channels <= kFewChannels);
}

// The time of a box with one sample a bin. The unit is that of one channel of a
// sample, about 0.15 ns. The box and each bin also take some of their own.
inline double BoxWork(const Plan& plan) {
  return 448 + plan.bins() * (16.0 + plan.channels);
}

inline double MapElements(const Plan& plan) {
  double elements = 0;
  for (int32_t map = 0; map < plan.num_maps; ++map) {
    elements += plan.ImageOffset(map, plan.batch);
  }
  return elements;
}

// Whether the maps, in float32, are too large for a 1 MiB L2 cache.
inline bool OutgrowsCache(const Plan& plan) {
  return MapElements(plan) > 256 << 10;
}

// The threads worth waking. Where a bin's work depends on its box, they are
// judged by the sizes of the maps and the output.
inline int32_t NumThreads(const TfRoiDevice& device, const Plan& plan) {
  constexpr double kElementsPerThread = 16384;
  // Waking a thread can add 50 microseconds to a call, and its share must last
  // longer than that.
  constexpr double kWorkPerThread = 400e3;
  // On a Xeon, boxes that wait for their cells take 4 times BoxWork or more.
  constexpr double kSlowerOutOfCache = 4;
  if (device.parallel_for == nullptr) return 1;
  const double elements = MapElements(plan);
  double threads = (elements + plan.outputs()) / kElementsPerThread;
  if (HasOneSample(plan) && plan.pass != TF_ROI_BOX_BACKWARD) {
    double work = plan.num_boxes * BoxWork(plan);
    if (plan.pass == TF_ROI_BACKWARD) {
      work += elements / 2;  // Clearing, which also brings them into cache.
    } else if (OutgrowsCache(plan)) {
      work *= kSlowerOutOfCache;
    }
    threads = work / kWorkPerThread;
  }
  return static_cast<int32_t>(
      std::clamp<double>(threads, 1, std::max(device.num_threads, 1)));
}

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_WORK_H_
