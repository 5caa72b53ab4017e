// Whole numbers modulo 2^bits, for 1 to 32 bits. They are held in 32, of which the rest do not
// count.

#ifndef FEDPRESS_PRIVACY_RING_H_
#define FEDPRESS_PRIVACY_RING_H_

#include <cstdint>
#include <span>

#include "compression/codec_spec.h"
#include "compression/kernels/bit_packing.h"
#include "core/bytes.h"

namespace fedpress {

inline constexpr CodecId kMaskedCodecId = 9;

// Without gaps, lowest bit first. `packed` has kernels::PackedBytes(values.size(), bits) bytes.
void PackRing(std::span<const uint32_t> values, int bits, MutableBytes packed);
void UnpackRing(ByteView packed, int bits, std::span<uint32_t> values);

// The number nearest to zero that `value` stands for.
constexpr int32_t SignedValue(uint32_t value, int bits) {
  return static_cast<int32_t>(value << (32 - bits)) >> (32 - bits);
}

// Lets the server check, spool and add up masked chunks as it does any others. It cannot encode or
// decode.
CodecSpec MaskedCodec(int bits);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_RING_H_
