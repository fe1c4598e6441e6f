// Checks a pasting, and hands it to a backend.

#include "tensorflow_roi_pooling/cc/core/masks/paste.h"

using namespace tf_roi;

int tf_roi_paste_masks(const TfPasteCall* call, const TfRoiDevice* device,
                       TfRoiError* error) {
  const Reporter reporter("paste_masks", error);
  TF_ROI_REQUIRE_RANGE(reporter, "the number of masks", call->num_masks, 0,
                       TF_ROI_MAX_COUNT);
  for (const int64_t side : {call->mask_height, call->mask_width}) {
    TF_ROI_REQUIRE_RANGE(reporter, "each side of masks", side, 0,
                         TF_ROI_MAX_MAP_SIDE);
  }
  for (const int64_t side : {call->height, call->width}) {
    TF_ROI_REQUIRE_RANGE(reporter, "image_size", side, 0, TF_ROI_MAX_MAP_SIDE);
  }
  if (call->num_masks == 0 || call->height * call->width == 0) return TF_ROI_OK;
  return RunOnDevice(masks::Job{*call, *device, {}}, reporter);
}
