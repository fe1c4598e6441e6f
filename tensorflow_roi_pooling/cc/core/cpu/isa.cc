#include "tensorflow_roi_pooling/cc/core/cpu/isa.h"

#include <atomic>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace tf_roi::cpu {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};

Isa BestIsa() {
#ifdef __x86_64__
  unsigned eax, ebx, ecx, edx;
  if (__builtin_cpu_supports("avx2") &&
      __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C)) {
    const bool has_avx512 = __builtin_cpu_supports("avx512f") &&
                            __builtin_cpu_supports("avx512bw") &&
                            __builtin_cpu_supports("avx512dq") &&
                            __builtin_cpu_supports("avx512vl");
    return has_avx512 ? kAvx512 : kAvx2;
  }
#endif
  return kBaseline;
}

std::atomic<Isa>& Chosen() {
  static std::atomic<Isa> isa{BestIsa()};
  return isa;
}

}  // namespace

Isa CurrentIsa() { return Chosen(); }

const char* IsaName() { return kNames[CurrentIsa()]; }

int SetIsa(const char* name, const Reporter& reporter) {
  for (int isa = 0; isa <= BestIsa(); ++isa) {
    if (std::strcmp(kNames[isa], name) != 0) continue;
    Chosen() = static_cast<Isa>(isa);
    return TF_ROI_OK;
  }
  return reporter.Fail(TF_ROI_INVALID_ARGUMENT,
                       "the CPU path must be baseline, avx2 or avx512, and at "
                       "most this processor's %s, got '%s'",
                       kNames[BestIsa()], name);
}

}  // namespace tf_roi::cpu
