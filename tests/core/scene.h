// A problem with its tensors, and the core's passes over it. Every tensor is an
// allocation of its exact size, so that a sanitizer sees any access outside it.

#ifndef TESTS_CORE_SCENE_H_
#define TESTS_CORE_SCENE_H_

#include <cstring>
#include <stdexcept>
#include <thread>
#include <vector>

#include "tensorflow_roi_pooling/cc/core/methods.h"
#include "tensorflow_roi_pooling/cc/core/roi_core.h"

namespace tf_roi::test {

inline void ParallelFor(void*, int32_t count, void (*task)(void*, int32_t),
                        void* argument) {
  std::vector<std::thread> threads;
  for (int32_t i = 0; i < count; ++i) threads.emplace_back(task, argument, i);
  for (std::thread& thread : threads) thread.join();
}

// The CPU paths that this processor has, with the best last. Leaves that
// chosen.
inline std::vector<const char*> CpuPaths() {
  std::vector<const char*> paths;
  for (const char* name : {"baseline", "avx2", "avx512"}) {
    if (tf_roi_set_cpu_isa(name, nullptr) == TF_ROI_OK) paths.push_back(name);
  }
  return paths;
}

inline TfRoiOptions Options(int32_t method, int32_t height, int32_t width) {
  TfRoiOptions options{};
  options.method = method;
  options.output_height = height;
  options.output_width = width;
  if (kMethods[method].has(Method::kVolume)) {
    options.output_depth = 2;
    options.box_format = TF_ROI_XYZXYZ;
  }
  options.spatial_scale = 1;
  options.aligned = 1;
  for (int map = 0; map < TF_ROI_MAX_MAPS; ++map)
    options.strides[map] = 1 << map;
  options.canonical_size = 8;
  return options;
}

// T is float, double or, for both 16-bit types, their bits.
template <class T>
struct Scene {
  using Tensor = std::vector<T>;
  using Winners = std::vector<unsigned char>;

  TfRoiProblem problem{};
  std::vector<Tensor> maps;
  std::vector<float> boxes;
  std::vector<unsigned char> box_indices;
  std::vector<uint8_t> box_mask;
  std::vector<int32_t> levels;
  std::vector<float> image_size;  // In place of levels.
  int32_t threads = 1;
  // What results hold before a pass.
  unsigned char poison = 0xa5;

  // Each further map of a pyramid has half the sides. Only a volume has
  // `depth`.
  Scene(const TfRoiOptions& options, int64_t batch, int64_t height,
        int64_t width, int64_t channels, int32_t num_maps = 1,
        int64_t depth = 3) {
    problem.options = options;
    problem.dtype = sizeof(T) == 8   ? TF_ROI_FLOAT64
                    : sizeof(T) == 4 ? TF_ROI_FLOAT32
                                     : TF_ROI_FLOAT16;
    problem.batch = batch;
    problem.channels = channels;
    problem.num_maps = num_maps;
    problem.depth = is_volume() ? depth : 1;
    for (int32_t map = 0; map < num_maps; ++map) {
      problem.heights[map] = height;
      problem.widths[map] = width;
      maps.emplace_back(batch * problem.depth * height * width * channels);
      height = (height + 1) / 2;
      width = (width + 1) / 2;
    }
  }

  const Method& method() const { return kMethods[problem.options.method]; }
  bool is(int32_t method) const { return problem.options.method == method; }
  bool is_volume() const { return method().has(Method::kVolume); }
  bool has_mode() const {
    return is(TF_ROI_ALIGN) || is(TF_ROI_MULTILEVEL_ALIGN);
  }
  bool is_maximum() const {
    return is(TF_ROI_POOLING) || (has_mode() && problem.options.max_mode);
  }
  bool is_crop() const { return method().grid == Grid::kPoints; }
  bool has_box_gradient() const {
    return method().has(Method::kBoxGradients) && !is_maximum();
  }
  size_t box_columns() const {
    return 2 * method().axes() + is(TF_ROI_ALIGN_ROTATED) +
           (problem.index_source == TF_ROI_INDEX_COLUMN);
  }
  size_t num_boxes() const { return boxes.size() / box_columns(); }
  size_t output_size() const {
    const bool sensitive = is(TF_ROI_PS_POOLING) || is(TF_ROI_PS_ALIGN);
    const int bins = (is_volume() ? problem.options.output_depth : 1) *
                     problem.options.output_height *
                     problem.options.output_width;
    return num_boxes() * problem.channels * (sensitive ? 1 : bins);
  }
  size_t winner_bytes() const {
    const bool narrow = problem.winner_type == TF_ROI_WINNERS_UINT16;
    return is_maximum() ? output_size() * (narrow ? 2 : 4) : 0;
  }

  // Each throws std::invalid_argument with the core's message.
  Tensor Forward(Winners* winners = nullptr) const {
    Tensor output = Poisoned<T>(output_size());
    if (winners) *winners = Poisoned<unsigned char>(winner_bytes());
    Run(tf_roi_forward, Pointers<const void>(maps).data(), output.data(),
        winners && is_maximum() ? winners->data() : nullptr);
    return output;
  }

  // A crop of the same maps as uint8.
  std::vector<float> ForwardOfBytes() const {
    Scene own = *this;
    own.problem.dtype = TF_ROI_UINT8;
    std::vector<std::vector<uint8_t>> bytes;
    for (const Tensor& map : maps) bytes.emplace_back(map.begin(), map.end());
    std::vector<float> output = Poisoned<float>(output_size());
    own.Run(tf_roi_forward, Pointers<const void>(bytes).data(), output.data(),
            nullptr);
    return output;
  }

  Tensor Select(const Winners& winners) const {
    Tensor output = Poisoned<T>(output_size());
    Run(tf_roi_select, Pointers<const void>(maps).data(), winners.data(),
        output.data());
    return output;
  }

  std::vector<Tensor> Backward(const Tensor& upstream,
                               const Winners& winners) const {
    std::vector<Tensor> gradients;
    for (const Tensor& map : maps) gradients.push_back(Poisoned<T>(map.size()));
    Run(tf_roi_backward, upstream.data(), winners.data(),
        Pointers<void>(gradients).data());
    return gradients;
  }

  std::vector<float> BoxBackward(const Tensor& upstream) const {
    std::vector<float> gradient = Poisoned<float>(boxes.size());
    Run(tf_roi_box_backward, Pointers<const void>(maps).data(), upstream.data(),
        gradient.data());
    return gradient;
  }

  TfRoiProblem Described() const {
    TfRoiProblem described = problem;
    described.num_boxes = num_boxes();
    described.boxes = boxes.data();
    described.box_indices = box_indices.data();
    if (!box_mask.empty()) described.box_mask = box_mask.data();
    if (!levels.empty()) described.level_source = TF_ROI_LEVEL_INT32;
    described.levels = levels.data();
    if (!image_size.empty()) {
      described.level_source = TF_ROI_LEVEL_BY_IMAGE_SIZE;
      described.levels = image_size.data();
    }
    return described;
  }

 private:
  template <class Element>
  std::vector<Element> Poisoned(size_t size) const {
    Element element;
    std::memset(&element, poison, sizeof(element));
    return std::vector<Element>(size, element);
  }

  template <class Void, class Tensors>
  static std::vector<Void*> Pointers(Tensors& tensors) {
    std::vector<Void*> pointers;
    for (auto& tensor : tensors) pointers.push_back(tensor.data());
    return pointers;
  }

  template <class Pass, class... Tensors>
  void Run(Pass pass, Tensors... tensors) const {
    const TfRoiProblem described = Described();
    TfRoiDevice device{};
    device.num_threads = threads;
    device.parallel_for = ParallelFor;
    TfRoiError error;
    if (pass(&described, &device, tensors..., &error) != TF_ROI_OK) {
      throw std::invalid_argument(error.message);
    }
  }
};

}  // namespace tf_roi::test

#endif  // TESTS_CORE_SCENE_H_
