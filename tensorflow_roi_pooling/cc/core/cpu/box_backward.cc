// The gradient to the boxes on the CPU. A task is one box.

#include <numeric>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/box_gradient.h"
#include "tensorflow_roi_pooling/cc/core/cpu/passes.h"
#include "tensorflow_roi_pooling/cc/core/cpu/work.h"
#include "tensorflow_roi_pooling/cc/core/cpu/workers.h"

namespace tf_roi::cpu {
namespace {

// kChannels is the number of channels, or 0 if that is not a constant. For a
// few, a call of the vector loop costs more than the sum.
template <int kChannels, class T>
BoxGradient<SumOf<T>> Differentiate(const Job& job, const Loops<T>& loops,
                                    int32_t row, const Box& box) {
  using Sum = SumOf<T>;
  const Plan& plan = job.plan;
  const int32_t channels = kChannels ? kChannels : plan.channels;
  const int64_t width = plan.widths[box.map];
  const T* map = static_cast<const T*>(job.maps[box.map]) +
                 plan.ImageOffset(box.map, box.image);
  const T* upstream =
      static_cast<const T*>(job.grad_output) + plan.BinOffset(row, 0, 0);
  const auto dot = [&](int32_t y, int32_t x) -> Sum {
    const T* cell = map + (y * width + x) * channels;
    if constexpr (kChannels == 0) {
      return loops.dot(upstream, cell, channels);
    } else {
      return std::inner_product(upstream + 1, upstream + kChannels, cell + 1,
                                *upstream * *cell);
    }
  };
  std::vector<Sum> widened;
  const auto total = [&] {
    widened.resize(channels);
    loops.widen(upstream, channels, widened.data());
    return std::accumulate(widened.begin(), widened.end(), Sum{0});
  };

  BoxGradient<Sum> gradient;
  if (plan.grid == Grid::kPoints && box.y.samples == 1 && box.x.samples == 1 &&
      !plan.is_volume) {
    // Placing a point costs more than reading a few channels.
    std::vector<Slope> columns;
    for (int32_t j = 0; j < plan.bins_x; ++j) {
      columns.push_back(
          point_grid::SlopeOf(plan.points, box.x, j, plan.bins_x, 0));
    }
    for (int32_t i = 0; i < plan.bins_y; ++i) {
      const Slope y =
          point_grid::SlopeOf(plan.points, box.y, i, plan.bins_y, 0);
      for (const Slope& x : columns) {
        if (y.inside && x.inside)
          AddPointGradient(plan, box, y, x, dot, total, &gradient);
        upstream += channels;
      }
    }
    return gradient;
  }
  for (int32_t bin = 0; bin < plan.bins(); ++bin, upstream += channels) {
    AddBinGradient(plan, plan.grid, plan.is_volume, box, bin / plan.bins_x,
                   bin % plan.bins_x, dot, total, &gradient);
  }
  return gradient;
}

template <class T>
void DifferentiateBox(const Job& job, const Loops<T>& loops, int32_t row) {
  const Plan& plan = job.plan;
  auto* differentiate = Differentiate<0, T>;
  if constexpr (std::is_same_v<T, float>) {
    constexpr decltype(differentiate) kFew[kFewChannels + 1] = {
        nullptr, Differentiate<1, T>, Differentiate<2, T>, Differentiate<3, T>,
        Differentiate<4, T>};
    if (plan.channels <= kFewChannels) differentiate = kFew[plan.channels];
  }
  const Box box = ReadBox(plan, row);
  const bool reads = box.image >= 0 && plan.channels > 0;
  StoreBoxGradient(
      plan, plan.is_volume, row, box,
      reads ? differentiate(job, loops, row, box) : BoxGradient<SumOf<T>>{},
      job.grad_boxes);
}

}  // namespace

void BoxBackward(const Job& job) {
  WithLoops(job, [&](const auto& loops) {
    const auto worker = [&](int64_t row) {
      DifferentiateBox(job, loops, static_cast<int32_t>(row));
    };
    RunTasks(job.device, NumThreads(job.device, job.plan), job.plan.num_boxes,
             [&] { return worker; });
  });
}

}  // namespace tf_roi::cpu
