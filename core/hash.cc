#include "core/hash.h"

#ifdef __x86_64__
#include <xxh_x86dispatch.h>  // The same functions, in the widest SIMD that the CPU has.
#else
#include <xxhash.h>
#endif

#include <limits>
#include <random>

namespace fedpress {

uint64_t Hash64(ByteView bytes, uint64_t seed) {
  return XXH3_64bits_withSeed(bytes.data(), bytes.size(), seed);
}

uint64_t RandomId() {
  std::random_device device("/dev/urandom");
  return std::uniform_int_distribution<uint64_t>(1, std::numeric_limits<uint64_t>::max())(device);
}

}  // namespace fedpress
