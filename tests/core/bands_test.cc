// How the backward pass divides its work. The work is counted, and not timed.

#include <gtest/gtest.h>

#include <array>

#include "tensorflow_roi_pooling/cc/core/cpu/backward_tasks.h"
#include "tests/core/plan_of.h"

namespace tf_roi::test {
namespace {

constexpr int kSide = 256;

// One bin over the whole map, with a sample on each cell.
Scene<float> WholeMaximum(int sampling_ratio, bool mirrored) {
  Scene<float> scene(Options(TF_ROI_ALIGN, 1, 1), 1, kSide, kSide, 3);
  scene.problem.options.mode = TF_ROI_MAX;
  scene.problem.options.sampling_ratio = sampling_ratio;
  scene.boxes = {0, 0, 0, kSide, kSide};
  if (mirrored) std::swap(scene.boxes[2], scene.boxes[4]);
  return scene;
}

const std::pair<int, bool> kSamplings[] = {
    {0, false}, {kSide, false}, {kSide, true}};

TEST(Bands, AMaximumsGradientFindsItsWinnerInAnyBand) {
  for (auto [sampling_ratio, mirrored] : kSamplings) {
    auto scene = WholeMaximum(sampling_ratio, mirrored);
    // In the first row, in one that starts a band, and in the last.
    const int peaks[] = {7 * 3, (228 * kSide + 9) * 3 + 1,
                         kSide * kSide * 3 - 1};
    std::vector<float> expected(scene.maps[0].size());
    for (int c = 0; c < 3; ++c) {
      scene.maps[0][peaks[c]] = 5;
      expected[peaks[c]] = c + 1;
    }
    Scene<float>::Winners winners;
    EXPECT_EQ(scene.Forward(&winners), std::vector<float>(3, 5));
    for (int32_t threads : {1, 12}) {
      scene.threads = threads;
      EXPECT_TRUE(scene.Backward({1, 2, 3}, winners)[0] == expected);
    }
  }
}

TEST(Bands, VisitOnlyTheSamplesNearThem) {
  for (auto [sampling_ratio, mirrored] : kSamplings) {
    const auto scene = WholeMaximum(sampling_ratio, mirrored);
    const Plan plan = PlanOf(scene);
    int visits = 0;
    sample_grid::ForEachCandidate(plan, ReadBox(plan, plan.grid, 0), 0, 0,
                                  Range{100, 108},
                                  [&](Point, Point, int32_t) { ++visits; });
    EXPECT_GE(visits, 8 * kSide);
    EXPECT_LE(visits, 10 * kSide);
  }
}

TEST(Bands, ShareOutBoxesThatCrowdTogether) {
  constexpr int kHeight = 200, kWidth = 40, kChannels = 256, kThreads = 16;
  using Corners = std::array<float, 4>;
  for (const Corners& box : {Corners{0, 0, 0, 0}, Corners{5, 90, 9, 94},
                             Corners{0, 0, kWidth, kHeight}}) {
    Scene<uint16_t> scene(Options(TF_ROI_ALIGN, 14, 14), 1, kHeight, kWidth,
                          kChannels);
    scene.problem.options.sampling_ratio = 2;
    scene.problem.index_source = TF_ROI_INDEX_BY_ORDER;
    for (int n = 0; n < 128; ++n)
      scene.boxes.insert(scene.boxes.end(), box.begin(), box.end());
    const Plan plan = PlanOf(scene);
    const cpu::Schedule schedule(plan, 1 << 17, kThreads);
    const Range busy = schedule.members()[0].rows;
    std::vector<int> writers(kHeight * kChannels);
    for (const auto& [band, channels] :
         cpu::ListBackwardTasks(plan, schedule, 1 << 17, kThreads)) {
      EXPECT_LE(band.rows.Clip(busy).size() * channels.size(),
                busy.size() * kChannels / 16);
      for (int y = band.rows.begin; y < band.rows.end; ++y) {
        for (int c = channels.begin; c < channels.end; ++c)
          ++writers[y * kChannels + c];
      }
    }
    EXPECT_EQ(writers, std::vector<int>(writers.size(), 1));
  }
}

}  // namespace
}  // namespace tf_roi::test
