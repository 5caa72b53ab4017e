#include "compression/codecs/quant_choice.h"

#include <algorithm>
#include <limits>
#include <optional>

#include "compression/ordinary_values.h"

namespace fedpress {
namespace {

using kernels::Bounds;
using Grouping = QuantChoice::Grouping;

// Squared errors at 8 bits, over the mean square of ordinary values. One range gives a thousand
// Gaussian values 0.5e-4, and a hundred million 1.7e-4.
constexpr double kErrorAllowedForOneRange = 2e-4;
constexpr double kErrorWantedOfBlocks = 5e-5;

// A group's bounds take 64 bits.
constexpr uint32_t kFewestValuesInGroup = 64;

// The mean squared error of rounding to 256 levels between the bounds.
double ErrorWithin(Bounds bounds) {
  const double range = double{bounds.high} - bounds.low;
  return range * range * (1.0 / (12 * 255 * 255));
}

double ErrorOf(const Grouping& grouping) {
  double total = 0;
  for (const Bounds bounds : grouping.bounds) total += ErrorWithin(bounds);
  return total / static_cast<double>(grouping.bounds.size());
}

Grouping SmallestBlocks(std::span<const float> values) {
  std::vector<Bounds> bounds((values.size() + kFewestValuesInGroup - 1) / kFewestValuesInGroup);
  kernels::MinMaxOfBlocks(values, kFewestValuesInGroup, bounds);
  return {QuantGroups::Kind::kBlock, kFewestValuesInGroup, std::move(bounds)};
}

Grouping Doubled(const Grouping& blocks) {
  std::vector<Bounds> bounds((blocks.bounds.size() + 1) / 2);
  for (size_t i = 0; i < bounds.size(); ++i) {
    const Bounds first = blocks.bounds[2 * i];
    const Bounds second = blocks.bounds[std::min(2 * i + 1, blocks.bounds.size() - 1)];
    bounds[i] = {std::min(first.low, second.low), std::max(first.high, second.high)};
  }
  return {blocks.kind, 2 * blocks.parameter, std::move(bounds)};
}

// A group for each index of the last axis, if the chunk has enough rows to pay for them.
std::optional<Grouping> Columns(const Chunk& chunk, std::span<const float> values) {
  if (chunk.shape.size() < 2) return std::nullopt;
  const auto columns = static_cast<size_t>(chunk.shape.back());
  // Rows that are shorter than a vector of floats would be slow to encode and to decode.
  if (columns < 16 || columns * kFewestValuesInGroup > values.size()) return std::nullopt;

  std::vector<float> lows(columns, std::numeric_limits<float>::infinity());
  std::vector<float> highs(columns, -std::numeric_limits<float>::infinity());
  for (size_t column = chunk.first % columns; !values.empty(); column = 0) {
    const size_t length = std::min(columns - column, values.size());
    kernels::Widen(values.first(length), std::span(lows).subspan(column, length),
                   std::span(highs).subspan(column, length));
    values = values.subspan(length);
  }
  std::vector<Bounds> bounds(columns);
  for (size_t i = 0; i < columns; ++i) bounds[i] = {lows[i], highs[i]};
  return Grouping{QuantGroups::Kind::kAxis, static_cast<uint32_t>(chunk.shape.size() - 1),
                  std::move(bounds)};
}

}  // namespace

QuantChoice::QuantChoice(std::span<const float> sample) {
  const std::vector<size_t> ordinary = OrdinaryAmong(sample);
  for (const size_t place : ordinary) mean_square_ += double{sample[place]} * sample[place];
  mean_square_ /= static_cast<double>(std::max<size_t>(ordinary.size(), 1));
}

bool QuantChoice::SuitsOneRange(Bounds bounds) const {
  return ErrorWithin(bounds) <= kErrorAllowedForOneRange * mean_square_;
}

Grouping QuantChoice::GroupingOf(const Chunk& chunk, std::span<const float> values) const {
  Grouping blocks = SmallestBlocks(values);
  const double least_error_of_blocks = ErrorOf(blocks);
  while (blocks.bounds.size() > 1) {
    Grouping larger = Doubled(blocks);
    if (ErrorOf(larger) > kErrorWantedOfBlocks * mean_square_) break;
    blocks = std::move(larger);
  }
  if (blocks.bounds.size() == 1) return blocks;

  // Where columns beat even the smallest blocks, they differ in scale. A transformer multiplies the
  // narrow ones by its largest activations, so there columns gain far more than the errors suggest.
  std::optional<Grouping> columns = Columns(chunk, values);
  if (columns && ErrorOf(*columns) < least_error_of_blocks) return *std::move(columns);
  return blocks;
}

}  // namespace fedpress
