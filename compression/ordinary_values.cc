#include "compression/ordinary_values.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/hash.h"

namespace fedpress {

// One value from each of so many equal stretches, which costs little beside a pass over all.
std::vector<size_t> PositionsToSample(size_t count) {
  const size_t stretches = std::min(count, std::clamp<size_t>(count / 256, 128, 2048));
  std::vector<size_t> positions(stretches);
  for (uint64_t i = 0; i < stretches; ++i)
    positions[i] = i * count / stretches + RandomBits(0, i) % (count / stretches);
  return positions;
}

std::vector<size_t> OrdinaryAmong(std::span<const float> sample) {
  std::vector<size_t> positions;
  positions.reserve(sample.size());
  for (size_t i = 0; i < sample.size(); ++i) {
    if (sample[i] != 0) positions.push_back(i);
  }
  if (positions.empty()) return positions;

  const auto magnitude_at = [&](size_t position) { return std::abs(sample[position]); };
  std::vector<float> magnitudes(positions.size());
  std::ranges::transform(positions, magnitudes.begin(), magnitude_at);
  const auto tenth = magnitudes.begin() + std::ssize(magnitudes) / 10;
  std::ranges::nth_element(magnitudes, tenth, std::greater());
  std::erase_if(positions, [&](size_t position) { return magnitude_at(position) > 4 * *tenth; });
  return positions;
}

std::vector<size_t> SampleOrdinaryValues(std::span<const float> values) {
  const std::vector<size_t> positions = PositionsToSample(values.size());
  std::vector<float> sample(positions.size());
  std::ranges::transform(positions, sample.begin(), [&](size_t at) { return values[at]; });
  std::vector<size_t> ordinary = OrdinaryAmong(sample);
  for (size_t& place : ordinary) place = positions[place];
  return ordinary;
}

}  // namespace fedpress
