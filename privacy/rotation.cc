#include "privacy/rotation.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compression/chunking.h"
#include "core/hash.h"

namespace fedpress {
namespace {

// Flips signs at random, and scales by what makes the transform below keep the norm.
template <typename T>
void FlipSigns(uint64_t seed, std::span<T> values) {
  const auto scale = static_cast<T>(1 / std::sqrt(static_cast<double>(values.size())));
  for (size_t first = 0; first < values.size(); first += 64) {
    uint64_t signs = RandomBits(seed, first / 64);
    for (T& value : values.subspan(first, std::min<size_t>(64, values.size() - first))) {
      value *= scale * static_cast<T>(1 - 2 * static_cast<int>(signs & 1));
      signs >>= 1;
    }
  }
}

// The Walsh-Hadamard transform of a power of two of values. Up to scale, it is its own inverse.
template <typename T>
void WalshHadamard(std::span<T> values) {
  T* const end = values.data() + values.size();
  for (size_t half = 1; half < values.size(); half *= 2) {
    for (T* low = values.data(); low < end; low += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        const T other = low[half + i];
        low[half + i] = low[i] - other;
        low[i] += other;
      }
    }
  }
}

}  // namespace

// A rotated value has a deviation of at most norm / sqrt(span), and the range is to hold five. The
// least span gives the server's threads enough chunks to share.
uint64_t Rotation::SpanFor(double norm, double range) {
  constexpr double kLeastSpan = 1 << 20;
  if (range >= norm) return 0;
  return std::bit_ceil(static_cast<uint64_t>(
      std::clamp(std::pow(5 * norm / range, 2), kLeastSpan, static_cast<double>(kLargestSpan))));
}

Rotation::Rotation(std::span<const TensorType> tensors, uint64_t span, uint64_t seed)
    : seed_(seed), blocks_(1) {
  uint64_t values_left = 0;
  for (const TensorType& type : tensors)
    values_left += IsFloating(type.dtype()) ? type.elements() : 0;
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    const TensorType& type = tensors[tensor];
    first_chunks_.push_back(places_.size());
    for (uint32_t index = 0; index < ChunkCount(type); ++index) {
      if (blocks_.back().values >= span && values_left >= span)
        blocks_.push_back({places_.size(), 0, 0});
      Block& block = blocks_.back();
      const size_t count = IsFloating(type.dtype()) ? ChunkAt(type, index).count : 0;
      places_.push_back({tensor, index, blocks_.size() - 1, block.values, count});
      ++block.chunks;
      block.values += count;
      values_left -= count;
    }
  }
}

size_t Rotation::largest_block() const {
  return std::ranges::max(blocks_, {}, &Block::values).values;
}

// The transform needs a power of two. Two of them that overlap cover any block, with no padding to
// upload.
template <typename T>
void Rotation::Apply(size_t block, std::span<T> values) const {
  const size_t size = std::bit_floor(values.size());
  FlipSigns(RandomBits(seed_, 2 * block), values.first(size));
  WalshHadamard(values.first(size));
  if (size == values.size()) return;
  FlipSigns(RandomBits(seed_, 2 * block + 1), values.last(size));
  WalshHadamard(values.last(size));
}

template <typename T>
void Rotation::Undo(size_t block, std::span<T> values) const {
  const size_t size = std::bit_floor(values.size());
  if (size < values.size()) {
    WalshHadamard(values.last(size));
    FlipSigns(RandomBits(seed_, 2 * block + 1), values.last(size));
  }
  WalshHadamard(values.first(size));
  FlipSigns(RandomBits(seed_, 2 * block), values.first(size));
}

template void Rotation::Apply(size_t, std::span<float>) const;
template void Rotation::Apply(size_t, std::span<double>) const;
template void Rotation::Undo(size_t, std::span<float>) const;
template void Rotation::Undo(size_t, std::span<double>) const;

}  // namespace fedpress
