#ifndef FEDPRESS_COMPRESSION_KERNELS_PREFETCH_H_
#define FEDPRESS_COMPRESSION_KERNELS_PREFETCH_H_

#include <cstdint>

#include <hwy/base.h>
#include <hwy/cache_control.h>

namespace fedpress::kernels {

// The CPU's own prefetcher stops at the end of each page. The address need not be valid.
HWY_INLINE void PrefetchNextPage(const void* address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the array.
  hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<uintptr_t>(address) + 4096));
}

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_PREFETCH_H_
