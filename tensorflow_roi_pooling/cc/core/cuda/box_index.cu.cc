// Builds the index. A block is one group of boxes, and a thread one word.

#include "tensorflow_roi_pooling/cc/core/cuda/box_index.cu.h"

#include <algorithm>

namespace tf_roi::cuda {
namespace {

constexpr int32_t kMaxStripes = 128;

__global__ void IndexKernel(const Call call, const BoxIndex index) {
  const Plan& plan = call.plan;
  __shared__ Range spans[BoxIndex::kKeys][kWarp];  // The words of each box.
  if (threadIdx.x < kWarp) {
    const int32_t row = blockIdx.x * kWarp + threadIdx.x;
    int32_t first[BoxIndex::kKeys] = {}, last[BoxIndex::kKeys] = {};
    bool reads = false;
    if (row < plan.num_boxes) {
      const Box box = ReadBox(plan, plan.grid, row);
      const Rect cells =
          box.image < 0 ? Rect{} : Footprint(plan.grid, box, AllBins(plan));
      reads = !cells.empty();
      if (reads) {
        index.Locate(plan, box.map, box.image, cells.y.begin, cells.x.begin,
                     first);
        index.Locate(plan, box.map, box.image, cells.y.end - 1, cells.x.end - 1,
                     last);
      }
    }
    TF_ROI_UNROLL(key, BoxIndex::kKeys) {
      spans[key][threadIdx.x] = {first[key], last[key] + reads};
    }
  }
  __syncthreads();
  const int32_t word = threadIdx.x;
  if (word >= index.first_word[BoxIndex::kKeys]) return;
  int32_t key = 0;
  TF_ROI_UNROLL(n, BoxIndex::kKeys - 1) key += word >= index.first_word[n + 1];
  uint32_t bits = 0;
  TF_ROI_UNROLL(n, kWarp) bits |= uint32_t{spans[key][n].Contains(word)} << n;
  index.words[int64_t{word} * gridDim.x + blockIdx.x] = bits;
}

// Sets the shifts that give each map at most `limit` stripes of whole tiles,
// and returns the most that any has.
int32_t ChooseStripes(const int32_t* sizes, int32_t num_maps, int32_t limit,
                      uint8_t* shifts) {
  int32_t most = 1;
  for (int32_t map = 0; map < num_maps; ++map) {
    int32_t stripe = kTileSide;
    while (CeilDiv(sizes[map], stripe) > limit) stripe *= 2;
    shifts[map] = __builtin_ctz(stripe);
    most = std::max(most, CeilDiv(sizes[map], stripe));
  }
  return most;
}

int64_t Bytes(const BoxIndex& index) {
  return int64_t{4} * index.first_word[BoxIndex::kKeys] * index.bundles *
         BoxIndex::kBundle;
}

BoxIndex PlanBoxIndex(const Plan& plan) {
  BoxIndex index{};
  index.bundles = CeilDiv(plan.num_boxes, BoxIndex::kBundleBoxes);
  const int64_t planes = int64_t{plan.batch} * plan.num_maps;
  index.first_word[1] = std::min<int64_t>(planes, BoxIndex::kLowDigit);
  index.first_word[2] =
      index.first_word[1] +
      std::min<int64_t>(CeilDiv<int64_t>(planes, BoxIndex::kLowDigit),
                        BoxIndex::kHighDigit);
  // Stripes widen until the index is smaller than the boxes and the output.
  const int64_t budget =
      16 * int64_t{plan.num_boxes} + 2 * plan.BinOffset(plan.num_boxes, 0, 0);
  for (int32_t limit = kMaxStripes; limit > 0; limit /= 2) {
    index.first_word[3] =
        index.first_word[2] +
        ChooseStripes(plan.heights, plan.num_maps, limit, index.row_shifts);
    index.first_word[4] =
        index.first_word[3] +
        ChooseStripes(plan.widths, plan.num_maps, limit, index.column_shifts);
    if (Bytes(index) <= budget) break;
  }
  return index;
}

}  // namespace

int64_t WorkspaceBytes(const Plan& plan) {
  return plan.num_boxes > kWarp ? Bytes(PlanBoxIndex(plan)) : 0;
}

cudaError_t BuildBoxIndex(const Call& call, int32_t seats, BoxIndex* index) {
  *index = PlanBoxIndex(call.plan);
  const Plan& plan = call.plan;
  const bool few = plan.num_boxes <= 8 * seats &&
                   plan.num_boxes <= int64_t{2} * seats * plan.batch;
  if (few || WorkspaceBytes(call.plan) == 0) return cudaSuccess;
  index->words = static_cast<uint32_t*>(call.device.workspace);
  const int32_t threads = std::max(index->first_word[BoxIndex::kKeys], kWarp);
  return Launch(IndexKernel,
                {dim3(index->bundles * BoxIndex::kBundle), dim3(threads)}, call,
                *index);
}

}  // namespace tf_roi::cuda
