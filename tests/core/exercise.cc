#include "tests/core/exercise.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/core/reader.h"
#include "tests/core/scene.h"

namespace tf_roi::test {
namespace {

// Sizes too large to allocate only go to the functions that read no tensor.
void CheckRawProblem(Reader& reader) {
  const auto problem = reader.Raw<TfRoiProblem>();
  TfRoiError error{};
  TfRoiPlan plan;
  const bool valid = tf_roi_plan(&problem, &plan, &error) == TF_ROI_OK;
  Require(valid == (error.message[0] == 0), "an error has a message");
  Require(!valid || tf_roi_workspace_bytes(&plan) >= 0,
          "the workspace has a size");
}

TfRoiOptions ReadOptions(Reader& reader) {
  TfRoiOptions options = Options(reader.Below(std::size(kMethods)), 1, 1);
  options.output_height = reader.OneOf({1, 2, 3, 7});
  options.output_width = reader.OneOf({1, 2, 5});
  options.sampling_ratio = reader.OneOf({0, 0, 0, -1, 1, 2, 3, 17});
  options.aligned = reader.Below(2);
  options.mode =
      reader.Below(2) && kMethods[options.method].options & option::kMode;
  options.clockwise = reader.Below(2);
  options.nearest = reader.Below(2);
  options.align_corners = reader.Below(2);
  options.sampling_ratio_x = reader.OneOf({0, 1, 3});
  options.sample_offset = reader.OneOf({0.5f, 0.0f, -2.0f, 1e30f});
  options.extrapolation_value = reader.OneOf({0.0f, 0.0f, 2.5f, NAN});
  float stride = reader.OneOf({0.5f, 1.0f, 0.35f, 0x1p29f});
  for (float& value : options.strides.values) value = stride *= 2;
  if (options.output_depth > 0) {
    options.output_depth = reader.OneOf({1, 2, 3});
    options.box_format += reader.Below(2);
    options.spatial_scale_z = reader.OneOf({0.0f, 0.25f, 1e30f});
    options.sampling_ratio = std::min(options.sampling_ratio, 3);
  } else if (reader.Below(2)) {
    options.box_format = reader.Below(10);
  }
  if (reader.Below(4) == 1) {
    options.spatial_scale = reader.Coordinate();
    if (reader.Below(2)) options.spatial_scale_x = reader.Coordinate();
    options.canonical_size = reader.Coordinate();
    options.canonical_level = reader.Raw<int8_t>();
  }
  return options;
}

template <class T>
void ReadBoxes(Reader& reader, Scene<T>& scene) {
  const Method& method = kMethods[scene.problem.options.method];
  const float unit = method.normalized ? 1 / 16.0f : 1;
  const int32_t source = scene.problem.index_source = reader.Below(4);
  const int32_t count = reader.Below(7);
  for (int32_t row = 0; row < count; ++row) {
    int64_t image = reader.Below(scene.problem.batch + 1) - 1;
    if (reader.Below(8) == 1) image = reader.Raw<int64_t>();
    if (source == TF_ROI_INDEX_COLUMN) {
      scene.boxes.push_back(reader.Below(8) == 1 ? reader.Coordinate() : image);
    } else if (source != TF_ROI_INDEX_BY_ORDER) {
      const auto* bytes = reinterpret_cast<unsigned char*>(&image);
      scene.box_indices.insert(scene.box_indices.end(), bytes,
                               bytes + (source == TF_ROI_INDEX_INT32 ? 4 : 8));
    }
    while (scene.boxes.size() < (row + 1) * scene.box_columns()) {
      scene.boxes.push_back(reader.Coordinate() * unit);
    }
  }
  if (reader.Below(4) == 1) scene.box_mask.resize(count);
  for (uint8_t& is_real : scene.box_mask) is_real = reader.Below(2);
  if (method.levels != Levels::kOneMap && reader.Below(2))
    scene.levels.resize(count);
  for (int32_t& level : scene.levels)
    level = reader.Below(scene.problem.num_maps + 3) - 2;
  if (reader.Below(4) == 1)
    scene.image_size = {reader.Coordinate() * 100, reader.Coordinate() * 100};
  scene.boxes.shrink_to_fit();
  scene.box_indices.shrink_to_fit();
}

// Finite, and of modest size as either 16-bit type.
template <class T>
void Randomize(std::vector<T>& tensor, std::minstd_rand& random) {
  for (T& value : tensor) {
    value = sizeof(T) == 2 ? 0x3c00 ^ (random() & 0x83ff)
                           : (static_cast<int>(random() % 33) - 16) / 8.0;
  }
}

bool SameValues(const std::vector<float>& a, const std::vector<float>& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](float x, float y) {
                      return x == y || (std::isnan(x) && std::isnan(y));
                    });
}

// The outputs of bad boxes are NaN, and take no part.
template <class T>
double Dot(const std::vector<T>& a, const std::vector<T>& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i)
    sum += std::isnan(a[i]) ? 0 : a[i] * b[i];
  return sum;
}

template <class T>
void CheckPasses(Reader& reader, const Scene<T>& scene,
                 std::minstd_rand& random) {
  typename Scene<T>::Winners winners, other_winners;
  const auto output = scene.Forward(&winners);
  std::vector<T> upstream(output.size());
  Randomize(upstream, random);
  const bool forged = reader.Below(4) == 1;
  auto given = winners;
  if (forged) {
    for (auto& byte : given)
      byte = random() % 2 ? byte : random() % 2 ? 0 : random();
  }
  const auto gradients = scene.Backward(upstream, given);
  Scene<T> other = scene;
  other.problem.options.extrapolation_value = 0;
  const auto linear = scene.is_maximum() ? scene.Select(given)
                      : scene.is_crop()  ? other.Forward()
                                         : output;
  const auto box_gradient = scene.has_box_gradient()
                                ? scene.BoxBackward(upstream)
                                : std::vector<float>();
  if constexpr (std::is_same_v<T, double>) {
    double sum = 0;
    for (size_t map = 0; map < gradients.size(); ++map) {
      sum += Dot(gradients[map], scene.maps[map]);
    }
    // On Border::kExtend, weights grow without bound before the map.
    double scale = 1;
    for (const auto& gradient : gradients) {
      for (double value : gradient) scale = std::max(scale, std::abs(value));
    }
    Require(std::abs(sum - Dot(linear, upstream)) < 1e-6 * scale,
            "the adjoint identity");
  }
  if constexpr (std::is_same_v<T, float>) {
    if (scene.method().reads_bytes) {
      other = scene;
      for (auto& map : other.maps) {
        for (float& value : map) value = random() % 256;
      }
      Require(SameValues(other.ForwardOfBytes(TF_ROI_UINT8), other.Forward()),
              "uint8 is read as float32 is");
      for (auto& map : other.maps) {
        for (float& value : map) value *= random() % 2;
      }
      const auto of_bools = other.ForwardOfBytes(TF_ROI_BOOL);
      for (auto& map : other.maps) {
        for (float& value : map) value = value != 0;
      }
      Require(SameValues(of_bools, other.Forward()), "any byte but 0 is true");
    }
  }

  // What one run leaves unwritten differs from the other's poison.
  other = scene;
  other.poison = 0x3c;
  other.threads = 3;
  const auto paths = CpuPaths();
  tf_roi_set_cpu_isa(paths[reader.Below(paths.size())], nullptr);
  Require(SameBits(other.Forward(), output), "the output without winners");
  Require(SameBits(other.Forward(&other_winners), output), "the output");
  Require(other_winners == winners, "the winners");
  const auto other_gradients = other.Backward(upstream, given);
  Require(std::equal(gradients.begin(), gradients.end(),
                     other_gradients.begin(), SameBits<T>),
          "the gradient");
  Require(!scene.is_maximum() || SameBits(other.Select(given), linear),
          "the selection");
  Require(!scene.has_box_gradient() ||
              SameBits(other.BoxBackward(upstream), box_gradient),
          "the gradient of the boxes");
  tf_roi_set_cpu_isa(paths.back(), nullptr);
}

template <class T>
bool ExerciseAs(Reader& reader) {
  const TfRoiOptions options = ReadOptions(reader);
  const Method& method = kMethods[options.method];
  const bool sensitive = method.position_sensitive;
  const int64_t batch = reader.OneOf({1, 2, 3, 0});
  const int64_t height = reader.Below(24), width = reader.Below(24);
  const int64_t channels =
      sensitive ? reader.Below(4) * options.output_height * options.output_width
                : reader.OneOf({1, 3, 4, 9, 0, 37, 131});
  Scene<T> scene(options, batch, height, width, channels,
                 method.levels != Levels::kOneMap ? 1 + reader.Below(8) : 1,
                 reader.Below(6));
  if (sizeof(T) == 2 && reader.Below(2)) scene.problem.dtype = TF_ROI_BFLOAT16;
  scene.narrow_winners = method.grid == Grid::kCells && reader.Below(2);
  scene.problem.options.strides.size = scene.problem.num_maps;
  ReadBoxes(reader, scene);
  const TfRoiProblem problem = scene.Described();
  const TfRoiBoxes boxes = scene.Boxes();
  TfRoiPlan plan;
  TfRoiError error;
  if (tf_roi_plan(&problem, &plan, &error) != TF_ROI_OK) return false;
  tf_roi_check_boxes(&plan, &boxes, reader.Below(2), &error);

  std::minstd_rand random(reader.Below(256));
  for (auto& map : scene.maps) Randomize(map, random);
  CheckPasses(reader, scene, random);
  return true;
}

}  // namespace

bool Exercise(const uint8_t* data, size_t size) {
  Reader reader(data, size);
  const int32_t type = reader.Below(3);
  const bool valid = type == 0   ? ExerciseAs<double>(reader)
                     : type == 1 ? ExerciseAs<float>(reader)
                                 : ExerciseAs<uint16_t>(reader);
  CheckRawProblem(reader);
  return valid;
}

}  // namespace tf_roi::test
