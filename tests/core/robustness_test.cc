// Bad problems, arbitrary problems, and many threads.

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "tests/core/exercise.h"
#include "tests/core/scene.h"

namespace tf_roi::test {
namespace {

TEST(Validation, NamesTheOpTheArgumentAndTheValue) {
  const std::pair<void (*)(TfRoiProblem&), const char*> faults[] = {
      {[](auto& p) { p.options.output_width = 4097; },
       "roi_align: output_size must be from 1 to 4096, got 4097"},
      {[](auto& p) { p.options.sampling_ratio = 257; }, "to 256, got 257"},
      {[](auto& p) { p.options.spatial_scale = -1; },
       "spatial_scale must be finite and positive, got -1"},
      {[](auto& p) { p.options.method = 99; }, "method"},
      {[](auto& p) { p.options.method = TF_ROI_PS_ALIGN; },
       "multiple of output height * width = 4 channels, got 7"},
      {[](auto& p) { p.options.sample_offset = NAN; },
       "sample_offset must be finite, got nan"},
      {[](auto& p) { p.winner_type = TF_ROI_WINNERS_INT32; },
       "only a maximum has winners"},
      {[](auto& p) { p.num_maps = 9; }, "1 to 1 maps, got 9"},
      {[](auto& p) { p.heights[0] = -1; }, "height of features"},
      {[](auto& p) { p.num_boxes = INT64_MAX; }, "number of boxes"},
      {[](auto& p) { p.batch = p.channels = p.widths[0] = 1 << 24; },
       "features must have at most 2^56 elements"},
  };
  for (const auto& [spoil, message] : faults) {
    TfRoiProblem problem =
        Scene<float>(Options(TF_ROI_ALIGN, 2, 2), 1, 8, 8, 7).Described();
    TfRoiPlan plan;
    TfRoiError error;
    ASSERT_EQ(tf_roi_plan(&problem, &plan, &error), TF_ROI_OK);
    spoil(problem);
    ASSERT_EQ(tf_roi_plan(&problem, &plan, &error), TF_ROI_INVALID_ARGUMENT);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, message, error.message);
  }
}

TEST(Validation, ThePassesCheckWhatTheyNeed) {
  Scene<float> scene(Options(TF_ROI_POOLING, 1, 1), 1, 256, 256, 1);
  scene.boxes = {0, 0, 0, 1, 1};
  EXPECT_THROW(scene.Backward({1}, {}), std::invalid_argument);
  EXPECT_THROW(scene.BoxBackward({1}), std::invalid_argument);
  scene.narrow_winners = true;
  Scene<float>::Winners winners;
  EXPECT_THROW(scene.Forward(&winners), std::invalid_argument);
}

void ExerciseMany(bool (*exercise)(const uint8_t*, size_t), int problems) {
  int valid = 0;
  for (int seed = 0; seed < problems; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<uint8_t> bytes(400);
    for (uint8_t& byte : bytes) byte = random();
    ASSERT_NO_THROW(valid += exercise(bytes.data(), bytes.size()));
  }
  EXPECT_GT(valid, problems / 2);
}

TEST(ArbitraryProblems, KeepTheirProperties) { ExerciseMany(Exercise, 600); }

TEST(ArbitrarySuppressions, KeepTheirProperties) {
  ExerciseMany(ExerciseNms, 200);
}

TEST(ArbitraryPairs, KeepTheirProperties) { ExerciseMany(ExercisePairs, 200); }

TEST(ArbitraryMasks, KeepTheirProperties) { ExerciseMany(ExercisePaste, 200); }

// Several callers at once, each of which divides the work among a different
// number of threads.
TEST(Threads, DoNotChangeABit) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(0, 30);
  for (int32_t method = 0; method < int32_t{std::size(kMethods)}; ++method) {
    Scene<float> scene(Options(method, 4, 4), 1, 9, 30, 256,
                       kMethods[method].pyramid ? 2 : 1);
    scene.problem.index_source = TF_ROI_INDEX_BY_ORDER;
    scene.boxes.resize(20 * scene.box_columns());
    const bool normalized = scene.method().normalized;
    for (float& value : scene.boxes) {
      value = uniform(random) / (normalized ? 25 : 1);
    }
    for (auto& map : scene.maps) {
      for (float& value : map) value = uniform(random);
    }
    const auto run = [&](int32_t threads) {
      Scene<float> own = scene;
      own.threads = threads;
      Scene<float>::Winners winners;
      const auto output = own.Forward(&winners);
      auto results = own.Backward(output, winners);
      results.push_back(output);
      if (own.has_box_gradient()) results.push_back(own.BoxBackward(output));
      return results;
    };
    const auto expected = run(1);
    std::vector<std::thread> callers;
    for (int32_t threads : {2, 3, 16}) {
      callers.emplace_back([&, threads] { EXPECT_EQ(run(threads), expected); });
    }
    for (std::thread& caller : callers) caller.join();
  }
}

}  // namespace
}  // namespace tf_roi::test
