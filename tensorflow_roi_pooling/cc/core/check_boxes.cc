// Finds the first bad box, and says what is wrong with it.

#include "tensorflow_roi_pooling/cc/core/box_rows.h"

namespace tf_roi {
namespace {

int ReportBadRow(const Plan& plan, int32_t row, const Reporter& reporter) {
  TF_ROI_REQUIRE(reporter, IndexedImage(plan, row) == kInvalid,
                 "the level in row %d of levels must be in [0, %d), or -1 for "
                 "padding, got %" PRId64,
                 row, plan.num_maps, GivenLevel(plan, row));
  const bool in_column = plan.index_source == TF_ROI_INDEX_COLUMN;
  char value[32];
  if (in_column) {
    std::snprintf(value, sizeof(value), "%.9g", ColumnIndex(plan, row));
  } else {
    std::snprintf(value, sizeof(value), "%" PRId64, IntegerIndex(plan, row));
  }
  return reporter.Fail(TF_ROI_INVALID_ARGUMENT,
                       "the image index in row %d of %s must be a whole number "
                       "in [0, %d), or -1 for padding, got %s",
                       row, in_column ? "boxes" : "box_indices", plan.batch,
                       value);
}

}  // namespace

int CheckBoxes(const Plan& plan, bool require_finite,
               const Reporter& reporter) {
  const int32_t columns = kMethods[plan.options.method].columns;
  for (int32_t row = 0; row < plan.num_boxes; ++row) {
    const int32_t image = ReadImage(plan, row);
    if (image == kInvalid) return ReportBadRow(plan, row, reporter);
    if (image == kPadding || !require_finite) continue;
    for (int32_t i = 0; i < columns; ++i) {
      const float value = Coordinates(plan, row, columns)[i];
      TF_ROI_REQUIRE(
          reporter, IsFinite(value),
          "the coordinates in row %d of boxes must be finite, got %g", row,
          value);
    }
  }
  return TF_ROI_OK;
}

}  // namespace tf_roi
