// Runs the shape function that an op was registered with. That makes it the one
// rule for the op's shapes: while tracing, in the OpKernel and under XLA.

#ifndef TENSORFLOW_OP_KIT_CC_SHAPE_RULE_H_
#define TENSORFLOW_OP_KIT_CC_SHAPE_RULE_H_

#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/public/version.h"
#include "tensorflow_op_kit/cc/call.h"

namespace op_kit {

class ShapeRule {
 public:
  // `node` must outlive the rule. A size of -1 in `inputs` is unknown.
  ShapeRule(const tensorflow::OpRegistrationData& op,
            const tensorflow::NodeDef& node,
            const std::vector<tensorflow::PartialTensorShape>& inputs)
      : context_(TF_GRAPH_DEF_VERSION, node, op.op_def, inputs, {}, {}, {}),
        node_(node),
        status_(context_.construction_status()) {
    if (status_.ok() && op.shape_inference_fn) {
      status_ = context_.Run(op.shape_inference_fn);
    }
  }

  // Whether the function accepted the inputs. The rest needs that it did.
  const absl::Status& status() const { return status_; }

  tensorflow::shape_inference::InferenceContext& context() { return context_; }

  // Fails unless every size of the output is known, and they fit a tensor.
  absl::Status Output(int index, Dims* dims) {
    const auto shape = context_.output(index);
    if (!context_.FullyDefined(shape)) {
      return absl::InvalidArgumentError(absl::StrCat(
          node_.op(), ": the shape function must give every size of output ",
          index, " from the inputs' shapes and the attributes"));
    }
    dims->resize(context_.Rank(shape));
    for (size_t d = 0; d < dims->size(); ++d) {
      (*dims)[d] = context_.Value(context_.Dim(shape, d));
    }
    tensorflow::TensorShape checked;
    return tensorflow::TensorShape::BuildTensorShape(*dims, &checked);
  }

 private:
  tensorflow::shape_inference::InferenceContext context_;
  const tensorflow::NodeDef& node_;
  absl::Status status_;
};

}  // namespace op_kit

#endif  // TENSORFLOW_OP_KIT_CC_SHAPE_RULE_H_
