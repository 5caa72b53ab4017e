// A client's share of distributed noise.

#ifndef FEDPRESS_PRIVACY_DISCRETE_GAUSSIAN_H_
#define FEDPRESS_PRIVACY_DISCRETE_GAUSSIAN_H_

#include <cstdint>
#include <span>

#include "privacy/primitives.h"

namespace fedpress {

// Each client adds this much to the variance of its share, in squared steps of the grid. A sum of
// such shares is then a discrete Gaussian (Kairouz, Liu and Steinke 2021), and that is a continuous
// one without the extra variance, rounded at random (Peikert 2010). Both hold to within 10^-24 of
// each value's chance, so the sum is accounted like central noise.
inline constexpr double kExtraVariance = 6;

// In steps of the grid.
inline constexpr double kLargestDiscreteDeviation = 1 << 26;

// Adds discrete Gaussian noise modulo 2^32, whose variance is rounded up by at most a thousandth.
// `variance` is from kExtraVariance to the square of the above. The sampler is that of Canonne,
// Kamath and Steinke 2020: it is exact within 40 deviations, and uses no floating point.
//
// The same seed and stream give the same noise.
void AddDiscreteGaussian(const Secret& seed, uint64_t stream, double variance,
                         std::span<uint32_t> codes);

}  // namespace fedpress

#endif  // FEDPRESS_PRIVACY_DISCRETE_GAUSSIAN_H_
