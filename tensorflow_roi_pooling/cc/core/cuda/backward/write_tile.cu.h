// Writes a task's sums to the gradient, directly or by adding up its pieces.
//
// The pieces are the leaves of a tree. Each leaves its sums in the workspace,
// and the last of a node's children to arrive adds them all, in their order,
// and goes on to the parent. So no block waits, and timing changes no bit.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_WRITE_TILE_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_WRITE_TILE_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/schedule.cu.h"

namespace tf_roi::cuda {

// Where a tile's sums go. Steps are in elements.
template <class Element>
struct Destination {
  Element* first;
  int64_t row_step;
  int32_t cell_step, channel_step;

  // `channel` counts from the first of the slice.
  TF_ROI_DEVICE Element* At(int32_t y, int32_t x, int32_t channel) const {
    return first + y * row_step + int64_t{x} * cell_step +
           channel * channel_step;
  }
};

// A task's channels of the map: `first`, and then `count` in all at steps of
// plan.channel_step(). A position-sensitive op has a run of bins at each.
struct Slice {
  int32_t first, count, run = 1;
};

template <class T>
class TileWriter {
 public:
  using Sum = SumOf<T>;

  TF_ROI_DEVICE TileWriter(const Job& job, const Schedule& schedule,
                           const Task& task, Slice slice)
      : job_(job), schedule_(schedule), task_(task), slice_(slice) {}

  // Calls store(destination), which writes this thread's sums.
  template <class Store>
  TF_ROI_DEVICE void Write(Store store) const {
    if (task_.pieces == 1) return store(Gradient());
    const int32_t channels = schedule_.slot_channels();
    store(Destination<Sum>{
        schedule_.PartialSums<Sum>(task_.first_slot + task_.piece),
        channels * schedule_.tile_side(), channels, slice_.run});
  }

  // Every thread calls this, once it has written all its sums.
  TF_ROI_DEVICE void Finish() const {
    TF_ROI_NO_UNROLL
    for (uint32_t span = 1; span < task_.pieces; span *= kChildren) {
      const uint32_t node = task_.piece & ~(span * kChildren - 1);
      const uint32_t children =
          Min(CeilDiv(task_.pieces - node, span), kChildren);
      if (children == 1) continue;
      // A node has the sums of its first piece's slot, and the count of that of
      // its second child, which no other node shares.
      const uint32_t slot = task_.first_slot + node;
      __threadfence();
      __syncthreads();
      const bool is_last =
          threadIdx.x == 0 &&
          atomicAdd(schedule_.Arrivals(slot + span), 1) == children - 1;
      if (!__syncthreads_or(is_last)) return;
      __threadfence();
      AddChildren(slot, span, children, span * kChildren >= task_.pieces);
    }
  }

 private:
  static constexpr uint32_t kChildren = 4;
  using Vector = Pack<Sum, kWide<Sum>>;

  TF_ROI_DEVICE Destination<T> Gradient() const {
    const Plan& plan = job_.plan;
    const Tile& tile = task_.tile;
    const int64_t row_step = int64_t{plan.widths[tile.map]} * plan.channels;
    T* const plane = static_cast<T*>(job_.grad_maps[tile.map]) +
                     plan.PlaneOffset(tile.map, tile.plane);
    return {plane + tile.cells.y.begin * row_step +
                int64_t{tile.cells.x.begin} * plan.channels + slice_.first,
            row_step, plan.channels, plan.channel_step()};
  }

  TF_ROI_DEVICE void AddChildren(uint32_t slot, uint32_t span,
                                 uint32_t children, bool is_root) const {
    constexpr int kAtOnce = 3;
    uint4* const first =
        reinterpret_cast<uint4*>(schedule_.PartialSums<Sum>(slot));
    const Destination<T> gradient = Gradient();
    const Rect cells = task_.tile.cells;
    const uint32_t vectors = schedule_.slot_sums() / Vector::kWords;
    TF_ROI_NO_UNROLL
    for (uint32_t v = threadIdx.x; v < vectors; v += kAtOnce * blockDim.x) {
      Vector loaded[kAtOnce][kChildren] = {};
      TF_ROI_UNROLL(child, kChildren) {
        TF_ROI_UNROLL(k, kAtOnce) {
          if (child < children && v + k * blockDim.x < vectors) {
            loaded[k][child] = BitCast<Vector>(
                __ldcg(first + (child * span * vectors + v + k * blockDim.x)));
          }
        }
      }
      TF_ROI_UNROLL(k, kAtOnce) {
        Vector total = {};
        TF_ROI_UNROLL(child, kChildren)
          TF_ROI_UNROLL(n, Vector::kWords)
            total.words[n] += loaded[k][child][n];
        if (v + k * blockDim.x >= vectors) break;
        if (is_root) {
          WriteTotal(gradient, cells, (v + k * blockDim.x) * Vector::kWords,
                     total);
        } else {
          __stcg(first + v + k * blockDim.x, BitCast<uint4>(total));
        }
      }
    }
  }

  // Writes the sums that lie from `place` on in a slot.
  TF_ROI_DEVICE void WriteTotal(const Destination<T>& gradient,
                                const Rect& cells, uint32_t place,
                                const Vector& total) const {
    constexpr int N = Vector::kWords;
    const auto [y, x, first] = schedule_.InSlot(place);
    if (y >= cells.y.size() || x >= cells.x.size()) return;
    if (T* const to = gradient.At(y, x, first);
        gradient.channel_step == 1 && first + N <= slice_.count &&
        reinterpret_cast<uintptr_t>(to) % sizeof(Pack<T, N>) == 0) {
      return Pack<T, N>::Of(total.words).Store(to);
    }
    TF_ROI_UNROLL(n, N) {
      const uint32_t within = first + n, channel = within / slice_.run;
      if (channel < slice_.count)
        gradient.At(y, x, channel)[within - channel * slice_.run] =
            static_cast<T>(total[n]);
    }
  }

  const Job& job_;
  const Schedule& schedule_;
  const Task& task_;
  const Slice slice_;
};

// Stores N neighbouring channels.
template <int N, class Element, class Sum>
TF_ROI_DEVICE void StoreSums(const Sum* sums, Element* to) {
  Pack<Element, N>::Of(sums).Store(to);
}

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_WRITE_TILE_CU_H_
