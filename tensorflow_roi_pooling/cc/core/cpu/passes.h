// The CPU passes. Each throws std::bad_alloc if scratch memory runs out.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_PASSES_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_PASSES_H_

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cpu/loops.h"

namespace tf_roi::cpu {

void Forward(const Job& job);  // And TF_ROI_SELECT.
void Backward(const Job& job);
void BoxBackward(const Job& job);

// Calls run(loops) with the current Loops<T> of the call's dtype.
template <class Run>
void WithLoops(const Job& job, Run run) {
  ForDtype<Float16, BFloat16>(job.plan.dtype, [&](auto type) {
    run(std::get<Loops<typename decltype(type)::type>>(CurrentLoops()));
  });
}

template <class T>
OutputOf<T> EmptyOutput(const Plan& plan, const Loops<T>& loops,
                        const Box& box) {
  const SumOf<T> value = EmptyValue(plan, box);
  OutputOf<T> output;
  loops.narrow(&value, 1, &output);
  return output;
}

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_PASSES_H_
