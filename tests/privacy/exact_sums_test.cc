#include "privacy/exact_sums.h"

#include <cmath>
#include <random>

#include <gtest/gtest.h>

#include "privacy/neighbourhood.h"

namespace fedpress {
namespace {

// Each client has one value. The digits are added as the ring adds them.
template <typename T>
Result<T> SumThroughDigits(const std::vector<T>& values) {
  const TensorType type = *TensorType::Of(std::is_integral_v<T> ? DType::kI64 : DType::kF64, {1});
  std::vector<uint32_t> totals(SumDigitCount(std::vector<TensorSlot>{{"", type, Role::kSum}}));
  for (const T& value : values) {
    std::vector<uint32_t> digits;
    if (Status cut = AppendDigits({type, BytesOf(value)}, digits); !cut.ok()) return cut;
    for (size_t i = 0; i < totals.size(); ++i) totals[i] += digits.at(i);
  }
  std::span<const uint32_t> rest = totals;
  Result<Tensor> sum = TakeSum(type, rest);
  if (!sum.ok()) return sum.status();
  return sum->template values<T>()[0];
}

TEST(ExactSums, IntegersOfEitherSignAddUpExactly) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed,cert-*)
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> values(1 + random() % 30);
    int64_t expected = 0;
    for (int64_t& value : values)
      expected += value = static_cast<int64_t>(random()) >> (5 + random() % 58);
    EXPECT_EQ(*SumThroughDigits(values), expected);
  }
}

TEST(ExactSums, TheLargestCohortOverflowsNoDigit) {
  for (const int64_t value : {int64_t{0xffff'ffff'ffff}, -int64_t{0xffff'ffff'ffff}}) {
    EXPECT_EQ(*SumThroughDigits(std::vector(kLargestSecureCohort, value)),
              value * static_cast<int64_t>(kLargestSecureCohort));
  }
}

TEST(ExactSums, ASumBeyondItsTypeFailsAndDoesNotWrap) {
  EXPECT_EQ(*SumThroughDigits<int64_t>({INT64_MAX, INT64_MAX, INT64_MIN}), INT64_MAX - 1);
  EXPECT_EQ(SumThroughDigits<int64_t>({INT64_MAX, 1}).status().code(),
            StatusCode::kFailedPrecondition);
  EXPECT_EQ(SumThroughDigits<int64_t>({INT64_MIN, INT64_MIN}).status().code(),
            StatusCode::kFailedPrecondition);
}

TEST(ExactSums, FloatsLoseNothingToCancellation) {
  EXPECT_EQ(*SumThroughDigits<double>({0x1p79, 0.1, -0x1p79}), 0.1);
  EXPECT_EQ(*SumThroughDigits<double>({-1, 1 - 0x1p-53}), -0x1p-53);
  EXPECT_EQ(*SumThroughDigits<double>({0x1.8p79, 0x1.8p79}), 0x1.8p80);
  EXPECT_EQ(*SumThroughDigits<double>({0x1p-65, -0x1p-64}), -0x1p-64);
  EXPECT_EQ(SumThroughDigits<double>({-0x1p80}).status().code(), StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace fedpress
