#include "privacy/discrete_gaussian.h"

#include <cmath>
#include <map>
#include <numbers>
#include <vector>

#include "tests/support/support.h"

namespace fedpress {
namespace {

std::vector<uint32_t> DiscreteNoise(uint64_t stream, double variance, size_t count) {
  std::vector<uint32_t> codes(count);
  AddDiscreteGaussian(Secret{}, stream, variance, codes);
  return codes;
}

// A rounded continuous Gaussian, whose variance is larger by a twelfth, fails this.
TEST(DiscreteGaussian, EachValueComesAsOftenAsItsDensitySays) {
  constexpr int kDraws = 2'000'000;
  std::map<int32_t, int> counts;
  for (const uint32_t code : DiscreteNoise(1, 6, kDraws)) ++counts[static_cast<int32_t>(code)];
  double chi_squared = 0;
  for (int value = -10; value <= 10; ++value) {
    const double expected =
        kDraws * std::exp(-value * value / 12.0) / std::sqrt(12 * std::numbers::pi);
    chi_squared += std::pow(counts[value] - expected, 2) / expected;
  }
  EXPECT_LT(chi_squared, 50);  // With 21 degrees of freedom.
}

TEST(DiscreteGaussian, HasItsVarianceAndTailsAtAnyScale) {
  constexpr int kDraws = 100'000;
  for (const double deviation : {3.3, 47.0, 2047.9, 1e6, kLargestDiscreteDeviation}) {
    double squares = 0;
    double fourths = 0;
    for (const uint32_t code : DiscreteNoise(2, deviation * deviation, kDraws)) {
      squares += std::pow(static_cast<int32_t>(code) / deviation, 2) / kDraws;
      fourths += std::pow(static_cast<int32_t>(code) / deviation, 4) / kDraws;
    }
    EXPECT_NEAR(squares, 1, 0.02) << deviation;
    EXPECT_NEAR(fourths, 3, 0.15) << deviation;
  }
}

TEST(DiscreteGaussian, RepeatsForItsOwnStreamAlone) {
  EXPECT_EQ(DiscreteNoise(3, 100, 5000), DiscreteNoise(3, 100, 5000));
  EXPECT_NE(DiscreteNoise(3, 100, 5000), DiscreteNoise(4, 100, 5000));
}

}  // namespace
}  // namespace fedpress
