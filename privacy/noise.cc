#include "privacy/noise.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "compression/chunking.h"
#include "core/numeric.h"

namespace fedpress {

// A vote differs by at most a half from none.
NoisePlan NoisePlan::For(double multiplier, double clip_norm, double vote_stddev) {
  const double for_vote = vote_stddev > 0 ? std::pow(2 * vote_stddev, -2) : 0;
  return {clip_norm, clip_norm / std::sqrt(std::pow(multiplier, -2) - for_vote), vote_stddev};
}

double NoisePlan::Multiplier() const {
  return stddev > 0 ? 1 / std::hypot(clip_norm / stddev, vote_stddev > 0 ? 0.5 / vote_stddev : 0)
                    : 0;
}

double ClipFactor(double norm, double clip_norm) {
  const double bound = clip_norm * (1 - 1e-6);
  return norm <= bound ? 1 : bound / norm;
}

// Box and Muller's transform of 63-bit uniform numbers, whose tails reach 9.3 deviations.
void AddNoise(const Secret& seed, uint64_t stream, double stddev, std::span<double> values) {
  thread_local Buffer memory;
  const std::span<uint64_t> bits = memory.ResetAs<uint64_t>(values.size() + 1);
  FillWithKeyStream(seed, stream, memory.bytes());
  const auto uniform = [](uint64_t word) {
    return (static_cast<double>(word >> 1) + 0.5) * 0x1p-63;
  };
  for (size_t i = 0; i < values.size(); i += 2) {
    const double radius = stddev * std::sqrt(-2 * std::log(uniform(bits[i])));
    const double angle = 2 * std::numbers::pi * uniform(bits[i + 1]);
    values[i] += radius * std::cos(angle);
    if (i + 1 < values.size()) values[i + 1] += radius * std::sin(angle);
  }
  Wipe(memory.bytes());
}

void AddInSteps(std::span<const double> noise, double step, std::span<uint32_t> codes) {
  for (size_t i = 0; i < codes.size(); ++i)
    codes[i] += static_cast<uint32_t>(std::llround(noise[i] / step));
}

std::span<double> ChunkValues(const TensorView& tensor, uint32_t index) {
  thread_local Buffer memory;
  const Chunk chunk = ChunkAt(tensor.type, index);
  const std::span<double> values = memory.ResetAs<double>(chunk.count);
  if (IsFloating(chunk.dtype)) {
    Convert(chunk.dtype, Slice(tensor.bytes, chunk.dtype, chunk), DType::kF64, memory.bytes());
  } else {
    std::ranges::fill(values, 0.0);
  }
  return values;
}

double NormOf(std::span<const TensorView> tensors) {
  double squares = 0;
  for (const TensorView& tensor : tensors) {
    for (uint32_t index = 0; index < ChunkCount(tensor.type); ++index) {
      const std::span<const double> values = ChunkValues(tensor, index);
      squares += std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    }
  }
  return std::sqrt(squares);
}

}  // namespace fedpress
