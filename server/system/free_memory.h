#ifndef FEDPRESS_SERVER_SYSTEM_FREE_MEMORY_H_
#define FEDPRESS_SERVER_SYSTEM_FREE_MEMORY_H_

#include <malloc.h>

#include <cstddef>

#include "core/platform/memory.h"

namespace fedpress {

// Reading or writing a model leaves small free blocks for each tensor, which glibc keeps. This
// gives them back if they are many. A job with few would only pay for fresh pages in their next
// round.
inline void ReturnFreeMemoryAfter([[maybe_unused]] size_t tensors) {
#ifdef __GLIBC__
  constexpr size_t kManyTensors = 10'000;
  if (tensors < kManyTensors) return;
  ::mallopt(M_TRIM_THRESHOLD, 4 << 20);  // Or each thread's heap keeps up to 64 MiB at its end.
  ReturnFreeMemory();
#endif
}

}  // namespace fedpress

#endif  // FEDPRESS_SERVER_SYSTEM_FREE_MEMORY_H_
