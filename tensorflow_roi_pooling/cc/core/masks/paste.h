// One mask in its image, for the CPU and CUDA alike.
//
// Each pixel is a point of a crop whose border fades. Most lie far from the
// box, so the kernels fill the image first and then visit only a window.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_MASKS_PASTE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_MASKS_PASTE_H_

#include "tensorflow_roi_pooling/cc/core/backend.h"
#include "tensorflow_roi_pooling/cc/core/grids/points.h"
#include "tensorflow_roi_pooling/cc/core/masks/paste_core.h"

namespace tf_roi::masks {

// A checked call, which has something to write.
struct Job : TfPasteCall {
  TfRoiDevice device;
  TfRoiGpuLimits gpu;  // The CUDA backend fills this in.
};

// Of a box. XLA, on the portable path, cannot divide by every float32.
constexpr float kLongestSide = 0x1p60f;

// A box along one axis.
struct Side {
  float from, length;
  int32_t cells, pixels;  // Of the mask, and of the image.

  TF_ROI_SHARED Point Locate(int32_t pixel) const {
    PointRule rule = {};
    rule.border = Border::kFade;
    const float share = ((static_cast<float>(pixel) + 0.5f) - from) / length;
    return point_grid::LocateAt(rule, share * static_cast<float>(cells) - 0.5f,
                                cells);
  }

  // Holds the pixels within half a cell of the box, with room for rounding.
  TF_ROI_SHARED Range Window() const {
    const Interval box = Ordered(from, from + length);
    const float margin = fabsf(length) * (0.5f / cells + 1e-6f) + 4;
    const auto pixel = [&](float position) {
      return static_cast<int32_t>(Clamp<float>(position, 0, pixels));
    };
    return {pixel(box.low - margin), pixel(box.high + margin)};
  }
};

// The value at a point, given read(cell) along its axis.
template <class Read>
TF_ROI_SHARED float Blend(Point point, Read read) {
  if (!point.inside()) return 0;
  const float value = (point.on_map - point.fraction) * read(point.cell);
  if (point.fraction == 0) return value;
  return value + point.fraction * read(point.cell + 1);
}

// Pixel is float, or uint8_t with a threshold.
template <class Pixel>
class Pasted {
 public:
  TF_ROI_SHARED Pasted(const Job& job, int64_t index)
      : cells_(job.masks + index * job.mask_height * job.mask_width),
        pixels_(static_cast<Pixel*>(job.images) +
                index * job.height * job.width),
        threshold_(job.threshold ? *job.threshold : 0) {
    const float* const box = job.boxes + 4 * index;
    x = {box[0], box[2] - box[0], int32_t(job.mask_width), int32_t(job.width)};
    y = {box[1], box[3] - box[1], int32_t(job.mask_height),
         int32_t(job.height)};
    if (!(fabsf(x.length) <= kLongestSide && fabsf(y.length) <= kLongestSide)) {
      background = ToPixel(NAN);
    } else if (Min(fabsf(x.length), fabsf(y.length)) >= FLT_MIN &&
               x.cells > 0 && y.cells > 0) {
      background = ToPixel(0);
      window = {y.Window(), x.Window()};
    }
  }

  // A row of the mask.
  TF_ROI_SHARED const float* Line(int32_t cell_y) const {
    return cells_ + int64_t{cell_y} * x.cells;
  }

  TF_ROI_SHARED Pixel ToPixel(float value) const {
    if constexpr (std::is_same_v<Pixel, float>) {
      return value;
    } else {
      return value >= threshold_;
    }
  }

  TF_ROI_SHARED Pixel* Row(int32_t row) const {
    return pixels_ + int64_t{row} * x.pixels;
  }

  Side y, x;
  Rect window = {};
  Pixel background = 0;  // Of every pixel outside the window.

 private:
  const float* cells_;
  Pixel* pixels_;
  float threshold_;
};

// Returns run(Type<Pixel>{}).
template <class Run>
auto ForPixel(const Job& job, Run run) {
  return job.threshold ? run(Type<uint8_t>{}) : run(Type<float>{});
}

int RunOnCpu(const Job& job, const Reporter& reporter);
// Defined only in a build with CUDA.
int RunOnCuda(Job job, const Reporter& reporter);

}  // namespace tf_roi::masks

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_MASKS_PASTE_H_
