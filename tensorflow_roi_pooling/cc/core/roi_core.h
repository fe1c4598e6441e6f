// The C interface of the RoI core: all the arithmetic, and no TensorFlow.
//
// A problem is checked and planned once, from its options and sizes alone. The
// plan then runs on any tensors of those sizes, on any device.
//
// Tensors are dense and channels last. Maps are [batch, height, width,
// channels]; outputs, upstream gradients and winners are [num_boxes,
// output_height, output_width, output channels]. A volume and its output have a
// depth before their height. A pointer needs only its element's alignment, and
// may be null if its tensor is empty.
//
// Every pass writes every element of its results. CUDA passes only enqueue
// work: they never allocate or synchronise. Results are the same bit for bit
// from run to run, on any number of threads.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_ROI_CORE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_ROI_CORE_H_

#include <stdint.h>

#include "tensorflow_roi_pooling/cc/core/description.h"

#define TF_ROI_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum TfRoiPass {
  TF_ROI_FORWARD,
  // The forward pass of a maximum with its winners given: the transpose of
  // TF_ROI_BACKWARD, so boxes without a gradient give 0.
  TF_ROI_SELECT,
  TF_ROI_BACKWARD,  // The gradient to the maps.
  // The gradient to the boxes, in their shape and format, with 0 in an index
  // column. For a mean whose method has the option box_gradients.
  TF_ROI_BOX_BACKWARD,
};

enum TfRoiDtype {
  TF_ROI_FLOAT16,
  TF_ROI_BFLOAT16,
  TF_ROI_FLOAT32,
  TF_ROI_FLOAT64,
  // The bytes, for TF_ROI_FORWARD of a method that reads them.
  TF_ROI_UINT8,
  TF_ROI_BOOL,  // Any byte but 0 is 1.
};

// Where a box's image index comes from.
enum TfRoiIndexSource {
  TF_ROI_INDEX_COLUMN,    // An extra first column of the coordinates.
  TF_ROI_INDEX_INT32,     // TfRoiBoxes::indices.
  TF_ROI_INDEX_INT64,     // TfRoiBoxes::indices.
  TF_ROI_INDEX_BY_ORDER,  // Each image has num_boxes / batch boxes in turn.
};

// Where a box's map comes from.
enum TfRoiLevelSource {
  TF_ROI_LEVEL_BY_RULE,  // Method::levels.
  TF_ROI_LEVEL_INT32,    // TfRoiBoxes::levels.
  TF_ROI_LEVEL_INT64,    // TfRoiBoxes::levels.
};

// Winners record what each output of a maximum chose, for its derivatives. For
// Grid::kCells that is the argmax, y * width + x; for samples it is a code for
// the sample. All ones (-1) means nothing. A forged winner never leads outside
// a tensor.
enum TfRoiWinnerType {
  TF_ROI_WINNERS_NONE,
  TF_ROI_WINNERS_INT32,
  TF_ROI_WINNERS_UINT16,  // For Grid::kCells. Halves the traffic.
};

enum TfRoiCode {
  TF_ROI_OK,
  TF_ROI_INVALID_ARGUMENT,
  TF_ROI_OUT_OF_MEMORY,
  TF_ROI_DEVICE_ERROR,
};

typedef struct TfRoiError {
  char message[512];  // Starts with the op's name. Set unless TF_ROI_OK.
} TfRoiError;

typedef struct TfRoiProblem {
  TfRoiOptions options;
  int32_t pass;          // TfRoiPass
  int32_t dtype;         // TfRoiDtype, of the maps.
  int32_t index_source;  // TfRoiIndexSource
  int32_t level_source;  // TfRoiLevelSource
  int32_t winner_type;   // TfRoiWinnerType
  int32_t num_maps;
  int64_t batch;
  int64_t channels;  // Of the maps.
  int64_t depth;     // Of a volume.
  int64_t heights[TF_ROI_MAX_MAPS];
  int64_t widths[TF_ROI_MAX_MAPS];
  int64_t num_boxes;
} TfRoiProblem;

// Plain data, which may be copied and shared between threads.
typedef struct TfRoiPlan {
  uint64_t opaque[128];
} TfRoiPlan;

typedef struct TfRoiBoxes {
  // [num_boxes, Method::columns], after any index column. Rotated boxes are cx,
  // cy, w, h, angle.
  const float* coordinates;
  const void* indices;
  const uint8_t* mask;  // Null, or 0 for each box that is padding.
  const void* levels;   // Each box's map, or -1 for padding.
  // For Levels::kBySizeInImage, the height and width of every image. Else null.
  const float* image_size;
} TfRoiBoxes;

// Those that a pass does not use must be null.
typedef struct TfRoiTensors {
  const void* maps[TF_ROI_MAX_MAPS];
  const void* grad_output;
  const void* winners;

  void* output;  // float32, if the maps are bytes.
  void* output_winners;
  void* grad_maps[TF_ROI_MAX_MAPS];
  float* grad_boxes;
} TfRoiTensors;

// Calls task(argument, i) for each i in [0, count), and returns when all have.
typedef void (*TfRoiParallelFor)(void* pool, int32_t count,
                                 void (*task)(void* argument, int32_t index),
                                 void* argument);

typedef struct TfRoiDevice {
  int32_t is_cuda;
  // CPU. With a null parallel_for the calling thread does all the work.
  int32_t num_threads;
  TfRoiParallelFor parallel_for;
  void* pool;
  // CUDA. The stream's context must be current on the calling thread.
  void* stream;
  void* workspace;  // 16-byte aligned.
  int64_t workspace_bytes;
} TfRoiDevice;

// The functions that take a TfRoiError return a TfRoiCode.

TF_ROI_EXPORT int tf_roi_plan(const TfRoiProblem* problem, TfRoiPlan* plan,
                              TfRoiError* error);

// The workspace that the plan needs on CUDA.
TF_ROI_EXPORT int64_t tf_roi_workspace_bytes(const TfRoiPlan* plan);

// Reports the first box, in host memory, with a bad image index or level or,
// if `require_finite`, a NaN or infinite coordinate. The passes themselves give
// such a box NaN outputs and no gradient.
TF_ROI_EXPORT int tf_roi_check_boxes(const TfRoiPlan* plan,
                                     const TfRoiBoxes* boxes,
                                     int require_finite, TfRoiError* error);

TF_ROI_EXPORT int tf_roi_run(const TfRoiPlan* plan, const TfRoiBoxes* boxes,
                             const TfRoiTensors* tensors,
                             const TfRoiDevice* device, TfRoiError* error);

// The CPU path in use: "baseline", "avx2" or "avx512". It starts as the best
// that the processor has.
TF_ROI_EXPORT const char* tf_roi_cpu_isa(void);

// Chooses the CPU path for the process. Fails if the processor lacks it.
TF_ROI_EXPORT int tf_roi_set_cpu_isa(const char* name, TfRoiError* error);

// The CUDA version built in, as 1000 * major + 10 * minor, or 0 for none.
TF_ROI_EXPORT int tf_roi_cuda_version(void);

// How many CUDA kernels the core has launched: proof that the GPU did the work.
TF_ROI_EXPORT int64_t tf_roi_cuda_launch_count(void);

#ifdef __cplusplus
}
#endif

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_ROI_CORE_H_
