// The mean of up to 4 channels, against the loops that serve more.

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "tests/core/scene.h"

namespace tf_roi::test {
namespace {

constexpr int kMany = 5;

// Enlarged, reduced, mirrored, empty, across each edge, outside, and padding.
const std::vector<float> kBoxes = {
    0, 3.3,  2.1, 9.8,  7.5, 1, 0,   0,   83,  29,  1,  80.5, 27, 1.5, 3,
    0, 0,    0,   0,    0,   1, -30, -9,  20,  12,  0,  70,   20, 120, 45,
    1, -900, -90, 1000, 100, 0, 200, 200, 210, 210, -1, 1,    1,  5,   5};

template <class T>
std::vector<T> Random(size_t size) {
  std::mt19937 random(size);
  std::vector<T> values(size);
  for (T& value : values)
    value = static_cast<int>(random() % 2001 - 1000) / 99.0;
  return values;
}

template <class T>
std::vector<T> FirstChannels(const std::vector<T>& many, int channels) {
  std::vector<T> few;
  for (size_t i = 0; i < many.size(); ++i) {
    if (static_cast<int>(i % kMany) < channels) few.push_back(many[i]);
  }
  return few;
}

void ExpectNear(const std::vector<double>& actual,
                const std::vector<double>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    ASSERT_NEAR(actual[i], expected[i], 1e-9) << "element " << i;
  }
}

template <class T>
Scene<T> MakeScene(int bins, int sampling_ratio, int channels) {
  Scene<T> scene(Options(TF_ROI_ALIGN, bins, bins + 2), 2, 29, 83, channels);
  scene.problem.options.sampling_ratio = sampling_ratio;
  scene.boxes = kBoxes;
  scene.maps[0] = Random<T>(scene.maps[0].size());
  return scene;
}

// The NaNs must reach the same results, and no neighbouring channel or cell.
TEST(FewChannels, AgreeWithMany) {
  for (int bins : {1, 3, 21}) {
    for (int sampling_ratio : {0, 1, 3}) {
      auto many = MakeScene<double>(bins, sampling_ratio, kMany);
      auto upstream = Random<double>(many.output_size());
      for (size_t i = 0; i < many.maps[0].size(); i += 1999)
        many.maps[0][i] = NAN;
      for (size_t i = 31; i < upstream.size(); i += 499) upstream[i] = NAN;
      const auto output = many.Forward();
      const auto gradient = many.Backward(upstream, {})[0];
      for (int channels = 1; channels < kMany; ++channels) {
        SCOPED_TRACE(testing::Message()
                     << bins << " bins, ratio " << sampling_ratio
                     << ", channels " << channels);
        auto few = MakeScene<double>(bins, sampling_ratio, channels);
        few.maps[0] = FirstChannels(many.maps[0], channels);
        ExpectNear(few.Forward(), FirstChannels(output, channels));
        ExpectNear(few.Backward(FirstChannels(upstream, channels), {})[0],
                   FirstChannels(gradient, channels));
      }
    }
  }
}

TEST(FewChannels, GiveTheSameBitsOnEveryPathAndNumberOfThreads) {
  for (int channels = 1; channels < kMany; ++channels) {
    for (int sampling_ratio : {0, 1}) {
      auto scene = MakeScene<float>(60, sampling_ratio, channels);
      const auto output = scene.Forward();
      const auto gradient = scene.Backward(output, {});
      for (const char* path : CpuPaths()) {
        tf_roi_set_cpu_isa(path, nullptr);
        scene.threads += 2;
        EXPECT_EQ(scene.Forward(), output) << path;
        EXPECT_EQ(scene.Backward(output, {}), gradient) << path;
      }
    }
  }
}

}  // namespace
}  // namespace tf_roi::test
