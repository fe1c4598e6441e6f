// The inputs of a TfRoiNms node, and the problem that their shapes make.

#ifndef TENSORFLOW_ROI_POOLING_CC_OPS_NMS_NMS_SIGNATURE_H_
#define TENSORFLOW_ROI_POOLING_CC_OPS_NMS_NMS_SIGNATURE_H_

#include <array>
#include <vector>

#include "absl/status/statusor.h"
#include "tensorflow_roi_pooling/cc/core/nms/nms_core.h"
#include "tensorflow_roi_pooling/cc/ops/roi_signature.h"

namespace tf_roi::binding::nms {

// A node has the first four, and then those of the rest that it is given.
enum Input {
  kBoxes,
  kScores,
  kIouThreshold,
  kScoreThreshold,
  kClasses,
  kMask,
  kSoftSigma,
  kMaxPerClass,
  kMaxCount,
  kNumInputs
};

inline constexpr InputNames kInputNames[kNumInputs] = {
    {"boxes", nullptr},         {"scores", nullptr},
    {"iou_threshold", nullptr}, {"score_threshold", nullptr},
    {"classes", "Tclasses"},    {"mask", "Tmask"},
    {"soft_sigma", "Tsigma"},   {"max_per_class", "Tper_class"},
    {"max_count", "Tcount"}};

// For max_output_size: as many rows as an image has scores.
constexpr int64_t kAllScores = -1;

struct Signature {
  TfNmsProblem problem = {};              // All that the attributes tell.
  std::array<int, kNumInputs> positions;  // Among the node's inputs, or -1.

  // `Context` is anything with GetAttr.
  template <typename Context>
  absl::Status Read(Context* context) {
    int next = 0;
    for (int input = 0; input < kNumInputs; ++input) {
      std::vector<DataType> types(1);
      if (const char* name = kInputNames[input].types) {
        types.clear();
        TF_RETURN_IF_ERROR(context->GetAttr(name, &types));
      }
      if (types.size() > 1) {
        return absl::InvalidArgumentError(
            absl::StrCat("nms: ", kInputNames[input].input,
                         " must hold at most 1 tensor, got ", types.size()));
      }
      positions[input] = types.empty() ? -1 : next++;
      if (input == kClasses)
        problem.classes_are_int64 =
            !types.empty() && types[0] == tensorflow::DT_INT64;
    }
    DataType dtype;
    TF_RETURN_IF_ERROR(context->GetAttr("T", &dtype));
    problem.dtype = CoreDtype(dtype);
    TF_RETURN_IF_ERROR(
        internal::ReadOption(context, "box_format",
                             OneOf{kBoxFormatNames, std::size(kBoxFormatNames)},
                             &problem.box_format));
    TF_RETURN_IF_ERROR(
        context->GetAttr("union_epsilon", &problem.union_epsilon));
    bool rotated, clockwise;
    TF_RETURN_IF_ERROR(context->GetAttr("rotated", &rotated));
    TF_RETURN_IF_ERROR(context->GetAttr("clockwise", &clockwise));
    problem.rotated = rotated;
    problem.clockwise = clockwise;
    return context->GetAttr("max_output_size", &problem.max_output_size);
  }

  // Of a box.
  int columns() const {
    return problem.rotated ? 5 : 2 * kBoxFormats[problem.box_format].axes;
  }

  // Checks the problem with these sizes.
  absl::StatusOr<TfNmsProblem> Sized(int64_t batch, int64_t boxes,
                                     int64_t classes) const {
    TfNmsProblem sized = problem;
    sized.batch = batch;
    sized.num_boxes = boxes;
    sized.num_classes = classes;
    if (problem.max_output_size == kAllScores) sized.max_output_size = 0;
    TfRoiError error;
    TF_RETURN_IF_ERROR(CoreStatus(tf_roi_nms_check(&sized, &error), error));
    if (problem.max_output_size == kAllScores)
      sized.max_output_size = boxes * classes;
    return sized;
  }
};

}  // namespace tf_roi::binding::nms

#endif  // TENSORFLOW_ROI_POOLING_CC_OPS_NMS_NMS_SIGNATURE_H_
