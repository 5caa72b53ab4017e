// Shamir's secret sharing (1979), modulo the prime 2^256 + 297.

#ifndef FEDPRESS_PRIVACY_SHAMIR_H_
#define FEDPRESS_PRIVACY_SHAMIR_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "privacy/primitives.h"

namespace fedpress {

using Share = Wiped<33>;

// One share for each of the distinct `holders`, of which any `threshold` give the secret, and fewer
// tell nothing.
std::vector<Share> Split(const Secret& secret, size_t threshold, std::span<const uint32_t> holders);

// From at least the threshold's number of shares, by holder. Wrong ones give a wrong secret.
Secret Recombine(const std::map<uint32_t, Share>& shares);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_SHAMIR_H_
