// The gradient to the boxes on the CPU. A task is one box.

#include <numeric>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/box_gradient.h"
#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"

namespace tf_roi::cpu {
namespace {

// For a few channels, a call of the vector loop costs more than the sum.
template <class T>
TF_ROI_SHARED SumOf<T> Dot(const Loops<T>& loops, const T* a, const T* b,
                           int32_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    if (count <= kFewChannels) {
      T sum = a[0] * b[0];
      for (int c = 1; c < kFewChannels && c < count; ++c) sum += a[c] * b[c];
      return sum;
    }
  }
  return loops.dot(a, b, count);
}

template <class T>
void DifferentiateBox(const Call& call, const Loops<T>& loops, int32_t row) {
  const Plan& plan = call.plan;
  const Box box = ReadBox(plan, row);
  BoxGradient<SumOf<T>> gradient;
  std::vector<SumOf<T>> widened;
  if (box.image >= 0 && plan.channels > 0) {
    const T* map = static_cast<const T*>(call.maps[box.map]) +
                   plan.ImageOffset(box.map, box.image);
    for (int32_t bin = 0; bin < plan.bins(); ++bin) {
      const int32_t i = bin / plan.bins_x, j = bin % plan.bins_x;
      const T* upstream =
          static_cast<const T*>(call.grad_output) + plan.BinOffset(row, i, j);
      const auto dot = [&](int32_t y, int32_t x) {
        const int64_t cell = int64_t{y} * plan.widths[box.map] + x;
        return Dot(loops, upstream, map + cell * plan.channels, plan.channels);
      };
      const auto total = [&] {
        widened.resize(plan.channels);
        loops.widen(upstream, plan.channels, widened.data());
        return std::accumulate(widened.begin(), widened.end(), SumOf<T>{0});
      };
      AddBinGradient(plan, plan.grid, plan.is_volume, box, i, j, dot, total,
                     &gradient);
    }
  }
  StoreBoxGradient(plan, plan.is_volume, row, box, gradient, call.grad_boxes);
}

}  // namespace

void BoxBackward(const Call& call) {
  WithLoops(call, [&](const auto& loops) {
    const auto worker = [&](int64_t row) {
      DifferentiateBox(call, loops, static_cast<int32_t>(row));
    };
    RunTasks(call.device, NumThreads(call.device, call.plan),
             call.plan.num_boxes, [&] { return worker; });
  });
}

}  // namespace tf_roi::cpu
