#include "privacy/accountant.h"

#include "privacy/noise.h"
#include "tests/support/support.h"

namespace fedpress {
namespace {

// From the tests of Opacus, TensorFlow Privacy and dp-accounting.
TEST(Accountant, GivesThePublishedEpsilons) {
  EXPECT_NEAR(Accountant(0.04, 1.5).Epsilon(2250, 1e-5), 7.32911117143, 1e-8);
  EXPECT_NEAR(Accountant(0.0025, 1.3).Epsilon(6000, 1e-5), 0.7242234026109595, 1e-8);
  EXPECT_NEAR(Accountant(0.01, 0.7).Epsilon(120, 1e-5), 3.2391922, 1e-7);
  EXPECT_NEAR(Accountant(1, 4.530877117).Epsilon(1, 1e-6), 1.00000029, 1e-8);
  EXPECT_EQ(Accountant(0.5, 1).Epsilon(0, 1e-5), 0);
}

TEST(Accountant, CalibratesToTheLeastNoiseThatSuffices) {
  const double noise = Accountant::Calibrate(0.04, 2000, 8, 1e-5).value();
  EXPECT_NEAR(noise, 1.3562, 0.003);
  EXPECT_LE(Accountant(0.04, noise).Epsilon(2000, 1e-5), 8);
  EXPECT_GT(Accountant(0.04, noise * 0.998).Epsilon(2000, 1e-5), 8);
  EXPECT_FALSE(Accountant::Calibrate(1, 1, 1e-9, 1e-9));
}

TEST(NoisePlan, TheVoteAndTheUpdateTogetherHaveTheMultiplier) {
  const NoisePlan plan = NoisePlan::For(1, 3, 5);  // The example of Andrew et al.
  EXPECT_NEAR(plan.stddev / 3, 1.005, 1e-3);
  EXPECT_DOUBLE_EQ(plan.Multiplier(), 1);
}

}  // namespace

}  // namespace fedpress
