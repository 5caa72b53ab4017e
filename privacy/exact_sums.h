// Sums that stay exact under masks. Each value is cut into signed digits of 16 bits, and those of
// the largest cohort add up within 32 bits with no carry. They travel after the client's Tallies.

#ifndef FEDPRESS_PRIVACY_EXACT_SUMS_H_
#define FEDPRESS_PRIVACY_EXACT_SUMS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "compression/manifest.h"

namespace fedpress {

// Of all of a secure job's sums together, since their digits must fit one request.
inline constexpr uint64_t kMostSecureSumValues = 16384;

// For those of the tensors that have the role kSum.
size_t SumDigitCount(std::span<const TensorSlot> tensors);

// `tensor` is I64, or F64 of a magnitude below 2^80. What is below 2^-64 is cut off.
Status AppendDigits(const TensorView& tensor, std::vector<uint32_t>& digits);

// Takes a tensor's totals off the front of `digits`. Fails if one does not fit I64.
Result<Tensor> TakeSum(const TensorType& type, std::span<const uint32_t>& digits);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_EXACT_SUMS_H_
