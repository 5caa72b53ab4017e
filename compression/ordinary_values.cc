#include "compression/ordinary_values.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "core/hash.h"

namespace fedpress {

std::vector<size_t> SampleOrdinaryValues(std::span<const float> values) {
  // One value from each of so many equal stretches, which costs little beside a pass over all.
  const size_t stretches =
      std::min(values.size(), std::clamp<size_t>(values.size() / 256, 128, 2048));
  std::vector<size_t> positions;
  positions.reserve(stretches);
  const size_t length = values.size() / std::max<size_t>(stretches, 1);
  for (size_t i = 0; i < stretches; ++i) {
    const size_t position = i * values.size() / stretches + RandomBits(0, i) % length;
    if (values[position] != 0) positions.push_back(position);
  }
  if (positions.empty()) return positions;

  const auto magnitude_at = [&](size_t position) { return std::abs(values[position]); };
  std::vector<float> magnitudes(positions.size());
  std::ranges::transform(positions, magnitudes.begin(), magnitude_at);
  const auto tenth = magnitudes.begin() + std::ssize(magnitudes) / 10;
  std::ranges::nth_element(magnitudes, tenth, std::greater());
  std::erase_if(positions, [&](size_t position) { return magnitude_at(position) > 4 * *tenth; });
  return positions;
}

}  // namespace fedpress
