// Advice to the system about memory. Each does nothing where the system takes no such advice.

#ifndef FEDPRESS_CORE_PLATFORM_MEMORY_H_
#define FEDPRESS_CORE_PLATFORM_MEMORY_H_

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <span>

#ifdef __linux__
#include <sys/mman.h>
#endif
#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace fedpress {

// For memory that is passed over several times, since the CPU's prefetcher stops at the end of each
// page. Only pages that lie wholly within it are asked for, so this takes no further memory.
inline void AskForHugePages([[maybe_unused]] std::span<std::byte> memory) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kPageBytes = 2 << 20;
  void* first = memory.data();
  size_t bytes = memory.size();
  if (std::align(kPageBytes, kPageBytes, first, bytes) != nullptr)
    ::madvise(first, bytes / kPageBytes * kPageBytes, MADV_HUGEPAGE);
#endif
}

// Gives back the memory that has been freed, which glibc would keep for later.
inline void ReturnFreeMemory() {
#ifdef __GLIBC__
  ::malloc_trim(0);
#endif
}

}  // namespace fedpress

#endif  // FEDPRESS_CORE_PLATFORM_MEMORY_H_
