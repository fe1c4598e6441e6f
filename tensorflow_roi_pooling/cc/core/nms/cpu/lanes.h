// Boxes laid out for loops that the compiler vectorises, on each instruction
// set.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_LANES_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_LANES_H_

#include <algorithm>
#include <unordered_map>

#include "tensorflow_roi_pooling/cc/core/cpu/isa.h"
#include "tensorflow_roi_pooling/cc/core/nms/image.h"

// Marks the lambda that Vectorised takes.
#define TF_NMS_LOOP __attribute__((always_inline))

namespace tf_roi::nms {

constexpr int kLanes = 32;

// Each lane's bit, in a table because the baseline has no shift that differs by
// lane.
inline constexpr struct LaneBits {
  uint32_t of[kLanes] = {};

  constexpr LaneBits() {
    for (int lane = 0; lane < kLanes; ++lane) of[lane] = 1u << lane;
  }
} kBits;

#ifdef __x86_64__
template <class Loop>
__attribute__((target(TF_ROI_AVX2))) auto OnAvx2(Loop loop) {
  return loop();
}
template <class Loop>
__attribute__((target(TF_ROI_AVX512))) auto OnAvx512(Loop loop) {
  return loop();
}
#endif

// Returns loop(), compiled for `isa`.
template <class Loop>
auto Vectorised([[maybe_unused]] cpu::Isa isa, Loop loop) {
#ifdef __x86_64__
  if (isa == cpu::kAvx512) return OnAvx512(loop);
  if (isa == cpu::kAvx2) return OnAvx2(loop);
#endif
  return loop();
}

// The shapes and classes of kLanes boxes, number by number.
template <class Rule>
struct alignas(64) Lanes {
  using Shape = typename Rule::Shape;
  static constexpr int kNumbers = sizeof(Shape::v) / sizeof(float);

  float numbers[kNumbers][kLanes] = {};
  int32_t labels[kLanes];

  Lanes() { std::fill_n(labels, kLanes, kNoLabel); }

  TF_ROI_SHARED Shape shape(int lane) const {
    Shape shape;
    for (int n = 0; n < kNumbers; ++n) shape.v[n] = numbers[n][lane];
    return shape;
  }
  void Set(int lane, const Shape& shape, int32_t label) {
    for (int n = 0; n < kNumbers; ++n) numbers[n][lane] = shape.v[n];
    labels[lane] = label;
  }
};

// Counts the boxes that each class has kept, if that can matter.
class ClassCounts {
 public:
  ClassCounts(int32_t class_limit, int32_t limit)
      : limit_(class_limit < limit ? class_limit : 0) {}

  // Counts one more, and returns whether that fills the class.
  bool Fills(int32_t label) { return limit_ > 0 && ++counts_[label] == limit_; }

 private:
  const int32_t limit_;
  std::unordered_map<int32_t, int32_t> counts_;
};

}  // namespace tf_roi::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_CPU_LANES_H_
