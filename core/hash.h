// Fast hashes, against accidents and for deriving seeds. They are no defence against an adversary.

#ifndef FEDPRESS_CORE_HASH_H_
#define FEDPRESS_CORE_HASH_H_

#include <cstdint>
#include <string_view>

#include "core/bytes.h"

namespace fedpress {

// XXH3, 64 bits.
uint64_t Hash64(ByteView bytes, uint64_t seed = 0);

inline uint64_t Hash64(std::string_view text, uint64_t seed = 0) {
  return Hash64(AsBytes(text), seed);
}

inline uint64_t Hash64(uint64_t number, uint64_t seed) { return Hash64(BytesOf(number), seed); }

// Output number `index` of SplitMix64 (Steele, Lea and Flood 2014). Encoded bytes depend on it.
constexpr uint64_t RandomBits(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// A nonzero number from the operating system's generator, for ids that must never repeat.
uint64_t RandomId();

}  // namespace fedpress

#endif  // FEDPRESS_CORE_HASH_H_
