// A problem with its tensors, and the core's passes over it. Every tensor is an
// allocation of its exact size, so that a sanitizer sees any access outside it.

#ifndef TESTS_CORE_SCENE_H_
#define TESTS_CORE_SCENE_H_

#include <cstring>
#include <stdexcept>
#include <thread>
#include <vector>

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
  TfRoiOptions options = kDefaultOptions;
  options.method = method;
  options.output_height = height;
  options.output_width = width;
  if (kMethods[method].axes == 3) {
    options.output_depth = 2;
    options.box_format = TF_ROI_XYZXYZ;
  }
  options.canonical_size = 8;
  options.canonical_level = 0;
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
  std::vector<float> image_size = {600, 800};  // For a method that reads it.
  bool narrow_winners = false;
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

  bool is_volume() const { return method().axes == 3; }

  bool is_maximum() const {
    return method().always_maximum || problem.options.mode == TF_ROI_MAX;
  }
  bool is_crop() const { return method().grid == Grid::kPoints; }
  bool has_box_gradient() const {
    return method().options & option::kBoxGradients && !is_maximum();
  }
  size_t box_columns() const {
    return method().columns + (problem.index_source == TF_ROI_INDEX_COLUMN);
  }
  size_t num_boxes() const { return boxes.size() / box_columns(); }
  size_t output_size() const {
    const int bins = (is_volume() ? problem.options.output_depth : 1) *
                     problem.options.output_height *
                     problem.options.output_width;
    return num_boxes() * problem.channels *
           (method().position_sensitive ? 1 : bins);
  }
  size_t winner_bytes() const {
    return is_maximum() ? output_size() * (narrow_winners ? 2 : 4) : 0;
  }

  // Each throws std::invalid_argument with the core's message.
  Tensor Forward(Winners* winners = nullptr) const {
    Tensor output = Poisoned<T>(output_size());
    TfRoiTensors tensors = Reading(maps);
    tensors.output = output.data();
    if (winners) {
      *winners = Poisoned<unsigned char>(winner_bytes());
      tensors.output_winners = winners->data();
    }
    Run(Described(TF_ROI_FORWARD, winners != nullptr), tensors);
    return output;
  }

  // The forward pass of the same values, held as bytes.
  std::vector<float> ForwardOfBytes(TfRoiDtype dtype) const {
    std::vector<std::vector<uint8_t>> bytes;
    for (const Tensor& map : maps) bytes.emplace_back(map.begin(), map.end());
    std::vector<float> output = Poisoned<float>(output_size());
    TfRoiTensors tensors = Reading(bytes);
    tensors.output = output.data();
    TfRoiProblem described = Described();
    described.dtype = dtype;
    Run(described, tensors);
    return output;
  }

  Tensor Select(const Winners& winners) const {
    Tensor output = Poisoned<T>(output_size());
    TfRoiTensors tensors = Reading(maps);
    tensors.winners = winners.data();
    tensors.output = output.data();
    Run(Described(TF_ROI_SELECT, true), tensors);
    return output;
  }

  std::vector<Tensor> Backward(const Tensor& upstream,
                               const Winners& winners) const {
    std::vector<Tensor> gradients;
    TfRoiTensors tensors = {{}, upstream.data(), winners.data()};
    for (size_t map = 0; map < maps.size(); ++map) {
      tensors.grad_maps[map] =
          gradients.emplace_back(Poisoned<T>(maps[map].size())).data();
    }
    Run(Described(TF_ROI_BACKWARD, winners.size() == winner_bytes()), tensors);
    return gradients;
  }

  std::vector<float> BoxBackward(const Tensor& upstream) const {
    std::vector<float> gradient = Poisoned<float>(boxes.size());
    TfRoiTensors tensors = Reading(maps);
    tensors.grad_output = upstream.data();
    tensors.grad_boxes = gradient.data();
    Run(Described(TF_ROI_BOX_BACKWARD), tensors);
    return gradient;
  }

  TfRoiProblem Described(TfRoiPass pass = TF_ROI_FORWARD,
                         bool has_winners = false) const {
    TfRoiProblem described = problem;
    described.pass = pass;
    described.num_boxes = num_boxes();
    if (!levels.empty()) described.level_source = TF_ROI_LEVEL_INT32;
    if (has_winners && is_maximum()) {
      described.winner_type =
          narrow_winners ? TF_ROI_WINNERS_UINT16 : TF_ROI_WINNERS_INT32;
    }
    return described;
  }

  TfRoiBoxes Boxes() const {
    return {boxes.data(), box_indices.data(),
            box_mask.empty() ? nullptr : box_mask.data(), levels.data(),
            method().levels == Levels::kBySizeInImage ? image_size.data()
                                                      : nullptr};
  }

 private:
  template <class Element>
  std::vector<Element> Poisoned(size_t size) const {
    Element element;
    std::memset(&element, poison, sizeof(element));
    return std::vector<Element>(size, element);
  }

  template <class Maps>
  static TfRoiTensors Reading(const Maps& maps) {
    TfRoiTensors tensors = {};
    for (size_t map = 0; map < maps.size(); ++map)
      tensors.maps[map] = maps[map].data();
    return tensors;
  }

  void Run(const TfRoiProblem& described, const TfRoiTensors& tensors) const {
    const TfRoiBoxes given = Boxes();
    const TfRoiDevice device = {false, threads, ParallelFor};
    TfRoiPlan plan;
    TfRoiError error;
    if (tf_roi_plan(&described, &plan, &error) != TF_ROI_OK ||
        tf_roi_run(&plan, &given, &tensors, &device, &error) != TF_ROI_OK) {
      throw std::invalid_argument(error.message);
    }
  }
};

}  // namespace tf_roi::test

#endif  // TESTS_CORE_SCENE_H_
