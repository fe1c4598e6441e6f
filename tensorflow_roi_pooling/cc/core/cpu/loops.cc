// Compiles the loops for each instruction set, and chooses one at run time.
//
// Each set has its own namespace, and every other header comes before the first
// target pragma. Otherwise the linker could hand AVX code to a baseline caller.

#include "tensorflow_roi_pooling/cc/core/cpu/loops.h"

#include "tensorflow_roi_pooling/cc/core/bins.h"
#include "tensorflow_roi_pooling/cc/core/cpu/isa.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define TF_ROI_PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define TF_ROI_BEGIN_TARGET(features)                                   \
  TF_ROI_PRAGMA(clang attribute push(__attribute__((target(features))), \
                                     apply_to = function))
#define TF_ROI_END_TARGET TF_ROI_PRAGMA(clang attribute pop)
#else
#define TF_ROI_BEGIN_TARGET(features) \
  TF_ROI_PRAGMA(GCC push_options) TF_ROI_PRAGMA(GCC target(features))
#define TF_ROI_END_TARGET TF_ROI_PRAGMA(GCC pop_options)
#endif

namespace tf_roi::cpu {

namespace baseline {
#define TF_ROI_VECTOR_BYTES 16
#include "tensorflow_roi_pooling/cc/core/cpu/loops-inl.h"
#undef TF_ROI_VECTOR_BYTES
}  // namespace baseline

#ifdef __x86_64__
TF_ROI_BEGIN_TARGET(TF_ROI_AVX2)
namespace avx2 {
#define TF_ROI_VECTOR_BYTES 32
#include "tensorflow_roi_pooling/cc/core/cpu/loops-inl.h"
#undef TF_ROI_VECTOR_BYTES
}  // namespace avx2
TF_ROI_END_TARGET

TF_ROI_BEGIN_TARGET(TF_ROI_AVX512)
namespace avx512 {
#define TF_ROI_VECTOR_BYTES 64
#include "tensorflow_roi_pooling/cc/core/cpu/loops-inl.h"
#undef TF_ROI_VECTOR_BYTES
}  // namespace avx512
TF_ROI_END_TARGET
#endif

const LoopTable& CurrentLoops() {
#ifdef __x86_64__
  if (CurrentIsa() == kAvx512) return avx512::kLoops;
  if (CurrentIsa() == kAvx2) return avx2::kLoops;
#endif
  return baseline::kLoops;
}

}  // namespace tf_roi::cpu
