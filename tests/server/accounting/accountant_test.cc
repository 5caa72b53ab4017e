#include "server/accounting/accountant.h"

#include <cmath>

#include "privacy/noise.h"
#include "server/accounting/buffered_toeplitz.h"
#include "server/accounting/renyi.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

// From the tests of Opacus, TensorFlow Privacy and dp-accounting.
TEST(RenyiBound, GivesThePublishedEpsilons) {
  EXPECT_NEAR(RenyiBound(0.04, 1.5, 2250).Epsilon(1e-5), 7.32911117143, 1e-8);
  EXPECT_NEAR(RenyiBound(0.0025, 1.3, 6000).Epsilon(1e-5), 0.7242234026109595, 1e-8);
  EXPECT_NEAR(RenyiBound(0.01, 0.7, 120).Epsilon(1e-5), 3.2391922, 1e-7);
  EXPECT_NEAR(RenyiBound(1, 4.530877117, 1).Epsilon(1e-6), 1.00000029, 1e-8);
}

TEST(Accountant, SamplingThatDrawsNearlyEveryoneComesToTheExactEpsilon) {
  for (const uint64_t rounds : {1, 10, 1000}) {
    const double exact = GaussianEpsilon(std::sqrt(rounds) / 8, 1e-6);
    const double nearly = SampledEpsilon(1 - 1e-4, 8, rounds, 1e-6);
    EXPECT_LT(nearly, exact);
    EXPECT_GT(nearly, exact * (1 - 2e-4));
  }
  EXPECT_EQ(SampledEpsilon(0.5, 1, 0, 1e-5), 0);
  EXPECT_EQ(GaussianEpsilon(0, 1e-5), 0);
}

TEST(Accountant, StaysFiniteAndOrderedAtTheEndsOfWhatAJobMaySet) {
  for (const double delta : {1e-300, 1e-15, 1e-6, 0.99}) {
    for (const double rate : {1e-9, 0.3}) {
      const double weak = SampledEpsilon(rate, 0.001, 1'000'000'000, delta);
      const double strong = SampledEpsilon(rate, 1e6, 1, delta);
      EXPECT_TRUE(std::isfinite(weak) && weak >= strong && strong >= 0) << weak << " " << strong;
    }
  }
}

TEST(Accountant, CalibratesToTheLeastNoiseThatSuffices) {
  const auto epsilon_of = [](double noise) { return GaussianEpsilon(1 / noise, 1e-5); };
  const double noise = LeastNoise(epsilon_of, 1).value();
  EXPECT_NEAR(noise, 3.7306, 0.004);  // By dp-accounting's get_sigma_gaussian.
  EXPECT_LE(epsilon_of(noise), 1);
  EXPECT_FALSE(LeastNoise([](double more) { return GaussianEpsilon(1 / more, 1e-12); }, 1e-9));
}

TEST(Accountant, WhatPeopleReadIsNeverRoundedDown) {
  EXPECT_EQ(RoundedUp(7.99901), "8");
  EXPECT_EQ(RoundedUp(1.23401), "1.235");
  EXPECT_EQ(RoundedUp(0.25), "0.25");
  EXPECT_EQ(RoundedUp(0), "0");
}

// The expected values of both tests are jax-privacy 2.0's.
TEST(BufferedToeplitz, HasTheReferencesSensitivityAndError) {
  const BufferedToeplitz matrix{{{0.99, 0.1}, {0.7, 0.35}}};
  EXPECT_NEAR(std::pow(matrix.Sensitivity(200, {4, 30}), 2), 12.811719476382105, 1e-10);
  EXPECT_NEAR(std::pow(matrix.Sensitivity(200, {100, 30}), 2), 24.662710266209594, 1e-10);
  EXPECT_NEAR(std::pow(matrix.Sensitivity(50, {}), 2), 959.6805448490202, 1e-9);
  EXPECT_NEAR(std::pow(matrix.Sensitivity(7, {3, 10}), 2), 1.4967218337817656, 1e-10);
  EXPECT_NEAR(std::pow(matrix.TotalDeviation(200), 2), 4.318616474043558, 1e-10);
}

TEST(BufferedToeplitz, IsOptimizedNearlyAsWellAsByTheReference) {
  for (const auto& [rounds, limits, reference] :
       {std::tuple{2052U, ParticipationLimits{6, 342}, 10.7514},
        {100, {5, 20}, 7.3020},
        {1000, {1, 1000}, 3.2699},
        {300, {30, 10}, 34.5693}}) {
    const BufferedToeplitz found = BufferedToeplitz::Optimize(rounds, limits);
    EXPECT_TRUE(found.IsDecaying());
    EXPECT_NEAR(found.Sensitivity(rounds, limits) * found.TotalDeviation(rounds) / reference, 1,
                0.012)
        << rounds;
  }
  EXPECT_TRUE(BufferedToeplitz::Optimize(1, {1, 5}).buffers.empty());
}

TEST(NoisePlan, TheVoteAndTheUpdateTogetherHaveTheMultiplier) {
  const NoisePlan plan = NoisePlan::For(1, 3, 5);  // The example of Andrew et al.
  EXPECT_NEAR(plan.stddev / 3, 1.005, 1e-3);
  EXPECT_DOUBLE_EQ(plan.Multiplier(), 1);
}

}  // namespace
}  // namespace fedpress
