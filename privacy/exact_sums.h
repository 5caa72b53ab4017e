// Sums that stay exact under masks. Each value is a fixed-point number in the ring of 160 bits, as
// five words, lowest first, which holds the total of the largest cohort. Words that were added
// apart would show the server more than that total. The values travel after the client's Tallies.

#ifndef FEDPRESS_PRIVACY_EXACT_SUMS_H_
#define FEDPRESS_PRIVACY_EXACT_SUMS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "compression/manifest.h"

namespace fedpress {

// Of all of a secure job's sums together, since their words must fit one request.
inline constexpr uint64_t kMostSecureSumValues = 32768;

inline constexpr int kWordsOfSum = 5;
inline constexpr double kLargestSecureSumValue = 0x1p80;  // In magnitude, and itself too large.

// For those of the tensors that have the role kSum.
size_t SumWordCount(std::span<const TensorSlot> tensors);

// `tensor` is I64 or F64. What is below 2^-64 is cut off. The second is for a number that fits.
Status AppendWords(const TensorView& tensor, std::vector<uint32_t>& words);
void AppendWords(double number, std::vector<uint32_t>& words);

// Takes a tensor's totals off the front of `words`. Fails if one does not fit I64.
Result<Tensor> TakeSum(const TensorType& type, std::span<const uint32_t>& words);
double TakeNumber(std::span<const uint32_t>& words);

// Adds or subtracts codes of Tallies, and the values that follow them, each in its ring.
void AddTallies(std::span<uint32_t> total, std::span<const uint32_t> more, bool subtracts = false);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_EXACT_SUMS_H_
