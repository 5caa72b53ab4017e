#include "core/hash.h"

#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // The same functions, in the widest SIMD that the CPU has.
#else
#include <xxhash.h>
#endif

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace fedpress {

uint64_t Hash64(ByteView bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t RandomId() {
  uint64_t id = 0;
  while (id == 0) {
    // This is getrandom, so it needs no descriptor. It fails only where that call is forbidden.
    if (::getentropy(&id, sizeof(id)) != 0)
      throw std::system_error(errno, std::generic_category(), "getrandom");
  }
  return id;
}

}  // namespace fedpress
