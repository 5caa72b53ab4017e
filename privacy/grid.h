// From floating values to whole numbers that a cohort can add up under masks, and back.

#ifndef FEDPRESS_PRIVACY_GRID_H_
#define FEDPRESS_PRIVACY_GRID_H_

#include <cstdint>
#include <span>
#include <vector>

#include "core/tensor_type.h"
#include "fedpress/status.h"
#include "privacy/primitives.h"
#include "schema/secure_generated.h"

namespace fedpress {

// Steps on each side of zero, at the unit weight.
constexpr int64_t LevelsOf(int bits) { return (int64_t{1} << (bits - 1)) - 1; }

// Whether so many equally weighted clients' codes add up within 32 bits.
constexpr bool FitsRing(uint64_t clients, int bits) {
  return 2 * clients * static_cast<uint64_t>(LevelsOf(bits)) <= UINT32_MAX;
}

// For clients of these weights, chooses the unit so that any mean that may be unmasked is within
// one step, as far as 32 bits allow; and the narrowest ring that holds their sum, with noise whose
// deviation is `noise_in_ranges` times the grid's half-width.
schema::Accord MakeAccord(uint64_t attempt, std::vector<uint64_t> weights, uint64_t weight_cap,
                          int bits, double noise_in_ranges = 0);

// The half-width for an update of `elements` values and a bounded norm. Rounding to that grid adds
// less than 1% to the norm.
double RangeForNorm(double norm, uint64_t elements, int bits);

struct Grid {
  // From the fields of a prompt or a stored attempt. `rotated` may be null.
  static Grid Of(const schema::Accord& accord, const std::vector<double>& ranges,
                 const schema::RotatedGrid* rotated);

  // Fails unless a client of this weight can round to it.
  Status Check(uint64_t weight) const;

  // For one of the update's `count` tensors.
  double Range(size_t tensor, size_t count) const { return ranges[tensor * ranges.size() / count]; }
  // What one code adds to the weighted sum.
  double Worth(size_t tensor, size_t count) const {
    return Range(tensor, count) / static_cast<double>(LevelsOf(accord.bits())) *
           accord.weight_unit();
  }
  // The largest code of a client of this weight.
  double Levels(double weight) const;

  schema::Accord accord;
  std::vector<double> ranges;
  uint64_t rotation_span = 0;  // If not 0, updates are rotated first, and there is one range.
};

// The cohort finds its ranges by a secure sum of these: for each group of tensors, a 1 in the
// half-octave of its largest magnitude.
size_t SizeMarkCount(size_t tensors);
std::vector<uint32_t> SizeMarks(std::span<const TensorView> tensors);
std::vector<double> RangesFromSizeMarks(std::span<const uint32_t> sums);

// What a client adds up securely besides its update.
struct Tallies {
  static constexpr size_t kCodes = 2;
  static constexpr size_t kVoteCode = 1;
  static constexpr double kVoteStep = 1.0 / 256;

  std::vector<uint32_t> ToCodes() const;
  static Tallies FromCodes(std::span<const uint32_t> codes);

  double clipped_share = 0;  // Of the values, those beyond the grid.
  double clip_vote = 0;
};

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_GRID_H_
