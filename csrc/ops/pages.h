// Huge pages for large buffers, where the system gives them on request.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace catfast {

constexpr uintptr_t kHugePage = 2 << 20;

// Call it before the memory is first written. A large allocation is fresh from the system, and
// faulting it in 4 KiB at a time takes longer than the kernels that fill it.
inline void prefer_huge_pages([[maybe_unused]] uintptr_t start, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace catfast
