#include "privacy/discrete_gaussian.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdlib>

namespace fedpress {
namespace {

// Exact draws from an endless stream of secret bits.
class Dice {
 public:
  Dice(const Secret& seed, uint64_t stream)
      : key_(Derive(seed, "discrete noise", BytesOf(stream))) {}
  ~Dice() { Wipe(MutableBytesOf(words_)); }

  uint64_t Below(uint64_t bound) {
    const int count = static_cast<int>(std::bit_width(bound - 1));
    uint64_t value = Bits(count);
    while (value >= bound) value = Bits(count);
    return value;
  }

  // True by a chance of exp(-numerator / denominator).
  bool Survives(uint64_t numerator, uint64_t denominator) {
    for (; numerator > denominator; numerator -= denominator) {
      if (!Survives(1, 1)) return false;
    }
    uint64_t term = 1;
    while (Below(term) == 0 && Below(denominator) < numerator) ++term;
    return term % 2 == 1;
  }

  // Its chance falls off as exp(-|value| / scale).
  int64_t Laplace(uint64_t scale) {
    while (true) {
      uint64_t magnitude = Below(scale);
      if (!Survives(magnitude, scale)) continue;
      while (Survives(1, 1)) magnitude += scale;
      const int64_t sign = Bits(1) == 0 ? 1 : -1;
      if (magnitude > 0 || sign > 0) return sign * static_cast<int64_t>(magnitude);
    }
  }

 private:
  uint64_t Bits(int count) {  // Fewer than 64.
    if (count > bits_left_) {
      if (++word_ == words_.size()) {
        FillWithKeyStream(key_, blocks_++, MutableBytesOf(words_));
        word_ = 0;
      }
      bits_left_ = 64;
    }
    const uint64_t bits = words_[word_] & ((uint64_t{1} << count) - 1);
    words_[word_] >>= count;
    bits_left_ -= count;
    return bits;
  }

  const Secret key_;
  std::array<uint64_t, 1024> words_{};
  uint64_t blocks_ = 0;
  size_t word_ = words_.size() - 1;
  int bits_left_ = 0;
};

}  // namespace

// A Laplace value y of this scale is kept by a chance of exp(-(|y| - peak)^2 / (2 * variance)),
// where peak is variance / scale. The peak is counted in parts of a step, and rounded up.
void AddDiscreteGaussian(const Secret& seed, uint64_t stream, double variance,
                         std::span<uint32_t> codes) {
  constexpr int64_t kLargestDistance = UINT32_MAX;  // Whose square still fits.
  const auto scale = static_cast<int64_t>(std::sqrt(variance)) + 1;
  const int64_t parts = 2048 / scale + 1;
  const auto peak = static_cast<int64_t>(
      std::ceil(variance / static_cast<double>(scale) * static_cast<double>(parts)));
  Dice dice(seed, stream);
  const auto is_kept = [&](int64_t value) {
    const auto distance = static_cast<uint64_t>(std::abs(std::abs(value) * parts - peak));
    return distance <= kLargestDistance &&
           dice.Survives(distance * distance, 2 * scale * peak * parts);
  };
  for (uint32_t& code : codes) {
    int64_t value = dice.Laplace(scale);
    while (!is_kept(value)) value = dice.Laplace(scale);
    code += static_cast<uint32_t>(value);
  }
}

}  // namespace fedpress
