// Signed codes of 1 to 8 bits, packed without gaps, lowest bits first.

#ifndef FEDPRESS_COMPRESSION_KERNELS_BIT_PACKING_H_
#define FEDPRESS_COMPRESSION_KERNELS_BIT_PACKING_H_

#include <cstdint>
#include <span>

#include "core/bytes.h"

namespace fedpress::kernels {

constexpr size_t PackedBytes(size_t count, int bits) {
  return (count * static_cast<size_t>(bits) + 7) / 8;
}

// `packed` has PackedBytes(codes.size(), bits) bytes.
void Pack(std::span<const int8_t> codes, int bits, MutableBytes packed);
void Unpack(ByteView packed, int bits, std::span<int8_t> codes);

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_BIT_PACKING_H_
