#include "compression/kernels/bit_packing.h"

#include <algorithm>

// Eight codes fill `bits` whole bytes, so they are handled as one 64-bit word, in which the gaps
// between neighbouring fields are closed or opened in three steps: pairs, fours, then eights.

namespace fedpress::kernels {
namespace {

constexpr uint64_t kEachByte = 0x0101010101010101;
constexpr uint64_t kEachPair = 0x0001000100010001;
constexpr uint64_t kEachFour = 0x0000000100000001;

constexpr uint64_t LowBits(int count) { return (uint64_t{1} << count) - 1; }

// Up to eight bytes at `offset`, as far as there are any.
uint64_t LoadWord(ByteView bytes, size_t offset) {
  if (offset + 8 <= bytes.size()) return Load<uint64_t>(bytes, offset);
  uint64_t word = 0;
  std::memcpy(&word, bytes.data() + offset, bytes.size() - offset);
  return word;
}

void PutWord(uint64_t word, MutableBytes bytes, size_t offset) {
  if (offset + 8 <= bytes.size()) return Put(word, bytes, offset);
  std::memcpy(bytes.data() + offset, &word, bytes.size() - offset);
}

}  // namespace

void Pack(std::span<const int8_t> codes, int bits, MutableBytes packed) {
  const auto close = [](uint64_t word, uint64_t mask, int half, int width) {
    return (word & mask) | (word >> half & mask) << width;
  };
  for (size_t i = 0; i < codes.size(); i += 8) {
    uint64_t word = LoadWord(std::as_bytes(codes), i);
    word = close(word, kEachPair * LowBits(bits), 8, bits);
    word = close(word, kEachFour * LowBits(2 * bits), 16, 2 * bits);
    word = close(word, LowBits(4 * bits), 32, 4 * bits);
    PutWord(word, packed, PackedBytes(i, bits));
  }
}

void Unpack(ByteView packed, int bits, std::span<int8_t> codes) {
  const auto open = [](uint64_t word, uint64_t mask, int half, int width) {
    return (word & mask) | (word >> width & mask) << half;
  };
  for (size_t i = 0; i < codes.size(); i += 8) {
    uint64_t word = LoadWord(packed, PackedBytes(i, bits));
    word = open(word, LowBits(4 * bits), 32, 4 * bits);
    word = open(word, kEachFour * LowBits(2 * bits), 16, 2 * bits);
    word = open(word, kEachPair * LowBits(bits), 8, bits);
    const uint64_t signs = word >> (bits - 1) & kEachByte;
    PutWord(word | signs * (0xff & ~LowBits(bits)), std::as_writable_bytes(codes), i);
  }
}

}  // namespace fedpress::kernels
