#include "privacy/grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "compression/chunking.h"
#include "core/errors.h"
#include "core/hash.h"
#include "privacy/neighbourhood.h"
#include "privacy/noise.h"

namespace fedpress {
namespace {

constexpr size_t kMostGroups = 1024;
constexpr int kSizeClasses = 128;
constexpr int kClassOfOne = 88;  // So ranges run from 2^-44 to 2^19.5.
constexpr double kShareUnits = 1 << 16;
constexpr double kVoteUnits = 256;
constexpr double kLargestVote = INT32_MAX / kVoteUnits / kLargestSecureCohort - 1;

double RangeOfClass(int size_class) { return std::exp2((size_class - kClassOfOne) / 2.0); }

double LevelsFor(double weight, double unit, int bits) {
  return std::ceil(weight / unit * static_cast<double>(LevelsOf(bits)));
}

}  // namespace

schema::Accord MakeAccord(uint64_t attempt, std::vector<uint64_t> weights, uint64_t weight_cap,
                          int bits) {
  const auto cohort = static_cast<uint32_t>(weights.size());
  const auto span_at = [&](double unit) {
    double span = 0;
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

Status Grid::Check(uint64_t weight) const {
  const auto is_usable = [](double value) { return value > 1e-100 && value < 1e100; };
  if (accord.bits() >= 2 && accord.bits() <= accord.ring_bits() && accord.ring_bits() <= 32 &&
      is_usable(accord.weight_unit()) && !ranges.empty() &&
      std::ranges::all_of(ranges, is_usable) &&
      LevelsFor(static_cast<double>(weight), accord.weight_unit(), accord.bits()) <= INT32_MAX) {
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
              std::lround(std::clamp(clip_vote, -kLargestVote, kLargestVote) * kVoteUnits))};
}

Tallies Tallies::FromCodes(std::span<const uint32_t> codes) {
  return {codes[0] / kShareUnits, static_cast<int32_t>(codes[1]) / kVoteUnits};
}

RoundedUpdate::RoundedUpdate(std::vector<TensorView> tensors, Grid grid, uint64_t weight,
                             std::optional<double> clip_norm)
    : tensors_(std::move(tensors)),
      grid_(std::move(grid)),
      weight_(static_cast<double>(weight)),
      seed_(RandomId()) {
  if (clip_norm) shrink_ = ClipFactor(NormOf(tensors_), *clip_norm);
  // Rounding lengthens an update, so it is shrunk by that much and a growing margin until it fits.
  for (double margin = 0.002;; margin = std::min(2 * margin, 0.5)) {
    const double norm = Measure();
    const double factor = clip_norm ? ClipFactor(norm, *clip_norm) : 1;
    if (factor == 1) break;
    shrink_ *= factor * (1 - margin);
  }
}

double RoundedUpdate::Measure() {
  double squares = 0;
  double values = 0;
  double clipped = 0;
  std::vector<uint32_t> codes;
  for (size_t tensor = 0; tensor < tensors_.size(); ++tensor) {
    const double worth = grid_.Worth(tensor, tensors_.size()) / weight_;
    for (uint32_t index = 0; index < ChunkCount(tensors_[tensor].type); ++index) {
      const std::span<const double> excess = Excess(tensor, index);
      values += static_cast<double>(excess.size());
      clipped += static_cast<double>(
          std::ranges::count_if(excess, [](double value) { return value != 0; }));
      codes.resize(excess.size());
      Codes(tensor, index, codes);
      for (const uint32_t code : codes) squares += std::pow(static_cast<int32_t>(code) * worth, 2);
    }
  }
  clipped_share_ = clipped / std::max(1.0, values);
  return std::sqrt(squares);
}

void RoundedUpdate::Codes(size_t tensor, uint32_t index, std::span<uint32_t> codes) const {
  const std::span<const double> values = ChunkValues(tensors_[tensor], index);
  const double range = grid_.Range(tensor, tensors_.size());
  const double per_value = weight_ / grid_.Worth(tensor, tensors_.size());
  const double levels = LevelsFor(weight_, grid_.accord.weight_unit(), grid_.accord.bits());
  const uint64_t seed = Hash64(index, Hash64(tensor, seed_));
  for (size_t i = 0; i < values.size(); ++i) {
    const double chance = static_cast<double>(RandomBits(seed, i) >> 44) * 0x1p-20;
    const double level =
        std::floor(std::clamp(values[i] * shrink_, -range, range) * per_value + chance);
    codes[i] = static_cast<uint32_t>(static_cast<int32_t>(std::clamp(level, -levels, levels)));
  }
}

std::span<double> RoundedUpdate::Excess(size_t tensor, uint32_t index) const {
  const std::span<double> values = ChunkValues(tensors_[tensor], index);
  const double range = grid_.Range(tensor, tensors_.size());
  for (double& value : values) value = value * shrink_ - std::clamp(value * shrink_, -range, range);
  return values;
}

}  // namespace fedpress
