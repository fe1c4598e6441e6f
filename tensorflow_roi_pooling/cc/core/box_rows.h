// Reads a row of TfRoiBoxes: the box's image, its edges and its map.
//
// Edge cases, for every op:
// - A false mask, image index -1 or level -1 is padding: zeros and no gradient,
//   whatever else the row holds.
// - Any other bad index or level, or a non-finite coordinate, gives NaN and no
//   gradient.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_BOX_ROWS_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_BOX_ROWS_H_

#include "tensorflow_roi_pooling/cc/core/plan.h"

namespace tf_roi {

// The images of boxes that read nothing.
constexpr int32_t kPadding = -1;
constexpr int32_t kInvalid = -2;

// `count` is Method::columns.
TF_ROI_SHARED const float* Coordinates(const Plan& plan, int32_t row,
                                       int32_t count) {
  return plan.boxes.coordinates + (int64_t{row} + 1) * plan.box_columns - count;
}

TF_ROI_SHARED int64_t ReadInteger(const void* values, bool is_int32,
                                  int32_t row) {
  return is_int32 ? static_cast<const int32_t*>(values)[row]
                  : static_cast<const int64_t*>(values)[row];
}

TF_ROI_SHARED float ColumnIndex(const Plan& plan, int32_t row) {
  return plan.boxes.coordinates[int64_t{row} * plan.box_columns];
}

TF_ROI_SHARED int64_t IntegerIndex(const Plan& plan, int32_t row) {
  return ReadInteger(plan.boxes.indices,
                     plan.index_source == TF_ROI_INDEX_INT32, row);
}

TF_ROI_SHARED bool HasGivenLevels(const Plan& plan) {
  return plan.level_source == TF_ROI_LEVEL_INT32 ||
         plan.level_source == TF_ROI_LEVEL_INT64;
}

// The level that the caller gave, or 0 if it gave none.
TF_ROI_SHARED int64_t GivenLevel(const Plan& plan, int32_t row) {
  if (!HasGivenLevels(plan)) return 0;
  return ReadInteger(plan.boxes.levels, plan.level_source == TF_ROI_LEVEL_INT32,
                     row);
}

// The image that a box's index names, kPadding or kInvalid.
TF_ROI_SHARED int32_t IndexedImage(const Plan& plan, int32_t row) {
  if (plan.index_source == TF_ROI_INDEX_BY_ORDER) {
    return row / plan.boxes_per_image;
  }
  if (plan.index_source == TF_ROI_INDEX_COLUMN) {
    const float value = ColumnIndex(plan, row);
    if (!(value >= -1.0f && value < 2147483648.0f)) return kInvalid;
    const int32_t index = static_cast<int32_t>(value);
    return static_cast<float>(index) == value && index < plan.batch ? index
                                                                    : kInvalid;
  }
  const int64_t index = IntegerIndex(plan, row);
  return index >= -1 && index < plan.batch ? static_cast<int32_t>(index)
                                           : kInvalid;
}

// A box's image, kPadding or kInvalid.
TF_ROI_SHARED int32_t ReadImage(const Plan& plan, int32_t row) {
  const int32_t image = IndexedImage(plan, row);
  if (plan.boxes.mask != nullptr && plan.boxes.mask[row] == 0) return kPadding;
  const int64_t level = GivenLevel(plan, row);
  if (level == -1 || image == kPadding) return kPadding;
  return level >= 0 && level < plan.num_maps ? image : kInvalid;
}

// Where an upright box's numbers lie among its coordinates. The first numbers
// of y and x are the two from `yx` on, and that of z is at `z`. The second
// number of each axis lies `apart` further.
struct Columns {
  int32_t yx, z, apart;

  TF_ROI_SHARED Columns(const Plan& plan, bool volume)
      : yx(volume && plan.y_first),
        z(plan.y_first ? 0 : 2),
        apart(2 + volume) {}
};

struct Edges {
  float from, to;
};

// From an upright box's two numbers along one axis.
TF_ROI_SHARED Edges ToEdges(Layout layout, float first, float second) {
  if (layout == Layout::kCorners) return {first, second};
  if (layout == Layout::kCornerAndSize) return {first, first + second};
  return {first - second * 0.5f, first + second * 0.5f};
}

// A box inverted on one axis has a negative area, and takes the first map.
TF_ROI_SHARED int32_t ChooseMap(const Plan& plan, Grid grid, int32_t row,
                                float area) {
  if (plan.num_maps == 1) return 0;
  if (HasGivenLevels(plan)) return static_cast<int32_t>(GivenLevel(plan, row));
  float root = sqrtf(area);
  const float* size = plan.boxes.image_size;
  if (grid == Grid::kPoints && size != nullptr) {
    root /= plan.options.canonical_size / sqrtf(size[0] * size[1]);
  }
  int32_t map = 0;
  TF_ROI_NO_UNROLL
  while (map + 1 < plan.num_maps && root >= plan.level_thresholds[map + 1]) {
    ++map;
  }
  return map;
}

}  // namespace tf_roi

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_BOX_ROWS_H_
