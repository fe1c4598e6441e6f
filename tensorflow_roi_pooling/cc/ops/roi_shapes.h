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
#include "tensorflow_roi_pooling/cc/core/roi_core.h"
#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"

namespace tf_roi::binding {

// Only shape inference has unknown sizes, and shapes of unknown rank.
inline constexpr int64_t kUnknown = -1;
using Dims = absl::InlinedVector<int64_t, 5>;
using Shapes = absl::InlinedVector<std::optional<Dims>, 8>;

// Checks the shapes of a node's inputs and gives those of its outputs. The
// first entries of `inputs` are the maps' shapes, also for TfRoiFeatureGrad,
// and that of TfRoiCrop's `output_size` holds its values.
absl::Status InferShapes(const Signature& signature, const Shapes& inputs,
                         Shapes* outputs);

// The bins along each axis of an output, as far as its shape tells them.
Dims SizeOfOutput(const Signature& signature,
                  const std::optional<Dims>& output);

// Checks the shape of `output_size`, or of one of `feature_shapes`, itself.
absl::Status CheckShapeInput(const Signature& signature, const Dims& dims);

// A checked call, which lacks only its tensors' addresses.
struct Plan {
  TfRoiProblem problem;
  Shapes outputs;
};

// InferShapes for inputs whose sizes are all known.
absl::Status MakePlan(const Signature& signature, const Shapes& inputs,
                      Plan* plan);

}  // namespace tf_roi::binding

#endif  // TENSORFLOW_ROI_POOLING_CC_OPS_ROI_SHAPES_H_
