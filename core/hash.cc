#include "core/hash.h"

#include <xxhash.h>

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
