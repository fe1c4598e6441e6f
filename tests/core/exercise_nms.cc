#include <algorithm>
#include <cmath>
#include <random>

#include "tensorflow_roi_pooling/cc/core/nms/job.h"
#include "tests/core/exercise.h"
#include "tests/core/reader.h"
#include "tests/core/scene.h"

namespace tf_roi::test {
namespace {

struct Kept {
  std::vector<int32_t> indices, classes, count;
  std::vector<float> scores, boxes;
};

// Each optional input is empty or whole.
struct Suppression {
  TfNmsProblem problem = {TF_ROI_FLOAT32};
  std::vector<float> boxes, scores, sigma;
  float iou_threshold;
  double score_threshold;
  std::vector<int32_t> classes;
  std::vector<uint8_t> mask;
  std::vector<int64_t> max_per_class, max_count;

  int columns() const {
    return problem.rotated ? 5 : 2 * kBoxFormats[problem.box_format].axes;
  }

  Kept Run(int32_t threads, int32_t poison) const {
    const size_t rows = problem.batch * problem.max_output_size;
    Kept kept = {std::vector<int32_t>(rows, poison),
                 std::vector<int32_t>(rows, poison),
                 std::vector<int32_t>(problem.batch, poison),
                 std::vector<float>(rows, poison),
                 std::vector<float>(columns() * rows, poison)};
    const TfNmsTensors tensors = {
        boxes.data(),        scores.data(),        &iou_threshold,
        &score_threshold,    classes.data(),       mask.data(),
        sigma.data(),        max_per_class.data(), max_count.data(),
        kept.indices.data(), kept.classes.data(),  kept.scores.data(),
        kept.boxes.data(),   kept.count.data()};
    const TfRoiDevice device = {false, threads, ParallelFor};
    Require(tf_roi_nms_run(&problem, &tensors, &device, nullptr) == TF_ROI_OK,
            "a checked problem runs");
    return kept;
  }

  // The boxes that hard suppression keeps: every candidate sorted, and every
  // pair's IoU.
  template <class Rule>
  std::vector<int32_t> Plainly(int64_t image, Type<Rule>) const {
    const int64_t size = problem.num_boxes * problem.num_classes;
    const auto row = [&](int64_t id, bool per_class) {
      return per_class ? id : id / problem.num_classes;
    };
    const auto label = [&](int64_t id) {
      return classes.empty() ? id % problem.num_classes : classes[id];
    };
    const auto shape = [&](int64_t id) {
      return Rule::Read(
          {kBoxFormats[problem.box_format].layout, problem.clockwise != 0},
          &boxes[columns() * row(id, problem.boxes_per_class)]);
    };
    const auto score = [&](int64_t id) { return nms::Flushed(scores[id]); };
    std::vector<int64_t> ids, kept;
    for (int64_t id = image * size; id < (image + 1) * size; ++id) {
      if (score(id) > nms::Flushed<float>(score_threshold) && label(id) >= 0 &&
          (mask.empty() || mask[row(id, problem.mask_per_class)]))
        ids.push_back(id);
    }
    std::stable_sort(ids.begin(), ids.end(),
                     [&](int64_t a, int64_t b) { return score(a) > score(b); });
    const int64_t limit = std::min(problem.max_output_size,
                                   max_count.empty() ? size : max_count[0]);
    std::vector<int32_t> indices;
    for (const int64_t id : ids) {
      int64_t room =
          max_per_class.empty() ? size : std::max<int64_t>(max_per_class[0], 0);
      for (const int64_t other : kept) {
        if (label(other) != label(id)) continue;
        const float iou = nms::Flushed(
            nms::Iou<Rule>(shape(other), shape(id), problem.union_epsilon));
        room = iou > nms::Flushed(iou_threshold) ? 0 : room - 1;
      }
      if (room <= 0 || static_cast<int64_t>(kept.size()) >= limit) continue;
      kept.push_back(id);
      indices.push_back((id - image * size) / problem.num_classes);
    }
    return indices;
  }
};

Suppression ReadSuppression(Reader& reader) {
  Suppression call;
  TfNmsProblem& problem = call.problem;
  problem.rotated = reader.Below(3) == 1;
  problem.clockwise = reader.Below(2);
  if (!problem.rotated)
    problem.box_format = reader.Below(std::size(kBoxFormats));
  problem.union_epsilon = reader.OneOf({0.0f, 0.0f, 1e-8f, 5.0f});
  problem.boxes_per_class = reader.Below(2);
  problem.mask_per_class = reader.Below(2);
  problem.batch = reader.OneOf({1, 2, 3, 0});
  problem.num_boxes = reader.OneOf({5, 33, 70, 400, 1, 0});
  problem.num_classes = reader.OneOf({1, 1, 4, 0});
  problem.max_output_size = reader.OneOf({100, 3, 40, 0});
  call.iou_threshold =
      reader.Below(4) ? reader.Below(9) / 8.0f : reader.Coordinate();
  call.score_threshold = reader.Below(2) ? reader.Coordinate() : -INFINITY;
  if (reader.Below(4) == 1) call.sigma = {reader.Coordinate()};
  for (auto* limit : {&call.max_per_class, &call.max_count}) {
    if (reader.Below(4) == 1)
      *limit = {reader.Below(4) ? reader.Below(8) : reader.Raw<int64_t>()};
  }
  std::minstd_rand random(reader.Below(256));
  Pool pool(reader);
  const auto fill = [&](auto& tensor, int64_t size, auto draw) {
    tensor.resize(size);
    std::generate(tensor.begin(), tensor.end(), draw);
  };
  const int64_t boxes = problem.batch * problem.num_boxes,
                scores = boxes * problem.num_classes;
  call.boxes =
      pool.Draw(call.columns() * (problem.boxes_per_class ? scores : boxes));
  call.scores = pool.Draw(scores);
  if (reader.Below(3) == 1)
    fill(call.mask, problem.mask_per_class ? scores : boxes,
         [&] { return random() % 4; });
  if (problem.num_classes == 1 && reader.Below(2))
    fill(call.classes, boxes, [&] { return int32_t(random() % 5) - 2; });
  return call;
}

}  // namespace

bool ExerciseNms(const uint8_t* data, size_t size) {
  Reader reader(data, size);
  const Suppression call = ReadSuppression(reader);
  const auto raw = reader.Raw<TfNmsProblem>();
  Require(tf_roi_nms_check(&raw, nullptr) != TF_ROI_OK ||
              tf_roi_nms_workspace_bytes(&raw) >= 0,
          "the workspace has a size");
  if (tf_roi_nms_check(&call.problem, nullptr) != TF_ROI_OK) return false;

  const Kept kept = call.Run(1, 77);
  for (int64_t image = 0; image < call.problem.batch && call.sigma.empty();
       ++image) {
    const int32_t* first =
        kept.indices.data() + image * call.problem.max_output_size;
    const auto plainly = [&](auto rule) { return call.Plainly(image, rule); };
    Require(std::vector(first, first + kept.count[image]) ==
                nms::ForRule(call.problem, plainly),
            "the results of a plain loop");
  }
  const auto paths = CpuPaths();
  tf_roi_set_cpu_isa(paths[reader.Below(paths.size())], nullptr);
  const Kept other = call.Run(3, 88);
  tf_roi_set_cpu_isa(paths.back(), nullptr);
  Require(other.indices == kept.indices && other.classes == kept.classes &&
              other.count == kept.count &&
              SameBits(other.scores, kept.scores) &&
              SameBits(other.boxes, kept.boxes),
          "the same results on every path");
  return true;
}

}  // namespace tf_roi::test
