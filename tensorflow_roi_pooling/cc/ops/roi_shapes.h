// The one validator of shapes. Shape inference, the kernels, the XLA lowering
// and its handlers all call it, so they accept the same calls and give the same
// messages. It leaves limits on sizes to the core. python/rules.py says the
// same for the portable path.

#ifndef TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SHAPES_H_
#define TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SHAPES_H_

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"

namespace tf_roi::binding {

// Only shape inference has unknown sizes, and shapes of unknown rank.
inline constexpr int64_t kUnknown = -1;
using Dims = absl::InlinedVector<int64_t, 5>;
using Shapes = absl::InlinedVector<std::optional<Dims>, 8>;

// Checks the shapes of a node's inputs, and gives those of its outputs. For an
// input that holds sizes, `inputs` has those. The plan may run only if every
// size is known.
absl::Status PlanNode(const Signature& signature, const Shapes& inputs,
                      TfRoiPlan* plan, Shapes* outputs);

// The bins along each axis of an output, as far as its shape tells them.
Dims SizeOfOutput(const Signature& signature,
                  const std::optional<Dims>& output);

// These check an input that holds sizes: its own shape, and then the sizes.
absl::Status CheckShapeOfSizes(const Signature& signature, const Dims& shape);
absl::Status CheckSizes(const Signature& signature, const Dims& sizes);

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SHAPES_H_
