// Divides the gradient to the maps into tasks, and busy tasks into pieces.
//
// A task is one tile, for one slice of the channels. Its block gathers the bins
// that read the tile. So the gradient needs no atomic sums and no zeroing, and
// the order of every sum is fixed.
//
// Boxes crowd on objects, and padding piles up in a corner. So the call's work
// is counted first, and divided by a number of slots to give the size of a
// piece. A task with at least that much is cut into pieces, whose sums
// write_tile.cu.h adds up. The grid begins with a block for each slot, so that
// long tasks start first, and goes on with a block for each task.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_SCHEDULE_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_SCHEDULE_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/backward/box_index.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/backward/tile_work.cu.h"

namespace tf_roi::cuda {

// How a kernel divides its work.
struct TaskShape {
  int32_t tile_side;
  uint32_t slices;
  int32_t slice_channels;  // The most of the map's in one.
  int32_t threads;
  int32_t shared_bytes;
  int32_t threads_per_processor;  // As far as registers go.
  WorkUnit unit;
  uint32_t least_piece_work;
};

// A task, or a piece of one.
struct alignas(16) Task {
  Tile tile;
  uint32_t slice;
  uint32_t piece, pieces;  // With no pieces, the block has nothing to do.
  uint32_t first_slot;     // Of its pieces, in the partial sums.
  // The tile's work, if the task may be left to the blocks of the slots.
  const uint32_t* work;
};

class Schedule {
 public:
  // Lays the schedule out in the call's workspace.
  Schedule(const Job& job, const TaskShape& shape);

  // Fills the workspace, and runs kernel(job, schedule, arguments...).
  template <class... Arguments>
  cudaError_t Run(void (*kernel)(Job, Schedule, Arguments...), const Job& job,
                  Arguments... arguments) const {
    if (shape_.shared_bytes + sizeof(Task) > 48 << 10)
      TF_ROI_RETURN_IF_FAILED(AllowMostSharedMemory(kernel, sizeof(Task)));
    TF_ROI_RETURN_IF_FAILED(LaunchPreparation(job));
    const int64_t blocks = (slots_ + tiling_.count()) * shape_.slices;
    const int64_t lines = CeilDiv(blocks, kMaxGridX);
    return Launch(kernel,
                  {dim3(CeilDiv(blocks, lines), lines), dim3(shape_.threads),
                   size_t(shape_.shared_bytes)},
                  job, *this, arguments...);
  }

  // Every thread of the preparing kernel calls this.
  template <class F>
  TF_ROI_DEVICE void Prepare(const Plan& plan) const {
    if (blockIdx.x >= work_.runs())
      return index_.Build<F>(plan, blockIdx.x - work_.runs());
    for (uint32_t slot = blockIdx.x * blockDim.x + threadIdx.x;
         slot < slots_ * shape_.slices; slot += work_.runs() * blockDim.x)
      arrivals_[slot] = 0;
    work_.Count<F>(plan, tiling_, shape_.unit, blockIdx.x);
  }

  // Every thread calls this. The task stays in shared memory, which leaves the
  // registers to the kernel's loops.
  TF_ROI_DEVICE const Task& BlockTask(const Plan& plan) const {
    __shared__ Task task;
    if (threadIdx.x < kWarp) {
      const uint64_t block = uint64_t{blockIdx.y} * gridDim.x + blockIdx.x;
      const auto [place, slice] = slices_.Divide(block);
      const Task found = place < slots_
                             ? FindPiece(plan, place, slice)
                             : FindWhole(plan, place - slots_, slice);
      if (threadIdx.x == 0) task = found;
    }
    __syncthreads();
    return task;
  }

  // Whether a task with so much work has slots. Whole warps call this.
  TF_ROI_DEVICE bool HasSlots(uint32_t work) const {
    return work >= shape_.least_piece_work && work >= PieceWork(work_.Total());
  }

  TF_ROI_DEVICE const BoxIndex& index() const { return index_; }
  TF_ROI_DEVICE int32_t tile_side() const { return shape_.tile_side; }

  // A slot holds the sums of a piece, as [cells, slot_channels()], and a count.
  TF_ROI_SHARED int32_t slot_channels() const { return slot_channels_.value(); }
  TF_ROI_SHARED int64_t slot_sums() const {
    return int64_t{shape_.tile_side} * shape_.tile_side * slot_channels();
  }
  struct SlotPlace {
    int32_t y, x, channel;
  };
  TF_ROI_DEVICE SlotPlace InSlot(uint32_t sum) const {
    const auto [cell, channel] = slot_channels_.Divide(sum);
    return {int32_t(cell) >> tiling_.shift(), int32_t(cell) & (tile_side() - 1),
            int32_t(channel)};
  }
  template <class Sum>
  TF_ROI_DEVICE Sum* PartialSums(uint32_t slot) const {
    return static_cast<Sum*>(partial_sums_) + slot * slot_sums();
  }
  TF_ROI_DEVICE uint32_t* Arrivals(uint32_t slot) const {
    return arrivals_ + slot;
  }

 private:
  cudaError_t LaunchPreparation(const Job& job) const;

  TF_ROI_DEVICE uint64_t PieceWork(uint64_t total) const {
    return Max<uint64_t>(CeilDiv<uint64_t>(total, slots_),
                         shape_.least_piece_work);
  }

  // A slot belongs to the tile in which its share of the total ends. A tile's
  // pieces are rounded down, so it has a slot for each, and may have one spare.
  TF_ROI_DEVICE Task FindPiece(const Plan& plan, uint32_t slot,
                               uint32_t slice) const {
    const uint64_t total = work_.Total(), piece_work = PieceWork(total);
    if ((slot + 1) * piece_work > total) return {};
    const TileWork::Found found = work_.Find((slot + 1) * piece_work);
    const uint32_t first_slot = found.work_before / piece_work;
    const uint32_t piece = slot - first_slot, pieces = found.work / piece_work;
    if (piece >= pieces) return {};
    return {tiling_.Find(plan, found.tile), slice, piece, pieces,
            slice * slots_ + first_slot};
  }

  TF_ROI_DEVICE Task FindWhole(const Plan& plan, uint64_t tile,
                               uint32_t slice) const {
    if (tile >= tiling_.count()) return {};
    return {tiling_.Find(plan, tile),
            slice,
            0,
            1,
            0,
            slots_ > 0 ? work_.Of(tile) : nullptr};
  }

  TaskShape shape_;
  Tiling tiling_;
  BoxIndex index_;
  Divisor slices_, slot_channels_;

  // For each slice. With none, no work is counted and no task is cut.
  uint32_t slots_ = 0;
  TileWork work_;
  void* partial_sums_ = nullptr;  // [slices, slots, slot_sums()]
  uint32_t* arrivals_ = nullptr;  // [slices, slots]
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_BACKWARD_SCHEDULE_CU_H_
