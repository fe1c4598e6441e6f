// The means that go by rows of bins: of up to 4 channels, and of one sample.

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <tuple>

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tests/core/plan_of.h"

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

// Each border, and each way for a sample to have fewer than four cells.
std::vector<TfRoiOptions> OneSampleOptions(int height, int width) {
  std::vector<TfRoiOptions> all;
  for (int32_t method : {TF_ROI_ALIGN, TF_ROI_CROP_AND_RESIZE,
                         TF_ROI_OBJECT_DETECTION_MULTILEVEL_ALIGN,
                         TF_ROI_MODEL_GARDEN_MULTILEVEL_CROP_AND_RESIZE}) {
    all.push_back(Options(method, height, width));
    all.back().sampling_ratio = 1;
    all.back().extrapolation_value = -2.5;
    all.back().strides = {1, {1}};
  }
  all.push_back(Options(TF_ROI_CROP_AND_RESIZE, height, width));
  all.back().nearest = true;
  return all;
}

// Both passes, by ForEachCell.
void ExpectAsDefined(const Scene<double>& scene,
                     const std::vector<double>& upstream) {
  const Plan plan = PlanOf(scene);
  const std::vector<double>& map = scene.maps[0];
  std::vector<double> output(upstream.size()), gradient(map.size());
  for (int32_t row = 0; row < plan.num_boxes; ++row) {
    const Box box = ReadBox(plan, row);
    for (int32_t bin = 0; box.image >= 0 && bin < plan.bins(); ++bin) {
      const int32_t i = bin / plan.bins_x, j = bin % plan.bins_x;
      const int64_t to = plan.BinOffset(row, i, j);
      std::fill_n(&output[to], plan.channels,
                  point_grid::Extrapolation<double>(
                      plan, point_grid::ShareOnMap(plan, box.y, i),
                      point_grid::ShareOnMap(plan, box.x, j)));
      ForEachCell<double>(plan, plan.grid, false, box, i, j, WholeMap(box),
                          [&](int32_t y, int32_t x, double weight, int32_t) {
                            const int64_t from =
                                plan.ImageOffset(0, box.image) +
                                (y * plan.widths[0] + x) * plan.channels;
                            for (int32_t c = 0; c < plan.channels; ++c) {
                              output[to + c] += weight * map[from + c];
                              gradient[from + c] += weight * upstream[to + c];
                            }
                          });
    }
  }
  ExpectNear(scene.Forward(), output);
  ExpectNear(scene.Backward(upstream, {})[0], gradient);
}

// Wide crops of few channels go through a line.
TEST(OneSample, IsAsDefined) {
  for (auto [height, width, channels] : {std::tuple{1, 1, 1},
                                         {20, 3, 2},
                                         {3, 5, 3},
                                         {4, 130, 1},
                                         {18, 50, 3},
                                         {7, 7, 4},
                                         {19, 4, 15},
                                         {2, 3, 35},
                                         {5, 4, 129}}) {
    for (const TfRoiOptions& options : OneSampleOptions(height, width)) {
      SCOPED_TRACE(testing::Message() << "method " << options.method << ", "
                                      << width << " bins of " << channels);
      Scene<double> scene(options, 2, 29, 83, channels);
      scene.boxes = kBoxes;
      for (size_t n = 0; scene.method().normalized && n < kBoxes.size(); ++n) {
        if (n % 5 > 0) scene.boxes[n] /= n % 5 % 2 ? 83 : 29;
      }
      scene.maps[0] = Random<double>(scene.maps[0].size());
      auto upstream = Random<double>(scene.output_size());
      for (size_t i = 1; i < scene.maps[0].size(); i += 199)
        scene.maps[0][i] = NAN;
      for (size_t i = 31; i < upstream.size(); i += 499) upstream[i] = NAN;
      ExpectAsDefined(scene, upstream);
    }
  }
}

// The boxes are repeated until there is work for several threads.
TEST(BinRows, GiveTheSameBitsOnEveryPathAndNumberOfThreads) {
  for (auto [bins, sampling_ratio, channels, repeats] :
       {std::tuple{60, 0, 1, 1},
        {60, 0, 2, 1},
        {60, 0, 3, 1},
        {60, 0, 4, 1},
        {60, 1, 1, 3},
        {60, 1, 2, 3},
        {60, 1, 3, 3},
        {60, 1, 4, 3},
        {5, 1, 31, 60},
        {5, 1, 131, 30}}) {
    auto scene = MakeScene<float>(bins, sampling_ratio, channels);
    for (int n = 1; n < repeats; ++n)
      scene.boxes.insert(scene.boxes.end(), kBoxes.begin(), kBoxes.end());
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

}  // namespace
}  // namespace tf_roi::test
