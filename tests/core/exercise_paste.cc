#include "tensorflow_roi_pooling/cc/core/masks/paste.h"
#include "tests/core/exercise.h"
#include "tests/core/reader.h"
#include "tests/core/scene.h"

namespace tf_roi::test {
namespace {

template <class Pixel>
void RunAndCheck(masks::Job job) {
  std::vector<Pixel> images(job.num_masks * job.height * job.width, 77);
  job.images = images.data();
  Require(tf_roi_paste_masks(&job, &job.device, nullptr) == TF_ROI_OK,
          "any masks and boxes run");
  for (int64_t n = 0; n < job.num_masks; ++n) {
    const masks::Pasted<Pixel> mask(job, n);
    const float* const box = job.boxes + 4 * n;
    const auto is_side = [](float length) {
      return fabsf(length) >= FLT_MIN && fabsf(length) <= masks::kLongestSide;
    };
    const bool is_read = is_side(box[2] - box[0]) && is_side(box[3] - box[1]) &&
                         job.mask_height * job.mask_width > 0;
    for (int32_t y = 0; y < job.height; ++y) {
      for (int32_t x = 0; x < job.width; ++x) {
        const auto line = [&](int32_t cell) {
          return masks::Blend(mask.x.Locate(x),
                              [&](int32_t k) { return mask.Line(cell)[k]; });
        };
        const Pixel found = mask.Row(y)[x],
                    expected =
                        is_read
                            ? mask.ToPixel(masks::Blend(mask.y.Locate(y), line))
                            : mask.background;
        Require(
            found == expected || (std::isnan(found) && std::isnan(expected)),
            "the pixels of a plain loop");
      }
    }
  }
}

}  // namespace

bool ExercisePaste(const uint8_t* data, size_t size) {
  Reader reader(data, size);
  masks::Job job = {};
  job.num_masks = reader.OneOf({1, 3, 9, 0});
  job.mask_height = reader.OneOf({1, 2, 5, 28, 0});
  job.mask_width = reader.OneOf({1, 2, 5, 28});
  job.height = reader.OneOf({1, 20, 33, 70, 0});
  job.width = reader.OneOf({1, 7, 30, 220});
  job.device = {false, reader.OneOf({1, 3}), ParallelFor};
  const float threshold = reader.Coordinate();
  job.threshold = reader.Below(2) ? &threshold : nullptr;
  Pool pool(reader);
  const auto cells =
                 pool.Draw(job.num_masks * job.mask_height * job.mask_width),
             boxes = pool.Draw(job.num_masks * 4);
  job.masks = cells.data();
  job.boxes = boxes.data();
  masks::ForPixel(
      job, [&](auto type) { RunAndCheck<typename decltype(type)::type>(job); });
  return true;
}

}  // namespace tf_roi::test
