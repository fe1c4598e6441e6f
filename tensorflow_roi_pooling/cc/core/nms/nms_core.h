// The C interface of non-max suppression, and of the rotated IoU that it uses.
// docs/nms.md defines their results.
//
// Tensors are dense, and all lie in the device's memory, the scalars too. So a
// CUDA call only enqueues work. Results are the same bit for bit on every
// device, in every run and on any number of threads.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_NMS_NMS_CORE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_NMS_NMS_CORE_H_

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TfNmsProblem {
  int32_t dtype;       // TfRoiDtype, of the scores: a float.
  int32_t box_format;  // TfRoiBoxFormat
  float union_epsilon;
  uint8_t boxes_per_class, mask_per_class, classes_are_int64;
  uint8_t rotated, clockwise;  // Rotated boxes are cx, cy, w, h, angle.
  int64_t batch, num_boxes, num_classes, max_output_size;
} TfNmsProblem;

typedef struct TfNmsTensors {
  const float* boxes;  // [batch, num_boxes, 1 or num_classes, columns]
  const void* scores;  // [batch, num_boxes, num_classes]
  const float* iou_threshold;
  const double* score_threshold;
  // Each of these may be null.
  const void* classes;  // [batch, num_boxes], if num_classes is 1.
  const uint8_t* mask;  // [batch, num_boxes, 1 or num_classes]
  const float* soft_sigma;
  const int64_t* max_per_class;
  const int64_t* max_count;  // Lowers max_output_size, but not the shapes.

  // These four start with [batch, max_output_size].
  int32_t* indices;
  int32_t* kept_classes;
  void* kept_scores;
  float* kept_boxes;
  int32_t* count;  // [batch]
} TfNmsTensors;

// Checks the options and sizes. The other two need that it passed.
TF_ROI_EXPORT int tf_roi_nms_check(const TfNmsProblem* problem,
                                   TfRoiError* error);

// The workspace that a call needs on CUDA.
TF_ROI_EXPORT int64_t tf_roi_nms_workspace_bytes(const TfNmsProblem* problem);

TF_ROI_EXPORT int tf_roi_nms_run(const TfNmsProblem* problem,
                                 const TfNmsTensors* tensors,
                                 const TfRoiDevice* device, TfRoiError* error);

typedef struct TfRotatedPairs {
  int64_t batch, num_first, num_second;
  uint8_t clockwise;
  const float* first;   // [batch, num_first, 5]
  const float* second;  // [batch, num_second, 5]
  float* iou;           // [batch, num_first, num_second]
} TfRotatedPairs;

TF_ROI_EXPORT int tf_roi_rotated_iou(const TfRotatedPairs* pairs,
                                     const TfRoiDevice* device,
                                     TfRoiError* error);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_NMS_NMS_CORE_H_
