// Finding a tensor's large values, as the sparse codecs do.

#ifndef FEDPRESS_COMPRESSION_KERNELS_MAGNITUDES_H_
#define FEDPRESS_COMPRESSION_KERNELS_MAGNITUDES_H_

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "compression/kernels/kernels.h"
#include "fedpress/codec.h"

namespace fedpress::kernels {

// Of one value or more. Fails for NaN and infinity.
Result<Bounds> FiniteBounds(std::span<const float> values);

inline float LargestMagnitude(Bounds bounds) {
  return std::max(std::abs(bounds.low), std::abs(bounds.high));
}

struct Rank {
  float magnitude;
  uint64_t larger;  // How many magnitudes are above it.
};

// The k-th largest magnitude, for k from 1 to values.size(), without a copy of the values.
Rank KthLargestMagnitude(std::span<const float> values, uint64_t k);

// Calls visit(i), in order, for each value of one chunk that MarkAtLeast marks.
template <typename Visitor>
void ForEachAtLeast(std::span<const float> chunk, float centre, std::span<const float> thresholds,
                    Visitor visit) {
  std::array<uint64_t, kChunkElements / 64> marks;
  MarkAtLeast(chunk, centre, thresholds, marks);
  for (size_t first = 0; first < chunk.size(); first += 64) {
    for (uint64_t word = marks[first / 64]; word != 0; word &= word - 1) {
      visit(first + static_cast<size_t>(std::countr_zero(word)));
    }
  }
}

// The same for magnitudes and one threshold, over any number of values.
template <typename Visitor>
void ForEachAtLeast(std::span<const float> values, float threshold, Visitor visit) {
  for (size_t first = 0; first < values.size(); first += kChunkElements) {
    ForEachAtLeast(values.subspan(first, std::min(kChunkElements, values.size() - first)), 0,
                   std::span(&threshold, 1), [&](size_t i) { visit(first + i); });
  }
}

}  // namespace fedpress::kernels

#endif  // FEDPRESS_COMPRESSION_KERNELS_MAGNITUDES_H_
