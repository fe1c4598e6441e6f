// Lists in shared memory, a round at a time, the bins that may read a tile.
//
// Geometry costs far more than adding one bin's gradient, so a block does it
// once for all its channels, and in parallel: first a thread for each few words
// of candidates, then one for each candidate box, then one for each bin.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_VISITS_CU_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_VISITS_CU_H_

#include "tensorflow_roi_pooling/cc/core/cuda/box_index.cu.h"
#include "tensorflow_roi_pooling/cc/core/cuda/crossing.cu.h"

namespace tf_roi::cuda {

// The most threads that list visits, and so the most visits in a round.
constexpr int kMostSeats = 512;

// As many of `wanted`, in whole warps, as can count their boxes' bins in 31
// bits.
inline int32_t CountSeats(const Plan& plan, int32_t wanted) {
  return Clamp(Min(wanted, INT32_MAX / plan.bins()) / kWarp * kWarp, kWarp,
               kMostSeats);
}

// The place of the set bit that has `rank` others below it.
TF_ROI_DEVICE int32_t NthSetBit(const uint32_t (&words)[BoxIndex::kBundle],
                                int32_t rank) {
  uint32_t bits = words[0];
  int32_t word = 0, place = 0;
  TF_ROI_UNROLL(n, BoxIndex::kBundle - 1) {
    if (rank < __popc(bits)) continue;
    rank -= __popc(bits);
    bits = words[word = n + 1];
  }
  TF_ROI_UNROLL(step, 5) {
    const int32_t probe = place + (16 >> step);
    if (__popc(bits << (kWarp - probe)) <= rank) place = probe;
  }
  return word * kWarp + place;
}

// Every thread of a block makes one, over Bytes(seats, slots) of shared memory.
// The list has `slots` places, and at least one for each seat.
template <class Rule>
class Visits {
 public:
  TF_ROI_SHARED static int32_t Bytes(int32_t seats, int32_t slots) {
    return slots * (sizeof(Rule) + sizeof(int64_t)) + seats * sizeof(Seat);
  }

  TF_ROI_DEVICE Visits(void* shared, int32_t seats, int32_t slots)
      : count_(seats),
        rules_(static_cast<Rule*>(shared)),
        offsets_(reinterpret_cast<int64_t*>(rules_ + slots)),
        seats_(reinterpret_cast<Seat*>(offsets_ + slots)) {}

  TF_ROI_DEVICE const Rule& rule(int32_t slot) const { return rules_[slot]; }
  // Of the bin, in the upstream gradient.
  TF_ROI_DEVICE int64_t offset(int32_t slot) const { return offsets_[slot]; }

  // Goes through `bins` of every box, always in the same order. For each round,
  // all threads call take(count, list). That calls list(first_slot), which
  // fills `count` slots and waits for the block. The thread that fills a slot
  // calls notice(visit, offset).
  template <class Notice, class Take>
  TF_ROI_DEVICE void ForEachRound(const Plan& plan, const BoxIndex& index,
                                  const Tile& tile, const Rect& bins,
                                  Notice notice, Take take) const {
    ForEachCandidate(plan, index, tile, [&](int32_t row) {
      int32_t crossed = 0;
      if (row >= 0) {
        const Box box = ReadBox(plan, Rule::kGrid, row);
        const Rect over = BinsOver(Rule::kGrid, box, bins, Fresh(tile));
        own().crossing.Set(box, row, over);
        crossed = over.y.size() * over.x.size();
      }
      const int32_t total = Number<&Seat::visits_end>(crossed);
      TF_ROI_NO_UNROLL
      for (int32_t first = 0; first < total; first += count_) {
        const int32_t count = Min(total - first, count_);
        take(count, [&](int32_t first_slot) {
          if (threadIdx.x < count) {
            const Owner owner = Find<&Seat::visits_end>(first + threadIdx.x);
            const Visit visit =
                seats_[owner.seat].crossing.Get(plan, Fresh(tile), owner.rank);
            const int32_t slot = first_slot + threadIdx.x;
            offsets_[slot] = plan.BinOffset(visit.row, visit.i, visit.j);
            notice(visit, offsets_[slot]);
            rules_[slot].Prepare(plan, visit.box, visit.i, visit.j,
                                 Fresh(tile).cells);
          }
          __syncthreads();
        });
      }
    });
  }

 private:
  struct Seat {
    uint32_t candidates[BoxIndex::kBundle];
    Crossing<Rule::kGrid == Grid::kRotatedSamples> crossing;
    // Totals over this seat and those before it.
    int32_t candidates_end, visits_end;
    int32_t warp_total;  // Of the warp with this seat's number.
  };
  static_assert(sizeof(Seat) % 8 == 4, "Seats must start in different banks.");

  struct Owner {
    int32_t seat, rank;
  };

  TF_ROI_DEVICE bool seated() const { return threadIdx.x < count_; }
  TF_ROI_DEVICE Seat& own() const { return seats_[threadIdx.x]; }

  // Numbers the seats' items, of which this thread has `items`, and returns how
  // many there are. Every thread calls this.
  template <int32_t Seat::* kEnd>
  TF_ROI_DEVICE int32_t Number(int32_t items) const {
    const int32_t lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
    if (seated()) {
      items = RunningTotal(items, lane);
      if (lane == kWarp - 1) seats_[warp].warp_total = items;
    }
    __syncthreads();
    int32_t total = 0;
    TF_ROI_NO_UNROLL
    for (int32_t other = 0; other * kWarp < count_; ++other) {
      if (other == warp) own().*kEnd = total + items;
      total += seats_[other].warp_total;
    }
    __syncthreads();
    return total;
  }

  template <int32_t Seat::* kEnd>
  TF_ROI_DEVICE Owner Find(int32_t item) const {
    Owner owner = {0, item};
    TF_ROI_NO_UNROLL
    for (int32_t step = FloorPowerOfTwo(count_ - 1); step > 0; step /= 2) {
      const int32_t next = Min(owner.seat + step, count_);
      const int32_t end = seats_[next - 1].*kEnd;
      if (end <= item) owner = {next, item - end};
    }
    return owner;
  }

  // Calls take(row) on all threads, with -1 for one that gets no box.
  template <class Take>
  TF_ROI_DEVICE void ForEachCandidate(const Plan& plan, const BoxIndex& index,
                                      const Tile& tile, Take take) const {
    if (index.words == nullptr) MarkOwnImage(plan, Fresh(tile));
    TF_ROI_NO_UNROLL
    for (int32_t bundle = 0; bundle < index.bundles; bundle += count_) {
      int32_t candidates = 0;
      if (seated() && bundle + threadIdx.x < index.bundles) {
        if (index.words != nullptr) {
          index.ReadCandidates(plan, Fresh(tile), bundle + threadIdx.x,
                               own().candidates);
        }
        TF_ROI_UNROLL(n, BoxIndex::kBundle) {
          candidates += __popc(own().candidates[n]);
        }
      }
      const int32_t total = Number<&Seat::candidates_end>(candidates);
      TF_ROI_NO_UNROLL
      for (int32_t first = 0; first < total; first += count_) {
        int32_t row = -1;
        if (seated() && first + threadIdx.x < total) {
          const Owner owner = Find<&Seat::candidates_end>(first + threadIdx.x);
          row = (bundle + owner.seat) * BoxIndex::kBundleBoxes +
                NthSetBit(seats_[owner.seat].candidates, owner.rank);
        }
        take(row);
      }
    }
  }

  // With no index, the candidates are the boxes of the tile's image.
  TF_ROI_DEVICE void MarkOwnImage(const Plan& plan, const Tile& tile) const {
    constexpr uint32_t kBoxes = BoxIndex::kBundleBoxes;
    constexpr int kBatch = 4;
    const ImageFilter filter(plan, tile.image);
    const uint32_t end = CeilDiv<uint32_t>(plan.num_boxes, kBoxes) * kBoxes;
    TF_ROI_NO_UNROLL
    for (uint32_t first = threadIdx.x; first < end;
         first += kBatch * blockDim.x) {
      bool passes[kBatch];
      TF_ROI_UNROLL(k, kBatch) passes[k] = filter(first + k * blockDim.x);
      TF_ROI_UNROLL(k, kBatch) {
        const uint32_t row = first + k * blockDim.x;
        const uint32_t bits = __ballot_sync(kAllLanes, passes[k]);
        if (row < end && row % kWarp == 0) {
          seats_[row / kBoxes].candidates[row % kBoxes / kWarp] = bits;
        }
      }
    }
    __syncthreads();
  }

  const int32_t count_;
  Rule* const rules_;
  int64_t* const offsets_;
  Seat* const seats_;
};

}  // namespace tf_roi::cuda

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CUDA_VISITS_CU_H_
