// A large result is often fresh from the system, and faulting it in 4 KiB at a
// time takes several times as long as computing it.

#ifndef TENSORFLOW_ROI_POOLING_CC_CORE_CPU_PAGES_H_
#define TENSORFLOW_ROI_POOLING_CC_CORE_CPU_PAGES_H_

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace tf_roi::cpu {

constexpr int64_t kHugePageBytes = 2 << 20;

// This is only advice, so its failure does not matter.
inline void AskForHugePages([[maybe_unused]] void* tensor,
                            [[maybe_unused]] int64_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = kHugePageBytes;
  const uintptr_t address = reinterpret_cast<uintptr_t>(tensor);
  const uintptr_t begin = (address + kPage - 1) / kPage * kPage;
  const uintptr_t end = (address + bytes) / kPage * kPage;
  if (tensor != nullptr && end > begin) {
    madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
  }
#endif
}

}  // namespace tf_roi::cpu

#endif  // TENSORFLOW_ROI_POOLING_CC_CORE_CPU_PAGES_H_
