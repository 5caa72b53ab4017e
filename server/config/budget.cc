#include "server/config/budget.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include <fmt/core.h>

#include "compression/chunking.h"
#include "compression/frame.h"
#include "compression/low_rank/budget.h"

namespace fedpress {
namespace {

double FramingBytes(const TensorSlot& slot) {
  return static_cast<double>(kMostFramingBytes) * ChunkCount(slot.type);
}

// Rounded down, so that it stays within the budget.
CodecSpec SpecOf(std::string_view start, double number, const CodecRegistry& registry) {
  return *ParseCodecSpec(fmt::format("{}={}", start, std::floor(number * 1e6) / 1e6), registry);
}

}  // namespace

void MessageBudget::AddCoded(const TensorSlot& slot) {
  coded_sizes_.push_back(slot.type.elements());
  coded_values_ += static_cast<double>(slot.type.elements());
  all_values_ += static_cast<double>(slot.type.elements());
  fixed_bytes_ += FramingBytes(slot);
}

void MessageBudget::AddLossless(const TensorSlot& slot) {
  all_values_ += static_cast<double>(slot.type.elements());
  fixed_bytes_ += static_cast<double>(slot.MasterType().bytes()) + FramingBytes(slot);
}

double MessageBudget::PayloadBytes() const {
  return std::max({total_bytes() - fixed_bytes_, total_bytes() / 2,
                   static_cast<double>(low_rank::kLeastBudgetBytes)});
}

double MessageBudget::Excess() const {
  return coded_values_ > 0 ? PayloadBytes() - (total_bytes() - fixed_bytes_) : 0;
}

CodecSpec MessageBudget::Spec(const CodecRegistry& registry) const {
  const double bits = 8 * PayloadBytes() / std::max(coded_values_, 1.0);
  return SpecOf("lowrank:bits", std::clamp(bits, 0.002, 8.0), registry);
}

// `entropy` gives each tensor the same rate, from 0.1 bits, but lets a small one take 256 bytes.
// `topk` has any rate, at 6 bytes for each value that it sends, at least one of each tensor, and 4
// for each chunk.
CodecSpec MessageBudget::ReleasedSpec(const CodecRegistry& registry) const {
  const auto entropy_bytes = [this](double bits) {
    double bytes = 0;
    for (const uint64_t size : coded_sizes_) {
      const auto values = static_cast<double>(size);
      bytes += std::max(bits * values / 8, std::min(256.0, 64 + 4 * values));
    }
    return bytes;
  };
  double fits = 0.1;
  if (entropy_bytes(fits) > PayloadBytes()) {
    const double sent = PayloadBytes() / 6 - 2 * static_cast<double>(coded_sizes_.size()) -
                        coded_values_ / kChunkElements;
    return SpecOf("topk:rate", std::clamp(sent / coded_values_, 1e-4, 1.0), registry);
  }
  for (int exponent = 2; exponent > -14; --exponent) {
    const double width = std::ldexp(1.0, exponent);
    if (fits + width <= 8 && entropy_bytes(fits + width) <= PayloadBytes()) fits += width;
  }
  return SpecOf("entropy:bits", fits, registry);
}

}  // namespace fedpress
