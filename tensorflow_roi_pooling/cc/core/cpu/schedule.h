// Divides a pass into bands: a few rows of one image of one map.
//
// Boxes overlap, so working through a band for all the boxes that touch it
// keeps its cells in the core's own cache, where going box by box would fetch
// them again for each. In the backward pass it also gives each cell one writer.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_SCHEDULE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_SCHEDULE_H_

#include <vector>

#include "tensorflow_roi_pooling/cc/core/bins.h"

namespace tf_roi::cpu {

struct Member {
  int32_t box;
  Range rows;       // Of its footprint. Never empty.
  int32_t columns;  // How many it has.
};

struct Band {
  int32_t map, image;
  Range rows;
  // The boxes of this map and image, in their order, touching the band or not.
  const Member *begin, *end;
};

class Schedule {
 public:
  // A band has about `band_elements`, or fewer to keep `threads` busy.
  Schedule(const Plan& plan, int64_t band_elements, int32_t threads);

  int64_t num_bands() const { return first_band_[plan_.num_maps]; }
  Band band(int64_t index) const;

  // Into how many parts to split each band, when there are too few of them.
  int32_t parts() const { return parts_; }

  const std::vector<Member>& members() const { return members_; }

  // The boxes that read no cell.
  const std::vector<int32_t>& idle_boxes() const { return idle_boxes_; }

 private:
  void GroupBoxes();

  const Plan& plan_;
  int32_t band_rows_[TF_ROI_MAX_MAPS];
  int64_t first_band_[TF_ROI_MAX_MAPS + 1];
  int32_t parts_;
  std::vector<Member> members_;
  std::vector<int32_t> first_member_;  // By map * batch + image.
  std::vector<int32_t> idle_boxes_;
};

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_SCHEDULE_H_
