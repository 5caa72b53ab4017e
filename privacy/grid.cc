#include "privacy/grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "compression/chunking.h"
#include "core/errors.h"
#include "privacy/neighbourhood.h"
#include "privacy/noise.h"
#include "privacy/rotation.h"

namespace fedpress {
namespace {

constexpr size_t kMostGroups = 1024;
constexpr int kSizeClasses = 128;
constexpr int kClassOfOne = 88;  // So ranges run from 2^-44 to 2^19.5.
constexpr double kShareUnits = 1 << 16;
constexpr double kLargestVote = INT32_MAX * Tallies::kVoteStep / kLargestSecureCohort - 1;

double RangeOfClass(int size_class) { return std::exp2((size_class - kClassOfOne) / 2.0); }

double LevelsFor(double weight, double unit, int bits) {
  return std::ceil(weight / unit * static_cast<double>(LevelsOf(bits)));
}

}  // namespace

schema::Accord MakeAccord(uint64_t attempt, std::vector<uint64_t> weights, uint64_t weight_cap,
                          int bits, double noise_in_ranges) {
  const auto cohort = static_cast<uint32_t>(weights.size());
  const auto span_at = [&](double unit) {
    double span = 2 * LevelsFor(kDeviationsOfRoom * noise_in_ranges, unit, bits);
    for (const uint64_t weight : weights)
      span += 2 * LevelsFor(static_cast<double>(weight), unit, bits);
    return span;
  };
  // Each client errs by less than a step times the unit, and no survivors weigh less on average.
  std::ranges::sort(weights);
  double unit = std::accumulate(weights.begin(), weights.begin() + FewestInSum(cohort), 0.0) /
                FewestInSum(cohort);
  while (span_at(unit) > UINT32_MAX) unit *= 1.25;
  const auto ring_bits =
      static_cast<uint16_t>(std::bit_width(static_cast<uint32_t>(span_at(unit))));
  return {attempt, weight_cap, unit, cohort, static_cast<uint16_t>(bits), ring_bits};
}

double RangeForNorm(double norm, uint64_t elements, int bits) {
  return norm * std::min(1.0, static_cast<double>(LevelsOf(bits)) /
                                  (4 * std::sqrt(static_cast<double>(elements))));
}

Grid Grid::Of(const schema::Accord& accord, const std::vector<double>& ranges,
              const schema::RotatedGrid* rotated) {
  if (rotated == nullptr) return {accord, ranges};
  return {accord, {rotated->range()}, rotated->span()};
}

double Grid::Levels(double weight) const {
  return LevelsFor(weight, accord.weight_unit(), accord.bits());
}

Status Grid::Check(uint64_t weight) const {
  const auto is_usable = [](double value) { return value > 1e-100 && value < 1e100; };
  if (accord.bits() >= 2 && accord.bits() <= accord.ring_bits() && accord.ring_bits() <= 32 &&
      is_usable(accord.weight_unit()) && !ranges.empty() &&
      std::ranges::all_of(ranges, is_usable) && rotation_span <= Rotation::kLargestSpan &&
      Levels(static_cast<double>(weight)) <= INT32_MAX) {
    return {};
  }
  return InvalidArgument("its grid is not usable");
}

size_t SizeMarkCount(size_t tensors) { return std::min(tensors, kMostGroups) * kSizeClasses; }

std::vector<uint32_t> SizeMarks(std::span<const TensorView> tensors) {
  std::vector<double> largest(std::min(tensors.size(), kMostGroups));
  for (size_t tensor = 0; tensor < tensors.size(); ++tensor) {
    double& most = largest[tensor * largest.size() / tensors.size()];
    for (uint32_t index = 0; index < ChunkCount(tensors[tensor].type); ++index) {
      for (const double value : ChunkValues(tensors[tensor], index))
        most = std::max(most, std::abs(value));
    }
  }
  std::vector<uint32_t> marks(SizeMarkCount(tensors.size()));
  for (size_t group = 0; group < largest.size(); ++group) {
    int size_class = 0;
    while (size_class + 1 < kSizeClasses && RangeOfClass(size_class) < largest[group]) ++size_class;
    marks[group * kSizeClasses + size_class] = 1;
  }
  return marks;
}

std::vector<double> RangesFromSizeMarks(std::span<const uint32_t> sums) {
  std::vector<double> ranges(sums.size() / kSizeClasses, RangeOfClass(0));
  for (size_t i = 0; i < sums.size(); ++i) {
    if (sums[i] > 0) ranges[i / kSizeClasses] = RangeOfClass(static_cast<int>(i % kSizeClasses));
  }
  return ranges;
}

std::vector<uint32_t> Tallies::ToCodes() const {
  return {static_cast<uint32_t>(std::ceil(clipped_share * kShareUnits)),
          static_cast<uint32_t>(
              std::lround(std::clamp(clip_vote, -kLargestVote, kLargestVote) / kVoteStep))};
}

Tallies Tallies::FromCodes(std::span<const uint32_t> codes) {
  return {codes[0] / kShareUnits, static_cast<int32_t>(codes[kVoteCode]) * kVoteStep};
}

}  // namespace fedpress
