// The instruction sets that the CPU's loops are compiled for, and the one in
// use.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_ISA_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_ISA_H_

#include "tensorflow_roi_pooling/cc/core/status.h"

#define TF_ROI_AVX2 "avx2,f16c"
#define TF_ROI_AVX512 "avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl"

namespace tf_roi::cpu {

// The baseline is SSE2 on x86-64, and NEON on Arm.
enum Isa { kBaseline, kAvx2, kAvx512 };

Isa CurrentIsa();
const char* IsaName();
int SetIsa(const char* name, const Reporter& reporter);

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_ISA_H_
