// Compiles the loops for each instruction set, and chooses one at run time.
//
// Each set has its own namespace, and every other header comes before the first
// target pragma. Otherwise the linker could hand AVX code to a baseline caller.

#include "tensorflow_roi_pooling/cc/core/cpu/loops.h"

#include <atomic>
#include <cstring>

#include "tensorflow_roi_pooling/cc/core/bins.h"

#ifdef __x86_64__
#include <cpuid.h>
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

// SSE2 on x86-64, and NEON on Arm.
namespace baseline {
#define TF_ROI_VECTOR_BYTES 16
#include "tensorflow_roi_pooling/cc/core/cpu/loops-inl.h"
#undef TF_ROI_VECTOR_BYTES
}  // namespace baseline

#ifdef __x86_64__
TF_ROI_BEGIN_TARGET("avx2,f16c")
namespace avx2 {
#define TF_ROI_VECTOR_BYTES 32
#include "tensorflow_roi_pooling/cc/core/cpu/loops-inl.h"
#undef TF_ROI_VECTOR_BYTES
}  // namespace avx2
TF_ROI_END_TARGET

TF_ROI_BEGIN_TARGET("avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")
namespace avx512 {
#define TF_ROI_VECTOR_BYTES 64
#include "tensorflow_roi_pooling/cc/core/cpu/loops-inl.h"
#undef TF_ROI_VECTOR_BYTES
}  // namespace avx512
TF_ROI_END_TARGET
#endif

namespace {

struct Isa {
  const char* name;
  const LoopTable* loops;
  bool (*supported)();
};

#ifdef __x86_64__
bool HasAvx2() {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") &&
         __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

bool HasAvx512() {
  return HasAvx2() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512vl");
}
#endif

// Best first.
constexpr Isa kIsas[] = {
#ifdef __x86_64__
    {"avx512", &avx512::kLoops, HasAvx512},
    {"avx2", &avx2::kLoops, HasAvx2},
#endif
    {"baseline", &baseline::kLoops, [] { return true; }},
};

const Isa* BestIsa() {
  const Isa* isa = kIsas;
  while (!isa->supported()) ++isa;
  return isa;
}

std::atomic<const Isa*>& CurrentIsa() {
  static std::atomic<const Isa*> isa{BestIsa()};
  return isa;
}

}  // namespace

const LoopTable& CurrentLoops() { return *CurrentIsa().load()->loops; }

const char* IsaName() { return CurrentIsa().load()->name; }

int SetIsa(const char* name, const Reporter& reporter) {
  for (const Isa& isa : kIsas) {
    if (std::strcmp(isa.name, name) == 0 && isa.supported()) {
      CurrentIsa().store(&isa);
      return TF_ROI_OK;
    }
  }
  return reporter.Fail(TF_ROI_INVALID_ARGUMENT,
                       "the CPU path must be baseline, avx2 or avx512, and at "
                       "most this processor's %s, got '%s'",
                       BestIsa()->name, name);
}

}  // namespace tf_roi::cpu
