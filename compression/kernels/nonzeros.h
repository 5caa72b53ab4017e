// What `entropy` codes of a chunk: the values that do not round to its centre.

#ifndef FEDPRESS_COMPRESSION_KERNELS_NONZEROS_H_
#define FEDPRESS_COMPRESSION_KERNELS_NONZEROS_H_

#include <array>
#include <cstdint>
#include <span>

#include "compression/kernels/rans.h"
#include "fedpress/codec.h"

namespace fedpress::kernels {

// A value is a nonzero if MarkAtLeast marks it. Its level is then the whole part of
// |value - centre| * per_step + rounding, which must be below 2^24, and at least 1.
struct LevelRule {
  float centre;
  std::span<const float> thresholds;
  float per_step;
  float rounding;
};

// Large, and only touched as far as `count`. Each step of Find is a loop over whole arrays, since
// one loop over the nonzeros could not be vectorized.
struct Nonzeros {
  template <typename T>
  using Array = std::array<T, kChunkElements + 64>;  // Loops may run past the last.

  void Find(std::span<const float> chunk, const LevelRule& rule);

  uint32_t gap(size_t i) const { return ends[i + 1] - ends[i] - 1; }

  uint32_t count;
  rans::ClassCounts gap_counts;
  rans::ClassCounts level_counts;
  Array<uint32_t> ends;    // 0, and then each one's index plus 1.
  Array<float> offsets;    // From the centre.
  Array<uint32_t> levels;  // Less 1.
  Array<uint8_t> gap_classes;
  Array<uint8_t> level_classes;
};

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_NONZEROS_H_
