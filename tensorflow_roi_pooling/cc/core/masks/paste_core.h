// The C interface of pasting masks. docs/masks.md defines its results.
//
// Tensors are dense, and all lie in the device's memory, the threshold too. So
// a CUDA call only enqueues work.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_MASKS_PASTE_CORE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_MASKS_PASTE_CORE_H_

#include "tensorflow_roi_pooling/cc/core/roi_core.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct TfPasteCall {
  int64_t num_masks, mask_height, mask_width, height, width;
  const float* masks;      // [num_masks, mask_height, mask_width]
  const float* boxes;      // [num_masks, 4]: x1, y1, x2, y2, in pixels.
  const float* threshold;  // Or null.
  // [num_masks, height, width]: bool with a threshold, and else float.
  void* images;
} TfPasteCall;

TF_ROI_EXPORT int tf_roi_paste_masks(const TfPasteCall* call,
                                     const TfRoiDevice* device,
                                     TfRoiError* error);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_MASKS_PASTE_CORE_H_
