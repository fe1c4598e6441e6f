// The C interface of the RoI core: all the arithmetic, and no TensorFlow.
//
// Tensors are dense and channels last. Maps are [batch, height, width,
// channels]; outputs, upstream gradients and winners are [num_boxes,
// output_height, output_width, output channels]. A volume and its output have a
// depth before their height. A pointer needs only its element's alignment, and
// may be null if its tensor is empty.
//
// Every pass validates its problem and writes every element of its results.
// CUDA passes only enqueue work: they never allocate or synchronise. Results
// are the same bit for bit from run to run, on any number of threads.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_ROI_CORE_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_ROI_CORE_H_

#include <stdint.h>

#define TF_ROI_EXPORT __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

enum {
  TF_ROI_MAX_MAPS = 8,
  TF_ROI_MAX_OUTPUT_SIZE = 4096,
  TF_ROI_MAX_CROP_SIZE = 16384,  // In its place, for the crops.
  TF_ROI_MAX_SAMPLING_RATIO = 256,
  // The most cells in a map whose argmax fits TF_ROI_WINNERS_UINT16.
  TF_ROI_MAX_UINT16_CELLS = 65535,
};

enum TfRoiMethod {
  TF_ROI_POOLING,
  TF_ROI_ALIGN,
  TF_ROI_MULTILEVEL_ALIGN,
  TF_ROI_ALIGN_ROTATED,
  TF_ROI_PS_POOLING,
  TF_ROI_PS_ALIGN,
  TF_ROI_CROP_AND_RESIZE,
  TF_ROI_OBJECT_DETECTION_ALIGN,
  TF_ROI_MODEL_GARDEN_CROP,
  TF_ROI_PRECISE_POOLING,
  TF_ROI_ALIGN_3D,
  TF_ROI_CROP_AND_RESIZE_3D,
};

enum TfRoiDtype {
  TF_ROI_FLOAT16,
  TF_ROI_BFLOAT16,
  TF_ROI_FLOAT32,
  TF_ROI_FLOAT64,
  TF_ROI_UINT8,  // For the forward pass of a crop, whose output is float32.
};

// Relative boxes are fractions of the one map, whatever spatial_scale is.
// Rotated boxes take TF_ROI_XYXY, which for them means cx, cy, w, h, angle.
enum TfRoiBoxFormat {
  TF_ROI_XYXY,
  TF_ROI_YXYX,
  TF_ROI_XYWH,
  TF_ROI_CENTER_XYWH,
  TF_ROI_REL_XYXY,
  TF_ROI_REL_YXYX,
  TF_ROI_CENTER_YXHW,
  TF_ROI_REL_XYWH,
  TF_ROI_REL_CENTER_XYWH,
  TF_ROI_XYZXYZ,  // These two are for volumes, which take no other.
  TF_ROI_ZYXZYX,
};

// Where a box's image index comes from.
enum TfRoiIndexSource {
  TF_ROI_INDEX_COLUMN,    // An extra first column of `boxes`.
  TF_ROI_INDEX_INT32,     // `box_indices`.
  TF_ROI_INDEX_INT64,     // `box_indices`.
  TF_ROI_INDEX_BY_ORDER,  // Each image has num_boxes / batch boxes in turn.
};

// Where a box's map comes from, if there are several.
enum TfRoiLevelSource {
  TF_ROI_LEVEL_BY_SIZE,  // In a pyramid. Otherwise it is the first.
  TF_ROI_LEVEL_INT32,    // `levels`.
  TF_ROI_LEVEL_INT64,    // `levels`.
  // By the size in pixels of a normalised box, as in matterport's Mask R-CNN.
  // `levels` holds two floats: the height and width of every image.
  TF_ROI_LEVEL_BY_IMAGE_SIZE,
};

// Winners record what each output of a maximum chose, for its derivatives. For
// TF_ROI_POOLING that is the argmax, y * width + x; for max-mode align it is a
// code for the sample. All ones (-1) means nothing. A forged winner never
// leads outside a tensor.
enum TfRoiWinnerType {
  TF_ROI_WINNERS_INT32,
  TF_ROI_WINNERS_UINT16,  // TF_ROI_POOLING only. Halves the traffic.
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

// An op's attributes. A method ignores those it does not have.
typedef struct TfRoiOptions {
  int32_t method;  // TfRoiMethod
  int32_t output_height;
  int32_t output_width;
  int32_t box_format;  // TfRoiBoxFormat
  float spatial_scale;
  float spatial_scale_x;   // For columns, or 0 if spatial_scale serves both.
  int32_t sampling_ratio;  // 0 and -1 are adaptive.
  int32_t aligned;
  int32_t max_mode;
  int32_t clockwise;
  float strides[TF_ROI_MAX_MAPS];  // One for each map of a pyramid, increasing.
  float canonical_size;
  int32_t canonical_level;
  int32_t nearest;
  float extrapolation_value;
  int32_t align_corners;
  float sample_offset;       // In steps, unless corners are aligned.
  int32_t sampling_ratio_x;  // For columns, or 0 if sampling_ratio serves both.
  int32_t output_depth;
  float spatial_scale_z;  // For slices, or 0 if spatial_scale serves them.
} TfRoiOptions;

typedef struct TfRoiProblem {
  TfRoiOptions options;
  int32_t dtype;         // TfRoiDtype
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
  const float* boxes;  // [num_boxes, 4, 5 or 6], plus any index column.
  const void* box_indices;
  const uint8_t* box_mask;  // Null, or 0 for each box that is padding.
  const void* levels;       // Each box's map, or -1 for padding.
} TfRoiProblem;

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
  void* workspace;  // For tf_roi_backward; 16-byte aligned.
  int64_t workspace_bytes;
} TfRoiDevice;

// The functions that take a TfRoiError return a TfRoiCode.

TF_ROI_EXPORT int tf_roi_check_options(const TfRoiOptions* options,
                                       TfRoiError* error);

// Checks options and sizes. Reads no tensor.
TF_ROI_EXPORT int tf_roi_check_problem(const TfRoiProblem* problem,
                                       TfRoiError* error);

// Reports the first box, in host memory, with a bad image index or level or,
// if `require_finite`, a NaN or infinite coordinate. The passes themselves give
// such a box NaN outputs and no gradient.
TF_ROI_EXPORT int tf_roi_check_boxes(const TfRoiProblem* problem,
                                     int require_finite, TfRoiError* error);

// `winners` is null, or receives the winners of a maximum.
TF_ROI_EXPORT int tf_roi_forward(const TfRoiProblem* problem,
                                 const TfRoiDevice* device,
                                 const void* const* maps, void* output,
                                 void* winners, TfRoiError* error);

// The forward pass of a maximum with its winners given: the transpose of
// tf_roi_backward, so boxes without a gradient give 0.
TF_ROI_EXPORT int tf_roi_select(const TfRoiProblem* problem,
                                const TfRoiDevice* device,
                                const void* const* maps, const void* winners,
                                void* output, TfRoiError* error);

// The workspace that tf_roi_backward needs on CUDA, for a valid problem.
TF_ROI_EXPORT int64_t tf_roi_workspace_bytes(const TfRoiProblem* problem);

// The gradient to the maps. A maximum needs `winners`; the others ignore them.
TF_ROI_EXPORT int tf_roi_backward(const TfRoiProblem* problem,
                                  const TfRoiDevice* device,
                                  const void* grad_output, const void* winners,
                                  void* const* grad_maps, TfRoiError* error);

// The gradient to `boxes`, in their shape and format, with 0 in an index
// column. For a mean whose method has Method::kBoxGradients.
TF_ROI_EXPORT int tf_roi_box_backward(const TfRoiProblem* problem,
                                      const TfRoiDevice* device,
                                      const void* const* maps,
                                      const void* grad_output,
                                      float* grad_boxes, TfRoiError* error);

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
