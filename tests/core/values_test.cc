// Results worked by hand, on every CPU path.

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <numeric>

#include "tests/core/scene.h"

namespace tf_roi::test {
namespace {

using Floats = std::vector<float>;

class Values : public testing::TestWithParam<const char*> {
  void SetUp() override {
    ASSERT_EQ(tf_roi_set_cpu_isa(GetParam(), nullptr), TF_ROI_OK);
  }
  void TearDown() override { CpuPaths(); }
};
INSTANTIATE_TEST_SUITE_P(Paths, Values, testing::ValuesIn(CpuPaths()),
                         [](const auto& info) { return info.param; });

// One 8 x 8 channel whose cell (y, x) is 8y + x, pooled to 2 x 2.
Scene<float> Ramp(int32_t method, const Floats& boxes) {
  Scene<float> scene(Options(method, 2, 2), 1, 8, 8, 1);
  std::iota(scene.maps[0].begin(), scene.maps[0].end(), 0);
  scene.boxes = boxes;
  return scene;
}

TEST_P(Values, Align) {
  auto scene = Ramp(TF_ROI_ALIGN, {0, 2, 2, 6, 6});
  EXPECT_EQ(scene.Forward(), (Floats{22.5, 24.5, 38.5, 40.5}));
  EXPECT_EQ(scene.BoxBackward({1, 1, 1, 1}), (Floats{0, 2, 16, 2, 16}));
  scene.problem.options.aligned = 0;
  EXPECT_EQ(scene.Forward(), (Floats{27, 29, 43, 45}));
  scene.problem.options.mode = TF_ROI_MAX;
  EXPECT_EQ(scene.Forward(), (Floats{31.5, 33.5, 47.5, 49.5}));
}

// The mean of a ramp is its value in the middle, and past the map it falls to
// 0 over one cell.
TEST_P(Values, PrecisePooling) {
  auto scene = Ramp(TF_ROI_PRECISE_POOLING, {0, 2, 2, 6, 6});
  EXPECT_EQ(scene.Forward(), (Floats{27, 29, 43, 45}));
  EXPECT_EQ(scene.BoxBackward({1, 1, 1, 1}), (Floats{0, 2, 16, 2, 16}));
  scene.boxes = {0, 0, 5, 4, 9};
  EXPECT_EQ(scene.Forward()[3], 59 / 4.0f);
}

// Cell (z, y, x) is 64z + 8y + x.
TEST_P(Values, Volumes) {
  Scene<float> scene(Options(TF_ROI_ALIGN_3D, 1, 1), 1, 8, 8, 1, 1, 5);
  std::iota(scene.maps[0].begin(), scene.maps[0].end(), 0);
  scene.boxes = {0, 2, 4, 1, 4, 6, 3};
  EXPECT_EQ(scene.Forward(), (Floats{102.5, 166.5}));
  EXPECT_EQ(scene.BoxBackward({1, 1}), (Floats{0, 1, 8, 64, 1, 8, 64}));
  scene.problem.options.method = TF_ROI_CROP_AND_RESIZE_3D;
  scene.problem.options.extrapolation_value = -1;
  scene.boxes = {0, 0, 1, 0.25, 1, 1, 1.25};
  EXPECT_EQ(scene.Forward(), (Floats{123.5, -1}));
}

// Rows -0.5 and 7.5 of column 1.
TEST_P(Values, EachBorderOfTheCrops) {
  const auto column = [](int32_t method, const Floats& box) {
    auto scene = Ramp(method, box);
    scene.problem.options.box_format = TF_ROI_YXYX;
    scene.problem.options.align_corners = 1;
    scene.problem.options.extrapolation_value = 101;
    const Floats output = scene.Forward();
    return Floats{std::round(output[0]), std::round(output[2])};
  };
  const Floats normalized = {0, -0.5 / 7, 1.0 / 7, 7.5 / 7, 1.0 / 7};
  EXPECT_EQ(column(TF_ROI_CROP_AND_RESIZE, normalized), (Floats{101, 101}));
  EXPECT_EQ(column(TF_ROI_OBJECT_DETECTION_MULTILEVEL_ALIGN, normalized),
            (Floats{51, 79}));
  EXPECT_EQ(column(TF_ROI_MODEL_GARDEN_MULTILEVEL_CROP_AND_RESIZE,
                   {0, -4.5, 1, 11.5, 1}),
            (Floats{-3, 57}));
}

TEST_P(Values, PoolingSendsTheGradientToTheWinner) {
  const auto scene = Ramp(TF_ROI_POOLING, {0, 2, 2, 5, 5});
  Scene<float>::Winners winners;
  EXPECT_EQ(scene.Forward(&winners), (Floats{27, 29, 43, 45}));
  Floats expected(64);
  expected[27] = 1, expected[29] = 2, expected[43] = 3, expected[45] = 4;
  EXPECT_EQ(scene.Backward({1, 2, 3, 4}, winners)[0], expected);
}

TEST_P(Values, AQuarterTurnIsAnticlockwise) {
  const Floats output =
      Ramp(TF_ROI_ALIGN_ROTATED, {0, 4, 4, 4, 4, M_PI / 2}).Forward();
  const Floats expected = {38.5, 22.5, 40.5, 24.5};
  for (int i = 0; i < 4; ++i) EXPECT_NEAR(output[i], expected[i], 1e-4);
}

TEST_P(Values, PositionSensitiveChannelOrder) {
  for (int32_t method : {TF_ROI_PS_POOLING, TF_ROI_PS_ALIGN}) {
    Scene<float> scene(Options(method, 2, 2), 1, 8, 8, 8);
    for (size_t i = 0; i < scene.maps[0].size(); ++i) scene.maps[0][i] = i % 8;
    scene.boxes = {0, 2, 2, 6, 6};
    EXPECT_EQ(scene.Forward(), (Floats{0, 4, 1, 5, 2, 6, 3, 7}));
  }
}

TEST_P(Values, ABoxTakesTheMapOfItsSize) {
  Scene<float> scene(Options(TF_ROI_MULTILEVEL_ALIGN, 1, 1), 1, 64, 64, 1, 3);
  for (int map = 0; map < 3; ++map)
    scene.maps[map].assign(scene.maps[map].size(), map);
  scene.problem.options.sampling_ratio = 1;
  scene.boxes = {0, 0, 0, 15, 15, 0, 0, 0, 16, 16, 0, 0, 0, 64, 64};
  EXPECT_EQ(scene.Forward(), (Floats{0, 1, 2}));
}

// In an image of 448 x 448, a box of side 0.5 has the canonical size.
TEST_P(Values, ANormalisedBoxTakesTheMapOfItsSizeInTheImage) {
  Scene<float> scene(Options(TF_ROI_MATTERPORT_PYRAMID_ALIGN, 1, 1), 1, 8, 8, 1,
                     4);
  for (int map = 0; map < 4; ++map)
    scene.maps[map].assign(scene.maps[map].size(), map);
  scene.image_size = {448, 448};
  for (float side : {0.17f, 0.18f, 0.35f, 0.36f, 0.7f, 0.71f})
    scene.boxes.insert(scene.boxes.end(), {0, 0, 0, side, side});
  EXPECT_EQ(scene.Forward(), (Floats{0, 1, 1, 2, 2, 3}));
}

TEST_P(Values, AMethodIgnoresTheOptionsThatItLacks) {
  auto scene = Ramp(TF_ROI_PRECISE_POOLING, {0, 2, 2, 6, 6, 0, 20, 20, 30, 30});
  scene.problem.options.sampling_ratio = 1;
  scene.problem.options.extrapolation_value = 5;
  EXPECT_EQ(scene.Forward(), (Floats{27, 29, 43, 45, 0, 0, 0, 0}));
}

TEST_P(Values, BadBoxesHarmNoOther) {
  const Floats output =
      Ramp(TF_ROI_ALIGN, {-1, NAN, 2, 6, 6, 0, 2, INFINITY, 6, 6,
                          1,  2,   2, 6, 6, 0, 2, 2,        6, 6})
          .Forward();
  EXPECT_EQ(Floats(output.begin(), output.begin() + 4), Floats(4, 0));
  for (int i = 4; i < 12; ++i) EXPECT_TRUE(std::isnan(output[i]));
  EXPECT_EQ(Floats(output.begin() + 12, output.end()),
            (Floats{22.5, 24.5, 38.5, 40.5}));
}

// The mean of two neighbouring values is a tie, which goes to the even one.
TEST_P(Values, EverySixteenBitValueLoadsAndRounds) {
  for (auto [dtype, infinity] :
       {std::pair{TF_ROI_FLOAT16, 0x7c00}, {TF_ROI_BFLOAT16, 0x7f80}}) {
    const int count = infinity - 1;
    Scene<uint16_t> scene(Options(TF_ROI_ALIGN, 1, 1), 1, 1, 2, count);
    scene.problem.dtype = dtype;
    std::iota(scene.maps[0].begin(), scene.maps[0].begin() + count, 0);
    std::iota(scene.maps[0].begin() + count, scene.maps[0].end(), 1);
    scene.boxes = {0, 0, 0, 1, 1, 0, 0, 0, 2, 1};
    const auto output = scene.Forward();
    for (int bits = 0; bits < count; ++bits) {
      ASSERT_EQ(output[bits], bits);
      ASSERT_EQ(output[count + bits], bits + bits % 2);
    }
  }
}

// `make test-qemu` says which path its processor must get.
TEST(Paths, TheBestIsChosen) {
  const char* expected = std::getenv("EXPECTED_CPU_PATH");
  const std::string chosen = tf_roi_cpu_isa();
  EXPECT_EQ(chosen, expected ? expected : CpuPaths().back());
  EXPECT_EQ(tf_roi_set_cpu_isa("sse9", nullptr), TF_ROI_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace tf_roi::test
