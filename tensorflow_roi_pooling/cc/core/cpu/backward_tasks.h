// Divides the backward pass into tasks, none of which has much of the work.
//
// Training crowds its boxes onto a few rows, and puts its padding on the first.
// So a band that has more than its share is halved, by channels or by rows,
// until it has not. That never changes the order in which a cell is summed.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_BACKWARD_TASKS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_BACKWARD_TASKS_H_

#include <vector>

#include "tensorflow_roi_pooling/cc/core/cpu/schedule.h"

namespace tf_roi::cpu {

struct BackwardTask {
  Band band;
  Range channels;  // Of the output.
};

// The tasks cover every element of the maps once. Each has about
// `band_elements` at most, and points into `schedule`.
std::vector<BackwardTask> ListBackwardTasks(const Plan& plan,
                                            const Schedule& schedule,
                                            int64_t band_elements,
                                            int32_t threads);

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_BACKWARD_TASKS_H_
