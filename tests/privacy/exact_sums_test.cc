#include "privacy/exact_sums.h"

#include <cmath>
#include <random>

#include <gtest/gtest.h>

#include "privacy/grid.h"
#include "privacy/neighbourhood.h"

namespace fedpress {
namespace {

// Each client has one value.
template <typename T>
Result<T> SumThroughWords(const std::vector<T>& values, std::vector<uint32_t>* unmasked = nullptr) {
  const TensorType type = *TensorType::Of(std::is_integral_v<T> ? DType::kI64 : DType::kF64, {1});
  std::vector<uint32_t> totals(Tallies::kCodes +
                               SumWordCount(std::vector<TensorSlot>{{"", type, Role::kSum}}));
  for (const T& value : values) {
    std::vector<uint32_t> words(Tallies::kCodes, UINT32_MAX);  // No carry may leave these.
    if (Status cut = AppendWords({type, BytesOf(value)}, words); !cut.ok()) return cut;
    AddTallies(totals, words);
  }
  if (unmasked != nullptr) *unmasked = totals;
  std::span<const uint32_t> rest = std::span(totals).subspan(Tallies::kCodes);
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
    EXPECT_EQ(*SumThroughWords(values), expected);
  }
}

TEST(ExactSums, TheLargestCohortFitsTheRing) {
  for (const double value : {0x1.fffffffffffffp79, -0x1.fffffffffffffp79})
    EXPECT_EQ(*SumThroughWords(std::vector(kLargestSecureCohort, value)),
              value * kLargestSecureCohort);
}

TEST(ExactSums, WhatIsUnmaskedDependsOnTheSumAlone) {
  std::vector<uint32_t> even;
  std::vector<uint32_t> uneven;
  EXPECT_EQ(*SumThroughWords<double>({3e9, 3e9, 3e9}, &even), 9e9);
  EXPECT_EQ(*SumThroughWords<double>({1e10, -1e9 - 0.5, 0.5}, &uneven), 9e9);
  EXPECT_EQ(even, uneven);
}

TEST(ExactSums, ASumBeyondItsTypeFailsAndDoesNotWrap) {
  EXPECT_EQ(*SumThroughWords<int64_t>({INT64_MAX, INT64_MAX, INT64_MIN}), INT64_MAX - 1);
  EXPECT_EQ(SumThroughWords<int64_t>({INT64_MAX, 1}).status().code(),
            StatusCode::kFailedPrecondition);
  EXPECT_EQ(SumThroughWords<int64_t>({INT64_MIN, -1}).status().code(),
            StatusCode::kFailedPrecondition);
}

TEST(ExactSums, FloatsLoseNothingToCancellation) {
  EXPECT_EQ(*SumThroughWords<double>({0x1p79, 0.1, -0x1p79}), 0.1);
  EXPECT_EQ(*SumThroughWords<double>({-1, 1 - 0x1p-53}), -0x1p-53);
  EXPECT_EQ(*SumThroughWords<double>({0x1.8p79, 0x1.8p79}), 0x1.8p80);
  EXPECT_EQ(*SumThroughWords<double>({0x1p-65, -0x1p-64}), -0x1p-64);
  EXPECT_EQ(SumThroughWords<double>({-0x1p80}).status().code(), StatusCode::kInvalidArgument);
}

}  // namespace
}  // namespace fedpress
