#include "core/hash.h"

#ifdef __EMSCRIPTEN__
#include <arm_neon.h>  // xxHash uses this stand-in, but includes it where C++ cannot compile.
#endif
#if defined(__x86_64__) && !defined(XXH_INLINE_ALL)
#include <xxh_x86dispatch.h>  // The same functions, in the widest SIMD that the CPU has.
#else
#include <xxhash.h>
#endif

#include "core/entropy.h"

namespace fedpress {

uint64_t Hash64(ByteView bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) FillWithEntropy(MutableBytesOf(id));
  return id;
}

}  // namespace fedpress
