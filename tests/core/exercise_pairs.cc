#include "tensorflow_roi_pooling/cc/core/nms/nms_core.h"
#include "tests/core/exercise.h"
#include "tests/core/reader.h"
#include "tests/core/scene.h"

namespace tf_roi::test {

bool ExercisePairs(const uint8_t* data, size_t size) {
  Reader reader(data, size);
  const int64_t batch = reader.OneOf({1, 1, 2, 0}),
                rows = reader.OneOf({1, 7, 32, 300, 0}),
                columns = reader.OneOf({1, 7, 33, 130});
  const bool clockwise = reader.Below(2);
  const auto paths = CpuPaths();
  const char* const path = paths[reader.Below(paths.size())];
  Pool pool(reader);
  const auto first = pool.Draw(batch * rows * 5),
             second = pool.Draw(batch * columns * 5);
  std::vector<float> iou(batch * rows * columns, 77), transposed = iou;
  const auto run = [&](TfRotatedPairs pairs, int32_t threads) {
    const TfRoiDevice device = {false, threads, ParallelFor};
    Require(tf_roi_rotated_iou(&pairs, &device, nullptr) == TF_ROI_OK,
            "any boxes run");
  };
  run({batch, rows, columns, clockwise, first.data(), second.data(),
       iou.data()},
      1);
  tf_roi_set_cpu_isa(path, nullptr);
  run({batch, columns, rows, clockwise, second.data(), first.data(),
       transposed.data()},
      3);
  tf_roi_set_cpu_isa(paths.back(), nullptr);
  for (int64_t row = 0; row < batch * rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      const float value = iou[row * columns + column];
      Require(value >= 0 && value <= 1, "an IoU is from 0 to 1");
      Require(
          value ==
              transposed[(row / rows * columns + column) * rows + row % rows],
          "an IoU is symmetric, on every path");
    }
  }
  return true;
}

}  // namespace tf_roi::test
