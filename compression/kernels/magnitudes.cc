#include "compression/kernels/magnitudes.h"

#include <vector>

#include "core/errors.h"
#include "core/numeric.h"

namespace fedpress::kernels {

Result<Bounds> FiniteBounds(std::span<const float> values) {
  const Bounds bounds = MinMax(values);
  RETURN_IF_ERROR(CheckFinite(DType::kF32, BytesOf(bounds)));
  return bounds;
}

// Magnitudes are ordered as their bits are. So this counts by the leading bits, and then by the
// next ones among the values that share the winning start.
Rank KthLargestMagnitude(std::span<const float> values, uint64_t k) {
  const auto bits_of = [](float value) { return std::bit_cast<uint32_t>(value) & 0x7fffffff; };
  uint32_t found = 0;
  uint64_t larger = 0;
  int unknown_bits = 31;
  for (const int digit_bits : {11, 10, 10}) {
    const int shift = unknown_bits - digit_bits;
    std::vector<uint64_t> counts(size_t{1} << digit_bits);
    const auto count = [&](size_t i) {
      const uint32_t digit = (bits_of(values[i]) - found) >> shift;
      if (digit < counts.size()) ++counts[digit];
    };
    ForEachAtLeast(values, std::bit_cast<float>(found), count);
    auto digit = static_cast<uint32_t>(counts.size() - 1);
    for (; larger + counts[digit] < k; --digit) larger += counts[digit];
    found |= digit << shift;
    unknown_bits = shift;
  }
  return {std::bit_cast<float>(found), larger};
}

}  // namespace fedpress::kernels
