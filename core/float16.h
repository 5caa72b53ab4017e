// IEEE binary16 and bfloat16, converted with integer operations. Not every CPU's instructions for
// this round alike, and our bits must.

#ifndef FEDPRESS_CORE_FLOAT16_H_
#define FEDPRESS_CORE_FLOAT16_H_

#include <bit>
#include <cstdint>

namespace fedpress {

struct Float16 {
  static constexpr float kMax = 65504;

  // To nearest, ties to even; too large a value becomes infinity.
  static constexpr Float16 Nearest(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = all & 0x7fffffff;
    // The last place of 0.5f is 2^-24, binary16's smallest step, so this addition rounds for us.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000;
    const uint32_t normal = (magnitude - 0x38000000 + 0xfff + ((magnitude >> 13) & 1)) >> 13;
    uint32_t rounded = magnitude < 0x38800000 ? subnormal : normal;
    if (magnitude >= 0x47800000) rounded = magnitude > 0x7f800000 ? 0x7e00 : 0x7c00;
    return {static_cast<uint16_t>(((all >> 16) & 0x8000) | rounded)};
  }

  constexpr float ToFloat() const {
    const uint32_t magnitude = bits & 0x7fffU;
    const auto subnormal = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 0x70000000 : 0x38000000);
    return std::bit_cast<float>(((bits & 0x8000U) << 16) |
                                (magnitude < 0x400 ? subnormal : normal));
  }

  uint16_t bits;
};

struct BFloat16 {
  static constexpr float kMax = 0x1.fep127F;

  // To nearest, ties to even; too large a value becomes infinity.
  static constexpr BFloat16 Nearest(float value) {
    const auto all = std::bit_cast<uint32_t>(value);
    const bool is_nan = (all & 0x7fffffff) > 0x7f800000;
    const uint32_t rounded = is_nan ? all | 0x400000 : all + 0x7fff + ((all >> 16) & 1);
    return {static_cast<uint16_t>(rounded >> 16)};
  }

  constexpr float ToFloat() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace fedpress

#endif  // FEDPRESS_CORE_FLOAT16_H_
